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
        script = f"echo >> $CLOCK_LEAPS; [ $TORCHELASTIC_RESTART_COUNT = {count} ]"
        return ["dlrun", f"--max-restarts={count}", f"--log-dir={logs}", "sh", "-c", script]
    output = f"echo >> {logs}/started; yes {'x' * 99} | head -c {BYTES_PER_RANK}"
    script = output if work == "blocked" else "true"
    return ["dlrun", f"--hosts=x[1-{count}]", "--nproc-per-node=1", "sh", "-c", script]


def main() -> None:
    what, work, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    with tempfile.TemporaryDirectory() as logs:
        words = command(work, count, logs)
        variables = os.environ | {"DLRUN_SSH": STARTER, "DLRUN_BIND": "none"}
        if work == "restarts":
            source = Path(__file__).with_name("leaping_clock.cpp")
            subprocess.run(
                ["c++", "-shared", "-fPIC", "-o", f"{logs}/clock.so", source], check=True
            )
            variables |= {"LD_PRELOAD": f"{logs}/clock.so", "CLOCK_LEAPS": f"{logs}/leaps"}
        quiet = subprocess.DEVNULL if work == "restarts" else None
        dlrun = subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=quiet)
        cpu, peak = watch(dlrun, Path(logs, "started"), count if work == "blocked" else 0)
    print(cpu if what == "cpu" else peak)


def watch(dlrun: "subprocess.Popen[bytes]", started: Path, writers: int) -> tuple[float, float]:
    """The output is read only when all the writers have run for five seconds."""
    started.touch()
    process = Path(f"/proc/{dlrun.pid}")
    sizes: list[int] = []

    def read() -> None:
        assert dlrun.stdout
        while chunk := dlrun.stdout.read(1 << 20):
            sizes.append(len(chunk))

    reader = threading.Thread(target=read)
    peak, read_at = 0.0, time.monotonic()
    while not os.waitid(os.P_PID, dlrun.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        for line in (process / "status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                peak = int(line.split()[1]) / 1024
        if started.stat().st_size < writers:
            read_at = time.monotonic() + 5
        if reader.ident is None and time.monotonic() >= read_at:
            reader.start()
        time.sleep(0.02)
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    reader.join()
    if dlrun.wait() != 0 or sum(sizes) != writers * BYTES_PER_RANK:
        sys.exit(f"dlrun exited with {dlrun.returncode} after {sum(sizes)} bytes")
    return 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), peak


if __name__ == "__main__":
    main()
