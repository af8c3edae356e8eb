"""Fit a line with ParameterServerStrategy. The chief directs; the others serve until it ends.

Under Slurm: srun --dl-framework=tensorflow --dl-servers=1 -N4 python tensorflow_ps.py
"""

import tensorflow as tf

FEATURES = 8
SAMPLES = 64
STEPS = 40


def serve(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    server = tf.distribute.Server(
        resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id
    )
    server.join()


def direct(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():  # Deals the variables out among the servers.
        weights = [tf.Variable(0.0) for _ in range(FEATURES)]

    def step() -> None:
        inputs = tf.random.normal([SAMPLES, FEATURES])
        with tf.GradientTape() as tape:
            errors = tf.linalg.matvec(inputs, tf.stack(weights)) - tf.reduce_sum(inputs, axis=1)
            loss = tf.reduce_mean(errors**2)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.1 * gradient)

    train = tf.function(lambda: strategy.run(step))
    for _ in range(STEPS):
        coordinator.schedule(train)
    coordinator.join()
    assert all(abs(float(weight) - 1) < 0.1 for weight in weights), weights

    # The coordinator gives a step to whichever worker is free, so ask each one by name.
    total = 0
    for worker in range(resolver.cluster_spec().num_tasks("worker")):
        with tf.device(f"/job:worker/task:{worker}"):
            total += round(float(tf.add_n(weights)) / FEATURES)
    servers = {weight.device for weight in weights}
    print(f"{total} workers read the weights trained on {len(servers)} servers")


def main() -> None:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type == "chief":
        direct(resolver)
    else:
        serve(resolver)


if __name__ == "__main__":
    main()
