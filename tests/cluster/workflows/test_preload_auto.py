"""preload=auto takes the script's first imports, and leaves out those that cannot be forked."""

from collections import Counter

import pytest

pytestmark = pytest.mark.launcher

NOTE = "import os, socket, threading, time\nprint(__name__, file=open('imports', 'a'))\n"


@pytest.fixture
def run(hosts):
    """Runs a script on three ranks. Gives the result, and how often each module was imported."""
    hosts.run("rm -rf auto; mkdir auto", check=True)

    def run_script(script, program="train.py", **modules):
        for name, text in ({"one": "", "two": ""} | modules).items():
            hosts.write(f"auto/{name.replace('__', '/')}.py", f"{text}\n{NOTE}")
        hosts.write("auto/train.py", script)
        result = hosts.run(f"cd auto; dlrun --nproc-per-node=3 --preload=auto {program}")
        return result, Counter(hosts.run("cat auto/imports").stdout.split())

    return run_script


def test_imports_as_people_write_them(run):
    script = """'A docstring.'
from __future__ import annotations
import logging, one as first
from typing import TYPE_CHECKING
logger = logging.getLogger(__name__)
if TYPE_CHECKING:
    import never
try:
    import not_installed
except ImportError:
    pass
from package import part
def main():
    import two
main()
"""
    result, counts = run(script, package__part="", never="")
    assert result.returncode == 0, result.stderr
    assert "preload" not in result.stderr
    assert counts == {"one": 1, "package.part": 1, "two": 3}


@pytest.mark.parametrize("program", ["-m package.main", "python3 -c 'import one, package.part'"])
def test_a_module_or_a_line_as_the_program(run, program):
    modules = {"package__main": "import one\nfrom . import part", "package__part": ""}
    result, counts = run("", program, **modules)
    assert result.returncode == 0, result.stderr
    assert (counts["one"], counts["package.part"]) == (1, 1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("import os; os.environ.get('RANK')", "odd reads RANK at import"),
        (
            "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
            "the import left 1 thread(s) running",
        ),
        ("import socket; pair = socket.socketpair()", "the import left socket:["),
        ("import os; 'RANK' in list(os.environ) or os.abort()", "ended Python with status -6"),
    ],
)
def test_the_others_are_kept_when_one_cannot_be_forked(run, text, reason):
    script = "import one, odd, two, os\nprint('rank', os.environ['RANK'])"
    result, counts = run(script, odd=f"import base\nprint('odd')\n{text}", base="")
    assert sorted(result.stdout.splitlines()) == ["odd"] * 3 + ["rank 0", "rank 1", "rank 2"]
    [notice] = [line for line in result.stderr.splitlines() if "preload" in line]
    assert notice.startswith("dlrun: --preload=auto leaves to each rank odd (")
    assert reason in notice
    # What the odd one builds on is imported once in the failed trial, and once to be kept.
    assert (counts["one"], counts["two"], counts["base"]) == (1, 1, 2)


SEES = "import os; print(os.environ.get('CHOICE'))"


def test_an_import_never_moves_ahead_of_a_line_that_prepares_for_it(run):
    result, counts = run("import one, os\nos.environ['CHOICE'] = 'made'\nimport two", two=SEES)
    assert result.stdout.split() == ["made"] * 3
    assert counts == {"one": 1, "two": 3}
    assert "leaves to each rank two (line 2 of the script may prepare for it)" in result.stderr


def test_nor_ahead_of_a_module_that_does(run):
    setup = "import os; os.environ['CHOICE'] = os.environ['LOCAL_RANK']"
    result, _ = run("import one, setup, two", setup=setup, two=SEES)
    assert sorted(result.stdout.split()) == ["0", "1", "2"]
    assert "two (setup may prepare for it)" in result.stderr


def test_a_seed_that_a_module_has_chosen_survives_the_later_trials(run):
    script = "import one, two, random; print(random.random())"
    result, _ = run(script, one="import random; random.seed(1)")
    assert result.stdout.split() == ["0.13436424411240122"] * 3


@pytest.mark.parametrize(
    ("script", "error"),
    [("import one, trch", "No module named 'trch'"), ("import (", "SyntaxError")],
)
def test_the_ranks_show_a_mistake_in_the_script(run, script, error):
    result, _ = run(script)
    assert result.returncode == 1
    assert error in result.stderr.partition("dlrun: rank ")[2]
