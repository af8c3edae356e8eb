"""Wherever a bare srun finishes with all its output, so do a plain and a supervised run.

The long campaign:
./dev test tests/cluster/faults/test_differential.py -s --disturbances=200 --longest=60
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import differential
from disturbances import DISTURBANCES

# They spend most of their time waiting.
CASES_AT_ONCE = 20


@pytest.mark.launcher
def test_never_worse_than_bare_srun(plugin, pytestconfig):
    option = pytestconfig.option
    count = max(option.disturbances, len(DISTURBANCES))
    cases = differential.deal(count, option.longest, option.seed)
    with ThreadPoolExecutor(CASES_AT_ONCE) as pool:
        results = list(pool.map(lambda case: differential.run(case, plugin), cases))

    survived, worse = Counter(), []
    for case, faults in zip(cases, results, strict=True):
        for mode, fault in faults.items():
            survived[case.disturbance, mode] += not fault
            if fault and mode == "plain" and differential.is_slurms_own(fault):
                print(f"\n{case}: Slurm lost the exit status of a task in the plain run")
            elif fault and not faults["bare"]:
                worse.append(f"{case}: the {mode} run {fault}")
    print(f"\n{'finished whole':22}", *(f"{name:>10}" for name in ("of", *differential.MODES)))
    for each in DISTURBANCES:
        counts = [sum(case.disturbance is each for case in cases)]
        counts += [survived[each, mode] for mode in differential.MODES]
        print(f"{each.__name__:22}", *(f"{number:10}" for number in counts))
    assert not worse, "\n".join(worse)
    # A bare srun may fail a silence by chance. A supervised run that has finished is no worse.
    fatal = [
        each for each in DISTURBANCES if not survived[each, "bare"] + survived[each, "supervised"]
    ]
    assert fatal == [], "nothing to compare"
