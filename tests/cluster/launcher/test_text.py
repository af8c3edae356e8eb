"""A user's text stays text: in a remote command, in JSON and on a terminal."""

import json
import re

import pytest

from sandbox import BUILD, HOME
from sshd import start_sshd
from task_report import TORCH

FOR_A_SHELL = "a=b $(touch ran) `touch ran`;touch ran '\"\\!\ntouch ran #"
FOR_JSON = '", "rank": 9, "\\u0022 \t\n\x01 é'
FOR_A_TERMINAL = "x\x1b]0;title\x07\x1b[2J\x9b2J\rdlrun: forged"


def assert_harmless(text, context):
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|^dlrun: forged", text, re.MULTILINE), (
        context
    )


@pytest.mark.launcher
def test_over_ssh(make_cluster):
    hosts = make_cluster(gpus=(0,), slurm=False)
    start_sshd(hosts)
    directory = f"{HOME}/{FOR_A_SHELL}"
    hosts.run(["install", "-D", f"{BUILD}/dlrun", f"{directory}/dlrun"], check=True)
    flags = ["--hosts=n1", "--bind=none", f"--role={FOR_A_SHELL}"]
    show = ["sh", "-c", 'printf "<%s>" "$PWD" "$ROLE_NAME" "$LD_LIBRARY_PATH" "$0"', FOR_A_SHELL]
    env = {"LD_LIBRARY_PATH": FOR_A_SHELL}
    result = hosts.run(["./dlrun", *flags, *show], cwd=directory, env=env, check=True)
    assert result.stdout.strip() == f"<{directory}>" + f"<{FOR_A_SHELL}>" * 3
    for host in ("-oProxyCommand=touch", "n1;touch", "$(touch)@n1", "-F@n1"):
        refused = hosts.run(["dlrun", f"--hosts={host}", "true"])
        assert (refused.returncode, "in --hosts is not valid" in refused.stderr) == (2, True)
    assert hosts.run("find -name ran", check=True).stdout == ""


def test_through_the_second_srun(cluster):
    flags = [TORCH, "--dl-grace=5", "-n1", f"--job-name={FOR_A_SHELL}"]
    show = ["sh", "-c", 'printf "<%s>" "$SLURM_JOB_NAME" "$0"', FOR_A_SHELL]
    assert cluster.run(["srun", *flags, *show], check=True).stdout.strip() == f"<{FOR_A_SHELL}>" * 2
    assert not cluster.outside("ran").exists()


@pytest.mark.launcher
def test_in_json(hosts):
    plan = hosts.run(["dlrun", "--dry-run", "--json", f"--role={FOR_JSON}", "echo", FOR_JSON])
    [rank] = json.loads(plan.stdout)["ranks"]
    assert (rank["rank"], rank["role"], rank["argv"]) == (0, FOR_JSON, ["echo", FOR_JSON])

    fail = ["sh", "-c", r"""printf '"}\\ \377\n' >&2; exit 3"""]
    assert hosts.run(["dlrun", "--log-dir=text", f"--rdzv-id={FOR_JSON}", *fail]).returncode == 3
    [run] = hosts.outside("text").iterdir()
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["run_id"], summary["report"][1]) == (FOR_JSON, '  | "}\\ \ufffd')
    events = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
    assert events[-1]["report"] == summary["report"]


@pytest.mark.launcher
def test_on_a_terminal_from_dlrun(hosts):
    flags = set(re.findall(r"--[a-z-]+(?==)", hosts.run("dlrun --help", check=True).stdout))
    assert {"--role", "--hostfile", "--log-dir"} <= flags
    hosts.run("mkdir -p terminal", check=True)
    fail = ["sh", "-c", "exit 3", FOR_A_TERMINAL]
    lines = [[f"{flag}={FOR_A_TERMINAL}", *fail] for flag in sorted(flags)]
    lines += [[FOR_A_TERMINAL], [f"--{FOR_A_TERMINAL}"], ["--dry-run", *fail]]
    lines += [["--log-dir=logs", f"--rdzv-id={FOR_A_TERMINAL}", *fail]]
    for words in lines:
        result = hosts.run(["dlrun", "--explain", *words], cwd=f"{HOME}/terminal")
        assert "dlrun: " in result.stdout + result.stderr
        assert_harmless(result.stdout + result.stderr, words)


def test_on_a_terminal_from_srun(cluster):
    flags = re.findall(r"^ +(--dl-[a-z-]+)=", cluster.run("srun --help").stdout, re.MULTILINE)
    assert "--dl-iface" in flags
    for flag in flags:
        result = cluster.run(["srun", TORCH, "-n1", f"{flag}={FOR_A_TERMINAL}", "false"])
        assert "dlrun: " in result.stderr
        assert_harmless(result.stderr, flag)
