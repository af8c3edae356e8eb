"""What ranks get from the frameworks that list their peers. Needs none of them installed."""

import json
from dataclasses import replace

import pytest

from front_ends import on_two_nodes, ranks_of
from grid_engine import qsub, start_grid_engine
from sandbox import BUILD
from task_report import REPORT, run

ADDRESSES = {"n1": "192.0.2.1", "n2": "192.0.2.2"}
launcher = pytest.mark.launcher


def ends_only_as(role, report=REPORT):
    """A script in which all ranks report, and those of other roles then run for ever."""
    return f"""
{report}
touch started.rank$RANK
[ $DL_ROLE = {role} ] || exec sleep 1000
until [ $(ls started.rank* | wc -l) = $WORLD_SIZE ]; do sleep 0.05; done
"""


@pytest.fixture(params=["srun", pytest.param("dlrun", marks=launcher)])
def start(request):
    """Runs REPORT on n1 and n2, under each front end."""
    site = request.getfixturevalue("cluster" if request.param == "srun" else "ssh_hosts")

    def launch(env="", script=None, **options):
        line = " ".join(on_two_nodes(request.param, **options))
        site.run("rm -f started.*", check=True)
        program = f"sh {site.write('rank.sh', script)}" if script else REPORT
        return run(site, f"{env} {line} {program}")

    return launch


def assert_own_endpoints(ranks, endpoints):
    """Each is on its rank's host, and none is another's or the master's."""
    assert [endpoint.split(":")[0] for endpoint in endpoints] == [
        ADDRESSES[task["REPORTED_HOST"]] for task in ranks
    ]
    assert len({*endpoints, f"{ADDRESSES['n1']}:{ranks[0]['MASTER_PORT']}"}) == len(ranks) + 1


def test_paddle_lists_every_rank(start):
    outcome = start(framework="paddle", ranks=2)
    ranks = ranks_of(outcome)
    endpoints = outcome.value("PADDLE_TRAINER_ENDPOINTS").split(",")
    assert_own_endpoints(ranks, endpoints)
    assert [task["PADDLE_CURRENT_ENDPOINT"] for task in ranks] == endpoints
    assert [task["PADDLE_TRAINER_ID"] for task in ranks] == list("0123")
    assert [task["PADDLE_RANK_IN_NODE"] for task in ranks] == list("0101")
    assert outcome.value("PADDLE_TRAINERS_NUM") == "4"
    assert outcome.value("PADDLE_MASTER") == "{MASTER_ADDR}:{MASTER_PORT}".format(**ranks[0])
    assert outcome.value("PADDLE_DISTRI_BACKEND") == "gloo"


@pytest.mark.parametrize(
    ("flag", "selected"),
    [("", "0011"), ("--dl-bind=none", "0011"), ("--dl-gpu-visibility=own", "0000")],
)
def test_paddle_selects_a_gpu_by_its_position(cluster, flag, selected):
    outcome = run(cluster, f"srun --dl-framework=paddle -N2 --gpus-per-node=2 {flag} {REPORT}")
    assert sorted(task["FLAGS_selected_gpus"] for task in ranks_of(outcome)) == list(selected)
    assert outcome.value("PADDLE_DISTRI_BACKEND") is None


@pytest.mark.parametrize(
    ("counts", "roles"), [({}, "STST"), ({"servers": 2, "trainers": 3}, "SSTTTSSTTT")]
)
def test_paddle_ps_deals_roles_on_each_node(start, counts, roles):
    outcome = start("PADDLE_TRAINER_ID=9", ends_only_as("trainer"), framework="paddle-ps", **counts)
    ranks = ranks_of(outcome)
    names = {"S": ("PSERVER", "server"), "T": ("TRAINER", "trainer")}
    assert [(task["TRAINING_ROLE"], task["DL_ROLE"]) for task in ranks] == [names[r] for r in roles]
    endpoints = ["{POD_IP}:{PADDLE_PORT}".format(**task) for task in ranks]
    assert_own_endpoints(ranks, endpoints)
    for role, variable in [
        ("S", "PADDLE_PSERVERS_IP_PORT_LIST"),
        ("T", "PADDLE_TRAINER_ENDPOINTS"),
    ]:
        theirs = [endpoint for endpoint, r in zip(endpoints, roles, strict=True) if r == role]
        assert outcome.value(variable).split(",") == theirs
    assert [task.get("PADDLE_TRAINER_ID") for task in ranks] == [
        str(roles[:rank].count("T")) if role == "T" else None for rank, role in enumerate(roles)
    ]
    assert outcome.value("PADDLE_TRAINERS_NUM") == str(roles.count("T"))
    assert outcome.value("PADDLE_GLOO_HTTP_ENDPOINT") == f"192.0.2.1:{ranks[0]['MASTER_PORT']}"


def test_paddle_ps_waits_for_its_last_trainer(start):
    last_fails = "[ $RANK = 1 ] && exec touch started.gone\n"
    last_fails += "until [ -e started.gone ]; do sleep 0.05; done; sleep 0.5; exit 3"
    outcome = start(framework="paddle-ps", script=ends_only_as("trainer") + last_fails)
    assert outcome.status == 3, outcome.stderr
    assert "rank 3 on n2 exited with code 3" in outcome.stderr


