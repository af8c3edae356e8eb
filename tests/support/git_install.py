"""Builds from a git URL as the ordinary user, on a host whose checkout is gone afterwards.

The clone and its build are mounted at the paths of ./dev's own, so that ccache has every object.
"""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from sandbox import CHECKOUT, HOME, SHARES, USER, Config, Sandbox

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DEV_BUILD_DIR", REPO / "build")).resolve()

# The working tree, so that what is not committed yet is tested too.
_PUBLISH = f"""
git init --quiet --bare origin.git
origin() {{ git -C {CHECKOUT} --git-dir={HOME}/origin.git --work-tree=. "$@"; }}
origin add --all
origin -c user.name={USER} -c user.email={USER}@localhost commit --quiet --message=Test
"""


def _ccache(key):
    return subprocess.check_output(["ccache", "--get-config", key], text=True).strip()


def _same_locale():
    """ccache tells locales apart."""
    names = ("LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES")
    exports = [f"export {name}={quote(os.environ[name])}" for name in names if name in os.environ]
    return "\n".join(["unset LANG", *exports])


def _empty(directory):
    """A script that makes this path an empty directory of the user's."""
    closed = [each for each in directory.parents if not each.stat().st_mode & 0o001]
    lines = [f"[ ! -O {quote(str(each))} ] || cover {quote(str(each))}" for each in closed[-1:]]
    lines += [f"mkdir -p {quote(str(directory))}", f"cover {quote(str(directory))}"]
    return f'cover() {{ mount -t tmpfs -o mode=755,uid={USER} empty "$1"; }}\n' + "\n".join(lines)


class Clone:
    def __init__(self, host, environment):
        self.host = host
        self._environment = environment

    def run(self, script, **options):
        """Run a script in the clone. $BUILD is the build directory."""
        options = {"check": True, "timeout": 3000, "cwd": str(REPO), **options}
        return self.host.run(
            f"set -e\n{_same_locale()}\n{script}", env=self._environment, **options
        )

    def build(self, options="", target="all"):
        """Configure as ./dev did, with these further options, and build. Returns the output."""
        kept = ("CMAKE_CXX_COMPILER:", "CMAKE_BUILD_TYPE:", "CMAKE_CXX_FLAGS:", "DLRUN_WERROR:")
        cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
        same = " ".join(quote(f"-D{line}") for line in cache if line.startswith(kept))
        configure = f'cmake -B "$BUILD" -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache {same}'
        build = f'cmake --build "$BUILD" -j "$(nproc)" --target {target}'
        return self.run(f"{configure} {options}\n{build}").stdout

    def keep(self, path, destination):
        """Copy a directory of the home out of the sandbox."""
        subprocess.run(["cp", "-a", self.host.outside(path), destination], check=True)


@contextmanager
def fresh_clone():
    cache = Path(_ccache("cache_dir"))
    environment = {
        "BUILD": str(BUILD),
        "CCACHE_DIR": f"{SHARES}/ccache",
        "CCACHE_BASEDIR": _ccache("base_dir"),
        "CCACHE_READONLY": "1",
        "CCACHE_NOSTATS": "1",
        "CCACHE_TEMPDIR": "/tmp",
    }
    with Sandbox(Config(gpus=(0,), slurm=False, shares={"ccache": cache})) as host:
        host.run(f"set -e\n{_empty(REPO)}", root=True, check=True)
        host.run(f"set -e\n{_PUBLISH}", check=True)
        host.run(["git", "clone", "--quiet", f"file://{HOME}/origin.git", str(REPO)], check=True)
        if not BUILD.is_relative_to(REPO):
            host.run(f"set -e\n{_empty(BUILD)}", root=True, check=True)
        yield Clone(host, environment)
