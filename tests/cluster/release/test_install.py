"""The packages and `cmake --install`, built from a git URL and used with no checkout in sight."""

import re
import subprocess
from pathlib import Path

import pytest

from git_install import BUILD, REPO, fresh_clone
from sandbox import CHECKOUT, HEAD, HOME, Config, Sandbox, slurm
from task_report import TORCH, sbatch, srun

PREFIX = f"{HOME}/made/prefix"
SETTINGS = "/etc/slurm/plugstack-dlrun.conf"
HEADLINE = "srun --dl-framework=torch -N4 --gpus-per-node=8 python train.py"

# 32 ranks of PyTorch would take minutes. These meet as it does, at the master's address and port.
TRAIN = """
import os, socket, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    server = socket.create_server(("", master[1]), backlog=size)
    ranks = [0] + [int(server.accept()[0].makefile().read()) for _ in range(size - 1)]
    print(*sorted(ranks))
while rank != 0:
    try:
        socket.create_connection(master).sendall(b"%d" % rank)
        break
    except ConnectionRefusedError:
        time.sleep(0.2)
"""

# dpkg writes to these overlays, and to the sandbox's own /etc.
PRIVATE_SYSTEM = """
for directory in /usr /var; do
    mkdir -p /tmp/upper$directory /tmp/work$directory
    options=lowerdir=$directory,upperdir=/tmp/upper$directory,workdir=/tmp/work$directory
    mount -t overlay -o $options overlay $directory
done
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """What the build left: packages/, prefix/, staged/, and the output of further installs."""
    directory = tmp_path_factory.mktemp("install") / "made"
    with fresh_clone() as clone:
        clone.build()
        clone.run(f"""
            cpack --config "$BUILD/CPackConfig.cmake" -B ~/made/packages
            cmake --install "$BUILD" --prefix {PREFIX}
            echo '# Edited.' >> {PREFIX}{SETTINGS}
            cmake --install "$BUILD" --prefix {PREFIX}
            DESTDIR=~/made/staged cmake --install "$BUILD" --prefix /usr
            cp "$BUILD/install_manifest.txt" ~/made
            ! cmake --install "$BUILD" --prefix ~/'with space' 2> ~/made/refusal""")
        clone.keep("made", directory)
    return directory


@pytest.fixture(scope="module")
def release(slurm_version):
    """This release of Slurm, and the first number that is past it."""
    year, month = slurm_version
    return f"{year}.{month:02}", f"{year}.{month + 1:02}"


def on_every_host(cluster, script):
    for host in cluster.config.hosts:
        cluster.run(f"set -e\n{script}", host, root=True, check=True, timeout=600)


@pytest.fixture
def site(made):
    """A cluster that has never seen dlrun, with `made` in the user's home."""
    with Sandbox(Config(shares={"made": made}, path=[f"{HOME}/bin"])) as cluster:
        cluster.run("mkdir bin; ln -s /usr/bin/python3 bin/python", check=True)
        cluster.run("cp -a /run/share/made .", check=True)
        cluster.write("train.py", TRAIN)
        cluster.write("torch_ddp.py", (REPO / "docs/examples/torch_ddp.py").read_text())
        on_every_host(cluster, f"umount {CHECKOUT}")
        for path in (BUILD, REPO):
            on_every_host(cluster, f"[ ! -d '{path}' ] || mount -t tmpfs gone '{path}'")
        yield cluster


def dpkg(cluster, arguments):
    # Container images tell dpkg to leave out the manuals.
    on_every_host(cluster, f"dpkg --no-triggers --path-include='*' {arguments}")


def install_packages(cluster):
    # As Debian's Slurm has it.
    cluster.write(slurm.PLUGSTACK, "include /etc/slurm/plugstack.conf.d/*.conf\n", root=True)
    on_every_host(cluster, PRIVATE_SYSTEM)
    dpkg(cluster, "--install made/packages/*.deb")


def assert_runs_plain_and_supervised(cluster):
    ranks = cluster.run(HEADLINE, timeout=300, check=True).stdout.split()
    assert ranks == [str(rank) for rank in range(32)]
    supervised = srun(cluster, "--dl-grace=5 -N2 --gpus-per-node=2")
    supervised.assert_rank_per_gpu([2, 2])
    assert supervised.value("DL_SLURM_STEP")


def assert_slurm_works_without_us(cluster):
    result = cluster.run("srun --quiet -N4 hostname", check=True)
    assert (sorted(result.stdout.split()), result.stderr) == (cluster.config.nodes, "")
    job = sbatch(cluster, "-N4", "srun --quiet true")
    assert (job.status, job.stderr) == (0, "")
    assert "unrecognized option" in cluster.run(f"srun {TORCH} true").stderr
    assert set(cluster.node_states().values()) == {"idle"}
    assert "spank_dl" not in cluster.run(f"grep -h error {slurm.LOGS}/*", root=True).stdout


