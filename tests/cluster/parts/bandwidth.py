"""What fabric-bw finds on a network with a known fault, and on one with none."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from findings import (
    BRIEF,
    IMPATIENT,
    RATE_MB_PER_S,
    SRUN,
    Result,
    assert_findings,
    command,
    measure,
    measured,
    throttle_host,
    throttle_link,
    throttle_port,
)
from hosts import Host, cluster
from sandbox import run, until
from services import slurm


def spoil_data(src: Host, dst: Host) -> None:
    # A virtual cable has no checksums. Only the data of a large transfer makes so long a packet.
    rule = f"ip saddr {src.address} ip length > 30000 @th,1600,16 set 0x5555"
    table = f"table ip spoil {{\nchain in {{ type filter hook input priority 0; {rule}; }}\n}}\n"
    dst.run("nft", "-f", "-", stdin=table)


def check_throttled_link() -> None:
    with cluster() as site:
        throttle_link(site.hosts[1], site.hosts[2])
        assert_findings(measure(site, BRIEF), "link a2>a3 bandwidth")
        # The direction is that of the data, whichever end starts the transfer.
        assert_findings(measure(site, [*BRIEF, "--op", "get"]), "link a2>a3 bandwidth")


def check_rate_of_a_throttled_link() -> None:
    with cluster(2) as site:
        throttle_link(site.hosts[0], site.hosts[1])
        for op in ("put", "get", "am"):
            flags = ["--op", op, "--sizes", "1M", "--metric", "bandwidth", "--pair-time", "1500ms"]
            # Other work on the machine can only lower the rate, so that alone earns another try.
            for _ in range(3):
                rate = measure(site, flags)["rows"][0]["mb_per_s"]
                if rate > 0.9 * RATE_MB_PER_S:
                    break
            assert 0.9 < rate / RATE_MB_PER_S < 1.1, f"{op}: {rate} MB/s"


def check_throttled_host() -> None:
    with cluster() as site:
        throttle_host(site.hosts[2])
        assert_findings(measure(site, BRIEF), "node a3 send bandwidth")
        throttle_port(site.hosts[2].port)
        assert_findings(measure(site, BRIEF), "node a3 both bandwidth")


def check_cut_link() -> None:
    with cluster() as site, site.hosts[0].cut_off(site.hosts[2]):
        result = measure(site, IMPATIENT, expect=3)
    assert_findings(result, "unreachable a1>a3 reach", "unreachable a3>a1 reach")
    assert measured(result) == set(permutations(range(4), 2)) - {(0, 2), (2, 0)}


def check_cut_off_host() -> None:
    with cluster() as site, site.hosts[0].cut_off():
        result = measure(site, IMPATIENT, expect=3)
    assert_findings(result, "node a1 both reach")
    assert measured(result) == set(permutations([1, 2, 3], 2))


def check_split_network() -> None:
    with cluster(2) as site, site.hosts[0].cut_off():
        result = measure(site, IMPATIENT, expect=3, slots=2)
    assert_findings(result, "unreachable a1>a2 reach", "unreachable a2>a1 reach")
    assert result["bad_hosts"] == [] and "a1 or of a2" in result["findings"][0]["alternative"]
    assert measured(result) == {(0, 1), (1, 0), (2, 3), (3, 2)}


def start(launch: Sequence[str]) -> subprocess.Popen[bytes]:
    """Returns in the course of a run that writes its result to `result.json`."""
    table, flags = Path("table"), ["--peer-timeout", "3s", "--pair-time", "300ms"]
    with Path("result.json").open("w") as stdout, table.open("w") as stderr:
        process = subprocess.Popen([*launch, *flags], stdout=stdout, stderr=stderr)
    for _ in until("the ranks to join"):
        if "4 ranks on" in table.read_text() + Path("result.json").read_text():
            break
    time.sleep(0.5)
    return process


def end(process: subprocess.Popen[bytes], expect: int = 3) -> Result:
    assert process.wait(60) == expect, Path("table").read_text()
    assert "no handle reports" not in Path("table").read_text(), Path("table").read_text()
    result: Result = json.loads(Path("result.json").read_text())
    return result


def check_link_cut_in_the_run() -> None:
    with cluster() as site:
        process = start(command(site, []))
        with site.hosts[1].cut_off(site.hosts[3]):
            result = end(process)
    assert_findings(result, "unreachable a2>a4 reach", "unreachable a4>a2 reach")
    assert len(measured(result)) == 10


def check_switch_that_dies_in_the_run() -> None:
    with cluster() as site:
        process = start(command(site, []))
        run("ip", "link", "set", site.bridge, "down")
        result = end(process)
    assert_findings(result, "group a1,a2,a3,a4 both reach")
    assert result["bad_hosts"] == []


def check_link_that_comes_and_goes() -> None:
    with cluster() as site:
        process = start(command(site, ["--fail-on-findings"]))
        for state in ("down", "up"):
            run("ip", "link", "set", site.hosts[2].port, state)
            time.sleep(0.5)
        result = end(process)
    assert_findings(result, "node a3 both reach")
    assert "lost its link 1 time" in result["findings"][0]["text"]
    assert result["bad_hosts"] == ["a3"] and len(measured(result)) == 12


def pid_of(rank: int) -> int:
    pids = map(int, run("ip", "netns", "pids", f"a{rank + 1}").stdout.split())
    mark = f"PMI_RANK={rank}".encode()
    (found,) = (pid for pid in pids if mark in Path(f"/proc/{pid}/environ").read_bytes())
    return found


def check_thawed_coordinator_keeps_off_the_files() -> None:
    with cluster() as site:
        launch = ["fabric-run", "--keep-going", *site.flags(), "fabric-bw"]
        process = start([*launch, "--json=saved.json", "--bad-hosts=drain"])
        coordinator = pid_of(0)
        os.kill(coordinator, signal.SIGSTOP)
        for _ in until("the majority's report", 60):
            if Path("saved.json").exists():
                break
        report = Path("saved.json").read_text()
        os.kill(coordinator, signal.SIGCONT)
        assert process.wait(60) == 3, Path("table").read_text()
    assert Path("saved.json").read_text() == report
    assert Path("drain").read_text() == "a1\n"


def lose_a_rank(launch: Sequence[str], expect: int) -> None:
    process = start(launch)
    os.kill(pid_of(2), signal.SIGKILL)
    result = end(process, expect)
    assert_findings(result, "node a3 both reach")
    assert measured(result) >= set(permutations([0, 1, 3], 2))


def check_killed_rank() -> None:
    with cluster() as site:
        lose_a_rank(command(site, []), expect=3)


def check_killed_rank_under_slurm() -> None:
    with cluster() as site, slurm(site):
        # srun reports the killed task's status in place of the survivors'.
        lose_a_rank([*SRUN, "--nodes=4", "fabric-bw", "--json", "-"], expect=128 + signal.SIGKILL)


def check_coordinator_cut_off_under_slurm() -> None:
    with cluster() as site, slurm(site):
        process = start([*SRUN, "--nodes=4", "fabric-bw", "--json", "-"])
        # srun itself would wait for a host that it cannot reach.
        with site.hosts[0].cut_off(*site.hosts[1:]):
            result = end(process)
    assert_findings(result, "node a1 both reach")
    assert measured(result) >= set(permutations([1, 2, 3], 2))


def check_coordinators_link_cut_under_slurm() -> None:
    with cluster() as site, slurm(site):
        process = start([*SRUN, "--nodes=4", "fabric-bw", "--json", "-"])
        with site.hosts[0].cut_off(site.hosts[2]):
            result = end(process)
    assert_findings(result, "unreachable a1>a3 reach", "unreachable a3>a1 reach")
    assert len(measured(result)) == 10


def check_wrong_data() -> None:
    with cluster(2) as site:
        spoil_data(*site.hosts)
        result = measure(site, ["--quick", "--verify", "--window", "2"], expect=1)
        trips = run("fabric-pingpong", *site.flags(), "--sizes", "64K", "--verify", expect=1)
    assert "wrong data at byte" in trips.stderr, trips.stderr
    assert_findings(result, "link a1>a2 data")


def check_healthy_network() -> None:
    with cluster() as site:
        for _ in range(10):
            result = measure(site, BRIEF)
            assert_findings(result)
            assert len(measured(result)) == 12
