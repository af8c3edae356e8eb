"""The sandbox itself: it is the cluster that was asked for, and it leaves nothing behind."""

import os
import pwd
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import sandbox
from processes import assert_nothing_left
from sandbox import CHECKOUT, HOME, SHARES, USER, Config, Sandbox, SandboxError

CLI = [sys.executable, str(Path(sandbox.__file__).parent)]


@pytest.fixture(scope="module")
def bare():
    with Sandbox(Config(gpus=(8, 1, 0), unresolvable={"n3"}, loopback_names={"n2"})) as cluster:
        yield cluster


def output(cluster, command, host="head"):
    return cluster.run(command, host, check=True).stdout.strip()


def run_cli(*args, **options):
    return subprocess.run([*CLI, *args], capture_output=True, text=True, timeout=60, **options)


def live_processes(pid_namespace):
    """The names of the processes in a PID namespace, which is given as an open file."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            inside = os.path.samestat((process / "ns/pid").stat(), os.fstat(pid_namespace.fileno()))
            if inside and "State:\tZ" not in (process / "status").read_text():
                names.append((process / "comm").read_text().strip())
    return names


def machine_state():
    return {
        "hostname": socket.gethostname(),
        "interfaces": socket.if_nameindex(),
        "mounts": Path("/proc/self/mounts").read_text(),
        "users": pwd.getpwall(),
        "hosts": Path("/etc/hosts").read_text(),
        "slurm": {path: path.lstat().st_mtime_ns for path in Path("/etc/slurm").rglob("*")},
        "paths": [path for path in (HOME, SHARES, "/run/sandbox") if os.path.exists(path)],
    }


@pytest.mark.parametrize(
    ("end", "status"),
    [
        pytest.param(lambda cli: cli.stdin.close(), 0, id="normal end"),
        pytest.param(lambda cli: os.killpg(cli.pid, signal.SIGINT), 130, id="Ctrl-C"),
        pytest.param(lambda cli: cli.kill(), -signal.SIGKILL, id="SIGKILL"),
    ],
)
def test_nothing_is_left(end, status):
    litter = [f"{directory}/litter-{os.getpid()}" for directory in ("/tmp", "/var/tmp", "/dev/shm")]
    script = f"""
        set -e
        touch {" ".join(litter)}
        setsid --fork env --ignore-signal tail -f /dev/null
        srun -N2 sh -c 'touch {" ".join(litter)} && echo running && exec sleep 600' < /dev/null &
        exec cat
    """
    before = machine_state()
    with subprocess.Popen(
        [*CLI, "--nodes=2", "--", "bash", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored, and they would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as cli:
        assert [cli.stdout.readline(), cli.stdout.readline()] == ["running\n"] * 2
        child = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(cli.pid)], text=True)
        with open(f"/proc/{child.split()[0]}/ns/pid") as namespace:
            expected = {"munged", "slurmctld", "slurmd", "slurmstepd", "srun", "tail"}
            assert expected <= set(live_processes(namespace))

            end(cli)
            assert cli.wait(30) == status

            # Only a killed sandbox cannot wait for its processes to go.
            deadline = time.monotonic() + (30 if status < 0 else 0)
            while live_processes(namespace) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert live_processes(namespace) == []
    assert machine_state() == before
    assert [path for path in litter if os.path.exists(path)] == []


def test_tasks_run_as_an_ordinary_user_on_their_own_hosts(bare):
    lines = output(bare, "srun -N3 sh -c 'echo $(hostname) $(id -un) $(ls /sys/class/net)'")
    assert sorted(lines.splitlines()) == [f"n{n} {USER} eth0 fast0 lo" for n in (1, 2, 3)]


def test_commands_do_not_inherit_an_ignored_signal(bare):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert bare.run("kill -INT $$").returncode == -signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_failing_test_does_not_wait_for_its_command(bare):
    with pytest.raises(AssertionError), bare.spawn("sleep 60 & echo up; wait") as command:
        raise AssertionError(command.stdout.readline())
    assert command.returncode == -signal.SIGKILL
    assert_nothing_left(bare)


def test_nodes_have_the_gpus_asked_for(bare):
    assert output(bare, "sinfo -hN -o '%N %c %G'").splitlines() == [
        "n1 16 gpu:a100:8",
        "n2 16 gpu:a100:1",
        "n3 16 (null)",
    ]
    assert output(bare, "srun --gres=gpu:a100:3 printenv CUDA_VISIBLE_DEVICES") == "0,1,2"


def test_home_is_shared_and_tmp_is_not(bare):
    output(bare, "touch mine /tmp/mine", "n1")
    assert output(bare, "ls mine; ls /tmp", "n2") == "mine"


def test_names_resolve_as_configured(bare):
    def resolve(name, host):
        return bare.run(["getent", "hosts", name], host).stdout.split()[:1]

    assert resolve("n1", "n1") == ["192.0.2.1"]
    assert resolve("n2", "n1") == ["192.0.2.2"]
    assert resolve("n2", "n2") == ["127.0.1.1"]
    assert resolve("n3", "n1") == resolve("n3", "n3") == []
    assert resolve(bare.config.address("n1", "fast0"), "n1") == []


@pytest.mark.parametrize("interface", ["eth0", "fast0"])
def test_each_network_joins_the_nodes(interface):
    serve = """if True:
        import socket
        server = socket.create_server(("", 7000))
        print(flush=True)
        print(server.accept()[1][0])
    """
    with Sandbox(Config(gpus=(0, 0), slurm=False)) as hosts:
        with hosts.spawn(["python3", "-c", serve], "n1") as server:
            server.stdout.readline()
            output(hosts, f": > /dev/tcp/{hosts.config.address('n1', interface)}/7000", "n2")
            assert server.stdout.read().strip() == hosts.config.address("n2", interface)
        assert hosts.daemons == {}


def test_arrays_and_heterogeneous_jobs_run(bare):
    output(bare, "sbatch --array=0-1 -o array-%a --wrap 'echo $SLURM_ARRAY_TASK_ID'")
    assert sorted(output(bare, "srun -n1 -w n1 hostname : -n1 -w n2 hostname").split()) == [
        "n1",
        "n2",
    ]
    output(bare, "until [ -s array-0 -a -s array-1 ]; do sleep 0.05; done")
    assert output(bare, "cat array-0 array-1") == "0\n1"


def test_a_signal_reaches_the_spawned_command(bare):
    with bare.spawn("trap 'exit 7' USR1; echo; while sleep 0.05; do :; done", "n1") as child:
        child.stdout.readline()
        child.send_signal(signal.SIGUSR1)
        assert child.wait(30) == 7


def test_a_time_out_names_the_command_and_what_it_said(bare):
    with pytest.raises(SandboxError, match=r"sleep 600' ran for over 1 s:\nso far"):
        bare.run("echo so far; sleep 600", timeout=1)


def test_a_second_sandbox_is_separate_and_takes_its_own_settings(bare):
    with Sandbox(Config(gpus=(2,), slurm_conf=["KillWait=7"])) as second:
        assert output(second, "scontrol show config | grep KillWait").endswith("= 7 sec")
        assert second.node_states() == {"n1": "idle"}
    assert output(bare, "srun -w n2 hostname") == "n2"


def test_the_user_reaches_directories_below_a_private_one(tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("reached\n")
    command = f"test -x {CHECKOUT}/dev && srun cat {SHARES}/data/file - && exit 3"
    share = f"--share=data={tmp_path}/data"
    result = run_cli("--nodes=1", share, "--", "sh", "-c", command, input="typed\n")
    assert (result.returncode, result.stdout) == (3, "reached\ntyped\n"), result.stderr


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--nodes=0", 2, "the number of nodes must be 1 to 253"),
        ("--gpus=-1", 2, "a node cannot have -1 GPUs"),
        ("--required", 2, "need --plugin PATH"),
        ("--plugin=/absent.so", 125, "no plugin at /absent.so"),
        ("--slurm-conf=Mistyped=1", 125, "Mistyped"),
    ],
)
def test_bad_input_is_explained(flag, status, message):
    result = run_cli(flag, "--", "true")
    assert result.returncode == status
    assert result.stderr.startswith("dlrun: sandbox: ")
    assert message in result.stderr
