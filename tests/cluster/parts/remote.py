"""`fabric-run` over real ssh: what reaches the ranks, and what is left when things go wrong."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hosts import Cluster, cluster
from sandbox import processes, run, until
from services import sshd

TWO_HOSTS = ["fabric-run", "--hosts", "a1,a2"]
RANK_NAME = "sleeping-rank"


def check_arguments_directory_and_variables() -> None:
    directory = Path('it\'s a "place" $HOME').resolve()
    directory.mkdir()
    awkward = ["two words", "", "'\"\\", "$(false);*", "naïve\ttab", "--hosts"]
    script = 'printf "<%s>" "$(hostname)" "$PWD" "$FI_X" "$ASKED" "$OTHER" "$@"'
    command = [*TWO_HOSTS, "--tag-output", "-x", "ASKED", "sh", "-c", script, "sh", *awkward]
    variables = {"FI_X": "a 'b'", "ASKED": "$c", "OTHER": "stays here"}
    with cluster(2) as site, sshd(site):
        lines = run("env", "--chdir", directory, *command, env=variables).stdout.splitlines()
    rest = "><".join([str(directory), "a 'b'", "$c", "", *awkward])
    assert sorted(lines) == [f"[0] <a1><{rest}>", f"[1] <a2><{rest}>"], lines


@contextmanager
def sleeping_job(*flags: str) -> Iterator[subprocess.Popen[str]]:
    """Ranks under a wrapper script. The block ends by killing the launcher: nothing may be left."""
    script = f"exec -a {RANK_NAME} sleep 600 & echo up; wait"
    command = [*TWO_HOSTS, *flags, "bash", "-c", script, "an-argument"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    ) as job:
        assert job.stdout and [job.stdout.readline(), job.stdout.readline()] == ["up\n"] * 2
        try:
            yield job
        finally:
            job.kill()
    for _ in until("the job's processes to end"):
        lines = processes().values()
        if not any(word in line for line in lines for word in (RANK_NAME, "farside-")):
            break


def check_endings() -> None:
    with cluster(2) as site, sshd(site):
        with sleeping_job():
            links = [line for line in processes().values() if line.startswith("/usr/bin/ssh ")]
            assert len(links) == 2 and not any("an-argument" in line for line in links), links
            ports = site.hosts[0].run("ss", "-Hltun").splitlines()
            assert all(":22 " in port for port in ports), ports

        with sleeping_job() as job:
            # A terminal sends Ctrl-C to ssh as well.
            os.killpg(job.pid, signal.SIGINT)
            assert job.wait(30) == 130


def check_both_sides_give_up_on_a_cut_link() -> None:
    with cluster(2) as site, sshd(site), sleeping_job("--peer-timeout", "2s") as job:
        with site.hosts[1].cut_off():
            errors = job.communicate(timeout=30)[1]
            for _ in until("the agent to end its rank"):
                if not any(RANK_NAME in line for line in processes().values()):
                    break
        assert job.returncode == 1 and "rank 1 on a2 was lost with its host" in errors, errors
        # The session that sshd keeps for the dead client ends when it next writes, or is told to.
        for pid, line in processes().items():
            if line.startswith("sshd: root"):
                os.kill(pid, signal.SIGTERM)


def check_a_host_without_sshd_is_named() -> None:
    with cluster(2) as site, sshd(Cluster(site.hosts[:1], site.subnet, site.bridge)):
        refused = run(*TWO_HOSTS, "echo", "started", expect=1)
    assert not refused.stdout and "Connection refused" in refused.stderr, refused
    assert "cannot start an agent on a2" in refused.stderr, refused
