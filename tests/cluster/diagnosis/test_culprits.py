"""The culprit is named, and nobody else, in real PyTorch jobs under both of the plugin's modes."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import culprits
from culprits import Case

SHORT = [
    (
        Case("worker_stuck", "plain", "failure", "python"),
        r"worker 1 \(pid \d+\) is at faulty.py:\d+ in read_sample",
    ),
    (
        Case("size", "plain", "failure", "shell"),
        "called all_reduce of 2048 elements as collective number 7",
    ),
    (Case("type", "plain", "failure"), "warning: rank 3 on n2 called all_reduce of type Int as"),
    (
        Case("watchdog", "supervised", "failure", "raising"),
        "has not reached it: it is at faulty.py",
    ),
    (Case("caught", "supervised", "failure", "raising"), "has not reached it: it is at faulty.py"),
    (Case("noisy", "supervised", "timer"), "3 ranks wait in all_reduce number 7, at faulty.py"),
    (Case("gil", "plain", "inspect", "python"), "in misbehave, and holds the GIL"),
    (Case("grid", "supervised", "inspect"), "has not reached all_reduce number 6 of group"),
    (
        Case("exit", "plain", "failure", "shell", lingers_but_in=2),
        "had ended its script before all_reduce number 7",
    ),
    (
        Case("exit_3", "supervised", "failure", "python", lingers_but_in=2),
        "had ended its script before all_reduce number 7",
    ),
    (Case("raise", "plain", "failure", "python", lingers_but_in=2), "has raised ValueError"),
    (
        Case("segfault", "plain", "failure", "shell", lingers_but_in=2),
        "may have crashed behind a wrapper",
    ),
]


@pytest.mark.parametrize(("case", "words"), SHORT, ids=[case.fault for case, _ in SHORT])
def test_the_report_names_the_culprit_and_what_it_did(cluster, torch_python, case, words):
    culprits.install(cluster)
    accused, report = culprits.run_case(cluster, torch_python, case)
    assert accused == {3}, "\n".join(report)
    assert any(re.search(words, line) for line in report), "\n".join(report)
    assert len(report) <= 25


def test_campaign(cluster, torch_python, request):
    count, seed = (request.config.getoption(name) for name in ("--culprits", "--seed"))
    culprits.install(cluster)
    cases = list(culprits.draw_cases(count, seed))

    def run(number):
        accused, report = culprits.run_case(cluster, torch_python, cases[number], f"case{number}")
        print("\n    ".join([f"{cases[number]} {accused}", *report]), flush=True)
        return accused, report

    with ThreadPoolExecutor(3) as pool:
        results = list(zip(cases, pool.map(run, range(count)), strict=True))
    missed = [(case, report) for case, (accused, report) in results if case.culprit not in accused]
    wrong = [(case, report) for case, (accused, report) in results if accused - {case.culprit}]
    print(f"{count} faults: {count - len(missed)} named, {len(wrong)} with an innocent rank")
    assert wrong == []
    assert len(missed) <= count // 50, missed
