"""A real file system that can stall: FUSE, with a server that passes calls on to a directory.

Run as a program, this is the server. Usage: fuse_mount.py DIRECTORY MOUNT_POINT
"""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

STAT_FIELDS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_mtime", "st_ctime")


class Mount:
    def __init__(self, path, server):
        self.path = path
        self.behind = f"{path}.behind"
        """The same files, also during a stall."""
        self.server = server

    def stall(self):
        """Stops the server between two requests: one that it has taken could not be killed."""
        from processes import state_of, wait_until

        pid = self.server.pid

        def is_stopped_while_idle():
            self.resume()
            if "fuse_dev" not in Path(f"/proc/{pid}/wchan").read_text():
                return False
            idle = Path(f"/proc/{pid}/syscall").read_text()
            self.server.send_signal(signal.SIGSTOP)
            wait_until(lambda: state_of(pid) == "T", "the server to stop")
            return Path(f"/proc/{pid}/syscall").read_text() == idle

        wait_until(is_stopped_while_idle, "the server to be idle")

    def resume(self):
        self.server.send_signal(signal.SIGCONT)


def start(hosts, path, host):
    """Mounts it on that host, until its server is killed or the hosts end."""
    from processes import wait_until
    from sandbox import CHECKOUT

    hosts.run(f"mkdir -p {path} {path}.behind", host, check=True)
    program = f"{CHECKOUT}/tests/support/servers/fuse_mount.py"
    server = hosts.spawn(["/usr/bin/python3", program, f"{path}.behind", path], host, root=True)
    wait_until(lambda: path in hosts.run("cat /proc/self/mounts", host).stdout, "the mount", 60)
    # The kernel learns here that the server has no flush, which nothing could interrupt.
    hosts.run(f": > {path}/x; rm {path}.behind/x", host, check=True)
    return Mount(path, server)


@contextmanager
def fuse_mount(hosts):
    """On the head."""
    from sandbox import HEAD

    mount = start(hosts, hosts.run("mktemp -d /tmp/fuse-XXXXXX", check=True).stdout.strip(), HEAD)
    with mount.server:
        try:
            yield mount
        finally:
            mount.server.kill()
            hosts.run(f"umount --lazy {mount.path}", root=True)


def serve(directory, mount_point):
    import fusepy

    class Passing(fusepy.Operations):
        flush = getxattr = None
        mkdir, rmdir, unlink = map(staticmethod, (os.mkdir, os.rmdir, os.unlink))
        open, utimens = map(staticmethod, (os.open, os.utime))

        def __call__(self, operation, path, *arguments):
            return super().__call__(operation, directory + (path or ""), *arguments)

        def getattr(self, path, _handle=None):
            status = os.lstat(path)
            return {name: getattr(status, name) for name in STAT_FIELDS}

        def readdir(self, path, _handle):
            return [".", "..", *os.listdir(path)]

        def rename(self, old, new):
            os.rename(old, directory + new)

        def create(self, path, mode, _info=None):
            return os.open(path, os.O_RDWR | os.O_CREAT, mode)

        def truncate(self, path, size, _handle=None):
            os.truncate(path, size)

        def read(self, _path, size, offset, handle):
            return os.pread(handle, size, offset)

        def write(self, _path, data, offset, handle):
            return os.pwrite(handle, data, offset)

        def release(self, _path, handle):
            os.close(handle)

    options = {"allow_other": True, "big_writes": True, "attr_timeout": 0, "entry_timeout": 0}
    fusepy.FUSE(Passing(), mount_point, foreground=True, nothreads=True, **options)


if __name__ == "__main__":
    serve(*sys.argv[1:])
