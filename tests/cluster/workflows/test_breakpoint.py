"""breakpoint() on a rank of another node behaves as it does on this one."""

import pytest

from terminal import Terminal

# Rank 3 stops first, and rank 1 once that has gone on.
SCRIPT = """
import os, time
rank = int(os.environ["RANK"])
while rank == 1 and not os.path.exists("went-on"):
    time.sleep(0.01)
if rank % 2:
    breakpoint()
    open("went-on", "w").close()
    print("rank", rank, "goes on")
"""


def debug_two_ranks(cluster, launch, host="head"):
    cluster.run("rm -f went-on", check=True)
    terminal = Terminal(cluster, f"{launch} python3 {cluster.write('stop.py', SCRIPT)}", host)
    for rank in (3, 1):
        assert "stop.py(" in terminal.expect("(Pdb) ")
        terminal.type("p 'in', rank * 7\n")
        assert "goes on" not in terminal.expect(f"('in', {rank * 7})")
        terminal.expect("(Pdb) ")
        terminal.type("c\n")
        terminal.expect(f"rank {rank} goes on")
    assert terminal.process.wait(30) == 0


@pytest.mark.parametrize(
    "launch",
    [
        "srun -N2 --gpus-per-node=2 --dl-framework=torch",
        "srun -N2 --gpus-per-node=2 --dl-framework=torch --dl-show-ranks=0",
        "salloc -N2 --gpus-per-node=2 dlrun",
    ],
)
def test_under_slurm(cluster, launch):
    debug_two_ranks(cluster, launch)


@pytest.mark.launcher
@pytest.mark.parametrize(
    ("host", "flags"), [("head", ""), ("n1", "--preload=json"), ("head", "--show-ranks=0 env")]
)
def test_over_ssh(ssh_hosts, host, flags):
    debug_two_ranks(ssh_hosts, f"dlrun --hosts=n1:2,n2:2 {flags}", host)


@pytest.mark.launcher
def test_over_ssh_only_the_lines_that_are_asked_for_are_taken(ssh_hosts):
    program = "import os; os.environ['RANK'] == '1' and print(input('name? ').upper())"
    line = f'dlrun --hosts=n1,n2 python3 -c "{program}"; dlrun --hosts=n1,n2 cat; cat'
    result = ssh_hosts.run(line, input="café\nthe rest\n", check=True)
    assert result.stdout == "name? CAFÉ\nthe rest\n"


@pytest.mark.launcher
def test_over_ssh_the_end_of_the_input_arrives(ssh_hosts):
    result = ssh_hosts.run("dlrun --hosts=n1 python3 -c 'input()'")
    assert result.returncode == 1
    assert "EOFError: EOF when reading a line" in result.stderr


@pytest.mark.launcher
def test_over_ssh_a_scripts_own_pipe_is_the_input(ssh_hosts):
    line = "dlrun --hosts=n1 sh -c \"echo piped | python3 -c 'print(input()); input()'\""
    result = ssh_hosts.run(line, input="typed\n")
    assert (result.returncode, result.stdout) == (1, "piped\n")
    assert "EOFError" in result.stderr
