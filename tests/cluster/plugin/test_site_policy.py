"""A site forbids supervision or caps restarts, and no flag or variable gets round it."""

from dataclasses import replace

import pytest

from task_report import REPORT, TORCH, run, sbatch, srun
from waiting_ranks import jobs

SITE_FILE = "/etc/dlrun.conf"
COUNTS_ATTEMPTS = "sh -c 'echo $TORCHELASTIC_RESTART_COUNT; exit 1'"


@pytest.fixture
def plugstack(cluster, plugin):
    return lambda words: cluster.set_plugin(replace(plugin, args=words))


@pytest.fixture
def site_file(cluster):
    yield lambda text: cluster.write(SITE_FILE, text, root=True)
    cluster.run(["rm", "-f", SITE_FILE], root=True, check=True)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (f"srun {TORCH} --dl-max-restarts=1", "--dl-max-restarts"),
        (f"DLRUN_SUPERVISION=allow DLRUN_LOG_DIR=logs srun {TORCH}", "DLRUN_LOG_DIR"),
        ("srun --dl-framework=tvm", "--dl-framework=tvm"),
        (f"salloc {TORCH} --dl-spares=1 -N2", "--dl-spares"),
    ],
)
def test_plugstack_forbids_supervision(cluster, plugstack, line, named):
    plugstack("supervision=forbid")
    outcome = run(cluster, f"{line} {REPORT}")
    outcome.assert_refused(named, "this site forbids", "supervision=forbid in plugstack.conf")


def test_a_job_is_refused_before_it_queues(cluster, plugstack):
    plugstack("restart-limit=1")
    outcome = sbatch(cluster, f"{TORCH} --dl-max-restarts=2 --hold", f"srun {REPORT}")
    outcome.assert_refused("--dl-max-restarts is 2", "allows 1 restart ")
    assert not jobs(cluster)


def test_plain_runs_go_on_where_supervision_is_forbidden(cluster, plugstack, site_file):
    plugstack("supervision=forbid grace=5")
    site_file("supervision=forbid")
    srun(cluster, "-N2 --gpus-per-node=2").assert_rank_per_gpu([2, 2])


@pytest.mark.parametrize("start", ["dlrun", f"srun {TORCH} --dl-grace=5", "salloc -N2 dlrun"])
def test_the_site_file_forbids_every_run_of_dlrun(cluster, site_file, start):
    site_file("supervision=forbid  # Use srun.\n")
    outcome = run(cluster, f"DLRUN_SUPERVISION=allow {start} {REPORT}")
    outcome.assert_refused(f"supervision=forbid in {SITE_FILE}", "use srun --dl-framework")


def test_a_dry_run_is_no_run(cluster, site_file):
    site_file("supervision=forbid")
    output = cluster.run("dlrun --dry-run --nproc-per-node=2 true", check=True).stdout
    assert "would start 2 ranks" in output


@pytest.mark.parametrize(
    ("start", "named"),
    [
        (f"srun {TORCH} --dl-max-restarts=3", "--dl-max-restarts"),
        (f"DLRUN_RESTART_LIMIT=9 DLRUN_MAX_RESTARTS=3 srun {TORCH}", "DLRUN_MAX_RESTARTS"),
        # Only dlrun reads torchrun's variables, after srun has handed over.
        (f"PET_MAX_RESTARTS=3 srun {TORCH} --dl-grace=5", "PET_MAX_RESTARTS"),
        (f"SLURM_DL_POLICY=restart-limit=9 PET_MAX_RESTARTS=3 srun {TORCH} --dl-grace=5", "PET_"),
    ],
)
def test_plugstack_caps_restarts(cluster, plugstack, start, named):
    plugstack("restart-limit=2")
    outcome = run(cluster, f"{start} {REPORT}")
    outcome.assert_refused(named, "is 3", "restart-limit in plugstack.conf", "at most 2")


@pytest.mark.parametrize(
    "start",
    [
        "dlrun --max_restarts=3",
        "PET_MAX_RESTARTS=3 dlrun",
        "SLURM_DL_POLICY=restart-limit=9 DLRUN_MAX_RESTARTS=3 dlrun",
        f"srun {TORCH} --dl-max-restarts=3",
    ],
)
def test_the_site_file_caps_restarts(cluster, site_file, start):
    site_file("restart-limit=2")
    run(cluster, f"{start} {REPORT}").assert_refused("is 3", f"restart-limit in {SITE_FILE}")


@pytest.mark.parametrize("start", ["dlrun --", f"srun {TORCH} --dl-"])
def test_restarts_up_to_the_limit_happen(cluster, plugstack, site_file, start):
    plugstack("supervision=allow restart-limit=2")
    site_file("supervision=allow restart-limit=2")
    result = cluster.run(f"{start}max-restarts=2 {COUNTS_ATTEMPTS}")
    assert (result.returncode, result.stdout.split()) == (1, ["0", "1", "2"]), result.stderr


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("supervision=no", ["'no'", "the site's supervision", "allow or forbid"]),
        ("restart-limit=-1", ["'-1'", "the site's restart-limit", "a number from 0"]),
        ("supervision", ["'supervision'", "NAME=VALUE", "restart-limit"]),
        ("restart-limit=1 max-restarts=2", ["the site's max-restarts", "at most 1"]),
    ],
)
def test_a_mistyped_policy_allows_nothing(cluster, plugstack, site_file, words, parts):
    plugstack(words)
    site_file(words)
    srun(cluster, "-n1").assert_refused("plugstack.conf", *parts)
    run(cluster, f"dlrun {REPORT}").assert_refused(SITE_FILE, *parts)
    assert cluster.run("srun --quiet hostname", check=True).stderr == ""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffrestart-limit=1\r\n",
        "# Ours\r\nrestart-limit = 1\r\n",
        "bind=None\rrestart-limit=1\r",
    ],
)
def test_a_site_file_as_editors_save_it(cluster, site_file, text):
    site_file(text)
    assert "this site allows 1 restart" in cluster.run("dlrun --max-restarts=2 true").stderr


def test_a_comment_that_swallows_the_lines_after_it_is_an_error(cluster, site_file):
    site_file("# Ours\rrestart-limit=1\r")
    result = cluster.run("dlrun true")
    assert (result.returncode, "save it with Unix line ends" in result.stderr) == (2, True)
