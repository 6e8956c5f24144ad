"""Jobs across hosts that end badly: what they leave behind, and what they save."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

from hosts import cluster
from sandbox import assert_nothing_left, processes, run, until
from trials import HANG_S, soak


def check_a_launcher_killed_during_traffic_leaves_nothing() -> None:
    for agents_too in (False, True):
        # Two ranks on a host, so that there is shared memory as well as TCP.
        with cluster(2) as site, soak(["fabric-run", *site.flags(2), "soak", "puts"]) as job:
            files = sorted(os.listdir())
            agents = [pid for pid, line in processes().items() if "--farside-agent" in line]
            assert len(agents) == 2, processes()
            for pid in [*agents * agents_too, job.launcher.pid]:
                os.kill(pid, signal.SIGKILL)
            job.launcher.wait()
            assert_nothing_left()
            assert sorted(os.listdir()) == files
            assert not any(host.run("ss", "-Hltun") for host in site.hosts)
            assert "0x" not in run("ipcs").stdout


def check_a_measurement_that_is_cut_off_saves_its_rows() -> None:
    result, table = Path("partial.json"), Path("table.txt")
    with cluster(2) as site, table.open("w") as output:
        command = ["contend", *site.flags(), "--peer-timeout=2s", "2", "2000", f"--json={result}"]
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as job:
            try:
                for _ in until("the second section", HANG_S):
                    if "B: " in table.read_text():
                        break
                with site.hosts[1].cut_off():
                    errors = job.communicate(timeout=HANG_S)[1]
            finally:
                job.kill()
    # Either end may be the first to give up, and names both.
    facts = ("unreachable", "rank 0 on a1", "rank 1 on a2")
    assert job.returncode == 1 and all(fact in errors for fact in facts), errors
    saved = json.loads(result.read_text())
    assert saved["meta"]["partial"] and 6 <= len(saved["rows"]) < 13 * 6, saved


def check_a_job_suspended_as_a_whole_resumes() -> None:
    """As when a scheduler lets another job go first."""
    with cluster(2) as site:
        command = ["fabric-run", *site.flags(2), "--peer-timeout=2s", "soak", "collectives"]
        with soak(command) as job:
            members = processes()
            for how, pause_s in ((signal.SIGSTOP, 4.5), (signal.SIGCONT, 1)):
                for pid in members:
                    os.kill(pid, how)
                time.sleep(pause_s)
            assert job.launcher.poll() is None and not job.events("failed")
