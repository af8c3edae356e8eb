"""The flags of paddle.distributed.launch, on dlrun."""

import json

import pytest

from etcd import Etcd
from processes import finish
from task_report import REPORT, run

pytestmark = pytest.mark.launcher

PADDLE = "dlrun --framework=paddle"


def plan(hosts, line):
    return json.loads(hosts.run(f"{line} --dry-run --json true", check=True).stdout)["ranks"]


@pytest.mark.parametrize("ranks", [("--rank 1", "--rank=0"), ("--rank -1", "")])
def test_nodes_meet_at_the_master(hosts, ranks):
    line = f"{PADDLE} --master n2:8090 --nnodes 2 --job_id demo --log_dir logs --max_restart 1"
    with hosts.spawn(f"{line} {ranks[0]} printenv PADDLE_TRAINER_ID", "n1") as other:
        first = hosts.run(f"{line} {ranks[1]} printenv PADDLE_TRAINER_ID", "n2", check=True)
        stdout, stderr = other.communicate(timeout=60)
    assert (first.stdout, stdout, other.returncode) == ("0\n", "1\n", 0), stderr
    assert set(hosts.run("cat logs/demo*/attempt_0/*/stdout.log", check=True).stdout) == set("01\n")
    hosts.run("rm -r logs", check=True)


def test_nodes_meet_through_etcd_and_restart(hosts):
    flags = "--master=etcd://head:2379 --nnodes 2 --job_id demo --max_restart 1"
    first_try_fails = "[ -e failed ] || [ $RANK = 0 ] || { touch failed; exit 3; }"
    script = hosts.write("rank.sh", f"{first_try_fails}; echo $PADDLE_TRAINER_ID")
    with Etcd(hosts):
        nodes = [hosts.spawn(f"{PADDLE} {flags} sh {script}", host) for host in ("n1", "n2")]
        codes, outputs, errors = zip(*map(finish, nodes), strict=True)
    hosts.run("rm failed", check=True)
    assert codes == (0, 0), errors
    assert set("".join(outputs).split()) == {"0", "1"}
    assert "exited with code 3" in "".join(errors)


@pytest.mark.parametrize("flag", ["--devices 5,3", "--gpus=5,3"])
def test_devices_get_a_rank_each(hosts, flag):
    outcome = run(hosts, f"CUDA_VISIBLE_DEVICES=3,4,5 {PADDLE} {flag} {REPORT}")
    assert outcome.value("CUDA_VISIBLE_DEVICES") == "5,3"
    assert sorted(task["FLAGS_selected_gpus"] for task in outcome.tasks) == ["0", "1"]


@pytest.mark.parametrize(
    ("flags", "roles"),
    [
        ("--run_mode collective", "default"),
        ("--run_mode ps", "server trainer"),
        ("--server_num 2", "server server trainer"),
        ("--run_mode=ps --server_num=1 --trainer_num=2", "server trainer trainer"),
    ],
)
def test_flags_choose_the_mode(hosts, flags, roles):
    assert [rank["role"] for rank in plan(hosts, f"{PADDLE} {flags}")] == roles.split()


def test_torchruns_abbreviations_stay(hosts):
    (rank,) = plan(hosts, "dlrun --run --master_p 1234 --max_restart 2")
    assert rank["argv"][1:] == ["-u", "true"]
    assert (rank["env"]["MASTER_PORT"], rank["env"]["TORCHELASTIC_MAX_RESTARTS"]) == ("1234", "2")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dlrun --rank 0", "--rank is a flag of Paddle's launcher, but the framework is 'torch'"),
        (f"{PADDLE} --run_mode rpc", "expected collective or ps"),
        (f"{PADDLE} --run_mode collective --server_num 1", "has no parameter servers"),
        (f"{PADDLE} --server_num 0", "'0' is not valid for --server-num"),
        (f"{PADDLE} --rank 0 --node_rank 1", "--rank and --node-rank disagree"),
        (f"{PADDLE} --master n1", "expected HOST:PORT or etcd://HOST:PORT"),
        (f"{PADDLE} --master etcd://n1:2379 --rdzv-backend c10d", "and --rdzv-backend disagree"),
        (f"{PADDLE} --master etcd://n1:2379", "give all nodes of this one the same --job_id"),
        (f"{PADDLE} --devices 0,0", "expected distinct GPU ids"),
        (f"CUDA_VISIBLE_DEVICES=2,3 {PADDLE} --devices 0", "CUDA_VISIBLE_DEVICES is '2,3'"),
        (f"{PADDLE} --master-addr ::1 --dry-run", "Paddle cannot use the IPv6 address ::1"),
    ],
)
def test_bad_flags_are_refused(hosts, line, message):
    run(hosts, f"{line} {REPORT}").assert_refused(message)


def test_a_missing_value_is_named(hosts):
    run(hosts, f"{PADDLE} --job_id").assert_refused("'--job-id' needs a value")
