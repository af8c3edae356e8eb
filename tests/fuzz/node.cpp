// Targets for what a node's files and a rank's output hold.
#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "clusters/detectors.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/blame.hpp"
#include "dlrun/diagnosis/slow_ranks.hpp"
#include "dlrun/diagnosis/stacks.hpp"
#include "dlrun/diagnosis/step_blame.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/probe/records.hpp"
#include "doctor/node_steps.hpp"
#include "doctor/plugin_file.hpp"
#include "fuzz.hpp"
#include "io/proc_files.hpp"
#include "supervise/output/line_splitter.hpp"
#include "supervise/requeue/decision.hpp"
#include "supervise/requeue/job_control.hpp"

namespace dlrun::fuzz {
namespace {

// Form feeds part the files, which are written below the working directory.
void kernel_files(std::string_view input) {
  constexpr std::array kFiles{"proc/self/cgroup",
                              "proc/self/mountinfo",
                              "sys/fs/cgroup/step_0/user/cpuset.cpus",
                              "sys/fs/cgroup/step_0/user/cpuset.cpus.effective",
                              "sys/fs/cgroup/memory.events",
                              "proc/driver/nvidia/gpus/0000:41:00.0/information",
                              "sys/class/kfd/kfd/topology/nodes/0/properties"};
  const std::filesystem::path root = std::filesystem::absolute("fuzzed-root");
  auto contents = split(input, '\f');
  contents.resize(kFiles.size());
  for (std::size_t i = 0; i < kFiles.size(); ++i) {
    std::filesystem::create_directories((root / kFiles.at(i)).parent_path());
    std::ofstream(root / kFiles.at(i)) << contents[i];
  }
  for (const int cpu : step_cgroup_cpus(root)) expect(cpu >= 0 && cpu <= kMaxCpu, "CPUs are in range");
  expect(count_oom_kills(root) >= 0, "no count is negative");
  expect(read_gpu_inventory(root).gpus.size() <= 1, "a file describes one GPU");
}

void gpu_variables(std::string_view input) {
  for (const bool amd : {false, true}) {
    const GpuInventory inventory{amd, {{"0000:41:00.0"}, {"0000:81:00.0"}}, {{"GPU-aa11", "0000:41:00.0"}}};
    const VisibleGpus visible = visible_gpus(inventory, to_variables(input));
    expect_printable(visible.notice);
    for (const VisibleGpu& gpu : visible.gpus) {
      expect(gpu.pci.empty() || gpu.pci == "0000:41:00.0" || gpu.pci == "0000:81:00.0", "no GPU is made up");
    }
  }
}

void pod_hosts(std::string_view input) {
  const auto name = clusters::name_first_pod("train-3", 3, input);
  if (!name) throw failure("no such pod");
  expect(name->starts_with("train-0."), "the first pod has index 0");
  expect_printable(*name);
}

void rank_errors(std::string_view input) {
  Blame blame;
  blame.rank_ended({.wait_status = 1 << 8, .last_errors = std::string(input)}, "n1");
  for (const auto& line : blame.verdict().report) expect_printable(line);
  JobEvidence job;
  for (const auto dump : split(input, '\f')) {
    job.ranks.push_back({.rank = job.world_size++, .host = "n1", .stack = parse_stack_dump(dump)});
  }
  for (const auto& line : describe_hang(job, {}, "output").report) expect_printable(line);
}

// Any process of a job can write evidence.
void evidence(std::string_view input) {
  const auto job = from_json<JobEvidence>(Json::parse(input));
  for (const auto& line : describe_hang(job, {}, "output").report) expect_printable(line);
  for (const Suspect& suspect : find_slow_ranks(job).suspects) expect_printable(suspect.text);
  StepBlame blame(job.world_size);
  blame.add(job);
  for (const auto& line : blame.verdict().report) expect_printable(line);
}

void plugin_file(std::string_view input) {
  if (!doctor::identify_plugin(input)) throw failure("no plugin");
}

// Form feeds part scontrol's three answers.
void scontrol_answers(std::string_view input) {
  refuse_long_lists(input);
  auto answers = split(input, '\f');
  answers.resize(3);
  doctor::parse_release(answers[0]);
  for (const auto& node : doctor::parse_site(answers[0], answers[1], answers[2]).nodes) {
    expect(node.gpus >= 0 && node.cpus >= 0, "no count is negative");
  }
}

void batch_job(std::string_view input) {
  slurm::read_sbatch_option("--signal", input);
  const slurm::BatchJob job(input);
  describe_request(job);
  const FailureStreak streak = FailureStreak::from_comment(job.field("Comment"), job.restarts());
  expect(streak.count >= 0 && job.time_limit().value_or(Duration()) >= Duration(), "no count is negative");
}

void doctors_step(std::string_view input) {
  doctor::Outcome outcome;
  outcome.output = outcome.errors = input;
  const auto findings = doctor::read_step("n1", outcome, {.through_plugin = true, .doctor = {"dlrun"}});
  for (const auto& finding : findings)
    expect(finding.hosts == std::vector<std::string>{"n1"}, "a node speaks for itself");
}

// Form feeds part the reads.
void rank_output(std::string_view input) {
  LineSplitter plain;
  LineSplitter labelled("\f");
  std::string written;
  std::array<std::string, 2> shown;
  for (const auto piece : split(input, '\f')) {
    written += piece;
    shown[0] += plain.feed(piece);
    shown[1] += labelled.feed(piece);
  }
  shown[0] += plain.finish();
  shown[1] += labelled.finish();
  std::erase(shown[1], '\f');
  if (!written.empty() && !written.ends_with('\n')) written += '\n';
  expect(shown[0] == written && shown[1] == written, "no byte of output is lost or added");
}

}  // namespace

Targets node_targets() {
  return {{"kernel_files", kernel_files},
          {"gpu_variables", gpu_variables},
          {"pod_hosts", pod_hosts},
          {"rank_errors", rank_errors},
          {"rank_output", rank_output},
          {"plugin_file", plugin_file},
          {"scontrol_answers", scontrol_answers},
          {"doctors_step", doctors_step},
          {"evidence", evidence},
          {"batch_job", batch_job}};
}

}  // namespace dlrun::fuzz
