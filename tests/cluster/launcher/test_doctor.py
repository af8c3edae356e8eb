"""dlrun --doctor finds what was broken on purpose in a real cluster."""

import os
import shlex
import signal
import struct
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import pytest

from doctor_report import DOCTOR, DoctorReport
from sandbox import BUILD, Config, Sandbox, slurm
from waiting_ranks import jobs, wait_until

PLUGIN = f"{slurm.PLUGINS}/spank_dl.so"
SITE_FILE = "/etc/dlrun.conf"
NODES = ["n1", "n2"]
WIRED = "a step got its rank from the plugin"
SUBMITS = "submitting a job of one task"


@pytest.fixture(scope="module")
def _site(plugin):
    config = Config(
        gpus=(4, 0),
        plugin=plugin,
        shares={"build": plugin.path.parent},
        slurm_conf=["SrunPortRange=61000-61999", "MpiParams=ports=12000-12099"],
    )
    with Sandbox(config) as sandbox:
        yield sandbox


@pytest.fixture
def site(_site):
    """n1 has 4 GPUs and n2 none."""
    yield _site
    _site.cancel_jobs()
    _site.set_plugin(_site.config.plugin)
    _site.run(["rm", "-f", SITE_FILE], root=True, check=True)
    wait_until(lambda: set(_site.node_states().values()) == {"idle"})


@pytest.fixture
def meanwhile(site):
    """Runs a line as root on a host, and another when the test ends."""
    with ExitStack() as stack:

        def change(host, line, undo):
            site.run(line, host, root=True, check=True)
            stack.callback(site.run, undo, host, root=True, check=True)

        yield change


@pytest.fixture
def cover(meanwhile):
    """Gives a file other content on one host."""

    def cover(host, path, text):
        line = f"f=$(mktemp); printf %s {shlex.quote(text)} > $f; chmod 644 $f"
        meanwhile(host, f"{line}; mount --bind $f {path}", f"umount {path}")

    return cover


def examine(site, flags="", host="head", before="", env=None):
    return DoctorReport(site.run(f"{before} {DOCTOR} {flags}", host, env=env, timeout=240))


def faults(found):
    """Apart from those about GPUs, which depend on the machine that the sandbox is on."""
    return [finding for finding in found.of("fault") if finding["check"] not in ("gres", "gpus")]


def with_version(image, major, minor):
    """A plugin's bytes, as if built for another release."""
    symbols = subprocess.check_output(["readelf", "--wide", "--dyn-syms", image], text=True)
    [line] = [line for line in symbols.splitlines() if line.endswith(" plugin_version")]
    data = bytearray(image.read_bytes())
    struct.pack_into("=I", data, int(line.split()[1], 16), major << 16 | minor << 8)
    return data


def test_sound_cluster_has_no_fault_and_keeps_no_job(site, slurm_version):
    found = examine(site)
    assert faults(found) == []
    assert f"{SUBMITS} on each of n[1-2]" in found.stderr
    release = "{}.{:02}".format(*slurm_version)
    assert found.hosts("ok", "plugin", f"built for this Slurm, {release}") == ["head", *NODES]
    assert found.hosts("ok", "plugin", WIRED) == NODES
    assert found.hosts("ok", "names", "2 nodes resolve, and routes lead there through eth0")
    assert found.hosts("ok", "ports", "20000-29399") == ["head", *NODES]
    wait_until(lambda: not jobs(site))

    # What the sandbox does lack.
    assert found.hosts("warning", "cgroups", "to its cores", "ConstrainCores=yes") == []
    assert found.hosts("warning", "cgroups", "to its GPUs", "task/cgroup") == []
    assert found.hosts("warning", "cgroups", "processes", "proctrack/cgroup") == []
    found.hosts("warning", "cpus", "partition main has no DefCpuPerGPU", "DefCpuPerGPU=4")


def test_gpus_without_a_driver(site):
    found = examine(site, "--standalone", "n1")
    if not any("there is no GPU" in finding["message"] for finding in found.of("skipped", "gpus")):
        pytest.skip("this machine has real GPUs")
    assert found.hosts("warning", "gres", "Slurm has 4 GPUs here, but no driver") == ["n1"]


