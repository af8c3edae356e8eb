"""A rank of real PyTorch and Gloo, one of which misbehaves: FAULT CULPRIT STEP TIMEOUT."""

import ctypes
import datetime
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist

fault, culprit, bad_step, timeout = sys.argv[1], *map(int, sys.argv[2:5])
rank = int(os.environ["RANK"])
STEPS = 8

WATCHDOG = f"""\
[rank{rank}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:632] [Rank {rank}] Watchdog caught collective \
operation timeout: WorkNCCL(SeqNum=6, OpType=ALLREDUCE) ran for 600004 milliseconds
"""
WARNING = f"[rank{rank}]:[W101 10:00:00.1 TCPStore.cpp:106] [c10d] sendBytes failed: Broken pipe\n"


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if rank == culprit and index == bad_step:
            read_sample()
        return index


def read_sample():
    if fault == "worker_killed":
        os.kill(os.getpid(), signal.SIGKILL)
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


def misbehave(tensor):
    """Whether it goes on to the step's usual collectives."""
    if fault in ("sleep", "grid", "watchdog", "noisy", "caught", "pipeline"):
        time.sleep(1000)
    elif fault == "gil":
        ctypes.PyDLL(None).system(b"exec sleep 1000")
    elif fault == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "broadcast":
        dist.broadcast(tensor, (rank + 1) % 4)
    elif fault == "barrier":
        dist.barrier()
    elif fault == "size":
        dist.all_reduce(torch.ones(2048))
    elif fault == "type":
        dist.all_reduce(torch.ones(1024, dtype=torch.int32))
    elif fault == "raise":
        raise ValueError("the loss is not finite")
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "exit":
        sys.exit(0)
    elif fault == "exit_3":
        sys.exit(3)
    return fault in ("worker_stuck", "worker_killed")


def watchdog():
    """NCCL's: the victims go one after another, each with its stacks after the message."""
    time.sleep(timeout)
    sys.stderr.write(WATCHDOG)
    time.sleep(0.5 + rank)
    os.abort()


def complain():
    while True:
        sys.stderr.write(WARNING)
        time.sleep(0.3)


def pass_along(tensor, group):
    if rank > 0:
        dist.recv(tensor, rank - 1, group)
    dist.send(tensor, (rank + 1) % 4, group)
    if rank == 0:
        dist.recv(tensor, 3, group)


def train():
    dist.init_process_group("gloo")
    groups = [dist.group.WORLD]
    if fault == "grid":
        grid = [(ranks, dist.new_group(ranks)) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
        groups = [group for ranks, group in grid if rank in ranks]
    steps = range(STEPS)
    if fault.startswith("worker"):
        steps = iter(torch.utils.data.DataLoader(Batches(), num_workers=2, prefetch_factor=1))
    tensor = torch.ones(1024)
    dist.all_reduce(tensor)
    if fault == "pipeline":  # A receive keeps the time-out that its group began with.
        groups = [dist.new_group(timeout=datetime.timedelta(seconds=timeout))]
    elif fault != "watchdog":
        for group in groups:
            group.set_timeout(datetime.timedelta(seconds=timeout))
    print("training", flush=True)
    if fault == "noisy":
        threading.Thread(target=complain, daemon=True).start()
    for step in steps:
        if step == bad_step and rank != culprit and fault == "watchdog":
            threading.Thread(target=watchdog, daemon=True).start()
        if step == bad_step and rank == culprit and not misbehave(tensor):
            continue
        if fault == "pipeline":
            pass_along(tensor, groups[0])
            continue
        for group in groups:
            dist.all_reduce(tensor, group=group)
    dist.destroy_process_group()


try:
    train()
except RuntimeError:
    if fault != "caught":
        raise
    sys.exit(1)
