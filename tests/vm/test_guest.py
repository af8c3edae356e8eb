"""The guest is the machine that wiring.py describes."""

from sandbox.config import UID

from . import wiring
from .tasks import PROBE, launch, numbers


def test_kernel_sees_each_gpu_on_its_socket(guest):
    files = [f"/sys/bus/pci/devices/{gpu.pci}/local_cpulist" for gpu in wiring.GPUS]
    lines = guest.run(f"cat {' '.join(files)}", check=True).stdout.split()
    assert list(map(numbers, lines)) == [wiring.cpus_of(gpu.socket) for gpu in wiring.GPUS]


def test_kernel_sees_the_threads_of_each_core(guest):
    cpus = sorted(wiring.ALL_CPUS)
    files = [f"/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list" for cpu in cpus]
    lines = guest.run(f"cat {' '.join(files)}", check=True).stdout.split()
    assert list(map(numbers, lines)) == [wiring.whole_cores([cpu]) for cpu in cpus]


def test_cgroups_hold_an_ordinary_users_task_to_its_cores_and_gpus(guest):
    [task] = launch(guest, f"srun --gres=gpu:1 -c2 taskset -c 0-15 {PROBE}").tasks
    assert (task.uid, task.cpus, task.minors) == (UID, {0, 1}, [0])