def test_standalone_on_a_compute_node_prints_text_and_submits_nothing(site):
    def next_job():
        return int(site.run("srun printenv SLURM_JOB_ID", check=True).stdout)

    before = next_job()
    result = site.run("dlrun --doctor --standalone --port-range=6818-6818", "n1")
    assert (next_job(), result.returncode, result.stderr) == (before + 1, 1, "")
    assert (
        "fault    ports      n1: every port of the range 6818-6818 is in use\n"
        "                    fix: set another port-range\n"
    ) in result.stdout


@pytest.mark.parametrize("missing", [slurm.PLUGSTACK, PLUGIN])
def test_node_without_the_plugin_is_a_fault(site, cover, missing):
    cover("n2", missing, "")
    unwired = site.run("srun --dl-framework=torch -w n2 sh -c 'echo rank=$RANK'", check=True)
    assert unwired.stdout == "rank=\n"
    found = examine(site)
    assert found.hosts("fault", "plugin", "accepts --dl-framework, but it does nothing") == ["n2"]
    assert found.hosts("ok", "plugin", WIRED) == ["n1"]


@pytest.mark.parametrize(
    ("required", "effect"), [(False, "Slurm goes on without it"), (True, "every srun")]
)
def test_plugin_of_another_release_is_never_loaded(site, plugin, required, effect):
    site.set_plugin(replace(plugin, required=required))
    site.outside(PLUGIN).write_bytes(with_version(plugin.path, 21, 8))
    assert "--dl-framework" not in site.run("srun --help").stdout
    site.write("traps/srun", "#!/bin/sh\ntouch ~/srun-ran\n", mode=0o755)
    found = examine(site, before="PATH=~/traps:$PATH")
    assert found.hosts("fault", "plugin", "built for Slurm 21.08") == ["head"]
    found.hosts("fault", "plugin", effect)
    found.hosts("skipped", "nodes", "no step was started")
    assert not site.outside("srun-ran").exists()


def test_plugin_that_lacks_a_library(site, plugin):
    site.outside(PLUGIN).write_bytes(plugin.path.read_bytes().replace(b"libc.so.6", b"libq.so.6"))
    examine(site).hosts("fault", "plugin", "srun does not load the plugin", f"ldd {PLUGIN}")


@pytest.mark.parametrize(
    ("lines", "severity", "words"),
    [
        ("optional /nowhere/spank_dl.so", "fault", "cannot be read (No such file"),
        (f"optional {PLUGIN}\noptional {PLUGIN}", "fault", "named twice"),
        (f"optional {PLUGIN}", "warning", "has no dlrun="),
        ("include plugstack.conf", "fault", "includes itself"),
        (f"optional {PLUGIN} dlrun=/bin/dlrun-gone", "fault", "dlrun=/bin/dlrun-gone does not run"),
        (f"optional {PLUGIN} dlrun=/bin/true", "fault", "dlrun=/bin/true is 'true"),
        ("include none/*.conf\ninclude drop-in*.conf # a comment", "ok", "srun has the --dl-*"),
    ],
)
def test_plugstack(site, lines, severity, words):
    site.write("/etc/slurm/drop-in.conf", f"optional {PLUGIN}\n", root=True)
    site.write(slurm.PLUGSTACK, lines + "\n", root=True)
    assert examine(site, "--standalone").hosts(severity, "plugin", words) == ["head"]


@pytest.mark.parametrize("path", [PLUGIN, slurm.PLUGINS, slurm.PLUGSTACK])
def test_plugin_that_others_can_change(site, meanwhile, path):
    meanwhile("head", f"chmod o+w {path}", f"chmod o-w {path}")
    found = examine(site, "--standalone")
    found.hosts("warning", "plugin", f"others can change it through {path}", "chmod go-w")


def test_settings_that_are_valid_only_one_by_one(site):
    site.write(SITE_FILE, "restart-limit=1 max-restarts=2\n", root=True)
    found = examine(site, "--standalone")
    found.hosts("fault", "settings", "this site allows 1 restart")
    found.hosts("warning", "settings", "restart-limit is not set in", "the same word into both")


