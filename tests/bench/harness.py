"""Times a command beside its peer."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

Action = Callable[[], object]


class UnavailableError(Exception):
    """A row needs something that this machine lacks."""


@dataclass(frozen=True)
class Comparison:
    """Two ways to do the same work. Each raises if it fails."""

    name: str
    ours: Action
    peer_name: str
    peer: Action
    target: float
    """The highest acceptable ratio of our median time to the peer's."""
    settle: Action = lambda: None
    """Runs, untimed, before each run."""
    allowance: float = 0
    """Seconds that we may take beyond the target."""
    self_timed: bool = False
    """The actions return the seconds that they took."""


@dataclass(frozen=True)
class Result:
    comparison: Comparison
    ours: Sequence[float]
    peer: Sequence[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ours) / statistics.median(self.peer)

    @property
    def met(self) -> bool:
        limit = self.comparison.target * statistics.median(self.peer) + self.comparison.allowance
        return statistics.median(self.ours) <= limit

    def __str__(self) -> str:
        width = max(len("dlrun"), len(self.comparison.peer_name))
        allowance = self.comparison.allowance
        plus = f" plus {1000 * allowance:.1f} ms" if allowance else ""
        return (
            f"{self.comparison.name}\n"
            f"  {'dlrun':{width}}  {_summary(self.ours)}\n"
            f"  {self.comparison.peer_name:{width}}  {_summary(self.peer)}\n"
            f"  ratio {self.ratio:.2f}, target {self.comparison.target:.2f}{plus}: "
            f"{'met' if self.met else 'MISSED'}"
        )


def measure(comparison: Comparison, runs: int) -> Result:
    """The two take turns, and swap places each round, so that drift and load hit both alike."""
    ours: list[float] = []
    peer: list[float] = []
    turns = [(comparison.ours, ours), (comparison.peer, peer)]
    for _ in range(1 + runs):
        for action, seconds in turns:
            comparison.settle()
            start = time.perf_counter()
            reported = action()
            elapsed = time.perf_counter() - start
            seconds.append(cast(float, reported) if comparison.self_timed else elapsed)
        turns.reverse()
    # The first round only warms the caches.
    return Result(comparison, ours[1:], peer[1:])


def _summary(seconds: Sequence[float]) -> str:
    low, median, high = (1000 * s for s in statistics.quantiles(seconds, method="inclusive"))
    return f"median {median:6.1f} ms, quartiles {low:.1f} to {high:.1f}"
