"""dlrun --doctor against a real topology and real cgroups. libcuda is a stand-in."""

import shlex

import pytest

from doctor_report import DOCTOR, DoctorReport
from sandbox import BUILD, CHECKOUT

from . import wiring
from .cluster import AFFINITY_ONLY, CONFINED, files

GRES = "/etc/slurm/gres.conf"


def examine(guest, flags="--standalone", gpus=wiring.GPUS, before=""):
    env = {
        "LD_LIBRARY_PATH": f"{BUILD}/stand_ins",
        "STAND_IN_BUSES": " ".join(f"{gpu.bus:02x}" for gpu in gpus),
    }
    return DoctorReport(guest.run(f"{before} {DOCTOR} {flags}", env=env, timeout=600))


@pytest.fixture
def gres_conf(guest):
    """The running slurmd keeps what it read at its start."""

    def write(text):
        guest.run(f"printf %s {shlex.quote(text)} > {GRES}", root=True, check=True)

    yield write
    write(files()[GRES])


@pytest.fixture(scope="module")
def whole(guest):
    return examine(guest, "--doctor-wait=5m")


def test_each_node_is_asked_whether_its_cgroups_hold(whole):
    assert whole.of("fault") == []
    assert whole.hosts("ok", "plugin", "a step got its rank") == [CONFINED, AFFINITY_ONLY]
    whole.hosts("ok", "cgroups", "hold a step's processes, cores and GPUs")
    assert whole.hosts("ok", "cgroups", "has a cpuset cgroup") == [CONFINED]
    assert whole.hosts("warning", "cgroups", "has no cpuset cgroup") == [AFFINITY_ONLY]


def test_the_fix_for_gres_conf_is_the_wiring_and_mends_it(guest, whole, gres_conf):
    [finding] = whole.of("warning", "gres")
    lines = finding["fix"].partition("its line: ")[2].split("; ")
    size = wiring.CORES_PER_SOCKET
    assert set(lines) == {
        f"File=/dev/nvidia{gpu.minor} Cores={gpu.socket * size}-{gpu.socket * size + size - 1}"
        for gpu in wiring.GPUS
    }
    gres_conf("".join(f"Name=gpu {line}\n" for line in lines))
    examine(guest).hosts("ok", "gres", "matches the machine's 4 GPUs")


def test_cores_guessed_from_the_minors_and_a_file_that_is_no_gpu(guest, gres_conf):
    gres_conf(
        "Name=gpu File=/dev/nvidia[0-1] Cores=0-3\nName=gpu File=/dev/nvidia[2-4] Cores=4-7\n"
    )
    found = examine(guest)
    wrong = "GPU: /dev/nvidia0 (0000:42:00.0) Cores=0-3, /dev/nvidia2 (0000:81:00.0) Cores=4-7"
    found.hosts("fault", "gres", wrong, "File=/dev/nvidia0 Cores=4-7")
    found.hosts("fault", "gres", "lists /dev/nvidia4", "File=/dev/nvidia[0-3]")


def test_driver_that_is_not_loaded(guest):
    guest.run("mount -t tmpfs none /proc/driver", root=True, check=True)
    try:
        found = examine(guest)
    finally:
        guest.run("umount /proc/driver", root=True, check=True)
    found.hosts("fault", "gres", "Slurm has 4 GPUs here, but no driver", "load the driver")
    found.hosts("warning", "gpus", ", ".join(gpu.pci for gpu in wiring.GPUS))


def test_cudas_ordinals(guest, whole):
    if any("left out" in finding["message"] for finding in whole.of("skipped", "gpus")):
        pytest.skip("dlrun was built without the CUDA toolkit's header")
    assert whole.hosts("ok", "gpus", "numbers 4 GPUs as we do") == [CONFINED, AFFINITY_ONLY]
    by_minor = sorted(wiring.GPUS, key=lambda gpu: gpu.minor)
    found = examine(guest, gpus=by_minor)
    found.hosts("fault", "gpus", "cuda:0 is 0000:42:00.0, but we take it for 0000:41:00.0")
    found = examine(guest, gpus=by_minor[:1], before="srun --gres=gpu:1")
    found.hosts("ok", "gpus", "numbers 1 GPU as we do")


@pytest.mark.parametrize(("order", "verdict"), [(1, "ok      "), (-1, "FAILED  ")])
def test_the_checks_for_real_gpus_can_pass_and_fail(guest, order, verdict):
    env = {
        "LD_LIBRARY_PATH": f"{BUILD}/stand_ins",
        "STAND_IN_BUSES": " ".join(f"{gpu.bus:02x}" for gpu in wiring.GPUS[::order]),
    }
    line = f"python3 {CHECKOUT}/tests/gpu --only=address --only=doctor"
    result = guest.run(line, env=env, timeout=600)
    assert result.returncode == (0 if order == 1 else 1), result
    assert f"{verdict} address" in result.stdout
    assert f"{verdict} doctor" in result.stdout
