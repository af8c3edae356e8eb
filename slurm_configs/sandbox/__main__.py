"""Entry point of `python3 slurm_configs/sandbox`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python runs a directory as a script, without knowing that it is a package.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from sandbox.cli import main

    sys.exit(main())
