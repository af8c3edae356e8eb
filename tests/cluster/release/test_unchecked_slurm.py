"""On a release of Slurm whose private calls nobody has checked, the plugin makes none of them."""

import re

import pytest

from git_install import fresh_clone
from sandbox import Config, Plugin, Sandbox
from task_report import REPORT, TORCH, run


@pytest.fixture(scope="module")
def site(tmp_path_factory, plugin):
    directory = tmp_path_factory.mktemp("unchecked") / "made"
    with fresh_clone() as clone:
        clone.build("-DDLRUN_CHECKED_SLURM=1.00", target="spank_dl")
        clone.run('mkdir ~/made; cp "$BUILD/spank_dl.so" ~/made')
        clone.keep("made", directory)
    config = Config(plugin=Plugin(directory / "spank_dl.so"), shares={"build": plugin.path.parent})
    with Sandbox(config) as cluster:
        yield cluster


def test_it_says_so_and_its_advice_works(site, slurm_version):
    line = f"srun {TORCH} -N2 --gpus-per-node=2 {REPORT}"
    refused = site.run(line)
    notice = "has not been checked with Slurm {}.{:02}".format(*slurm_version)
    assert (refused.returncode, refused.stdout, refused.stderr.count(notice)) == (2, "", 1)
    advice = re.search("run it as: (.*) srun", refused.stderr)[1].replace("GPUS_PER_NODE", "2")
    followed = run(site, f"{advice} {line}")
    followed.assert_rank_per_gpu([2, 2])
    assert followed.stderr.count(notice) == 1


def test_supervision_is_left_to_dlrun(site):
    refused = site.run(f"srun {TORCH} --dl-supervise true")
    assert (refused.returncode, "run dlrun in the job" in refused.stderr) == (2, True)
    run(site, f"salloc -N2 --gpus-per-node=2 dlrun {REPORT}").assert_rank_per_gpu([2, 2])


def test_others_hear_nothing_of_it(site):
    assert site.run("srun --quiet true", check=True).stderr == ""
