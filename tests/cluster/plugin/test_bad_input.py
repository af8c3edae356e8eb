"""Bad input gets one message and allocates nothing, however the plugin is listed.

After every test the `cluster` fixture checks that all nodes are still in service.
"""

import re
from dataclasses import replace

import pytest

from task_report import REPORT, TORCH, run, sbatch, srun


@pytest.fixture(params=["optional", "required"])
def listed(request, cluster, plugin):
    """The plugin as plugstack.conf now lists it."""
    entry = replace(plugin, required=request.param == "required")
    cluster.set_plugin(entry)
    return entry


def known_jobs(cluster):
    return set(cluster.run("squeue --noheader --states=all --format=%A", check=True).stdout.split())


BAD_FLAGS = {
    "--dl-framework=troch": ["'troch'", "--dl-framework", "torch", "generic", "off"],
    "--dl-framework=": ["''", "--dl-framework", "torch", "generic", "off"],
    f"{TORCH} --dl-master-port=70000": ["'70000'", "--dl-master-port", "1 to 65535"],
    f"{TORCH} --dl-master-port=80x": ["'80x'", "--dl-master-port", "1 to 65535"],
    f"{TORCH} --dl-port-range=3000-2000": ["'3000-2000'", "--dl-port-range", "FIRST-LAST"],
    f"{TORCH} --dl-iface=eth0,fast0": ["'eth0,fast0'", "--dl-iface", "one interface name"],
    f"{TORCH} --dl-iface=192.0.2.0/33": ["'192.0.2.0/33'", "--dl-iface", "192.0.2.0/24"],
    f"{TORCH} '--dl-master-addr=n[1-2'": ["'n[1-2'", "--dl-master-addr", "a host name"],
}


@pytest.mark.parametrize("command", ["srun", "salloc", "sbatch"])
def test_bad_flags(cluster, listed, command):
    before = known_jobs(cluster)
    for flags, parts in BAD_FLAGS.items():
        run(cluster, f"{command} {flags} {REPORT}").assert_refused(*parts)
    assert known_jobs(cluster) <= before


def test_bad_variables_and_lone_flags(cluster, listed):
    before = known_jobs(cluster)
    outcome = run(cluster, f"srun {REPORT}", env={"DLRUN_FRAMEWORK": "troch"})
    outcome.assert_refused("'troch'", "DLRUN_FRAMEWORK", "torch")
    for name in ("DLRUN_MASTER_PORT", "MASTER_PORT"):
        srun(cluster, "", env={name: "70000"}).assert_refused("'70000'", name, "1 to 65535")
    outcome = run(cluster, f"srun --dl-iface=eth0 {REPORT}")
    outcome.assert_refused("--dl-iface", "add --dl-framework", "torch")
    outcome = run(cluster, f"srun -n1 {REPORT} : {TORCH} -n1 {REPORT}")
    outcome.assert_refused("one world", "before the first ':'")
    assert known_jobs(cluster) <= before


def test_bad_directive(cluster, listed):
    outcome = sbatch(cluster, "", f"#SBATCH --dl-framework=troch\n{REPORT}")
    outcome.assert_refused("'troch'", "torch")


@pytest.mark.parametrize(
    ("setting", "parts"),
    [
        ("prot-range=1-2", ["'prot-range=1-2'", "port-range", "iface"]),
        ("port-range=70000-70010", ["'70000-70010'", "port-range", "1024 to 65535"]),
        ("framework=torch", ["'framework=torch'", "port-range", "iface"]),
    ],
)
def test_mistyped_site_setting_stops_only_those_who_ask_for_us(cluster, listed, setting, parts):
    cluster.set_plugin(replace(listed, args=setting))
    srun(cluster, "-N2").assert_refused("plugstack.conf", *parts)
    bystander = run(cluster, f"srun -N2 {REPORT}")
    assert (bystander.status, bystander.stderr, len(bystander.tasks)) == (0, "", 2)
    assert bystander.value("RANK") is None


def test_slurmd_starts_with_a_mistyped_site_setting(make_cluster, plugin):
    cluster = make_cluster(gpus=(1,), plugin=replace(plugin, required=True, args="prot-range"))
    assert run(cluster, f"srun {REPORT}").value("REPORTED_HOST") == "n1"


def test_fault_that_only_a_node_can_see(cluster, listed):
    outcome = srun(cluster, "-N1 --ntasks-per-node=4 --dl-iface=ib7")
    assert outcome.status != 0
    assert outcome.tasks == []
    outcome.assert_said(["--dl-iface=ib7 matches no interface on n1", "eth0", "fast0"])


def test_fault_of_a_node_names_that_node_and_not_the_batch_scripts(cluster):
    outcome = srun(cluster, "-w n2 -n1 --dl-iface=ib7", env={"SLURMD_NODENAME": "n1"})
    outcome.assert_said(["--dl-iface=ib7 matches no interface on n2"])


def test_fault_that_shows_only_with_the_layout_is_said_once(cluster, listed):
    outcome = srun(cluster, "-N2 --ntasks-per-node=2 --dl-master-addr=localhost")
    outcome.assert_refused("--dl-master-addr=localhost cannot work on several nodes")
    # The refused job has given its nodes back.
    assert srun(cluster, "-N4 --exclusive").layout() == [8, 8, 8, 8]


def test_damaged_internal_variables_drain_no_node(cluster, listed):
    outcome = run(cluster, f"srun -n1 --export=ALL,SLURM_DL_RUN_ID=1.0 {REPORT}")
    outcome.assert_said(["SLURM_DL_", "is not set"])
    assert (outcome.status, outcome.tasks) == (125, [])


def test_inherited_internal_variables_do_not_turn_the_plugin_on(cluster, listed):
    env = {"SLURM_DL_RUN_ID": "1.0", "SLURM_DL_HOSTS": "n[1-"}
    outcome = run(cluster, f"srun -N2 {REPORT}", env=env)
    assert (outcome.status, outcome.value("RANK")) == (0, None)


@pytest.mark.parametrize("command", ["srun", "sbatch", "salloc"])
def test_help_lists_the_options(cluster, command):
    text = cluster.run([command, "--help"], check=True).stdout
    options = {"framework", "master-addr", "master-port", "port-range", "iface"}
    assert set(re.findall(r"^ +--dl-([a-z-]+)=", text, re.MULTILINE)) >= options
    assert all(name in text for name in ("torch", "generic", "off"))
