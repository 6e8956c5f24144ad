"""Made-up results in format 1, whose right plots are known."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

NOTHING: Json = {"mb_per_s": None, "latency_us": None, "by_size": []}


def result(command: str, hosts: list[str], rows: list[Json], **beside: object) -> Json:
    meta = {
        "provider": "tcp",
        "libfabric": "1.17",
        "shm": False,
        "ranks": len(hosts),
        "hosts": list(dict.fromkeys(hosts)),
        "rank_hosts": hosts,
        "partial": False,
        "settings": {},
    }
    return {"format": 1, "command": command, "meta": meta, "rows": rows, **beside}


def nodes(count: int) -> list[str]:
    return [f"node{index}" for index in range(count)]


def ordered_pairs(ranks: int) -> Iterator[tuple[int, int]]:
    return ((src, dst) for src in range(ranks) for dst in range(ranks) if src != dst)


def pair(src: int, dst: int, mb_per_s: float, sizes: tuple[int, ...] = (4096, 65536)) -> Json:
    by_size = [{"bytes": b, "mb_per_s": mb_per_s, "msgs_per_s": mb_per_s * 1e6 / b} for b in sizes]
    return {"src": src, "dst": dst, "latency_us": 12.0, "mb_per_s": mb_per_s, "by_size": by_size}


def slow_link(hosts: list[str], slow: tuple[int, int], **options: tuple[int, ...]) -> Json:
    """Every pair runs at 2,000 MB/s, but for one at 25."""
    pairs = ordered_pairs(len(hosts))
    rows = [pair(*ends, 25 if ends == slow else 2000, **options) for ends in pairs]
    text = f"The link from {hosts[slow[0]]} to {hosts[slow[1]]} is slow"
    finding = {"kind": "link", "metric": "bandwidth", "src": slow[0], "dst": slow[1], "text": text}
    return result("fabric-bw", hosts, rows, findings=[finding | {"confirmed": True}])


def broken_cluster() -> Json:
    """Of six hosts, node3 and node4 are behind a slow uplink, and node5 is down."""
    rows = []
    for src, dst in ordered_pairs(6):
        row = pair(src, dst, 12 if (src > 2) != (dst > 2) else 120)
        row |= {"p99_us": 48.0, "retransmitted": 0.012, "cpu_wait": 0.25}
        down = {"src": src, "dst": dst, **NOTHING, "fault": {"unreachable": "no answer"}}
        rows.append(down if 5 in (src, dst) else row)
    group = {"kind": "group", "metric": "bandwidth", "hosts": ["node3", "node4"], "group": "rack2"}
    group |= {"text": "rack2 reaches the others slowly.", "check": "Check its uplink."}
    host = {"kind": "node", "metric": "reach", "host": "node5", "text": "node5 is down."}
    findings = [finding | {"confirmed": True} for finding in (group, host)]
    return result("fabric-bw", nodes(6), rows, findings=findings, bad_hosts=["node5"])


def pingpong(base_us: float) -> Json:
    def row(size: int) -> Json:
        median = base_us + size / 1024
        spread = {"min": 0.9, "median": 1, "mean": 1.1, "p99": 2, "p999": 3, "max": 5}
        rtt_us = {name: factor * median for name, factor in spread.items()}
        return {"op": "am", "bytes": size, "samples": 10000, "rtt_us": rtt_us}

    return result("fabric-pingpong", nodes(2), [row(size) for size in (1024, 8192, 65536)])


def contend(name: str = "put", sections: str = "CG") -> Json:
    """An operation takes 20 µs for each active thread."""
    sweep = range(1, 5)
    threads = [(i, 1) for i in sweep] + [(1, i) for i in sweep] + [(i, i) for i in sweep]
    rows = [
        {"section": section, "name": name, "active_threads": active, "passive_threads": passive}
        | {"iter_us": 20 * active, "ops_per_s": 50000 if section == "G" else None}
        for section in sections
        for active, passive in threads
    ]
    worst = {"worst_us": 80, "worst_ratio": 4, "worst_active_threads": 4}
    summary = [
        {"section": section, "name": name, "base_us": 20, "worst_passive_threads": 1, **worst}
        for section in sections
    ]
    return result("contend", nodes(2), rows, summary=summary)


def traffic(size: int, pattern: str = "ring") -> Json:
    """The median sample moves 100 bytes a microsecond."""
    times = [size / 1e8 * factor for factor in (0.5, 1, 1, 1, 3)]
    rows = [{"sample": nth, "min_s": s / 2, "max_s": s} for nth, s in enumerate(times)]
    made = result("fabric-traffic", nodes(4), rows)
    made["meta"]["settings"] = {"pattern": pattern, "bytes": size, "bytes_per_sample": size}
    return made


def traffic_sweep(sizes: tuple[int, ...]) -> Json:
    """As `traffic` at each size, but a sample moves three times its size."""
    rows = [row | {"bytes": size} for size in sizes for row in traffic(size)["rows"]]
    times = dict.fromkeys(["mean_us", "min_us", "max_us", "median_us", "p90_us", "p99_us"], 1)
    by_size = [{"bytes": b, "bytes_per_sample": 3 * b, "samples": 5, **times} for b in sizes]
    made = result("fabric-traffic", nodes(4), rows, by_size=by_size)
    made["meta"]["settings"] = {"pattern": "all-gather"}
    return made


def case(aggressor: str | None, ratio: float, size: int = 1024, **changes: object) -> Json:
    """Alone, the victim takes 100 µs for each KiB."""
    mean = size / 1024 * 1e-4 * ratio
    slowdown = {"ratio": ratio, "low": ratio * 0.9, "high": ratio * 1.1, "against": "alone"}
    return {
        "mix": "mixes/example",
        "victim": "all-reduce",
        "bytes": size,
        "aggressor": aggressor,
        "system": "local",
        "nodes": 8,
        "ppn": 1,
        "allocation": "l",
        "split": "50:50",
        "extra": "",
        "metric": "Max-Duration",
        "unit": "s",
        "runs": 5,
        "mean": mean,
        "low": mean * 0.9,
        "high": mean * 1.1,
        "gbit_per_s": size * 8e-9 / mean,
        "slowdown": slowdown if aggressor else None,
        "quantiles": [mean * (0.5 + step / 100) for step in range(101)],
        "status": "converged",
        **changes,
    }


def mix(cases: list[Json], **beside: object) -> Json:
    made = result("fabric-mix", nodes(8), cases, **beside)
    made["meta"]["settings"] = {"alpha": 0.05}
    return made


def dwarfs(hosts: list[str]) -> Json:
    """Two workers; the second computes half as long."""
    rows = [
        {"rank": rank, "host": hosts[rank], "device": "cpu", "weight": 0.5, "share": share}
        | {"compute_s": compute_s, "communicate_s": 0.1, "idle_s": 0.9 - compute_s}
        for rank, (share, compute_s) in enumerate([(0.6, 0.8), (0.4, 0.4)])
    ]
    times = {"times_us": [9e5, 1e6, 11e5], "mean_us": 1e6, "stddev_us": 1e5}
    summary = {"category": "matrix", "min_us": 9e5, "max_us": 11e5, **times}
    return result("fabric-dwarfs", hosts, rows, summary=summary)


def one_of_each() -> dict[str, Json]:
    return {
        "bw": slow_link(nodes(4), (1, 2)),
        "pingpong": pingpong(36),
        "contend": contend(),
        "traffic": traffic_sweep((1024, 65536)),
        "mix": mix([case(None, 1), case("incast", 3)]),
        "dwarfs": dwarfs(nodes(2)),
    }
