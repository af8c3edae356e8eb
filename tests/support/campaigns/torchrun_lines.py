"""Seeded command lines for two nodes, each of which the real torchrun starts."""

import random
import shlex

ARGUMENTS = ["", "a b", "--nnodes=9", "-m", "--help", "*", "é", "--", "it's", '"', "\\", "-x=1"]


def lines(seed):
    """Without end: each node's variables and arguments, and the variables that must agree."""
    draw = random.Random(seed)
    while True:
        port = draw.randint(29700, 29999)
        host = draw.choice(["n1", "192.0.2.1"])
        shared, exported = {"nnodes": 2}, {}
        own = [{"node-rank": 0}, {"node-rank": 1}]
        fixed = set()
        way = draw.choice(["master", "endpoint", "c10d", "c10d"])
        if way == "master":
            shared |= {"master-addr": host, "master-port": port}
            fixed |= {"MASTER_ADDR", "MASTER_PORT"}
        else:
            shared["rdzv-endpoint"] = f"{host}:{port}"
        if way == "c10d":
            shared |= {"rdzv-backend": "c10d", "nnodes": draw.choice(["2", "2:2", "1:2"])}
            own = draw.choice(
                [own, [{}, {}], [{"node-rank": 0}, {"node-rank": 0}], [{}, {"node-rank": 5}]]
            )
        if draw.random() < 0.5:
            shared["rdzv-id"] = draw.choice(["7", "my job", "a:b"])
            fixed.add("TORCHELASTIC_RUN_ID")
        if draw.random() < 0.5:
            exported |= {"MASTER_ADDR": host, "MASTER_PORT": port}
        for name, values in {
            "max-restarts": [0, 3],
            "monitor-interval": [1],
            "rdzv-conf": ["", "join_timeout=300", "timeout=300, read_timeout=120"],
            "role": ["trainer", "a b"],
        }.items():
            if draw.random() < 0.3:
                shared[name] = draw.choice(values)
        for name, value in {
            "OMP_NUM_THREADS": 3,
            "WORLD_SIZE": 64,
            "RANK": 9,
            "PET_NNODES": 2,
        }.items():
            if draw.random() < 0.2:
                exported[name] = value
        has_roles = draw.random() < 0.3
        program = draw.choice(["worker.py", "-m worker", "--no-python ./worker.py"])
        program += " " + shlex.join(["x", *draw.sample(ARGUMENTS, draw.randint(0, 4))])
        nodes = []
        for index, flags in enumerate(own):
            role = {"role": f"role{index}"} if has_roles else {}
            nodes.append(
                _spell(
                    draw, shared | flags | role | {"nproc-per-node": draw.randint(1, 2)}, exported
                )
            )
        yield [(variables, f"{flags} {program}") for variables, flags in nodes], fixed


def _spell(draw, flags, exported):
    variables, words = dict(exported), []
    for name, value in flags.items():
        flag = "--" + draw.choice([name, name.replace("-", "_")])
        form = draw.choice(["joined", "joined", "apart", "variable"])
        if form == "variable":
            variables["PET_" + name.upper().replace("-", "_")] = value
        else:
            words += [f"{flag}={value}"] if form == "joined" else [flag, str(value)]
    assignments = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return " ".join(assignments), shlex.join(words)
