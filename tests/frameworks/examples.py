"""Where a sandbox finds the examples and their packages, and how long one may take."""

from pathlib import Path

from sandbox import CHECKOUT

EXAMPLES = f"{CHECKOUT}/docs/examples"
TIMEOUT = 600


def packages_of(python):
    return next(Path(python).parents[1].glob("lib/python*/site-packages"))
