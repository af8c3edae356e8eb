"""Prints the PCI address of cuda:LOCAL_RANK, as dlrun and as CUDA give it. Or counts the GPUs."""

import ctypes
import json
import os
import sys


def count_gpus() -> int:
    count = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    has_answered = cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
    return count.value if has_answered else 0


def address_of(ordinal: int) -> str:
    cuda = ctypes.CDLL("libcuda.so.1")
    device, text = ctypes.c_int(), ctypes.create_string_buffer(32)
    error = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        or cuda.cuDeviceGetPCIBusId(text, len(text), device)
    )
    return f"CUDA's error {error}" if error else text.value.decode().lower()


if sys.argv[1:] == ["count"]:
    print(count_gpus())
else:
    rank, ours = int(os.environ["RANK"]), os.environ.get("DL_GPU_PCI")
    cudas = address_of(int(os.environ["LOCAL_RANK"]))
    print(json.dumps({"rank": rank, "ours": ours, "cudas": cudas}))
