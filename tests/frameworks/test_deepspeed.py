"""DeepSpeed trains in an environment that has no mpi4py."""


def test_zero(run_example, python_of):
    output = run_example("deepspeed", python_of("trainers"), "deepspeed_zero.py")
    assert "2 ranks trained: equal weights\n" in output
