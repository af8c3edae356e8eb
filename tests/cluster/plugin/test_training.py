"""An unmodified DDP script trains."""

from sandbox import CHECKOUT
from task_report import TORCH


def test_ddp_trains_where_the_masters_name_is_loopback_to_itself(make_cluster, torch_python):
    cluster = make_cluster(gpus=(2, 2), loopback_names={"n1", "n2"})
    script = f"{CHECKOUT}/docs/examples/torch_ddp.py"
    line = f"srun {TORCH} -N2 --gpus-per-node=2 {torch_python} {script}"
    output = cluster.run(line, timeout=300, check=True).stdout
    assert output.startswith("4 ranks on 2 hosts trained with gloo")
    assert output.endswith("equal weights on every rank\n")