def test_a_mistyped_partition(site):
    result = site.run("SLURM_PARTITION=nope dlrun --doctor")
    assert (result.returncode, "'nope' is not one partition" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "severity", "words"),
    [
        ("lstopo-no-graphics --disallowed --of xml", "ok", "has this node's cores"),
        ("lstopo-no-graphics --input 'core:999 pu:1' --of xml", "fault", "has other cores"),
        ("echo junk", "fault", "node.xml"),
    ],
)
def test_a_sites_topology_file(site, plugin, command, severity, words):
    file = site.write("node.xml", site.run(command, check=True).stdout)
    site.set_plugin(replace(plugin, args=f"topology={file}"))
    assert examine(site, "--standalone", "n1").hosts(severity, "settings", words) == ["n1"]


def test_nodes_are_checked_without_the_plugin_too(site):
    site.set_plugin(None)
    found = examine(site)
    assert faults(found) == []
    assert found.hosts("warning", "plugin", "does not name the plugin") == ["head", *NODES]


def test_node_without_dlrun_still_answers_for_the_plugin(site, cover):
    cover("n2", f"{BUILD}/dlrun", "")
    found = examine(site, "--hosts=n2")
    assert found.hosts("warning", "nodes", "own checks did not run", f"{BUILD}/dlrun") == ["n2"]
    assert found.hosts("ok", "plugin", WIRED) == ["n2"]


def test_busy_node_is_passed_over_or_waited_for_briefly(site):
    site.run("salloc --no-shell --exclusive -w n1; salloc --no-shell -c2 -w n2", check=True)
    held = jobs(site)
    found = examine(site)
    assert found.hosts("skipped", "nodes", "busy", "--hosts") == ["n1"]
    assert found.hosts("ok", "plugin", WIRED) == ["n2"]
    found = examine(site, "--hosts=n1 --doctor-wait=1")
    assert found.hosts("warning", "nodes", "no step within 1", "--doctor-wait") == ["n1"]
    wait_until(lambda: jobs(site) == held)


def test_stopping_it_gives_its_jobs_back(site):
    site.run("salloc --no-shell --exclusive -w n1", check=True)
    with site.spawn(["dlrun", "--doctor", "--hosts=n1", "--doctor-wait=10m"]) as doctor:
        try:
            wait_until(lambda: len(jobs(site)) == 2)
        finally:
            os.killpg(doctor.pid, signal.SIGINT)
    wait_until(lambda: len(jobs(site)) == 1)


@pytest.mark.parametrize(
    ("job", "nodes"),
    [
        ("salloc -N2 --ntasks-per-node=3", NODES),
        ("salloc --dl-framework=torch --dl-max-restarts=1 --gpus=2", ["n1"]),
        ("srun -w n2", ["n2"]),
    ],
)
def test_inside_a_job_it_uses_that_jobs_nodes(site, job, nodes):
    found = examine(site, before=job)
    assert SUBMITS not in found.stderr
    assert found.hosts("ok", "plugin", WIRED) == nodes


def test_job_that_has_ended_costs_only_the_nodes_checks(site):
    found = examine(site, env={"SLURM_JOB_ID": "999999", "SLURM_JOB_NODELIST": "n1"})
    found.hosts("warning", "nodes", "no step was started", "unset SLURM_JOB_ID")
    found.hosts("ok", "plugin", "built for this Slurm")


def test_settings_of_slurm_conf(make_cluster):
    partitions = ["PartitionName=fits Nodes=n1 DefCpuPerGPU=4", "DefCpuPerGPU=5"]
    other = make_cluster(gpus=(4,), slurm_conf=partitions, unresolvable=["n1"])
    refused = other.run("srun --gpus-per-node=4 true")
    assert "Requested node configuration is not available" in refused.stderr
    found = examine(other, env={"SLURM_PARTITION": "fits"})
    found.hosts("fault", "cpus", "main has DefCpuPerGPU=5, but n1 has 16 CPUs", "DefCpuPerGPU=4")
    found.hosts("ok", "cpus", "fits has DefCpuPerGPU=4")
    assert found.hosts("ok", "plugin", WIRED) == ["n1"]
    assert found.hosts("warning", "names", "only Slurm's NodeAddr") == ["head"]


@pytest.mark.parametrize(
    ("hosts_file", "severity", "words"),
    [
        ("192.0.2.1 n1", "fault", "no address is known for n2"),
        ("192.0.2.1 n1\n127.0.0.2 n2", "fault", "loopback is the address given for n2"),
        ("192.0.2.1 n1\n203.0.113.2 n2", "fault", "no route leads to n2"),
        ("192.0.2.77 n1\n192.0.2.2 n2", "fault", "own name leads to 192.0.2.77"),
        ("127.0.1.1 n1\n192.0.2.2 n2", "warning", "own name means loopback"),
        ("192.0.2.2 n2", "warning", "own name does not resolve"),
    ],
)
def test_names(site, cover, hosts_file, severity, words):
    cover("n1", "/etc/hosts", hosts_file + "\n")
    assert examine(site, "--standalone", "n1").hosts(severity, "names", words) == ["n1"]


