"""`python -m dlrun` is dlrun, and runs scripts with this Python."""

import os
import signal
import sys
from importlib.metadata import distribution
from pathlib import Path


def find_program() -> Path:
    """The installer's record says where it has put the wheel's programs."""
    installed = distribution("dlrun")
    # pip install --target records another path than the one it uses.
    places = [Path(__file__).parents[1] / "bin/dlrun"]
    places += [Path(str(each.locate())) for each in installed.files or () if each.name == "dlrun"]
    for place in places:
        if place.is_file():
            return place
    sys.exit("dlrun: the program is missing from this environment; install the wheel again")


def main() -> None:
    program = find_program()
    # The program finds a Python beside itself unaided, and ranks would inherit the variable.
    if not program.parent.samefile(Path(sys.executable).parent):
        os.environ.setdefault("PYTHON_EXEC", sys.executable)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and ranks would too.
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
