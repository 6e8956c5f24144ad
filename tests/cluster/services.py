"""Real sshd and Slurm on a cluster's hosts, with keys and state that live only in the sandbox."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hosts import Cluster
from sandbox import LOGIN, SCRATCH_BIN, daemon, run, until


def configure_ssh(client_settings: str = "") -> Path:
    """Makes keys and an `ssh` that uses them. Returns the configuration for the servers."""
    home = Path(tempfile.mkdtemp(prefix="ssh"))
    Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key)
    (home / "known_hosts").write_text("* " + (home / "host.pub").read_text())
    (home / "server").write_text(
        f"HostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nStrictModes no\n"
        f"PasswordAuthentication no\nUsePAM no\nPidFile none\nSetEnv HOME={home} TMPDIR={home}\n"
    )
    (home / "client").write_text(
        f"IdentityFile {home}/user\nIdentitiesOnly yes\nBatchMode yes\n"
        f"UserKnownHostsFile {home}/known_hosts\nKexAlgorithms curve25519-sha256\n{client_settings}"
    )
    client = SCRATCH_BIN / "ssh"
    client.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {home}/client "$@"\n')
    client.chmod(0o755)
    return home / "server"


@contextmanager
def sshd(cluster: Cluster) -> Iterator[None]:
    """Inside the block, plain `ssh HOST` logs in to any of the hosts."""
    settings = configure_ssh()
    with ExitStack() as servers:
        for host in cluster.hosts:
            command = host.command("/usr/sbin/sshd", "-D", "-e", "-f", str(settings))
            servers.enter_context(daemon(*command, log=settings.with_name(f"{host.name}.log")))
        for name in cluster.names:
            for _ in until(f"sshd on {name}"):
                if run("ssh", name, "true", expect=None).returncode == 0:
                    break
        yield


@contextmanager
def slurm(cluster: Cluster) -> Iterator[None]:
    """Inside the block, `srun` and `salloc` have the hosts as their nodes, with 2 CPUs each."""
    home = Path(tempfile.mkdtemp(prefix="slurm"))
    home.chmod(0o755)
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(os.urandom(128))
    Path("/run/munge").mkdir(exist_ok=True)
    # No plugin below uses cgroups, but slurmd would look for a hierarchy unless told which.
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "slurm.conf").write_text(f"""
ClusterName=farside
SlurmctldHost={LOGIN}
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
TmpFS={home}/tmp-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
ReturnToService=2
NodeName={",".join(cluster.names)} CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
""")
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as servers:
        servers.enter_context(daemon("munged", "--foreground", *files, log=home / "munged.log"))
        for _ in until("munged"):
            if run("munge", "--no-input", expect=None).returncode == 0:
                break
        servers.enter_context(daemon("slurmctld", "-D", log=home / "slurmctld.log"))
        for _ in until("slurmctld"):
            if run("ss", "-Hltn", "sport = 6817").stdout:
                break
        for host in cluster.hosts:
            (home / f"tmp-{host.name}").mkdir()
            command = host.command("slurmd", "-D")
            servers.enter_context(daemon(*command, log=home / f"{host.name}.log"))
        for _ in until("every node to be idle"):
            states = run("sinfo", "--noheader", "--Node", "--format=%T").stdout.split()
            if states == ["idle"] * len(cluster.hosts):
                break
        yield
        for _ in until("Slurm to clear its jobs"):
            if not run("squeue", "--noheader").stdout:
                break
