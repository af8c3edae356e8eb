"""A rank of the campaign. It beats its heart until it has an order: the name of a function here."""

import os
import resource
import select
import signal
import sys
import time

ATTEMPT = os.environ["TORCHELASTIC_RESTART_COUNT"]
OWN = f"{os.environ['HOME']}/ranks/{ATTEMPT}.{os.environ['RANK']}"


def succeed():
    sys.exit(0)


def fail():
    print("ValueError: bad batch", file=sys.stderr)
    sys.exit(3)


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(signal.SIGSEGV)


def be_killed():
    signal.raise_signal(signal.SIGKILL)


def be_stopped():
    signal.raise_signal(signal.SIGSTOP)


def sleep():
    time.sleep(600)


def wait_for_peers():
    signal.pause()


def lose_a_peer():
    sys.exit("RuntimeError: Connection closed by peer [192.0.2.1]:4242")


def carry_on():
    pass


def outstay_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: _append(f"{OWN}.stage", "stopping"))
    _append(f"{OWN}.stage", "stubborn")


def _append(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


def main():
    os.mkfifo(f"{OWN}.orders")
    orders = os.open(f"{OWN}.orders", os.O_RDWR)
    os.posix_spawnp("sleep", ["sleep", "600"], os.environ, setsid=True)  # Tries to outlive us.
    place = f"{os.environ['WORLD_SIZE']} {os.environ['RANK']} {os.uname().nodename}"
    _append(f"{os.environ['HOME']}/ranks/started", f"{ATTEMPT} {place} {os.getpid()}")
    while True:
        os.utime(os.environ["DL_HEARTBEAT_FILE"])
        if select.select([orders], [], [], 0.2)[0]:
            for order in os.read(orders, 4096).decode().split():
                globals()[order]()


if __name__ == "__main__":
    main()
