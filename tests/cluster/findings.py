"""Running fabric-bw on namespace hosts, slowing their links, and reading what it finds."""

import json
from collections.abc import Sequence
from typing import Any

from hosts import INTERFACE, Cluster, Host
from sandbox import run

Result = dict[str, Any]

RATE, RATE_MB_PER_S = "200mbit", 25
# Deep enough that the link loses nothing when a busy machine serves it late.
BURST = "256k"
BRIEF = ["--quick", "--window", "4", "--pair-time", "500ms"]
IMPATIENT = [*BRIEF, "--peer-timeout", "3s"]
SRUN = ["srun", "--mpi=pmi2", "--kill-on-bad-exit=0", "--no-kill"]


def command(site: Cluster, flags: Sequence[str], slots: int = 1) -> list[str]:
    return ["fabric-bw", *site.flags(slots), "--pairs", "stride", "--json", "-", *flags]


def measure(site: Cluster, flags: Sequence[str], expect: int = 0, slots: int = 1) -> Result:
    return result_of(command(site, flags, slots), expect)


def result_of(words: Sequence[str], expect: int, timeout: float = 200) -> Result:
    """The one result of a command that has `--json -`."""
    done = run(*words, expect=expect, timeout=timeout)
    result: Result = json.loads(done.stdout)
    printed = " ".join(done.stderr.split())
    assert all(finding["text"] in printed and finding["check"] for finding in result["findings"])
    assert printed.count("Host State ") <= 1 and printed.count("# fabric-bw") == 1, done.stderr
    return result


def brief(finding: Result) -> str:
    if finding["kind"] == "node":
        return f"node {finding['host']} {finding['direction']} {finding['metric']}"
    if finding["kind"] == "group":
        return f"group {','.join(finding['hosts'])} {finding['direction']} {finding['metric']}"
    return f"{finding['kind']} {finding['src_host']}>{finding['dst_host']} {finding['metric']}"


def assert_findings(result: Result, *expected: str) -> None:
    """Other work on this machine may add a busy CPU, which is never confirmed."""
    findings = [it for it in result["findings"] if it["confirmed"] or "busy CPU" not in it["text"]]
    assert tuple(map(brief, findings)) == expected, result["findings"]
    assert all(finding["confirmed"] for finding in findings), findings


def measured(result: Result) -> set[tuple[int, int]]:
    rows = result["rows"]
    return {(row["src"], row["dst"]) for row in rows if row["latency_us"] and row["mb_per_s"]}


def throttle_link(src: Host, dst: Host) -> None:
    commands = [
        f"qdisc add dev {INTERFACE} root handle 1: htb",
        f"class add dev {INTERFACE} parent 1: classid 1:1 htb rate {RATE} quantum 60000"
        f" burst {BURST} cburst {BURST}",
        f"filter add dev {INTERFACE} parent 1: protocol ip u32"
        f" match ip dst {dst.address} flowid 1:1",
    ]
    src.run("tc", "-batch", "-", stdin="\n".join(commands))


def shaping(rate: str = RATE, burst: str = BURST) -> list[str]:
    return ["root", "tbf", "rate", rate, "burst", burst, "latency", "200ms"]


def throttle_host(host: Host, rate: str = RATE, burst: str = BURST) -> None:
    """Slows what it sends."""
    host.run("tc", "qdisc", "replace", "dev", INTERFACE, *shaping(rate, burst))


def throttle_port(port: str, rate: str = RATE, burst: str = BURST) -> None:
    """Slows what a bridge sends there."""
    run("tc", "qdisc", "replace", "dev", port, *shaping(rate, burst))
