"""dlrun --inspect LOG_DIR, on records as release 0.1.0 wrote them and as a kill leaves them."""

import json

import pytest

pytestmark = pytest.mark.launcher

START = 1798222590


def write_run(hosts, name, attempts, status, events=()):
    """Each attempt is its start, its end or None, and the node that it lost or None."""
    records = []
    for number, (started, ended, lost) in enumerate(attempts):
        record = {"attempt": number, "hosts": "n[1-2]", "world_size": 2, "started": START + started}
        cause = {"kind": "node_lost", "host": lost, "rank": None} if lost else None
        report = [f"lost {lost}"] if lost else []
        end = {"exit_code": 125 if lost else 0, "cause": cause, "report": report}
        records.append(record | end | {"ended": START + ended} if ended else record)
    summary = {"version": 1, "run_id": name.split("_")[0], "status": status, "exit_code": 0}
    summary |= {"cause": None, "report": [], "restarts_used": 0, "attempts": records}
    hosts.write(f"old/{name}/summary.json", json.dumps(summary))
    lines = [{"version": 1, "time": START + at, "event": kind, **rest} for at, kind, rest in events]
    hosts.write(f"old/{name}/events.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def test_the_runs_of_one_job_make_one_time_line(hosts):
    events = [(0, "node_joined", {"host": host}) for host in ("n1", "n2")]
    events += [(50, "node_lost", {"host": "n2"}), (50, "of_a_later_release", {})]
    write_run(hosts, "6-1_a", [(-900, -800, None)], "succeeded")
    write_run(hosts, "7-1_a", [(0, 50, "n2"), (60, None, None)], "running", events)
    write_run(hosts, "7-2_b", [(150, 200, None)], "succeeded")
    hosts.write("old/7-3_c/summary.json", '{"version": 1, "run')
    result = hosts.run("dlrun --inspect old", env={"TZ": "UTC"}, check=True)
    assert result.stdout.replace("2026-12-25 ", "").splitlines() == [
        "job 7 has ended: succeeded, with exit code 0",
        "18:16:30  run 7-1_a",
        "18:16:30    attempt 0: 2 ranks on n[1-2], for 50 s: lost n2",
        "18:17:20    n2 was lost",
        "18:17:30    attempt 1: 2 ranks on n[1-2], for at least 0.0 s",
        "18:17:30    dlrun was killed, as by a pre-emption or the loss of its node",
        "18:19:00  run 7-2_b",
        "18:19:00    attempt 0: 2 ranks on n[1-2], for 50 s: all exited with 0",
        "ranks ran for at least 50% of 3 min; 90 s went by between runs",
        "nodes at fault: n2",
        "the directory also has 1 earlier job; for the latest: dlrun --inspect old/6-1_a",
    ]
    assert "7-3_c/summary.json' is damaged" in result.stderr
    history = json.loads(hosts.run("dlrun --inspect old/7-1_a/ --json").stdout)["history"]
    assert (history["seconds"], history["seconds_running"], len(history["runs"])) == (200, 100, 2)
    assert hosts.run("dlrun --inspect old/6-1_a").stdout.startswith("job 6 has ended")
