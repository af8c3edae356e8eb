"""The plugin builds with the oldest and the newest tools and libraries, and for aarch64."""

import re

import pytest
from portable_builds import build_plugin, conda_env, conda_toolchain, output, self_contained

from sandbox import Config, Plugin, Sandbox
from task_report import REPORT, TORCH, run

HEADLINE = f"srun {TORCH} -N4 --gpus-per-node=8"


def glibc_needed(binary):
    return max(map(int, re.findall(r"GLIBC_2\.(\d+)", output("readelf", "-W", "-V", binary))))


@pytest.fixture(scope="module", params=["oldest", "newest"])
def built(request):
    variables = conda_toolchain(request.param)
    return build_plugin(request.param, variables, targets=("spank_dl", "dlrun"))


@pytest.fixture(scope="module")
def site(built):
    with Sandbox(Config(plugin=Plugin(built / "spank_dl.so"), shares={"build": built})) as cluster:
        yield cluster


@pytest.mark.parametrize("mode", ["", "--dl-supervise"])
@pytest.mark.parametrize("libraries", ["system's", "old"])
def test_the_headline_line(site, mode, libraries):
    old = f"LD_LIBRARY_PATH={conda_env('old-libraries')}/lib" if libraries == "old" else ""
    run(site, f"{old} {HEADLINE} {mode} {REPORT}").assert_rank_per_gpu([8] * 4)


@pytest.mark.parametrize("built", ["oldest"], indirect=True)
def test_the_oldest_are_what_the_docs_name(built):
    assert "CMAKE_CACHE_MINOR_VERSION:INTERNAL=20" in (built / "CMakeCache.txt").read_text()
    assert re.search(r"GCC: .* 11\.", output("readelf", "-p.comment", built / "spank_dl.so"))
    assert "fmt::v8::" in output("nm", "--demangle", built / "spank_dl.so")
    assert max(glibc_needed(built / name) for name in ("spank_dl.so", "dlrun")) <= 28


def test_the_plugin_builds_for_aarch64():
    toolchain = self_contained("aarch64") / "sysroot/toolchain.cmake"
    options = (f"-DCMAKE_TOOLCHAIN_FILE={toolchain}", "-DDLRUN_GLIBC_ONLY=ON")
    plugin = build_plugin("aarch64", None, *options) / "spank_dl.so"
    shown = output("readelf", "--wide", "--file-header", "--dyn-syms", plugin)
    assert "AArch64" in shown
    assert "slurm_spank_task_init" in shown