@launcher
def test_paddle_ps_from_a_grid_engine_job(make_cluster):
    grid = make_cluster(gpus=(0, 0), slurm=False)
    start_grid_engine(grid)
    script = grid.write(
        "rank.sh", ends_only_as("trainer", "echo $RANK $TRAINING_ROLE $PADDLE_NNODES")
    )
    job = qsub(grid, "-pe each1 2", f"{BUILD}/dlrun --framework=paddle-ps sh {script}\n")
    assert job.returncode == 0, job.stderr
    expected = ["0 PSERVER 2", "1 TRAINER 2", "2 PSERVER 2", "3 TRAINER 2"]
    assert sorted(job.stdout.splitlines()) == expected


def tensorflow_tasks(outcome):
    """Each rank's task, such as worker0, after checking the cluster that all are told of."""
    ranks = ranks_of(outcome)
    configs = [json.loads(task["TF_CONFIG"]) for task in ranks]
    cluster = configs[0]["cluster"]
    assert all(config["cluster"] == cluster for config in configs)
    assert sum(map(len, cluster.values())) == len(ranks)
    tasks = [(config["task"]["type"], config["task"]["index"]) for config in configs]
    assert_own_endpoints(ranks, [cluster[kind][index] for kind, index in tasks])
    return " ".join(f"{kind}{index}" for kind, index in tasks)


def test_tensorflow_takes_a_count_of_workers(start):
    tasks = tensorflow_tasks(start(framework="tensorflow", ranks=2))
    assert tasks == "worker0 worker1 worker2 worker3"


def test_tensorflow_has_one_worker_for_all_of_a_nodes_gpus(cluster):
    outcome = run(
        cluster, f"srun --dl-framework=tensorflow -w n1,n2 -N2 --gpus-per-node=4 {REPORT}"
    )
    assert tensorflow_tasks(outcome) == "worker0 worker1"
    assert outcome.value("CUDA_VISIBLE_DEVICES") == "0,1,2,3"
    outcome.assert_said("starting 1 task per node")


@pytest.mark.parametrize("status", [0, 3])
def test_tensorflow_with_servers_ends_with_its_chief(start, status):
    script = f"{ends_only_as('chief')}exit {status}"
    outcome = start(framework="tensorflow", servers=1, trainers=2, script=script)
    assert outcome.status == status, outcome.stderr
    assert tensorflow_tasks(replace(outcome, status=0)) == (
        "chief0 ps0 worker0 worker1 ps1 worker2 worker3"
    )


@launcher
@pytest.mark.parametrize(("cpus", "threads"), [(3, "4"), (12, None)])
def test_tensorflow_with_servers_has_threads_enough_on_few_cpus(hosts, cpus, threads):
    hosts.run(f"lstopo-no-graphics -f --input 'core:{cpus} pu:1' machine.xml", check=True)
    line = "dlrun --framework=tensorflow --servers=1 --dry-run --json --topology=machine.xml true"
    ranks = json.loads(hosts.run(line, check=True).stdout)["ranks"]
    assert [rank["env"].get("TF_NUM_INTEROP_THREADS") for rank in ranks] == [threads] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"framework": "paddle-ps", "ranks": 3}, "n1 would run 3 ranks, but paddle-ps needs 2"),
        (
            {"framework": "tensorflow", "servers": 1, "ranks": 3},
            "the chief, 1 server and 1 trainer",
        ),
        ({"framework": "tensorflow", "trainers": 2}, "is for parameter-server training; add --"),
        ({"framework": "paddle", "servers": 1}, "servers means nothing to paddle"),
    ],
)
def test_what_cannot_work_is_refused_once(start, options, message):
    start(**options).assert_refused(message)


@pytest.mark.parametrize("framework", ["paddle", "tensorflow"])
def test_scattered_ranks_are_refused(cluster, framework):
    outcome = run(cluster, f"srun --dl-framework={framework} -N2 -n4 -m cyclic {REPORT}")
    outcome.assert_refused("consecutive", "--distribution=block")


def test_a_ranks_port_is_checked(cluster):
    hold = (
        "import socket, subprocess, sys;"
        "held = [socket.create_server(('', port)) for port in (21000, 21001)];"
        "sys.exit(subprocess.call(sys.argv[1:]))"
    )
    srun = "srun --dl-framework=paddle -N1 -w n1 --dl-master-port=22000 --dl-port-range=21000-21001"
    outcome = run(cluster, ["python3", "-c", hold, *srun.split(), REPORT], host="n1")
    assert (outcome.status, outcome.tasks) == (125, []), outcome.stderr
    outcome.assert_said(["port 2100", "n1", "--dl-port-range"])


@launcher
@pytest.mark.parametrize("dry_run", ["--dry-run", ""])
@pytest.mark.parametrize(
    ("framework", "variable"), [("paddle", "PADDLE_TRAINER_ENDPOINTS"), ("tensorflow", "TF_CONFIG")]
)
def test_a_list_too_long_for_linux_is_refused_once(ssh_hosts, framework, variable, dry_run):
    hosts = "192.0.2.1,192.0.2.2,192.0.2.3"
    line = f"dlrun --framework={framework} --hosts={hosts} --nproc-per-node=3000 {dry_run} {REPORT}"
    run(ssh_hosts, line).assert_refused(f"{variable} would take", "9000 ranks", "131072")
