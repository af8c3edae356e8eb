"""Sum over ranks on Spark's executors. Only the import differs from Spark's own TorchDistributor.

spark-submit --master spark://HOST:7077 spark_torch.py
"""

import socket

from pyspark.sql import SparkSession

from dlrun_spark import TorchDistributor

RANKS = 2


def train(step: int) -> tuple[int, list[str]]:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor(step * (dist.get_rank() + 1))
    dist.all_reduce(total)
    hosts = [""] * dist.get_world_size()
    dist.all_gather_object(hosts, socket.gethostname())
    dist.destroy_process_group()
    return int(total), hosts


def main() -> None:
    SparkSession.builder.getOrCreate()
    distributor = TorchDistributor(num_processes=RANKS, local_mode=False, use_gpu=False)
    total, hosts = distributor.run(train, step=10)
    assert total == 10 * sum(range(1, RANKS + 1)), f"the ranks summed to {total}"
    print(f"{RANKS} ranks on {len(set(hosts))} hosts summed to {total}")


if __name__ == "__main__":
    main()
