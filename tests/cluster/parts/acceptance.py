"""fabric-bw on a new cluster that is partly broken. The bad hosts are drawn from a seed.

Each fault strikes the host of rank 0, and then another. FARSIDE_TEST_SEED draws others.
"""

import json
import os
import random
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import permutations
from pathlib import Path

from findings import (
    BRIEF,
    IMPATIENT,
    Result,
    assert_findings,
    command,
    measure,
    result_of,
    throttle_host,
    throttle_port,
)
from hosts import INTERFACE, Cluster, Host, cluster
from sandbox import SCRATCH_BIN, run

SEED = int(os.environ.get("FARSIDE_TEST_SEED", "1"))


def draws(purpose: str, hosts: int, count: int = 1) -> Iterator[list[int]]:
    """Two sets of `count` hosts, each in order. Only the first has host 0."""
    rng = random.Random(f"{SEED} {purpose}")
    yield [0, *sorted(rng.sample(range(1, hosts), count - 1))]
    yield sorted(rng.sample(range(1, hosts), count))


def launchers(site: Cluster, flags: Sequence[str]) -> list[list[str]]:
    """fabric-bw coordinates from its own launcher, and under another over the network."""
    other = ["fabric-run", "--keep-going", *site.flags(), "fabric-bw", "--json", "-", *flags]
    return [command(site, flags), other]


def assert_rest_measured(result: Result, site: Cluster, bad: Sequence[Host]) -> None:
    rows = (row for row in result["rows"] if row["latency_us"] and row["mb_per_s"])
    healthy = [host.name for host in site.hosts if host not in bad]
    assert {(row["src_host"], row["dst_host"]) for row in rows} >= set(permutations(healthy, 2))


def send_real_frames(site: Cluster, mtu: int = 1500) -> None:
    """A virtual cable otherwise carries 64 KiB as one packet, whatever its MTU."""
    for host in site.hosts:
        run("ip", "link", "set", host.port, "mtu", str(mtu))
        host.run("ip", "link", "set", INTERFACE, "mtu", str(mtu), "gso_max_segs", "1")


@contextmanager
def narrow_port(bad: int) -> Iterator[Cluster]:
    with cluster() as site:
        send_real_frames(site, 9000)
        run("ip", "link", "set", site.hosts[bad].port, "mtu", "1500")
        yield site


def assert_mtu_named(result: Result, site: Cluster, bad: Host) -> None:
    assert_findings(result, f"node {bad.name} both mtu")
    text = result["findings"][0]["text"]
    assert "MTU of 1500" in text and "has 9000" in text, text
    assert result["bad_hosts"] == [bad.name]
    assert_rest_measured(result, site, [bad])


def check_mtu_at_the_default_timeouts() -> None:
    (bad,) = list(draws("default", 4))[SEED % 2]
    with narrow_port(bad) as site:
        result = result_of(["fabric-bw", *site.flags(), "--json", "-"], expect=3, timeout=150)
    assert_mtu_named(result, site, site.hosts[bad])


def check_mtu() -> None:
    for (bad,) in draws("mtu", 4):
        with narrow_port(bad) as site:
            for words in launchers(site, IMPATIENT):
                assert_mtu_named(result_of(words, expect=3), site, site.hosts[bad])


def check_host_that_reaches_two_others() -> None:
    for bad, *friends in draws("friends", 8, 3):
        with cluster(8) as site:
            host, kept = site.hosts[bad], [site.hosts[index] for index in friends]
            with host.cut_off(*(it for it in site.hosts if it != host and it not in kept)):
                for words in launchers(site, [*IMPATIENT, "--sizes=64K"]):
                    result = result_of(words, expect=3)
                    assert result["bad_hosts"] == [host.name], result["findings"]
                    assert_findings(result, f"node {host.name} both reach")
                    assert_rest_measured(result, site, [host])


def assert_only_absent(result: Result, site: Cluster, bad: Sequence[Host], cause: str) -> None:
    assert_findings(result, *(f"node {host.name} both reach" for host in bad))
    assert cause in result["findings"][0]["text"], result["findings"]
    assert result["bad_hosts"] == [host.name for host in bad]
    assert_rest_measured(result, site, bad)


