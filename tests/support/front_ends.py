"""What the tests of every framework share: one request, spelt for srun or for dlrun."""


def on_two_nodes(front_end, ranks=None, **options):
    """The words that start a program on n1 and n2, which dlrun reaches over ssh.

    `ranks` is the count on each node, where the framework does not choose it.
    """
    if front_end == "srun":
        words, prefix, count = ["srun", "-N2", "--nodelist=n1,n2"], "--dl-", "--ntasks-per-node"
    else:
        words, prefix, count = ["dlrun", "--hosts=n1,n2"], "--", "--nproc-per-node"
    words += [f"{prefix}{name}={value}" for name, value in options.items()]
    return [*words, f"{count}={ranks}"] if ranks else words


def ranks_of(outcome):
    """Each rank's environment, in order. Unlike Outcome.world, this needs no Slurm."""
    assert outcome.status == 0, outcome.stderr
    assert outcome.value("WORLD_SIZE") == str(len(outcome.tasks))
    return sorted(outcome.tasks, key=lambda task: int(task["RANK"]))


def by_rank(outcome, name):
    return [task.get(name) for task in ranks_of(outcome)]
