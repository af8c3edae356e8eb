"""How the coordinator's CPU time and memory grow with agents and with restarts."""

from collections.abc import Iterator
from pathlib import Path

from .harness import Comparison, Target
from .setting import one_host, program

# Linear growth would give 4, and quadratic growth 16. Each fork of a starter takes a little longer
# as the process grows.
MOST_FOR_FOUR_TIMES = 6

WORK = (
    ("agents", "agents", 3000),
    ("blocked", "agents that write behind a blocked reader", 3000),
    ("restarts", "restarts with logs", 2000),
)


def growth(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        for work, name, most in WORK:
            counts = (most, most // 4)
            yield Comparison(
                f"the coordinator's CPU time, for {name}",
                {str(n): program(host, "coordinator.py", "cpu", work, str(n)) for n in counts},
                [Target(str(counts[1]), MOST_FOR_FOUR_TIMES)],
                runs=2,
            )
            yield Comparison(
                f"the coordinator's peak memory, for {name}",
                {str(most): program(host, "coordinator.py", "memory", work, str(most))},
                [Target(str(most), 0, allowance=64)],
                unit="MiB",
                runs=2,
            )
