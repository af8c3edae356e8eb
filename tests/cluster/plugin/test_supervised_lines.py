"""An srun line that works plain gives the ranks the same when it is supervised."""

import os

import pytest

from task_report import REPORT, TORCH, run, srun

SUPERVISED = "--dl-supervise"
CPUS = sorted(os.sched_getaffinity(0))
OUTER_STEP = {
    "SLURM_CPU_BIND": "quiet,mask_cpu:0x1",
    "SLURM_CPU_BIND_TYPE": "mask_cpu:",
    "SLURM_CPU_BIND_LIST": "0x1",
}


@pytest.mark.parametrize(
    "arguments",
    [
        "$(seq 17000)",
        """"$(printf '%0130000d')" '' $'a\\nb:' 3:x $(seq -f %0999g 800)""",
    ],
    ids=["85KB", "930KB"],
)
@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_long_command_lines(cluster, arguments, export):
    program = f"""/bin/sh -c 'printf "<%s>" "$@" | /usr/bin/cksum' sh {arguments}"""
    wanted = cluster.run(program, check=True).stdout
    for mode in ("", SUPERVISED):
        result = cluster.run(f"srun {TORCH} {mode} -N2 --export={export} {program}")
        assert (result.returncode, result.stdout) == (0, wanted * 2), result.stderr


def test_binding_is_the_same_in_both_modes(make_cluster):
    if len(CPUS) < 2 or list(range(len(CPUS))) != CPUS:
        pytest.skip("Slurm must be able to bind to two or more of the machine's first CPUs")
    cluster = make_cluster(gpus=[0], cpus=len(CPUS), slurm_conf=["TaskPlugin=task/affinity"])
    lines = [(f"--cpu-bind={kind}", {}) for kind in ("v", "q", "no", "v,none", "cores")]
    lines += [("--cpu-bind=verbose,map_cpu:1,0", {}), ("--cpu-bind=mask_cpu:0x2,0x3", {})]
    lines += [(f"--cpu-bind={kind}", {}) for kind in ("rank", "map_ldom:0", "rank_ldom")]
    lines += [("--mem-bind=v", {}), ("", OUTER_STEP), ("", {"SLURM_CPU_BIND": "map_cpu:1,0"})]
    seen = set()
    for flag, variables in lines:
        plain, supervised = (
            srun(cluster, f"{mode} -n2 -c{len(CPUS) // 2} --exclusive {flag}", env=variables)
            for mode in ("", SUPERVISED)
        )
        masks = [tuple(task["REPORTED_CPUS"] for task in o.world()) for o in (plain, supervised)]
        assert masks[0] == masks[1], (flag, variables, supervised.stderr)
        seen.add(masks[1])
    assert {("1", "0"), ("1", "0-1")} <= seen


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-m cyclic", ["numbered node by node; --distribution=cyclic"]),
        ("-m block:cyclic --kill-on-bad-exit=1 --mpi=none --gpu-bind=verbose,none", []),
        ("--mem-bind=prefer,map_mem:0", []),
        ("--wait=60 --kill-on-bad-exit=1", ["--wait has no effect"]),
        ("--kill-on-bad-exit=0", ["--kill-on-bad-exit=0 has no effect"]),
        ("--task-prolog=/bin/true", ["what --task-prolog exports for its first task"]),
        ("-u", ["--unbuffered gives the ranks no terminal"]),
    ],
)
def test_what_supervision_overrules_is_said_and_the_job_runs(cluster, flags, said):
    outcome = srun(cluster, f"{SUPERVISED} -N2 -n4 --ntasks-per-node=2 --gpus-per-node=2 {flags}")
    assert outcome.layout() == [2, 2]
    outcome.assert_said(*said)


def test_a_relative_log_directory_is_below_chdir(cluster):
    line = f"mkdir work; srun {TORCH} --dl-log-dir=moved --chdir=work -N2 true"
    cluster.run(line, check=True)
    (run_directory,) = cluster.outside("work/moved").iterdir()
    assert {"summary.json", "attempt_0"} <= {path.name for path in run_directory.iterdir()}
    assert not cluster.outside("moved").exists()


def test_input_for_rank_0_alone(cluster):
    line = f"seq 300000 | srun {TORCH} {SUPERVISED} -N2 -n4 -i0 sh -c 'echo $RANK:$(wc -l)'"
    lines = cluster.run(line, check=True).stdout.split()
    assert sorted(lines) == ["0:300000", "1:0", "2:0", "3:0"]


@pytest.mark.parametrize(("source", "prologs"), [("< /dev/null", 2), ("< /etc/hosts", 6)])
def test_idle_tasks_end_early_unless_there_is_input(make_cluster, source, prologs):
    """The site's task prolog comes after the plugin, and so counts the tasks that go on."""
    cluster = make_cluster(gpus=(3, 3), slurm_conf=["TaskProlog=/home/researcher/prolog"])
    cluster.write("prolog", "#!/bin/sh\necho >> /home/researcher/prologs\n", mode=0o755)
    outcome = run(cluster, f"srun {TORCH} {SUPERVISED} -N2 --gpus-per-node=3 {REPORT} {source}")
    outcome.assert_rank_per_gpu([3, 3])
    assert len(cluster.read("prologs")) == prologs
