"""Our host lists against those of `scontrol show hostnames`."""

import random

FROM_THE_FIELD = [
    "elm[1,2]",
    "oak,ash,elm",
    "oak,gpu[001,003],yew",
    "ml-a100-[008-010]",
    "r1g[0010,0011],r2g0005,r3g0007",
    "rack[0-1]_blade[0-1]",
    "n[9-11]",
    "n[098-101]",
    "n[7,3,5]",
    "n1,n1",
]


def generated_lists(count):
    rng = random.Random(1)

    def span():
        first = rng.choice([0, 1, 8, 97, 998, rng.randrange(100000)]) + rng.randrange(3)
        width = rng.choice([1, 1, 2, 3, 6])
        text = f"{first:0{width}}"
        return rng.choice([text, f"{text}-{first + rng.randrange(5):0{width}}"])

    def brackets():
        return f"[{','.join(span() for _ in range(rng.randint(1, 3)))}]"

    def entry():
        prefix = rng.choice(["n", "n", "gpu", "ml-a100-", "r1g", "dgx.lab_", "n0", "x1c"])
        number = f"{rng.randrange(12):0{rng.randint(1, 3)}}"
        return prefix + rng.choice(["", number, brackets(), f"{brackets()}-b{brackets()}"])

    return [",".join(entry() for _ in range(rng.randint(1, 4))) for _ in range(count)]


def answers(cluster, command, lists):
    lines = cluster.run(command, input="\n".join(lists) + "\n", check=True).stdout.splitlines()
    assert len(lines) == len(lists)
    return lines


def slurms(cluster, lists):
    loop = 'set -f; while read -r list; do echo $(scontrol show hostnames "$list"); done'
    return answers(cluster, loop, lists)


def test_expansion_and_folding_agree_with_slurm(cluster):
    lists = FROM_THE_FIELD + generated_lists(150)
    expected = slurms(cluster, lists)
    assert answers(cluster, "hostlist_tool", lists) == expected
    folded = answers(cluster, "hostlist_tool --fold", lists)
    assert answers(cluster, "hostlist_tool", folded) == expected
    assert slurms(cluster, folded) == expected


def test_malformed_lists_are_rejected_by_name(cluster):
    lists = ["n[3-1]", "n[]", "n[1-99999999]", "n[1-2", "n1-2]", "n[a-b]", "n[1,,2]"]
    for text, answer in zip(lists, answers(cluster, "hostlist_tool", lists), strict=True):
        assert answer.startswith(f"error: the host list '{text}'")
