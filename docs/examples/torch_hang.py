"""A job with a planted hang, to try `dlrun --inspect` on: rank 3's data loader never returns."""

import threading

import torch
import torch.distributed as dist


class Samples(torch.utils.data.Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> torch.Tensor:
        return load(index)


def load(index: int) -> torch.Tensor:
    if index == 5 and rank == 3:
        threading.Event().wait()  # As on a file server that has stalled.
    return torch.ones(8)


dist.init_process_group("gloo")
rank = dist.get_rank()
for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=2)):
    dist.all_reduce(batch)
    if rank == 0:
        print("step", step, flush=True)