def test_networks_that_the_user_or_the_site_names(site, plugin, meanwhile):
    address = f"{site.config.address('n2', 'fast0')}/24 dev fast0"
    meanwhile("n2", f"ip address delete {address}", f"ip address add {address}")
    site.set_plugin(replace(plugin, args="iface=198.51.100.0/24"))
    found = examine(site, "--master-addr={host}-ib")
    assert found.hosts("fault", "interfaces", "matches no interface") == ["n2"]
    assert found.hosts("ok", "interfaces", "means fast0") == ["head", "n1"]
    assert found.hosts("fault", "names", "do not resolve: n1-ib,n2-ib") == ["head", *NODES]
    assert found.hosts("warning", "settings", f"but not set in {SITE_FILE}") == ["head", *NODES]


@pytest.mark.parametrize(
    ("ports", "severity", "words"),
    [
        ("20000-20009", "warning", "has only 10 ports"),
        ("32000-33000", "warning", "outgoing connections"),
        ("61900-62900", "warning", "SrunPortRange=61000-61999"),
        ("11000-12000", "warning", "MpiParams ports=12000-12099"),
    ],
)
def test_ports(site, ports, severity, words):
    site.write(SITE_FILE, f"port-range={ports}\n", root=True)
    assert examine(site, "--standalone").hosts(severity, "ports", words) == ["head"]


def test_no_secret_is_printed(site, plugin):
    secret = "s3cr3t-of-this-test"
    other = f"optional /nowhere/other.so password={secret}\n"
    own = slurm.plugstack_line(replace(plugin, args=f"check-command={secret} token={secret}"))
    site.write(slurm.PLUGSTACK, other + own, root=True)
    site.write(SITE_FILE, f"api-key={secret} bind=never check-command=login {secret}\n", root=True)
    env = dict.fromkeys(["DLRUN_SECRET", "DLRUN_CHECK_COMMAND", "HF_TOKEN"], secret)
    for flags in ("", "--json"):
        result = site.run(f"dlrun --doctor {flags}", env=env, timeout=240)
        assert secret not in result.stdout + result.stderr
    found = DoctorReport(result)
    assert found.hosts("fault", "settings", "setting 'token' in") == ["head", *NODES]
    found.hosts("fault", "settings", f"setting 'api-key' in {SITE_FILE}")
    found.hosts("fault", "settings", f"word 4 of the site's settings in {SITE_FILE}")
    found.hosts("fault", "settings", "'never' is not valid for the site's bind")


def test_controller_that_does_not_answer(site):
    conf = site.read(slurm.CONF) + "SlurmctldPort=6000\nMessageTimeout=1\n"
    found = examine(site, env={"SLURM_CONF": site.write("/etc/slurm/lost.conf", conf, root=True)})
    found.hosts("fault", "slurm", "scontrol gets no answer", "slurmctld")
    found.hosts("ok", "plugin", "built for this Slurm")
    assert SUBMITS not in found.stderr


def test_machine_without_slurm(site):
    found = examine(site, before=f"PATH={BUILD}")
    found.hosts("skipped", "slurm", "scontrol is not on the PATH")
    found.hosts("ok", "interfaces", "eth0, fast0")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--doctor train.py", "--doctor runs no program"),
        ("--doctor --nnodes=2", "--nnodes does not go with --doctor"),
        ("--doctor --hosts=n9", "'n9' is not a node of this cluster"),
        ("--doctor --hosts=", "it names no host"),
        ("--doctor --hosts=n1 --standalone", "only one of --hosts and --standalone"),
        ("--doctor --doctor-wait=soon", "'soon' is not valid for --doctor-wait"),
        ("--doctor --port-range=1", "'1' is not valid for --port-range"),
        ("--doctor-wait=1 true", "--doctor-wait goes with --doctor"),
    ],
)
def test_bad_input(site, flags, words):
    result = site.run(f"dlrun {flags}")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