def check_hosts_that_cannot_be_launched_on() -> None:
    login = SCRATCH_BIN / "login"
    login.write_text(
        '#!/bin/sh\n[ "$1" = "$REFUSES" ] && echo "Connection refused" >&2 && exit 255\n'
        '[ "$1" = "$HANGS" ] && exec sleep 600\nexec ip netns exec "$@"\n'
    )
    login.chmod(0o755)
    for drawn in draws("launch", 5, 2):
        with cluster(5) as site:
            bad = [site.hosts[index] for index in drawn]
            faults = [f"REFUSES={bad[0].name}", f"HANGS={bad[1].name}", "FARSIDE_START_TIMEOUT=5s"]
            flags = ["--hosts", ",".join(site.names), "--launch-with", f"{login} {{host}}"]
            words = ["env", *faults, "fabric-bw", *flags, *BRIEF, "--json=-", "--bad-hosts=drain"]
            assert_only_absent(result_of(words, expect=3), site, bad, "Connection refused")
            assert Path("drain").read_text() == f"{bad[0].name},{bad[1].name}\n"


def check_host_without_carrier() -> None:
    for (bad,) in draws("carrier", 4):
        with cluster() as site:
            run("ip", "link", "set", site.hosts[bad].port, "down")
            time.sleep(1.1)  # The kernel reports a change of carrier once a second.
            for words in launchers(site, BRIEF):
                result = result_of(words, expect=3)
                assert_only_absent(result, site, [site.hosts[bad]], "no carrier on eth0")


def limit_ports(site: Cluster, rate: str) -> None:
    for host in site.hosts:
        throttle_host(host, rate)
        throttle_port(host.port, rate)


@contextmanager
def behind_uplink(site: Cluster, hosts: Sequence[Host]) -> Iterator[None]:
    """Moves the hosts to a second switch, whose uplink has 100 Mbit/s each way."""
    with ExitStack() as undo:
        run("ip", "link", "add", "leaf", "up", "type", "bridge")
        undo.callback(run, "ip", "link", "delete", "leaf")
        run(
            "ip",
            "link",
            "add",
            "uplink",
            "up",
            "master",
            "leaf",
            "type",
            "veth",
            "peer",
            "downlink",
        )
        undo.callback(run, "ip", "link", "delete", "uplink")
        run("ip", "link", "set", "downlink", "up", "master", site.bridge)
        for port in ("uplink", "downlink"):
            throttle_port(port, "100mbit", "64k")
        for host in hosts:
            run("ip", "link", "set", host.port, "master", "leaf")
        yield


def check_slow_uplink() -> None:
    for count, which in ((2, 0), (3, 1)):
        with cluster(7) as site:
            bad = [site.hosts[index] for index in list(draws("uplink", 7, count))[which]]
            names = ",".join(host.name for host in bad)
            Path("racks").write_text(f"SwitchName=leaf Nodes={names}\n")
            limit_ports(site, "1gbit")
            with behind_uplink(site, bad):
                groups = ["--groups=racks"] * which
                result = measure(site, [*BRIEF, "--fail-on-findings", *groups], expect=3)
        assert_findings(result, f"group {names} both bandwidth")
        assert result["findings"][0].get("group") == [None, "leaf"][which]
        assert result["bad_hosts"] == []


def check_bisection() -> None:
    with cluster(6) as site:
        limit_ports(site, "1gbit")
        with behind_uplink(site, site.hosts[3:]):
            words = ["fabric-bw", *site.flags(), "--pairs=bisection", "--quick", "--json=-"]
            result = result_of([*words, "--pair-time=2s"], expect=0)
    there, back = result["bisection"]
    assert there["senders"] == back["receivers"] == site.names[:3]
    for way in (there, back):
        print(f"bisection: {way['mb_per_s']:.2f} MB/s; alone {way['alone_mb_per_s']:.2f} MB/s")
        assert abs(way["mb_per_s"] / 12.5 - 1) < 0.15, way
        assert abs(way["alone_mb_per_s"] / (3 * 12.5) - 1) < 0.15, way


@contextmanager
def lossy_port(bad: int) -> Iterator[Cluster]:
    """It drops 1% each way: outgoing packets on the bridge, so that the sender is not told."""
    drop = "priority 0; numgen random mod 100 < 1 drop;"
    inside = f"table inet loss {{\nchain in {{ type filter hook input {drop} }}\n}}\n"
    with cluster() as site:
        send_real_frames(site)
        hook = f'type filter hook ingress device "{site.hosts[bad].port}"'
        site.hosts[bad].run("nft", "-f", "-", stdin=inside)
        run("nft", "-f", "-", stdin=f"table netdev loss {{\nchain out {{ {hook} {drop} }}\n}}\n")
        try:
            yield site
        finally:
            run("nft", "delete", "table", "netdev", "loss")


