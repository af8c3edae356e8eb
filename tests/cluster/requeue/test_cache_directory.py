"""cache-dir gives each user a private directory on each node, which outlasts the job."""

import pytest

from batch_jobs import launch_line
from sandbox.config import UID

VARIABLES = "$TRITON_CACHE_DIR $TORCHINDUCTOR_CACHE_DIR $MIOPEN_CUSTOM_CACHE_DIR"
STARTS = {"plain": "srun", "supervised": "srun", "dlrun": "dlrun"}


def line(mode, directory):
    options = ["supervise"] * (mode == "supervised")
    return "salloc -Q -N2 " + launch_line(STARTS[mode], f"cache-dir={directory}", *options)


@pytest.mark.parametrize("mode", STARTS)
def test_the_caches_are_private_and_last_and_a_users_variable_wins(cluster, mode):
    own = f"/tmp/{mode}/dlrun-cache-{UID}"
    script = f"echo {VARIABLES}; mkdir -p $TRITON_CACHE_DIR; echo x >>$TRITON_CACHE_DIR/kernel"
    for _ in range(2):
        command = f"TORCHINDUCTOR_CACHE_DIR=/mine {line(mode, f'/tmp/{mode}')} sh -c '{script}'"
        assert cluster.run(command, check=True).stdout == f"{own}/triton /mine {own}/miopen\n" * 2
    for node in ("n1", "n2"):
        assert cluster.read(f"{own}/triton/kernel", node) == "x\nx\n"
        assert cluster.run(f"stat -c %a {own}", node).stdout == "700\n"


@pytest.mark.parametrize("mode", STARTS)
def test_a_directory_that_is_someone_elses_is_not_used(cluster, mode):
    cluster.run(f"mkdir -p -m 777 /tmp/taken /tmp/taken/dlrun-cache-{UID}", "n2", root=True)
    result = cluster.run(
        f"{line(mode, '/tmp/taken')} sh -c 'echo $RANK $TRITON_CACHE_DIR'", check=True
    )
    assert sorted(result.stdout.splitlines()) == [f"0 /tmp/taken/dlrun-cache-{UID}/triton", "1"]
    assert result.stderr.count("cache-dir is off on n2") == 1
