"""Usage: stopwatch.py TEXT COMMAND...

Prints the milliseconds until COMMAND has ended or, unless TEXT is empty, has printed that.
"""

import os
import sys
import time

text, command = sys.argv[1].encode(), sys.argv[2:]
reader, writer = os.pipe()
buffer = bytearray(1 << 20)
start = time.perf_counter()
child = os.posix_spawnp(
    command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)]
)
os.close(writer)
seen = None
while size := os.readv(reader, [buffer]):
    if text and not seen and text in buffer[:size]:
        seen = time.perf_counter()
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
end = seen if text else time.perf_counter()
if status != 0 or end is None:
    sys.exit(f"{command} exited with {status}" if status else f"{command} never printed {text!r}")
print(1000 * (end - start))
