"""Usage: torn.py LENGTH LINES LAUNCHER...

Has 8 ranks print LINES lines each, and prints how many of them did not arrive whole.
"""

import re
import subprocess
import sys

length, lines = int(sys.argv[1]), int(sys.argv[2])
rank = f"import os\nfor _ in range({lines}): print(chr(97 + os.getpid() % 26) * {length})"
output = subprocess.check_output([*sys.argv[3:], sys.executable, "-u", "-c", rank])
whole = re.compile(rb"(?:\[\d\] )?([a-z])\1{%d}" % (length - 1))
print(8 * lines - sum(bool(whole.fullmatch(line)) for line in output.splitlines()))
