"""Types at a command, and reads its screen."""

import fcntl
import os
import pty
import select
import termios


class Terminal:
    """A command typed at a terminal of its own."""

    def __init__(self, hosts, command, host="head"):
        self._master, slave = pty.openpty()
        self.process = hosts.spawn(
            command,
            host,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(slave)
        self._screen = ""

    def expect(self, text):
        """Gives what came before it."""
        while text not in self._screen:
            assert select.select([self._master], [], [], 30)[0], f"no {text!r} in {self._screen!r}"
            self._screen += os.read(self._master, 4096).decode()
        before, _, self._screen = self._screen.partition(text)
        return before

    def type(self, keys):
        os.write(self._master, keys.encode())
