"""Debian's Grid Engine on a sandbox: the master on the head, and an execution daemon per node."""

import subprocess

from sandbox import HEAD, USER

_ROOT = "/run/gridengine"
_INSTALLED = "/usr/share/gridengine"
ENVIRONMENT = {"SGE_ROOT": _ROOT, "SGE_CELL": "default"}

# A cell of its own, so that nothing is written to the machine's.
_PREPARE = f"""
mkdir -p {_ROOT}/default/common {_ROOT}/spooldb {_ROOT}/qmaster/job_scripts {_ROOT}/execd
cd {_ROOT}
for name in bin lib util utilbin; do ln -s /var/lib/gridengine/$name .; done
private() {{ sed -e 's|/var/spool/gridengine|{_ROOT}|; s|^admin_user.*|admin_user none|' "$@"; }}
private {_INSTALLED}/default-bootstrap > default/common/bootstrap
private -e 's|^mailer.*|mailer /bin/true|; s|^load_report_time.*|load_report_time 1|' \\
    {_INSTALLED}/default-configuration > configuration
echo {HEAD} > default/common/act_qmaster
PATH=/usr/lib/gridengine:$PATH
spoolinit berkeleydb libspoolb {_ROOT}/spooldb init
spooldefaults configuration configuration
spooldefaults complexes {_INSTALLED}/util/resources/centry
spooldefaults usersets {_INSTALLED}/util/resources/usersets
spooldefaults managers root
"""

# qconf shows its templates only to an editor.
_CONFIGURE = f"""
cd {_ROOT}
until ss -Hltn sport = sge-qmaster | grep -q .; do sleep 0.02; done
until qconf -sh; do sleep 0.05; done
printf '#!/bin/sh\\nsed -i -E "$EDIT" "$1"; touch -d tomorrow "$1"\\n' > edit
chmod +x edit
export EDITOR={_ROOT}/edit
qconf -as {HEAD}
for node; do qconf -ah $node; done
EDIT='s/^(schedule_interval).*/\\1 0:0:1/' qconf -msconf
for count in 1 2; do
    EDIT="s/^(slots).*/\\1 99/; s/^(control_slaves).*/\\1 TRUE/
          s/^(allocation_rule).*/\\1 $count/" qconf -ap each$count
done
EDIT="s/^(hostlist).*/\\1 $*/; s/^(slots).*/\\1 8/; s/^(pe_list).*/\\1 each1 each2/
      s/^(load_thresholds).*/\\1 NONE/; s|^(shell) .*|\\1 /bin/sh|" qconf -aq all.q
"""


def start_grid_engine(cluster):
    """The parallel environments each1 and each2 put that many slots on each host."""

    def start(daemon, host):
        quiet = subprocess.DEVNULL
        in_foreground = ENVIRONMENT | {"SGE_ND": "1"}
        cluster.spawn([daemon], host, env=in_foreground, root=True, stdout=quiet, stderr=quiet)

    def administer(script):
        argv = ["sh", "-ec", script, "sh", *cluster.config.nodes]
        cluster.run(argv, env=ENVIRONMENT, root=True, timeout=30, check=True)

    administer(_PREPARE)
    start("sge_qmaster", HEAD)
    administer(_CONFIGURE)
    for node in cluster.config.nodes:
        start("sge_execd", node)


def qsub(cluster, flags, script):
    """Runs `script` as a job. The result has its exit code and its own output."""
    for name in ("job.out", "job.err"):
        cluster.write(name, "")
    line = f"qsub -sync y -cwd -N {USER} -o job.out -e job.err {flags}"
    code = cluster.run(line, input=script, env=ENVIRONMENT, timeout=300).returncode
    return subprocess.CompletedProcess(line, code, cluster.read("job.out"), cluster.read("job.err"))
