"""Measures a command in turn with its peers."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

Measurement = Callable[[], float]
"""Does the work once, and gives its cost in the comparison's unit. Raises if it fails."""


class UnavailableError(Exception):
    """A row needs something that this machine lacks."""


@dataclass(frozen=True)
class Target:
    """Our median may be `ratio` times the peer's, plus the allowance and another side's."""

    peer: str
    ratio: float
    allowance: float = 0
    plus: str = ""

    def __str__(self) -> str:
        if self.ratio == 0:
            return f"at most {self.allowance:.3g}"
        extra = self.plus or self.allowance
        return f"at most {self.ratio:.3g} x" + (f" + {extra}" if extra else "")


@dataclass(frozen=True)
class Comparison:
    name: str
    sides: Mapping[str, Measurement]
    """Ours is the first."""
    targets: Sequence[Target]
    unit: str = "ms"
    runs: int = 40
    slow_sides: Mapping[str, Measurement] = field(default_factory=dict)
    """Peers that take part only in every eighth round."""
    settle: Callable[[], None] = lambda: None
    """Runs before each measurement."""


@dataclass(frozen=True)
class Result:
    comparison: Comparison
    samples: Mapping[str, Sequence[float]]

    def median(self, side: str | None = None) -> float:
        return statistics.median(self.samples[side or next(iter(self.samples))])

    def meets(self, target: Target) -> bool:
        allowance = target.allowance + (self.median(target.plus) if target.plus else 0)
        return self.median() <= target.ratio * self.median(target.peer) + allowance

    @property
    def met(self) -> bool:
        return all(self.meets(target) for target in self.comparison.targets)

    def __str__(self) -> str:
        width = max(map(len, self.samples))
        lines = [f"{self.comparison.name} ({self.comparison.unit})"]
        for position, (side, values) in enumerate(self.samples.items()):
            low, median, high = statistics.quantiles(values, method="inclusive")
            line = f"  {side:{width}} {median:9.1f}  [{low:.1f}, {high:.1f}] of {len(values)}"
            if position > 0 and median > 0:
                line += f"  ratio {self.median() / median:.3g}"
            for target in self.comparison.targets:
                if target.peer == side:
                    line += f"; {target}: {'met' if self.meets(target) else 'MISSED'}"
            lines.append(line)
        return "\n".join(lines)


def measure(comparison: Comparison, runs: int | None) -> Result:
    """The sides take turns, in an order that is reversed each round, so drift hits all alike."""
    turns = [*comparison.sides.items(), *comparison.slow_sides.items()]
    samples: dict[str, list[float]] = {side: [] for side, _ in turns}
    for round_ in range(1 + (runs or comparison.runs)):
        for side, measurement in turns:
            if side in comparison.sides or round_ < 3 or round_ % 8 == 0:
                comparison.settle()
                samples[side].append(measurement())
        turns.reverse()
    # The first round only warms the caches.
    return Result(comparison, {side: values[1:] for side, values in samples.items()})