def check_lossy_port() -> None:
    for (bad,) in draws("loss", 4):
        with lossy_port(bad) as site:
            host = site.hosts[bad]
            result = measure(site, ["--quick", "--window=4", "--pair-time=2s"])
            assert_findings(result, f"node {host.name} both loss")
            assert result["bad_hosts"] == [host.name]

            pair = f"--hosts={host.name},{site.hosts[bad - 1].name}"
            trips = ["fabric-pingpong", pair, *site.flags()[2:], "--sizes=8", "--iters=1000"]
            assert "--max-p99" in run(*trips, "--max-p99=1ms", expect=3).stderr


def check_host_at_72_percent() -> None:
    for (bad,) in draws("steady", 5):
        with cluster(5) as site:
            limit_ports(site, "400mbit")
            host = site.hosts[bad]
            throttle_host(host, "288mbit")
            throttle_port(host.port, "288mbit")
            result = measure(site, BRIEF)
            assert_findings(result, f"node {host.name} both bandwidth")
            assert result["bad_hosts"] == [host.name]
    with cluster(4) as site:
        limit_ports(site, "400mbit")
        throttle_host(site.hosts[bad % 4], "288mbit")
        assert_findings(measure(site, [*BRIEF, "--sensitivity=40%"]))


def check_busy_processors() -> None:
    cores = sorted(os.sched_getaffinity(0))
    for busy in (cores[:1], cores):
        with cluster() as site, ExitStack() as undo:
            for core in busy:
                spinner = subprocess.Popen(
                    ["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]
                )
                undo.callback(spinner.wait)
                undo.callback(spinner.kill)
            result = measure(site, [*BRIEF, "--fail-on-findings"])
        assert result["findings"] and result["bad_hosts"] == []
        assert all("busy CPU" in it["text"] and not it["confirmed"] for it in result["findings"])


def check_baseline_after_a_host_is_drained() -> None:
    for (drained,) in draws("baseline", 4):
        with cluster() as site:
            # No two hosts are alike, so figures that are matched by rank would miss.
            for host, rate in zip(site.hosts, (800, 400, 200, 100), strict=True):
                throttle_host(host, f"{rate}mbit")
            flags = [*BRIEF, "--metric=bandwidth", "--sensitivity=99%"]
            rest = Cluster(
                [it for it in site.hosts if it != site.hosts[drained]], site.subnet, site.bridge
            )
            Path("all.json").write_text(json.dumps(measure(site, flags)))
            fewer = measure(rest, [*flags, "--baseline=all.json", "--tolerance=35%"])
            assert "missed" not in fewer
            Path("fewer.json").write_text(json.dumps(fewer))
            done = run(
                *command(site, [*flags, "--baseline=fewer.json", "--tolerance=35%"]), expect=None
            )
            assert site.names[drained] in " ".join(json.loads(done.stdout)["not_compared"])


def check_death_during_the_survey() -> None:
    with cluster() as site, site.hosts[1].cut_off():
        # The cut keeps the survey going for a peer timeout, within which a3's rank is killed.
        dying = '[ "$PMI_RANK" = 2 ] && exec timeout -s KILL 5 "$@"; exec "$@"'
        launch = ["fabric-run", "--keep-going", *site.flags(), "sh", "-c", dying, "sh"]
        result = result_of(
            [*launch, "fabric-bw", "--json=-", *BRIEF, "--peer-timeout=8s"], expect=3
        )
    assert result["bad_hosts"] == ["a2", "a3"], result["findings"]
    assert_rest_measured(result, site, site.hosts[1:3])


def check_time_limit() -> None:
    with narrow_port(1) as site, site.hosts[2].cut_off():
        for words in launchers(site, ["--time-limit=15s"]):
            began = time.monotonic()
            result = result_of(words, expect=3)
            print(f"--time-limit=15s took {time.monotonic() - began:.1f} s under {words[0]}")
            assert time.monotonic() - began < 40
            assert "a3" in result["bad_hosts"] and "mtu" in [
                it["metric"] for it in result["findings"]
            ]
