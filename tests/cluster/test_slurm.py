"""The two-node job under a real Slurm, all inside a network namespace of the test's own."""

import shutil
import subprocess

import pytest

from tests.support.jobs import PYTHON, marked_line
from tests.support.tool import cited, first_alarm, gist, refusal, watching

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
NodeName=node[1-2] NodeHostname=node[1-2] NodeAddr=127.0.0.1,127.0.0.1 Port=[17001-17002] CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""
CLUSTER = """
hostname localhost; ip link set lo up; mount -t tmpfs none /run
ip link add spare type veth; ip addr add 10.77.1.1/24 dev spare; ip link set spare up
mungekey --create --keyfile=/run/munge.key
munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \\
    --log-file=/run/munge.log --seed-file=/run/munge.seed
slurmctld -D &
for node in node1 node2; do unshare --pid --fork --mount-proc slurmd -D -N $node & done
srun --nodes=2 sh -c 'exec {python} -m torch.distributed.run --nnodes=2 \\
    --node-rank=$SLURM_NODEID --master-addr=127.0.0.1 --master-port=29500 blocked.py'
"""


def test_a_slurm_job_is_read_through_srun(work, namespaces):
    if not all(shutil.which(name) for name in ("slurmctld", "slurmd", "munged")):
        pytest.skip("needs Debian's slurm-wlm")
    (work.folder / "slurm.conf").write_text(CONFIG.format(folder=work.folder))
    variables = {"SLURM_CONF": str(work.folder / "slurm.conf"), "RES_OPTIONS": "attempts:0"}
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    cluster = work.start([*unshare, "sh", "-ec", CLUSTER.format(python=PYTHON)], variables)
    work.hear()
    prefix = [
        "nsenter",
        "--net",
        "--mount",
        "--uts",
        "--pid",
        f"--target={cluster.children()[0].pid}",
    ]
    listing = [*prefix, "squeue", "--noheader", "--format=%A"]
    job = subprocess.check_output(listing, env=work.environment | variables, text=True).strip()
    with watching("--slurm", job, variables=variables, prefix=prefix) as reports:
        report = first_alarm(reports)
    assert (gist(report), cited(report)[0]) == (
        ("hung", "absent", [1]),
        marked_line("blocked.py", "stuck"),
    )
    assert [rank["host"] for rank in report["ranks"]] == ["node1", "node2"]
    assert "squeue --me" in refusal("attach", "--slurm=999", variables=variables, prefix=prefix)
