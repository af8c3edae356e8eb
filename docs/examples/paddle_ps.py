"""Train through Paddle's parameter servers. Servers and trainers all run this one script.

Under Slurm: srun --dl-framework=paddle-ps -N4 python paddle_ps.py
"""

import time

import numpy as np
import paddle
from paddle.distributed import fleet

ROWS = 1024
MAX_STEPS = 300


def main() -> None:
    paddle.enable_static()
    fleet.init()

    # A table that is spread over the servers. A step raises the rows that the mask selects.
    ids = paddle.static.data("ids", [None, 1], "int64")
    mask = paddle.static.data("mask", [None, 1], "float32")
    rows = paddle.static.nn.sparse_embedding(ids, size=[ROWS + 1, 4])
    loss = -(rows * mask).sum()
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    fleet.distributed_optimizer(paddle.optimizer.SGD(learning_rate=1.0), strategy).minimize(loss)

    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()  # Serves until the launcher ends it, after the last trainer.
        return

    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()

    # Each trainer has its own rows, so all rise only if every trainer reaches every server.
    every_id = np.arange(1, ROWS + 1).reshape(-1, 1)
    own = (every_id % fleet.worker_num() == fleet.worker_index()).astype("float32")
    for _ in range(MAX_STEPS):
        (table,) = executor.run(feed={"ids": every_id, "mask": own}, fetch_list=[rows])
        risen = int((table[:, 0] > 0.1).sum())
        if risen == ROWS:
            break
        time.sleep(0.1)
    assert risen == ROWS, f"trainer {fleet.worker_index()}: only {risen} rows rose"

    fleet.barrier_worker()
    if fleet.is_first_worker():
        print(f"{fleet.worker_num()} trainers raised all rows on {fleet.server_num()} servers")
    fleet.stop_worker()


if __name__ == "__main__":
    main()
