"""A healthy rank. It prints numbered lines until it is told to end, and then a burst of them."""

import os
import sys
import time

BURST = 3000


def main():
    directory, rank = sys.argv[1], os.environ["SLURM_PROCID"]
    with open(f"{directory}/started", "a") as file:
        file.write(f"{rank}\n")
    count = 0
    while not os.path.exists(f"{directory}/end"):
        sys.stdout.write(f"{rank} {count}\n")
        sys.stdout.flush()
        count += 1
        time.sleep(0.25)
    for number in range(count, count + BURST):
        sys.stdout.write(f"{rank} {number} {'x' * 40}\n")
        sys.stdout.flush()
    sys.stdout.write(f"{rank} total {count + BURST}\n")


if __name__ == "__main__":
    main()
