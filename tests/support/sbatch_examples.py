"""The job scripts of slurm_configs/sbatch, in the two forms that their comments give."""

import re
from pathlib import Path

import pytest

_EXAMPLES = Path(__file__).resolve().parents[2] / "slurm_configs/sbatch"

in_both_forms = pytest.mark.parametrize("form", ["plugin", "no-plugin"])


def write_example(cluster, name, form):
    text = (_EXAMPLES / name).read_text()
    if form == "no-plugin":
        text = re.sub(r"# With no plugin, delete the next line.*\n.*\n", "", text)
        text = re.sub(r"# With no plugin: (.*\n).*\n", r"\1", text)
        assert "--dl-" not in text
    return cluster.write(name, text)
