"""Call a function on every worker of a TVM Disco session. This script runs once, on node 0.

Under Slurm: srun --dl-framework=tvm -N2 --gpus-per-node=8 python tvm_disco.py
"""

import os

from tvm.runtime import disco


def main() -> None:
    nodes = int(os.environ["DL_DISCO_NUM_NODES"])
    workers_per_node = int(os.environ["DL_DISCO_NUM_WORKERS_PER_NODE"])
    session = disco.SocketSession(
        nodes,
        workers_per_node,
        int(os.environ["DL_DISCO_NUM_GROUPS"]),
        os.environ["DL_DISCO_HOST"],
        int(os.environ["DL_DISCO_PORT"]),
    )

    # Each worker keeps its own result, so the answers differ only if each really ran the call.
    result = session.get_global_func("runtime.disco.worker_rank")()
    workers = range(nodes * workers_per_node)
    answers = [result.debug_get_from_remote(worker) for worker in workers]
    assert answers == list(workers), f"the workers answered {answers}"

    print(f"{len(workers)} workers on {nodes} nodes answered {answers}")
    session.shutdown()


if __name__ == "__main__":
    main()
