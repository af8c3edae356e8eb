"""TensorFlow's two distributed strategies."""


def test_multi_worker_training(run_example, python_of):
    output = run_example("tensorflow", python_of("tensorflow"), "tensorflow_workers.py")
    assert output == "2 replicas trained: equal weights on every replica\n"


def test_parameter_server_training_ends_with_the_chief(run_example, python_of):
    python = python_of("tensorflow")
    output = run_example("tensorflow", python, "tensorflow_ps.py", servers=1)
    assert output == "2 workers read the weights trained on 2 servers\n"
