"""Add up an array that is spread over all devices of a JAX job.

Under Slurm: srun --dl-framework=jax -N4 --gpus-per-node=8 python jax_sum.py
"""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def main() -> None:
    jax.distributed.initialize()
    sharding = NamedSharding(Mesh(jax.devices(), "devices"), PartitionSpec("devices"))

    # Each process supplies only its own part, so the sum needs them all.
    own = np.full(jax.local_device_count(), jax.process_index() + 1)
    total = int(jax.jit(jax.numpy.sum)(jax.make_array_from_process_local_data(sharding, own)))
    assert total == sum(device.process_index + 1 for device in jax.devices()), total

    if jax.process_index() == 0:
        print(f"{jax.process_count()} processes with {jax.device_count()} devices: sum {total}")


if __name__ == "__main__":
    main()
