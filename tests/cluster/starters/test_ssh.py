"""--hosts and --hostfile, typed once and fanned out through real ssh servers."""

import os
import signal

import pytest

from conftest import BUILD as BUILD_OUTSIDE
from processes import assert_nothing_left
from sandbox import BUILD, CHECKOUT, HOME, USER, Config, Sandbox
from sshd import start_sshd

pytestmark = pytest.mark.launcher

DLRUN = ["dlrun", "--bind=none"]
WHO = ["sh", "-c", "echo $RANK/$WORLD_SIZE $(hostname) $MASTER_ADDR ${SSH_CONNECTION:+ssh}"]
LINGER = ["sh", "-c", "setsid sleep 600 & echo up; wait"]


@pytest.fixture(scope="module")
def _ssh_hosts():
    """n1 and n2 run sshd. n3 and the head do not."""
    with Sandbox(Config(gpus=(0, 0, 0), slurm=False, shares={"build": BUILD_OUTSIDE})) as cluster:
        start_sshd(cluster, ["n1", "n2"])
        yield cluster


@pytest.fixture
def hosts(_ssh_hosts):
    yield _ssh_hosts
    assert_nothing_left(_ssh_hosts)


def lines(result):
    assert (result.returncode, result.stderr) == (0, "")
    return sorted(result.stdout.splitlines())


def start_lingering(hosts):
    job = hosts.spawn([*DLRUN, "--hosts=n1,n2", *LINGER])
    assert [job.stdout.readline(), job.stdout.readline()] == ["up\n", "up\n"]
    return job


def test_ddp_trains(hosts, torch_python):
    script = f"{CHECKOUT}/docs/examples/torch_ddp.py"
    result = hosts.run([*DLRUN, "--hosts=n[1-2]", torch_python, script], timeout=300, check=True)
    assert result.stdout.startswith("2 ranks on 2 hosts trained with gloo")


def test_a_host_file_gives_the_order_and_uneven_counts(hosts):
    hosts.write("hosts", "\ufeff# ours\r\nn2\tslots=2\r\n\r\nn1:1\r\nn3")
    result = hosts.run([*DLRUN, "--hostfile=hosts", "--nnodes=2", *WHO])
    assert lines(result) == ["0/3 n2 n2 ssh", "1/3 n2 n2 ssh", "2/3 n1 n2 ssh"]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("n1", ["0/2 n1 n1", "1/2 n2 n1 ssh"]),
        ("localhost", ["0/2 n1 192.0.2.1", "1/2 n2 192.0.2.1 ssh"]),
        (f"{USER}@n1", ["0/2 n1 n1 ssh", "1/2 n2 n1 ssh"]),
    ],
)
def test_this_machine_needs_no_ssh_unless_a_user_is_named(hosts, first, expected):
    assert lines(hosts.run([*DLRUN, f"--hosts={first},n2", *WHO], "n1")) == expected


def test_arguments_and_paths_arrive_exactly(hosts):
    directory = f"{HOME}/it's a $dir \\ !"
    hosts.run(["install", "-D", f"{BUILD}/dlrun", f"{directory}/dlrun"], check=True)
    words = ["", "two words", "'\"", "$HOME `id` *", "a\nb", "--hosts=n3", "é\\", "x" * 100_000]
    show = ["sh", "-c", 'printf "<%s>" "$PWD" "$@"; echo', "sh", *words]
    result = hosts.run(["./dlrun", "--hosts=n1", "--bind=none", *show], cwd=directory, check=True)
    assert result.stdout == "".join(f"<{word}>" for word in [directory, *words]) + "\n"


def test_the_jobs_variables_travel_and_the_logins_stay(hosts):
    travel = {"PATH": f"/venv/bin:{BUILD}:/usr/bin", "LD_LIBRARY_PATH": "/a b", "NCCL_X": "'$y"}
    stay = ["HOME", "DISPLAY", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "TMPDIR", "DLRUN_SECRET"]
    env = travel | dict.fromkeys(stay, "/only-here")
    seen = lines(hosts.run([*DLRUN, "--hosts=n1", "env"], env=env))
    assert {f"{name}={value}" for name, value in travel.items()} <= set(seen)
    assert [line for line in seen if "only-here" in line] == []


def test_dlrun_ssh_adds_flags(hosts):
    env = {"DLRUN_SSH": "-o 'HostName n2'"}
    assert lines(hosts.run([*DLRUN, "--hosts=an-alias", "hostname"], env=env)) == ["n2"]


def test_long_lines_stay_whole_and_in_their_stream(hosts):
    chatter = 'yes "$(printf %010000d $RANK)" | head -n 200; echo done >&2'
    result = hosts.run([*DLRUN, "--hosts=n[1-2]:2", "sh", "-c", chatter], check=True)
    assert sorted(result.stdout.split()) == [f"{i // 200:010000}" for i in range(800)]
    assert result.stderr == "done\n" * 4


def test_one_ranks_failure_ends_all_hosts_with_its_code(hosts):
    result = hosts.run([*DLRUN, "--hosts=n1,n2", "sh", "-c", "[ $RANK = 0 ] || exit 7; sleep 600"])
    assert result.returncode == 7
    assert "rank 1" in result.stderr
    assert "n2" in result.stderr


@pytest.mark.parametrize(
    ("host", "cause"), [("n3", "Connection refused"), ("nowhere", "Could not resolve")]
)
def test_an_unreachable_host_is_named(hosts, host, cause):
    result = hosts.run([*DLRUN, f"--hosts=head,n1,{host}", *LINGER])
    assert result.returncode == 125
    assert cause in result.stderr
    assert f"dlrun: could not start dlrun on {host}: ssh exited with code 255" in result.stderr


def test_a_host_without_dlrun_is_named(hosts):
    hosts.run(f"cp {BUILD}/dlrun /tmp", check=True)
    result = hosts.run(["/tmp/dlrun", "--hosts=head,n2", *LINGER])
    assert result.returncode == 125
    assert "/tmp/dlrun: No such file" in result.stderr
    assert "dlrun: could not start dlrun on n2: ssh exited with code 127" in result.stderr


def test_a_host_without_the_directory_is_named(hosts):
    hosts.run("mkdir /tmp/mine", check=True)
    result = hosts.run([*DLRUN, "--hosts=head,n2", *LINGER], cwd="/tmp/mine")
    assert result.returncode == 125
    assert "enter the working directory '/tmp/mine' on n2: No such file" in result.stderr


def test_a_missing_ssh_is_named(hosts):
    result = hosts.run([*DLRUN, "--hosts=head,n2", *LINGER], env={"DLRUN_SSH": "/no/ssh"})
    assert result.returncode == 125
    assert "dlrun: could not start dlrun on n2: cannot run '/no/ssh'" in result.stderr


def test_a_dropped_connection_ends_the_job(hosts):
    job = start_lingering(hosts)
    (client,) = hosts.run(["pgrep", "-f", "^ssh .* n2 "], check=True).stdout.split()
    hosts.run(["kill", "-KILL", client], check=True)
    _, stderr = job.communicate(timeout=30)
    assert job.returncode == 125
    assert "dlrun: lost n2 (node 1)" in stderr


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_ending_dlrun_ends_every_host(hosts, sent, code):
    job = start_lingering(hosts)
    os.killpg(job.pid, sent)
    job.communicate(timeout=30)
    assert job.returncode == code
