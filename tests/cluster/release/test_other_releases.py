"""Neighbouring releases work together, and others are refused by name.

No later release exists yet, so small programs play one, and change what this one sends.
"""

from dataclasses import replace

import pytest

from processes import finish, wait_until
from sandbox import BUILD, CHECKOUT, HOME
from task_report import REPORT, run, srun

FRAMES = f"""
import os, socket, sys, threading
sys.path.insert(0, "{CHECKOUT}/tests/support")
from frames import *
"""

# Stands between an agent and its coordinator, and adds to each frame what a later release might. It
# adds messages only to the handshake, since it would upset the count of the later ones.
LATER_RELEASE = r"""
def relay(source, target):
    stream, is_counting = source.makefile("rb"), False
    while header := stream.read(12):
        payload = stream.read(int.from_bytes(header[8:], "big"))
        payload = payload.replace(b"protocols 2-2", b"protocols 2-3")
        grown = bytes([payload[0] + 1]) + pack("sent_at") + pack([1, {"x": 2}]) + payload[1:]
        target.sendall(frame(grown) if is_counting else message("telemetry") + frame(grown))
        is_counting |= b"proof" in payload
    target.shutdown(socket.SHUT_WR)
agent, _ = socket.create_server(("", 29400)).accept()
coordinator = socket.create_connection(("n1", 29400))
threading.Thread(target=relay, args=(agent, coordinator)).start()
relay(coordinator, agent)
"""

OTHERS = [
    ("FIRST_RELEASES_GREETING", "is 'dlrun 0.1.0', which cannot work with dlrun "),
    ("greeting('dlrun 9.0.0 protocols 8-9')", "is 'dlrun 9.0.0', which cannot work with dlrun "),
]


def node(hosts, rank, endpoint="n1"):
    line = f"dlrun --nnodes=2 --node-rank={rank} --rdzv-endpoint={endpoint}:29400 --no-python"
    program = "sh -c 'echo $RANK of $WORLD_SIZE'"
    return hosts.spawn(f"{line} {program}", f"n{rank + 1}", env={"DLRUN_SECRET": "s"})


def await_listener(hosts, host):
    wait_until(lambda: ":29400 " in hosts.run("ss -ltn", host).stdout, "the listener")


@pytest.mark.launcher
def test_unknown_messages_and_fields_are_skipped_on_both_sides(hosts):
    first = node(hosts, 0)
    await_listener(hosts, "n1")
    relay = hosts.spawn(["python3", "-c", FRAMES + LATER_RELEASE], "n3")
    results = [finish(job) for job in (node(hosts, 1, "n3"), first)]
    relay.communicate()
    assert results == [(0, "1 of 2\n", ""), (0, "0 of 2\n", "")]


@pytest.mark.launcher
@pytest.mark.parametrize(("greeting", "said"), OTHERS)
def test_an_agent_names_a_coordinator_that_it_cannot_work_with(hosts, greeting, said):
    serve = f"peer, _ = socket.create_server(('', 29400)).accept(); peer.sendall({greeting})"
    other = hosts.spawn(["python3", "-c", f"{FRAMES}{serve}; peer.makefile('rb').read()"], "n1")
    status, _, errors = finish(node(hosts, 1))
    other.communicate()
    assert status == 2
    assert f"the coordinator at n1:29400 {said}" in errors


@pytest.mark.launcher
@pytest.mark.parametrize(("greeting", "said"), OTHERS)
def test_a_coordinator_names_an_agent_that_it_cannot_work_with_and_goes_on(hosts, greeting, said):
    first = node(hosts, 0)
    await_listener(hosts, "n1")
    call = f"peer = socket.create_connection(('n1', 29400)); peer.sendall({greeting})"
    hosts.run(["python3", "-c", f"{FRAMES}{call}; peer.makefile('rb').read()"], "n3", check=True)
    finish(node(hosts, 1))
    status, _, errors = finish(first)
    assert status == 0
    assert "refused a node: the node at " in errors
    assert said in errors


@pytest.mark.launcher
def test_an_agent_takes_settings_as_data_and_names_one_that_it_does_not_know(hosts):
    """The starter renames a setting on its way, in the bootstrap's hexadecimal."""
    rename = f"s/{b'signals-to-handle'.hex()}/{b'a-later-option-xy'.hex()}/g"
    starter = hosts.write("start", f'#!/bin/sh\nsed -u {rename} | sh -c "$2"\n', mode=0o755)
    line = "dlrun --hosts=n1 --role=actor --signals-to-handle=SIGTERM printenv ROLE_NAME"
    result = hosts.run(line, env={"DLRUN_SSH": starter})
    assert (result.returncode, result.stdout) == (0, "actor\n"), result.stderr
    assert "on n1 does not know --a-later-option-xy, and runs without it" in result.stderr


def test_the_plugin_hands_over_to_a_neighbouring_release(cluster, plugin):
    later = '[ "$1" != --version ] || exec echo dlrun 0.3.0 protocols 2-3'
    cluster.write("later", f'#!/bin/sh\n{later}\nexec {BUILD}/dlrun "$@"\n', mode=0o755)
    cluster.set_plugin(replace(plugin, args=f"dlrun={HOME}/later"))
    assert srun(cluster, "--dl-grace=5 -N2 -n2").layout() == [1, 1]


def step_from(release):
    """An srun line that sends a step's variables as the plugin of that release would."""
    variables = {"RELEASE": release, "HOSTS": "n1", "RANK_COUNTS": "2", "MASTER_ADDRESS": "n1"}
    variables |= {"PORTS": "20000", "RUN_ID": "1.0", "OPTION_FRAMEWORK": "torch"}
    variables |= {"OPTION_NEW_KNOB": "1", "NEW_FACT": "x"}
    exports = ",".join(f"SLURM_DL_{name}={value}" for name, value in variables.items())
    return f"srun -w n1 -n2 --export='ALL,{exports}' {REPORT}"


def test_dlrun_names_a_newer_plugins_setting_that_it_does_not_know(cluster, plugin):
    """The script adds a setting on its way from the plugin to dlrun."""
    script = f"""#!/bin/sh
count=$(env | grep -c ^SLURM_DL_SETTING_)
exec env SLURM_DL_SETTING_$count=later-option=1 {BUILD}/dlrun "$@"
"""
    between = cluster.write("between", script, mode=0o755)
    cluster.set_plugin(replace(plugin, args=f"dlrun={between}"))
    outcome = srun(cluster, "--dl-max-restarts=2 -N2")
    assert len(outcome.world()) == 2
    assert outcome.value("TORCHELASTIC_MAX_RESTARTS") == "2"
    assert "on head does not know --dl-later-option, and runs without it" in outcome.stderr


def test_a_node_runs_a_neighbouring_releases_step_and_names_what_it_does_not_know(cluster):
    outcome = run(cluster, step_from("dlrun 0.3.0 protocols 2-3"))
    assert outcome.layout() == [2]
    outcome.assert_said("on n1 does not know --dl-new-knob, and runs without it")


def test_a_node_refuses_the_step_of_a_distant_release(cluster):
    outcome = run(cluster, step_from("dlrun 9.0.0 protocols 8-9"))
    outcome.assert_said(["srun's plugin is 'dlrun 9.0.0', which cannot work with dlrun ", " on n1"])
    assert (outcome.status, outcome.tasks) == (125, [])
