"""Nothing that a user names is opened, run or dialled by a process that is or can become root.

Every option and variable is given a bait, and strace shows who goes for it.
"""

import os
import re
from pathlib import Path
from subprocess import check_output

import pytest

from conftest import BUILD
from root_trace import trace_root
from sandbox import HOME, Config, Sandbox
from sandbox.config import UID
from second_plugin import load_second_plugin
from task_report import REPORT, salloc, srun

BAIT = f"{HOME}/bait"
BAIT_ADDRESS = "192.0.2.99"  # On the sandbox's network, and no host's.
WHOLE_NODE = f"-w n1 -n1 -c{os.cpu_count()}"  # With fewer CPUs and no GPU, hwloc is not asked.

# What srun would send, for a user who goes round its checks.
FORGED = {
    "SLURM_DL_RUN_ID": "bait",
    "SLURM_DL_HOSTS": "n1,n2",
    "SLURM_DL_RANK_COUNTS": "1,1",
    "SLURM_DL_MASTER_ADDRESS": BAIT_ADDRESS,
    "SLURM_DL_PORTS": "20000,20001",
    "SLURM_DL_OPTION_FRAMEWORK": "torch",
}
LOADER_VARIABLES = ["LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH", "LOCPATH", "NLSPATH"]
LOADER_VARIABLES += ["HOSTALIASES", "RESOLV_HOST_CONF", "TZDIR", "TMPDIR", "PATH", "HOME"]


def baited(calls):
    # From 26.05, slurmstepd passes a task's stderr on to srun with a call that is traced.
    relays_stderr = re.compile(r'sendto\(\d+, "\\0\\2\\0.*, NULL, 0\)').match
    return [c for c in calls if ("bait" in c or BAIT_ADDRESS in c) and not relays_stderr(c)]


def export(variables):
    """srun itself does not get them, so it can neither refuse them nor be hurt by them."""
    words = [f'"{name}={value}"' for name, value in variables.items()]
    return f"--export='{','.join(words)}'"


def names_in(binary, pattern):
    return {name.decode() for name in re.findall(pattern, Path(binary).read_bytes())}


@pytest.fixture(scope="module")
def cluster(plugin):
    config = Config(gpus=(0, 0), cpus=os.cpu_count(), plugin=plugin, shares={"build": BUILD})
    with Sandbox(config) as own:
        yield own


@pytest.fixture(scope="module")
def options(cluster):
    text = cluster.run("srun --help", check=True).stdout
    names = re.findall(r"^ +--dl-([a-z-]+)", text, re.MULTILINE)
    assert {"topology", "log-dir", "check-command"} <= set(names)
    return names


@pytest.fixture(scope="module")
def variables(plugin, options):
    """Each variable that the plugin, hwloc or the C library may take a path from."""
    hwloc = re.search(r"/\S*libhwloc\S*", check_output(["ldd", plugin.path], text=True))[0]
    names = names_in(hwloc, rb"HWLOC_[A-Z_0-9]+(?=\0)")
    names |= names_in(plugin.path, rb"(?:DLRUN|DL|CUDA|HIP|ROCR|NCCL|GLOO)_[A-Z_]+(?=\0)")
    names |= {f"DLRUN_{name.upper().replace('-', '_')}" for name in options}
    assert {"HWLOC_XMLFILE", "HWLOC_PLUGINS_PATH", "CUDA_VISIBLE_DEVICES"} <= names
    return dict.fromkeys([*sorted(names), *LOADER_VARIABLES], BAIT)


def test_a_careless_plugin_is_noticed(cluster):
    load_second_plugin(cluster, first=True)
    with trace_root(cluster, "n1") as calls:
        srun(cluster, f"-w n1 --neighbour={BAIT}").world()
    [call] = baited(calls.by_root)
    assert call.startswith(f'openat(AT_FDCWD, "{BAIT}"')


def test_no_variable_reaches_root(cluster, variables):
    with trace_root(cluster, "n1") as calls:
        for flags in (WHOLE_NODE, f"{WHOLE_NODE} : -w n2"):
            outcome = srun(cluster, f"{export(variables)} {flags}")
            assert outcome.world()[0]["HWLOC_XMLFILE"] == BAIT
    assert baited(calls.by_root) == []
    assert baited(calls.by_user), "the task's own loader goes for LD_PRELOAD"
    surveyed = [call for call in calls.by_user if "cpu0/topology/" in call]
    assert surveyed, "hwloc reads the machine, and as the user"


def test_no_option_reaches_root(cluster):
    cluster.write(f"{BAIT}-check", "#!/bin/sh\n", mode=0o755)
    supervised = f"--dl-log-dir={BAIT}-logs --dl-check-command={BAIT}-check"
    with trace_root(cluster, "n1") as calls:
        srun(cluster, f"-w n[1-2] --dl-master-addr={BAIT_ADDRESS} --dl-explain").world()
        srun(cluster, f"-w n1 --dl-master-addr={BAIT_ADDRESS} : -w n2").world()
        srun(cluster, f"-w n1 {supervised}").world()
    assert baited(calls.by_root) == []
    for touched in (BAIT_ADDRESS, f"{BAIT}-logs", f"{BAIT}-check"):
        assert any(touched in call for call in calls.by_user), touched


def test_no_forged_record_reaches_root(cluster, plugin, options):
    names = names_in(plugin.path, rb"SLURM_DL_[A-Z_]+(?=\0)")
    names |= {f"SLURM_DL_OPTION_{name.upper().replace('-', '_')}" for name in options}
    steps = [
        f"srun --overlap {WHOLE_NODE} {export(FORGED | {name: BAIT})} {REPORT} &\n"
        for name in [*sorted(names), "SLURMD_NODENAME"]
    ]
    with trace_root(cluster, "n1") as calls:
        outcome = salloc(cluster, WHOLE_NODE, "".join(steps) + "wait", timeout=300)
    # Each step got as far as the plugin's last hook, which ran it or said why not.
    ran = [task for task in outcome.tasks if task["RANK"] == "0"]
    assert len(ran) + outcome.stderr.count("exit code") == len(steps), outcome.stderr
    assert baited(calls.by_root) == []
    assert any(f'openat(AT_FDCWD, "{BAIT}"' in call for call in calls.by_user), "the topology"


def test_the_survey_keeps_nothing_of_roots(cluster):
    """A topology file that is a pipe holds the survey still."""
    cluster.run("rm -f held; mkfifo held", check=True)
    forged = export(FORGED | {"SLURM_DL_OPTION_TOPOLOGY": f"{HOME}/held"})
    look = f"""exec 3> held
        until pid=$(pgrep --newest --uid {UID} slurmstepd) && ls -l /proc/$pid/fd | grep -q held
        do sleep 0.01; done
        cat /proc/$pid/status; stat -c Owner:%u /proc/$pid/mem
        readlink /proc/$pid/fd/* | sed 's/^/File:/'"""
    with cluster.spawn(f"srun {WHOLE_NODE} {forged} /bin/true") as step:
        seen = cluster.run(look, root=True).stdout
        step.communicate(timeout=60)

    def field(name):
        return " ".join(re.findall(rf"^{name}:(.*)", seen, re.MULTILINE)).split()

    assert set(field("Uid") + field("Gid") + field("Groups")) == {str(UID)}
    assert {int(mask, 16) for mask in field("CapPrm") + field("CapEff")} == {0}
    assert field("Owner") == ["0"], "the user must not be able to read its memory"
    assert {file.partition(":")[0] for file in field("File")} == {
        "/dev/null",
        "pipe",
        f"{HOME}/held",
    }
