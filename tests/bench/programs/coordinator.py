"""Usage: coordinator.py cpu|memory agents|blocked|restarts COUNT

Prints the CPU time in ms, or the peak memory in MiB, of the process that has the coordinator.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

# A stand-in for ssh, which starts each agent on this host.
STARTER = "sh -c 'exec sh -c \"$2\"' starter"
BYTES_PER_RANK = 100_000


def command(work: str, count: int, logs: str) -> list[str]:
    if work == "restarts":
        # The pause between restarts grows to a minute, so the clock is sped up.
        script = f"[ $TORCHELASTIC_RESTART_COUNT = {count} ]"
        fast = ["faketime", "-f", "+0 x100000", "dlrun"]
        return [*fast, f"--max-restarts={count}", f"--log-dir={logs}", "sh", "-c", script]
    output = f"yes {'x' * 99} | head -c {BYTES_PER_RANK}" if work == "blocked" else "true"
    return ["dlrun", f"--hosts=x[1-{count}]", "--nproc-per-node=1", "sh", "-c", output]


def main() -> None:
    what, work, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    with tempfile.TemporaryDirectory() as logs:
        words = command(work, count, logs)
        variables = os.environ | {"DLRUN_SSH": STARTER, "DLRUN_BIND": "none"}
        if words[0] == "faketime":  # Its own process would stand between us and dlrun.
            shown = subprocess.check_output([*words[:3], "env"], text=True).splitlines()
            pairs = (line.split("=", 1) for line in shown)
            variables |= {k: v for k, v in pairs if k in ("LD_PRELOAD", "FAKETIME")}
            words = words[3:]
        quiet = subprocess.DEVNULL if work == "restarts" else None
        dlrun = subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=quiet)
        cpu, peak = watch(dlrun, blocks=work == "blocked", expected=count * BYTES_PER_RANK)
    print(cpu if what == "cpu" else peak)


def watch(dlrun: "subprocess.Popen[bytes]", blocks: bool, expected: int) -> tuple[float, float]:
    """With `blocks`, the output is read only once the coordinator has nothing left to do."""
    process = Path(f"/proc/{dlrun.pid}")
    sizes: list[int] = []

    def read() -> None:
        assert dlrun.stdout
        while chunk := dlrun.stdout.read(1 << 20):
            sizes.append(len(chunk))

    def cpu() -> float:
        times = (task / "schedstat" for task in (process / "task").iterdir())
        return sum(int(each.read_text().split()[0]) for each in times) / 1e6

    reader = threading.Thread(target=read)
    peak, last, idle_since = 0.0, 0.0, time.monotonic()
    while not os.waitid(os.P_PID, dlrun.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        for line in (process / "status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                peak = int(line.split()[1]) / 1024
        if reader.ident is None:
            if (now := cpu()) != last:
                last, idle_since = now, time.monotonic()
            if not blocks or time.monotonic() - idle_since > 3:
                reader.start()
        time.sleep(0.02)
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    reader.join()
    if dlrun.wait() != 0 or (blocks and sum(sizes) != expected):
        sys.exit(f"dlrun exited with {dlrun.returncode} after {sum(sizes)} bytes")
    return 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), peak


if __name__ == "__main__":
    main()
