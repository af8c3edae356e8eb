"""docs/reference.md, the man pages and the completion say what the programs do."""

import json
import re
import subprocess

import pytest

from git_install import BUILD, REPO
from task_report import REPORT, run, srun

pytestmark = pytest.mark.launcher

REFERENCE = REPO / "docs/reference.md"
MANUAL = BUILD / "launcher/packaging/manual"
GPU_MACHINE = """<topology version="2.0">
<object type="Machine" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
<object type="NUMANode" os_index="0" {sets}/>
<object type="Core" os_index="0" {sets}>
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" {nodes}/>
<object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" {nodes}/>
</object>
<object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
<object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
<object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">
<object type="OSDev" name="mlx5_0" osdev_type="3"/>
</object>
</object>
</topology>
""".format(
    sets='cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"',
    nodes='nodeset="0x1" complete_nodeset="0x1"',
)


def output(*command):
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)


def flags_in(text):
    return set(re.findall(r"^\W*(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE))


def dlrun_flags():
    return flags_in(output(BUILD / "dlrun", "--help"))


def frameworks():
    return re.search(r"One of: (.*)\.", output(BUILD / "dlrun", "--help"))[1].split(", ")


def man_page(name):
    return output("groff", "-man", "-Tascii", "-rLL=500n", "-P-cbou", MANUAL / name)


def rows(heading):
    """The cells of the table whose first column has this heading."""
    table = re.search(rf"^\| {heading} \|.*?\n\n", REFERENCE.read_text() + "\n", re.M | re.S)[0]
    return [line.strip("| ").split(" | ") for line in table.strip().splitlines()[2:]]


def variables(cell):
    return set(re.findall(r"`(\w+)`", cell))


def test_the_reference_has_todays_flags(tmp_path):
    output(BUILD / "fill_tables", "markdown", REFERENCE, tmp_path / "filled")
    assert REFERENCE.read_text() == (tmp_path / "filled").read_text(), "run ./dev reference"
    assert dlrun_flags() <= flags_in(REFERENCE.read_text())


@pytest.mark.parametrize("name", ["dlrun.1", "dlrun.conf.5", "spank_dl.7"])
def test_a_man_page_formats_without_warnings(name):
    assert output("groff", "-man", "-ww", "-z", MANUAL / name) == ""
    assert not re.search(r"@\w+@", man_page(name))


def test_the_man_pages_have_every_flag_and_setting(cluster):
    assert flags_in(man_page("dlrun.1")) == dlrun_flags()
    sruns = {flag for flag in flags_in(cluster.run("srun --help").stdout) if "--dl-" in flag}
    assert flags_in(man_page("spank_dl.7")) == sruns

    cluster.write("/etc/dlrun.conf", "typo=1", root=True)
    refusal = cluster.run("dlrun true").stderr
    cluster.run("rm /etc/dlrun.conf", root=True, check=True)
    settings = {"dlrun", *refusal.strip().partition("one of: ")[2].split(", ")}
    assert set(re.findall(r"^ +([a-z-]+)=", man_page("dlrun.conf.5"), re.M)) == settings


def complete(line):
    script = """
        source "$1"
        COMP_LINE=$2 COMP_POINT=${#2}
        read -ra registered < <(complete -p dlrun)
        "${registered[-2]}"
        echo "${COMPREPLY[@]}"
    """
    return set(output("bash", "-c", script, "bash", MANUAL / "dlrun", line).split())


def test_completion_offers_every_flag_and_framework():
    assert complete("dlrun --") == dlrun_flags()
    assert complete("dlrun --framework=") == set(frameworks())


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("--max", "--max-restarts"),
        ("--bind=s", "strict"),
        ("--bind ", "auto strict none"),
        ("--nproc_per_node ", "gpu cpu auto"),
        ("--hosts=oak:2 --nnodes 1:2 -r 3 --label --max", "--max-restarts"),
        ("--log-dir=", ""),
        ("--label ", ""),
        ("train.py --max", ""),
    ],
)
def test_completion(line, offers):
    assert complete(f"dlrun {line}") == set(offers.split())


def planned(hosts, framework):
    """The variables of any rank in a few dry runs, with GPUs and without."""
    machine = f"--topology={hosts.write('machine.xml', GPU_MACHINE)}"
    count = "--nproc-per-node=2" if framework not in ("tvm", "paddle-ps", "ray") else ""
    names = set()
    for flags in (count, f"{count} {machine}", f"{machine} --gpu-visibility=own"):
        line = f"dlrun --dry-run --json --hosts=n1,n2 --framework={framework} {flags} python x.py"
        for rank in json.loads(hosts.run(line, check=True).stdout)["ranks"]:
            names |= set(rank["env"])
    return names


def test_each_frameworks_variables(hosts):
    listed = {name.strip("`"): variables(cell) for name, cell in rows("Framework")}
    for name in ("lightning", "accelerate", "deepspeed"):
        listed[name] |= listed["torch"]
    common = planned(hosts, "generic")
    added = {name: planned(hosts, name) - common for name in frameworks() if name != "generic"}
    assert added == listed


def test_the_variables_of_every_framework(cluster):
    flags = "--dl-framework=generic -N2 --dl-iface=fast0 --dl-cache-dir=/tmp"
    without_us = run(cluster, f"srun -N2 {REPORT}").tasks[0]
    got = planned(cluster, "generic")
    for outcome in (srun(cluster, flags), srun(cluster, f"{flags} --dl-hang-timeout=600")):
        got |= {name for name in outcome.world()[0] if name not in without_us}
    got |= srun(cluster, "--dl-framework=generic --gpus=2").world()[1].keys() & {
        "PET_LOCAL_RANKS_FILTER"
    }
    over_ssh = "DLRUN_SSH=./as-ssh dlrun --hosts=n1 --framework=generic sh -c 'echo $DL_INPUT'"
    cluster.write("as-ssh", '#!/bin/sh\nexec sh -c "$2"\n', mode=0o755)
    got |= {"DL_INPUT"} if cluster.run(over_ssh, check=True).stdout.startswith("ask ") else set()
    ours = {name for name in got if not name.startswith(("SLURM_", "SRUN_"))}
    assert ours == set().union(*(variables(names) for _, names, _ in rows("When")))


def test_each_exit_code(hosts):
    ways = {
        "0": (0, "true"),
        "the rank's": (7, "sh -c 'exit 7'"),
        "128 + n": (137, "sh -c 'kill -KILL $$'"),
        "2": (2, "--no-such-flag true"),
        "124": (124, "--nnodes=2 --rdzv-endpoint=head:29400 --rdzv-conf=join_timeout=0.1 true"),
        "125": (125, "echo lost > /dev/full"),
        "126": (126, "/etc/passwd"),
        "127": (127, "/no/such/program"),
    }
    codes = list(ways)
    codes.insert(4, "123")  # It takes a batch job, as in cluster/requeue/test_stopping.py.
    assert [code for code, _ in rows("Code")] == codes
    in_man_page = re.findall(r"^\.TP\n\.B (\d+)$", (MANUAL / "dlrun.1").read_text(), re.M)
    assert in_man_page == [code for code in codes if code.isdigit()]
    for code, line in ways.values():
        result = hosts.run(f"dlrun --no-python --nproc-per-node=2 {line}")
        assert result.returncode == code, result.stderr


def test_the_manuals_links_lead_somewhere_and_reach_every_page():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    pages, reached = [REPO / "README.md", *REPO.glob("docs/*.md")], {REPO / "README.md"}
    for page in pages:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"
            reached.add(target)
    assert set(pages) <= reached
