"""The compiler's and linker's protections, read back from what was built."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

from conftest import BUILD
from task_report import TORCH

PROTECTIONS = {"position independence", "RELRO", "immediate binding", "no executable stack"}
PROTECTIONS |= {"stack protector", "fortified calls", "library assertions"}
# These show only in the instructions, which are known here for one architecture.
if platform.machine() == "x86_64":
    PROTECTIONS |= {"stack probes", "branch targets"}

UNPROTECTED = """
#include <cstdio>
#include <vector>
int main(int count, char** words) {
  char large[1 << 16];
  std::sprintf(large, "%s%d", std::vector(words, words + count)[1], count);
  return std::puts(large);
}
"""


def headers(binary):
    command = ["readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", binary]
    return subprocess.check_output(command, text=True)


def protections(binary):
    text, code = headers(binary), Path(binary).read_bytes()
    found = {
        "position independence": "file type is DYN" in text and "TEXTREL" not in text,
        "RELRO": "GNU_RELRO" in text,
        "immediate binding": "BIND_NOW" in text,
        "no executable stack": re.search(r"GNU_STACK .* RW  ", text),
        "stack protector": "__stack_chk_fail" in text,
        "fortified calls": re.search(r"__\w+_chk@", text),
        "library assertions": b"__glibcxx_assert_fail" in code,
        "stack probes": bytes.fromhex("4881ec00100000") in code,  # sub $0x1000,%rsp
        "branch targets": code.count(bytes.fromhex("f30f1efa")) > 20,  # endbr64; libc adds a few.
    }
    return {name for name in PROTECTIONS if found[name]}


@pytest.mark.parametrize("name", ["dlrun", "spank_dl.so"])
def test_every_protection_is_built_in(name):
    assert protections(BUILD / name) == PROTECTIONS
    hwloc = subprocess.check_output(["pkg-config", "--variable=libdir", "hwloc"], text=True).strip()
    paths = re.findall(r"\((RPATH|RUNPATH)\).*\[(.*)\]", headers(BUILD / name))
    assert paths == ([] if name == "dlrun" else [("RPATH", hwloc)])


@pytest.mark.launcher
def test_none_is_seen_where_there_is_none(tmp_path):
    flags = "-O2 -no-pie -fno-stack-protector -U_FORTIFY_SOURCE -Wl,-z,norelro,-z,lazy,-z,execstack"
    command = ["g++", "-std=c++20", *flags.split(), "-xc++", "-", "-o", tmp_path / "bare"]
    subprocess.run(command, input=UNPROTECTED, text=True, check=True)
    assert protections(tmp_path / "bare") == set()


def test_the_plugin_needs_only_the_libraries_that_the_docs_name(plugin):
    needed = set(re.findall(r"NEEDED.*\[(lib[^.]+)", headers(plugin.path)))
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libhwloc"}


@pytest.mark.parametrize(
    ("mode", "more"), [("--dl-supervise", []), ("", ["hwloc.so.15", "udev.so.1"])]
)
def test_it_loads_whatever_the_users_library_path_holds(cluster, mode, more):
    """A dlrun that is not the self-contained one takes the user's hwloc, as any program does."""
    cluster.run("rm -rf broken", check=True)
    for name in ("stdc++.so.6", "gcc_s.so.1", "fmt.so.9", *more):
        cluster.write(f"broken/lib{name}", "not a library")
    line = f"LD_LIBRARY_PATH=~/broken srun {TORCH} {mode} -N2 --gpus-per-node=1 printenv WORLD_SIZE"
    assert cluster.run(line, check=True).stdout == "2\n2\n"
