"""One guest for the whole run."""

import subprocess
from pathlib import Path

import pytest

from . import cluster
from .guest import boot

pytest.register_assert_rewrite(f"{__package__}.tasks")

KERNEL = Path(__file__).resolve().parents[2] / ".ci/guest-kernel"


@pytest.fixture(scope="session")
def guest(plugin, tmp_path_factory):
    """The guest, with Slurm running and the plugin loaded."""
    kernel = Path(subprocess.check_output([KERNEL], text=True).strip())
    scratch = tmp_path_factory.mktemp("guest")
    with boot(kernel, plugin.path.parent, scratch, cluster.files()) as booted:
        cluster.start(booted)
        yield booted


@pytest.fixture
def other_job(guest):
    """Takes salloc's flags, and holds that part of a node until the test ends."""
    yield lambda flags: guest.run(f"salloc --no-shell {flags}", check=True)
    guest.run("scancel --me", check=True)