def test_the_packages_from_install_to_purge(site, release):
    packages = f"dlrun dlrun-slurm{release[0]}"
    install_packages(site)
    assert_runs_plain_and_supervised(site)
    assert site.run("command -v dlrun", check=True).stdout == "/usr/bin/dlrun\n"
    version = site.run("dpkg-query --show --showformat='dlrun ${Version}\\n' dlrun").stdout
    assert site.run("dlrun --version", check=True).stdout == version

    # A required plugin that is missing would stop every srun.
    edit = "s/^optional(.*)/required\\1 port-range=21000-21000/"
    site.run(["sed", "-Ei", edit, SETTINGS], root=True, check=True)
    dpkg(site, f"--remove {packages}")
    assert_slurm_works_without_us(site)

    dpkg(site, "--install made/packages/*.deb")
    assert srun(site, "-N2").value("MASTER_PORT") == "21000"

    dpkg(site, f"--purge {packages}")
    assert_slurm_works_without_us(site)
    left = "find /etc /tmp/upper/usr -name '*dlrun*' -o -name '*spank_dl*'"
    assert site.run(left, HEAD, root=True, check=True).stdout == ""


def test_a_prefix_chosen_at_install_time(site):
    site.write(slurm.PLUGSTACK, f"include {PREFIX}/etc/slurm/plugstack.conf.d/*.conf\n", root=True)
    assert_runs_plain_and_supervised(site)
    site.run(["rm", "-r", PREFIX], check=True)
    assert_slurm_works_without_us(site)


def test_pytorch_trains_from_the_packages(site, torch_python):
    install_packages(site)
    line = f"srun {TORCH} -N2 --gpus-per-node=1 {torch_python} torch_ddp.py"
    output = site.run(line, timeout=600, check=True).stdout
    assert output.startswith("2 ranks on 2 hosts trained with gloo")


def test_installing_again_keeps_the_sites_settings(made):
    assert (made / f"prefix{SETTINGS}").read_text().endswith("# Edited.\n")


def test_destdir_holds_everything_and_is_named_nowhere(made):
    staged = made / "staged"
    files = {f"/{path.relative_to(staged)}" for path in staged.rglob("*") if not path.is_dir()}
    assert files == set((made / "install_manifest.txt").read_text().splitlines())
    line = (staged / "etc/slurm/plugstack.conf.d/dlrun.conf").read_text().splitlines()[-1]
    plugin, launcher = re.fullmatch(r"optional (\S+) dlrun=(\S+)", line).groups()
    assert {plugin, launcher, "/usr/share/man/man1/dlrun.1"} <= files


def test_a_prefix_that_slurm_cannot_read_is_refused(made):
    assert "cannot name a path with a space" in (made / "refusal").read_text()


def output(*command):
    return subprocess.check_output(command, text=True)


def test_the_plugins_deb_needs_its_release_of_slurm(made, release):
    [plugin] = made.glob(f"packages/dlrun-slurm{release[0]}_*.deb")
    needs = output("dpkg-deb", "--field", plugin, "Depends")
    for package in ("slurm-wlm-basic-plugins", "slurm-smd"):
        assert f"{package} (>= {release[0]})" in needs
        assert f"{package} (<< {release[1]})" in needs
    [launcher] = made.glob("packages/dlrun_*.deb")
    needs = output("dpkg-deb", "--field", launcher, "Depends")
    assert "libhwloc" in needs
    assert "slurm" not in needs


def test_the_rpms_match_the_debs(made, release, tmp_path):
    def query(package, what):
        return output("rpm", f"--dbpath={tmp_path}", "--query", "--package", what, package)

    [plugin] = made.glob(f"packages/dlrun-slurm{release[0]}-*.rpm")
    [launcher] = made.glob("packages/dlrun-[0-9]*.rpm")
    needs = query(plugin, "--requires").splitlines()
    assert {f"slurm >= {release[0]}", f"slurm < {release[1]}"} <= set(needs)
    assert query(plugin, "--conflicts").split() == ["dlrun-slurm"]
    assert "slurm" not in query(launcher, "--requires")
    flags = query(plugin, "--queryformat=[%{FILEFLAGS:fflags} %{FILENAMES}\n]").splitlines()
    assert [line for line in flags if line.startswith("c")] == [f"cn {SETTINGS}"]

    for name, rpm in {"dlrun": launcher, f"dlrun-slurm{release[0]}": plugin}.items():
        [deb] = made.glob(f"packages/{name}_*.deb")
        listed = [line.split()[5][1:] for line in output("dpkg-deb", "-c", deb).splitlines()]
        owned = {
            path.removesuffix(".gz")
            for path in query(rpm, "--list").split()
            if ".build-id" not in path
        }
        directories = {str(Path(path)) for path in listed if path.endswith("/")}
        assert owned - directories == {path for path in listed if not path.endswith("/")}
        assert not owned & {"/etc/slurm", "/usr/bin", "/usr/share/man", "/usr/share/doc"}
