"""Fit a line with MultiWorkerMirroredStrategy. Nothing here knows about Slurm or dlrun.

Under Slurm: srun --dl-framework=tensorflow -N4 --gpus-per-node=8 python tensorflow_workers.py
"""

import tensorflow as tf

FEATURES = 8
SAMPLES_PER_WORKER = 64
STEPS = 20


def main() -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    worker = strategy.cluster_resolver.task_id
    with strategy.scope():
        weights = tf.Variable(tf.zeros([FEATURES, 1]), aggregation=tf.VariableAggregation.MEAN)

    # Each worker has its own data, so weights stay equal only if updates are really exchanged.
    inputs = tf.random.stateless_normal([SAMPLES_PER_WORKER, FEATURES], seed=[worker, 0])
    targets = tf.reduce_sum(inputs, axis=1, keepdims=True)

    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((inputs @ weights - targets) ** 2)
        weights.assign_sub(0.1 * tape.gradient(loss, weights))
        return loss

    train = tf.function(lambda: strategy.reduce("mean", strategy.run(step), axis=None))
    losses = [float(train()) for _ in range(STEPS)]
    assert losses[-1] < losses[0] / 10, f"worker {worker}: the loss did not fall: {losses}"

    gathered = strategy.gather(strategy.run(lambda: tf.transpose(weights)), axis=0).numpy()
    assert (gathered == gathered[0]).all(), f"worker {worker}: weights differ"
    if worker == 0:
        print(f"{len(gathered)} replicas trained: equal weights on every replica")


if __name__ == "__main__":
    main()
