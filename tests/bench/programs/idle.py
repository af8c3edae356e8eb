"""Usage: idle.py memory|wakeups LAUNCHER...

While 8 ranks sleep, prints the MiB of PSS of the launcher's own processes, or how often in a
second they wake up.
"""

import subprocess
import sys
import time
from pathlib import Path

SECONDS = 2


def descendants(pid: int) -> list[int]:
    children = subprocess.run(["pgrep", "-P", str(pid)], stdout=subprocess.PIPE).stdout.split()
    return [pid, *(each for child in children for each in descendants(int(child)))]


def is_rank(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/comm").read_text() == "sleep\n"
    except (FileNotFoundError, ProcessLookupError):  # A launcher's helper has ended meanwhile.
        return False


def total(pids: list[int], files: str, field: str) -> int:
    paths = [path for pid in pids for path in Path(f"/proc/{pid}").glob(files)]
    lines = [line.split() for path in paths for line in path.read_text().splitlines()]
    return sum(int(words[1]) for words in lines if words[0].endswith(field))


with subprocess.Popen([*sys.argv[2:], "sleep", str(SECONDS + 2)], stdout=sys.stderr) as launcher:
    while sum(map(is_rank, descendants(launcher.pid))) < 8:
        if launcher.poll() is not None:
            sys.exit("the launcher never had 8 ranks")
        time.sleep(0.05)
    time.sleep(0.5)
    own = [pid for pid in descendants(launcher.pid) if not is_rank(pid)]
    if sys.argv[1] == "memory":
        print(total(own, "smaps_rollup", "Pss:") / 1024)
    else:
        before = total(own, "task/*/status", "ctxt_switches:")
        time.sleep(SECONDS)
        print((total(own, "task/*/status", "ctxt_switches:") - before) / SECONDS)
sys.exit(launcher.returncode)
