"""Every job recovers from its faults or ends, blames the right rank or node, and leaves nothing.

A longer campaign: ./dev test tests/cluster/faults/test_campaign.py -s --faults=200 --seed=2
"""

import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

import campaign
from scripted_job import FRONT_ENDS

# Jobs spend most of their time waiting for a time limit.
JOBS_AT_ONCE = 17


@pytest.mark.launcher
def test_campaign(plugin, pytestconfig):
    plans = campaign.deal(pytestconfig.option.faults, pytestconfig.option.seed)
    options = pytestconfig.option.job_option
    # Every third job's ranks are forked, which varies against every second job's being fatal.
    options_of = cycle([options, options, ["preload=json", *options]])
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        runs = [pool.submit(campaign.run, plan, plugin, next(options_of)) for plan in plans]
    errors = [
        "".join(traceback.format_exception(run.exception())) for run in runs if run.exception()
    ]

    counts = Counter((name, plan.front_end) for plan in plans for name in plan.faults)
    print(f"\n{'':22}", *(f"{front_end:>8}" for front_end in FRONT_ENDS))
    for name in campaign.FAULTS:
        print(f"{name:22}", *(f"{counts[name, front_end]:8}" for front_end in FRONT_ENDS))
    fatal = sum(plan.is_fatal for plan in plans)
    print(f"{counts.total()} faults in {len(plans)} jobs, of which {fatal} had to fail")
    if errors:
        pytest.fail(f"{len(errors)} jobs went wrong:\n\n" + "\n".join(errors), pytrace=False)
