"""Usage: count_opens.py COMMAND...

Prints how often the command's processes try to open a file that a shared file system might serve.
"""

import re
import subprocess
import sys
import tempfile

with tempfile.NamedTemporaryFile("r", errors="replace") as trace:
    strace = ["strace", "--follow-forks", "--seccomp-bpf", "-e", "trace=open,openat", "-o"]
    subprocess.run([*strace, trace.name, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
    paths = re.findall(r'open(?:at)?\([^"]*"([^"]*)"', trace.read())
print(sum(not path.startswith(("/proc", "/sys", "/dev")) for path in paths))
