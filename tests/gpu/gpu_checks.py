"""The checks. Each returns what it has seen, or raises a CheckError."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parent / "programs"
RANKS_ON_CPUS = 2

# One check that hangs must leave time for the others.
SECONDS_FOR_ONE_RUN = 120


class CheckError(Exception):
    pass


@dataclass
class Machine:
    dlrun: str
    directory: Path
    on_cpus: bool
    deadline: float
    ranks: int = RANKS_ON_CPUS

    def describe(self) -> str:
        """Also counts the GPUs, as CUDA does."""
        version = self.run([self.dlrun, "--version"]).stdout.strip()
        if self.on_cpus:
            return f"{version}; a rehearsal on CPUs, which says nothing about GPUs"
        self.ranks = int(self.run([sys.executable, str(PROGRAMS / "address.py"), "count"]).stdout)
        if self.ranks == 0:
            raise CheckError("CUDA finds no GPU here; --cpu rehearses the checks without one")
        return f"{version}; CUDA finds {self.ranks} GPU{'s' if self.ranks > 1 else ''}"

    def run(
        self, command: list[str], may_fail: bool = False, /, **variables: str
    ) -> subprocess.CompletedProcess[str]:
        seconds = min(SECONDS_FOR_ONE_RUN, self.deadline - time.monotonic())
        environment = {**os.environ, "PYTHON_EXEC": sys.executable, **variables}
        line = " ".join(command)
        try:
            result = subprocess.run(
                command,
                env=environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=max(seconds, 0),
            )
        except subprocess.TimeoutExpired as error:
            raise CheckError(f"{line} did not end in time: {error.stderr!r}") from None
        if result.returncode not in ((0, 1) if may_fail else (0,)):
            output = (result.stdout + result.stderr)[-4000:]
            raise CheckError(f"{line} exited with {result.returncode}:\n{output}")
        return result

    def launch(self, *words: str, **variables: str) -> tuple[list[dict[str, Any]], str]:
        """Starts a rank for each GPU. Returns each rank's report, and the standard error."""
        count = [f"--nproc-per-node={self.ranks}"] if self.on_cpus else []
        result = self.run([self.dlrun, "--standalone", *count, *words], **variables)
        lines = [line for line in result.stdout.splitlines() if line.startswith("{")]
        reports = sorted(map(json.loads, lines), key=lambda report: int(report["rank"]))
        if [report["rank"] for report in reports] != list(range(self.ranks)):
            raise CheckError(f"expected {self.ranks} ranks, but got {reports}\n{result.stderr}")
        return reports, result.stderr

    def train(self, *flags: str, crash: bool = False) -> tuple[list[dict[str, Any]], str]:
        device = "cpu" if self.on_cpus else "cuda"
        words = [*flags, str(PROGRAMS / "train.py"), device, *(["crash"] if crash else [])]
        reports, errors = self.launch(*words)
        if any(report["weights"] != reports[0]["weights"] for report in reports):
            raise CheckError(f"the ranks' weights differ: {reports}")
        if not self.on_cpus and len({report["gpu"] for report in reports}) != self.ranks:
            raise CheckError(f"some ranks share a GPU: {reports}")
        return reports, errors


def address(machine: Machine) -> str:
    """Our PCI address is that of the GPU which CUDA gives the rank, however they are shown."""
    shown = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(machine.ranks)))
    backwards = {"CUDA_VISIBLE_DEVICES": ",".join(reversed(shown.split(",")))}
    for flags, variables in (([], {}), ([], backwards), (["--gpu-visibility=own"], {})):
        reports, _ = machine.launch(*flags, str(PROGRAMS / "address.py"), **variables)
        for report in reports:
            if report["ours"] != report["cudas"]:
                raise CheckError(f"dlrun and CUDA differ, with {flags} {variables}: {report}")
    return ", ".join(report["ours"] for report in reports)


def doctor(machine: Machine) -> str:
    may_fail = True  # For a fault that is not about GPUs.
    output = machine.run([machine.dlrun, "--doctor", "--standalone", "--json"], may_fail).stdout
    findings = [each for each in json.loads(output)["findings"] if each["check"] == "gpus"]
    for finding in findings:
        if finding["severity"] == "ok" and "as we do" in finding["message"]:
            return str(finding["message"])
    raise CheckError(f"the doctor does not confirm CUDA's numbering: {findings}")


def training(machine: Machine) -> str:
    reports, _ = machine.train()
    return f"{len(reports)} ranks trained with {reports[0]['backend']} to equal weights"


def fork(machine: Machine) -> str:
    reports, errors = machine.train("--preload=torch")
    if not all(report["was_forked"] for report in reports):
        raise CheckError(f"the ranks were not forked:\n{errors}")
    return "ranks that were forked after `import torch` trained"


def restart(machine: Machine) -> str:
    reports, errors = machine.train("--max-restarts=1", "--grace=5", "--preload=torch", crash=True)
    if {report["attempt"] for report in reports} != {1}:
        raise CheckError(f"the ranks did not start again: {reports}")
    if f"dlrun: rank {machine.ranks - 1} on " not in errors:
        raise CheckError(f"the rank that crashed is not named:\n{errors}")
    return "after a crash in mid-training, the rank was named and all trained again"


def recorder(machine: Machine) -> str:
    """The probe reads the flight recorder. With several GPUs, the rank that is late is named."""
    device, group = ("cpu", "gloo:0") if machine.on_cpus else ("cuda", "nccl:0")
    reports, _ = machine.launch(str(PROGRAMS / "late.py"), device, machine.dlrun)
    answer, last = reports[-1]["answer"], machine.ranks - 1
    record = {each["name"]: each for each in answer["ranks"][last]["groups"]}.get(group, {})
    call = {"operation": "all_reduce", "elements": 1024, "type": "Float"}
    if [record.get(name) for name in ("queued", "finished", "kinds")] != [5, 5, [call]]:
        raise CheckError(f"{group} does not show five finished all_reduces: {answer}")
    if [each["rank"] for each in answer["suspects"]] != ([last] if last > 0 else []):
        raise CheckError(f"the suspect should be rank {last}, if it has peers: {answer}")
    return f"dlrun --inspect read the record of {group}" + (
        ", and named the late rank" if last else ""
    )


CHECKS = {check.__name__: check for check in (address, doctor, training, fork, restart, recorder)}
TRAINING_CHECKS = ("training", "fork", "restart", "recorder")
