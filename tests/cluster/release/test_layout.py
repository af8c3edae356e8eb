"""The folders are the architecture: what the plugin holds, and who may include whom."""

import re
import shlex
import subprocess

import pytest

from conftest import BUILD, REPO

CORE = ("base", "job", "program", "frameworks", "placement", "slurm", "diagnosis", "probe")


def defined_functions(binary):
    """The names of dlrun's functions that are not inline, so each belongs to one source."""
    listed = subprocess.check_output(["nm", "--defined-only", binary], text=True)
    return {name for name in re.findall(r" T (\S+)", listed) if "5dlrun" in name}


def symbols(binary):
    return set(subprocess.check_output(["nm", "--defined-only", binary], text=True).split())


def test_the_plugin_holds_nothing_of_the_launchers_own_parts():
    archives = {path.stem: defined_functions(path) for path in BUILD.glob("launcher/libdlrun_*.a")}
    assert {"libdlrun_io", "libdlrun_supervise_agent", "libdlrun_cli"} <= archives.keys()
    plugin, launcher = symbols(BUILD / "spank_dl.so"), symbols(BUILD / "dlrun")
    for name, functions in archives.items():
        assert functions & launcher, f"this check cannot see the functions of {name}"
        assert not functions & plugin, name
    assert defined_functions(BUILD / "launcher/core/libdlrun_job.a") & plugin


def compile_in(target, header):
    """Preprocess an #include with the flags that the build gives this folder's target."""
    commands = subprocess.check_output(["ninja", "-C", BUILD, "-t", "commands", target], text=True)
    command = next(line for line in commands.splitlines() if f"/{target}.dir/" in line)
    flags = [word for word in shlex.split(command) if word.startswith(("-I", "-std"))]
    source = f'#include "{header}"\n'
    line = ["c++", *flags, "-E", "-xc++", "-"]
    return subprocess.run(line, input=source, cwd="/", text=True, capture_output=True, check=False)


@pytest.mark.parametrize(
    ("target", "allowed", "forbidden"),
    [
        ("dlrun_spank_root", "dlrun/base/text.hpp", "io/event_loop.hpp"),
        ("dlrun_spank_node", "dlrun/job/job.hpp", "spank/root/slurmstepd.hpp"),
        ("dlrun_spank_submit", "dlrun/job/job.hpp", "clusters/cluster.hpp"),
        ("dlrun_base", "dlrun/base/text.hpp", "dlrun/job/job.hpp"),
        ("dlrun_diagnosis", "dlrun/base/text.hpp", "supervise/protocol/messages.hpp"),
        ("dlrun_supervise_coordinator", "supervise/protocol/messages.hpp", "io/event_loop.hpp"),
        ("dlrun_supervise_coordinator", "dlrun/job/job.hpp", "supervise/agent/agent.hpp"),
        ("dlrun_supervise_agent", "io/event_loop.hpp", "supervise/coordinator/roster.hpp"),
    ],
)
def test_a_folder_can_include_only_what_it_links(target, allowed, forbidden):
    assert compile_in(target, allowed).returncode == 0
    assert any((root / forbidden).exists() for root in (REPO, REPO / "launcher", REPO / "include"))
    refused = compile_in(target, forbidden)
    assert refused.returncode != 0
    assert re.search(f"{forbidden}.*(No such file|not found)", refused.stderr)


def product_files():
    roots = [REPO / name for name in ("include", "launcher", "spank")]
    return [path for root in roots for path in root.rglob("*.[ch]pp")]


def test_no_include_goes_around_the_build():
    around = re.compile(r'^#include ["<](/|.*\.\./)', re.MULTILINE)
    assert [path for path in product_files() if around.search(path.read_text())] == []


@pytest.mark.parametrize("folder", [name for name in CORE if name != "frameworks"])
def test_each_source_of_the_core_has_a_header_of_its_name(folder):
    sources = {path.stem for path in (REPO / "launcher/core" / folder).iterdir()}
    headers = {path.stem for path in (REPO / "include/dlrun" / folder).iterdir()}
    assert sources
    assert sources <= headers


def test_no_folder_has_outgrown_its_subject():
    """A unit is a source with its header. Split a folder before it has more than 15."""
    units = {}
    for path in product_files():
        units.setdefault(path.parent, set()).add(path.stem)
    crowded = {str(folder): len(names) for folder, names in units.items() if len(names) > 15}
    assert crowded == {}
