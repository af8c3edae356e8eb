"""Starts an actor on every GPU of the job's Ray cluster."""

import os
import socket

import ray


class Worker:
    def where(self) -> str:
        return f"{socket.gethostname()}:{os.environ['CUDA_VISIBLE_DEVICES']}"


ray.init()
gpus = int(ray.cluster_resources().get("GPU", 0))
workers = [ray.remote(num_gpus=1)(Worker).remote() for _ in range(gpus)]
places = ray.get([worker.where.remote() for worker in workers])
print(f"{gpus} actors:", *sorted(places))
