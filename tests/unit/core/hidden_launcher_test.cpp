#include "checks.hpp"
#include "dlrun/program/nested_launcher.hpp"
#include "fake_root.hpp"

namespace dlrun {
namespace {

bool has_launcher(const std::vector<std::string>& command) { return find_hidden_launcher(command).has_value(); }

TEST(HiddenLauncher, IsFoundBehindWrappersAndInShellLines) {
  for (const char* line : {"apptainer exec --nv -B /data image.sif torchrun a.py",
                           "singularity exec image bash -c 'cd /w && python -m torch.distributed.run a.py'",
                           "conda run -n train --no-capture-output accelerate launch a.py",
                           "source env.sh; A=$(echo a; echo b) timeout 1h deepspeed a.py 2>&1 | tee log",
                           "cd x || exit 1\nif [ -n \"$A\" ]; then\n  B=1\nfi\nexec torchrun \\\n a.py # comment",
                           "f() { echo; }\nnumactl -l torchrun a.py"}) {
    EXPECT_TRUE(has_launcher({"bash", "-lc", line})) << line;
  }
}

TEST(HiddenLauncher, IsNotSeenInANameAnArgumentOrACondition) {
  for (const char* line : {"conda run -n deepspeed python a.py",
                           "apptainer exec deepspeed ./train",
                           "apptainer exec -B /opt/deepspeed image python a.py --launcher torchrun",
                           "uv run --with deepspeed a.py",
                           "echo torchrun; # torchrun\npython a.py 'x; torchrun'",
                           "torchrun --help",
                           "dlrun --dry-run a.py",
                           "conda activate deepspeed",
                           "uv pip install deepspeed",
                           "apptainer exec i pip install deepspeed",
                           "exit 0\ntorchrun a.py",
                           "exec python a.py\ntorchrun a.py",
                           "[ $RANK = 0 ] && cd x && torchrun a.py",
                           "true || torchrun a.py",
                           "if [ -z \"$RANK\" ]; then\n torchrun a.py\nelse\n python a.py\nfi",
                           "if [ -n \"$RANK\" ]; then exec python a.py; fi; torchrun a.py",
                           "case $A in\n a) torchrun a.py;;\n b)\n torchrun b.py;;\nesac",
                           "f() {\n torchrun a.py\n}",
                           "cat <<END\ntorchrun a.py\nEND",
                           "",
                           "'",
                           "\\",
                           "shift"}) {
    EXPECT_FALSE(has_launcher({"bash", "-c", line})) << line;
  }
}

TEST(HiddenLauncher, IsFoundInAScriptAndInTheCommandThatAScriptWraps) {
  const FakeRoot root;
  root.write("/bind.sh", "#!/usr/bin/env bash\nexec numactl -l \"$@\"\n");
  root.write("/run.sh", "dlrun a.py\n");
  root.write("/loop.sh", "#!/bin/sh\n" + root.path() + "/loop.sh\n");
  EXPECT_TRUE(has_launcher({root.path() + "/bind.sh", "torchrun", "a.py"}));
  EXPECT_TRUE(has_launcher({root.path() + "/bind.sh", "env", "bash", root.path() + "/run.sh"}));
  EXPECT_FALSE(has_launcher({root.path() + "/bind.sh", "python", "a.py"}));
  EXPECT_FALSE(has_launcher({root.path() + "/loop.sh"}));
}

}  // namespace
}  // namespace dlrun
