"""Fit a line with Paddle's collective training. Nothing here knows about Slurm or dlrun.

Under Slurm: srun --dl-framework=paddle -N4 --gpus-per-node=8 python paddle_collective.py
"""

import paddle
import paddle.distributed as dist
from paddle.distributed import fleet

FEATURES = 8
SAMPLES_PER_RANK = 64
STEPS = 20


def main() -> None:
    dist.init_parallel_env()
    fleet.init(is_collective=True)
    rank, world_size = dist.get_rank(), dist.get_world_size()
    assert (fleet.worker_index(), fleet.worker_num()) == (rank, world_size)

    # Each rank has its own data, so weights stay equal only if gradients are really exchanged.
    paddle.seed(rank)
    inputs = paddle.randn([SAMPLES_PER_RANK, FEATURES])
    targets = inputs.sum(axis=1, keepdim=True)
    model = fleet.distributed_model(paddle.nn.Linear(FEATURES, 1))
    optimizer = fleet.distributed_optimizer(
        paddle.optimizer.SGD(learning_rate=0.1, parameters=model.parameters())
    )

    losses = []
    for _ in range(STEPS):
        loss = paddle.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10, f"rank {rank}: the loss did not fall: {losses}"

    weights = paddle.concat([parameter.detach().flatten() for parameter in model.parameters()])
    gathered: list[paddle.Tensor] = []
    dist.all_gather(gathered, weights)
    assert all(theirs.tolist() == weights.tolist() for theirs in gathered), "weights differ"
    if rank == 0:
        print(f"{len(gathered)} ranks trained: equal weights on every rank")


if __name__ == "__main__":
    main()
