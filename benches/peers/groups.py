"""What is compared. Each group is one run of Farside and its peers, back to back, and the lines
that follow from several such runs."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from lines import Figure, Line, Target
from programs import Programs, Result

Readings = dict[str, float]
Figures = Mapping[str, Figure]

FLOOR_OF_SECTION = (
    dict.fromkeys("ABK", "roundtrip")
    | dict.fromkeys("CDGHL", "put_8B")
    | dict.fromkeys("EFIJM", "get_8B")
)
QUIET_SECTIONS = "ABCDEFKLM"
RIVAL_SECTIONS = "GHIJ"
MANNERS = ("spin", "wait")
AWAITED_OPS = ("am", "put", "get", "atomic")
# UCX has two kinds of message, and gets the better of them.
UCX_STREAMS = ("ucp_am_bw", "tag_bw")
UCX_ROUND_TRIPS = ("ucp_am_lat", "tag_lat")


def contend_rows(result: Result, field: str) -> Readings:
    """Rows by names like `A 16x16`. The three sweeps each have a 1 × 1 row: their median."""
    values = defaultdict(list)
    for row in result.rows:
        if row[field] is not None:
            values["{section} {active_threads}x{passive_threads}".format(**row)].append(row[field])
    return {name: statistics.median(found) for name, found in values.items()}


def round_trip(run: Programs, flags: str, statistic: str = "median") -> float:
    return float(run.farside(f"fabric-pingpong --sizes 8 {flags}").rows[0]["rtt_us"][statistic])


def stream(run: Programs, flags: str, field: str) -> float:
    result = run.farside(f"fabric-bw --pairs one --metric bandwidth {flags}")
    row = next(row for row in result.rows if (row["src"], row["dst"]) == (0, 1))
    return float(row["by_size"][0][field])


def small_rate(run: Programs, op: str, flags: str = "") -> float:
    return stream(run, f"--op {op} --sizes 8 --window 4096 {flags}", "msgs_per_s")


def best_ucx_rate(run: Programs, transports: str, iterations: int) -> float:
    return max(run.ucx(test, transports, iterations)["rate"] for test in UCX_STREAMS)


def measure_single(run: Programs) -> Readings:
    rows = contend_rows(run.farside("contend --threads 1 --iters 2000"), "iter_us")
    return rows | run.floor("ofi")


def single_lines(found: Figures) -> Iterator[Line]:
    for section, floor in sorted(FLOOR_OF_SECTION.items()):
        peer = (f"bare libfabric {floor}", found[floor])
        ours = found[f"{section} 1x1"]
        yield Line(f"contend {section}, 1 × 1", "µs", ours, Target(most=1.15), peer)


def measure_threads(run: Programs) -> Readings:
    result = run.farside("contend --threads 16 --iters 500")
    rates = {f"rate {name}": rate for name, rate in contend_rows(result, "ops_per_s").items()}
    return contend_rows(result, "iter_us") | rates | {"wall": result.wall_s}


def threads_lines(found: Figures) -> Iterator[Line]:
    ratios: Readings = {}
    for section in QUIET_SECTIONS:
        alone, all_16 = found[f"{section} 1x1"], found[f"{section} 16x16"]
        yield Line(f"contend {section}, 16 × 16", "µs", all_16, Target(most=1.5), ("1 × 1", alone))
        rows = (name for name in found if name.startswith(f"{section} "))
        ratios |= {name: found[name].median / alone.median for name in rows}
    near = 100 * statistics.mean(ratio <= 2 for ratio in ratios.values())
    yield Line("contend A–F, K–M: rows within 2 × of 1 × 1", "%", Figure([near]), Target(least=95))
    worst = max(ratios, key=lambda name: ratios[name])
    peer = ("1 × 1", found[f"{worst[0]} 1x1"])
    yield Line(f"contend A–F, K–M: the worst row, {worst}", "µs", found[worst], None, peer)
    for section in RIVAL_SECTIONS:
        name, ours = f"contend {section}, 16 × 16, all threads", found[f"rate {section} 16x16"]
        target = Target(least=2.5 if section == "G" else 1)
        yield Line(name, "/s", ours, target, ("1 × 1", found[f"rate {section} 1x1"]))
    yield Line("`contend --threads 16 --iters 500`", "s", found["wall"], Target(most=35))


def measure_requests(run: Programs) -> Readings:
    return {
        f"{manner} {threads} {name}": value
        for manner in MANNERS
        for threads in (1, 16)
        for name, value in run.probe(f"requests {threads} {manner}").items()
    }


def requests_lines(found: Figures) -> Iterator[Line]:
    for manner in MANNERS:
        name = f"16 threads each {manner} for their own reply"
        peer = ("1 thread", found[f"{manner} 1 rate"])
        yield Line(name, "/s", found[f"{manner} 16 rate"], Target(least=1), peer)
        least = found[f"{manner} 16 least_share"]
        yield Line(f"{name}: the slowest", "of its share", least, Target(least=0.25))


def measure_bandwidth(run: Programs) -> Readings:
    return {"put": stream(run, "--sizes 1M", "mb_per_s")} | run.floor("ofi")


def bandwidth_lines(found: Figures) -> Iterator[Line]:
    peer = ("bare libfabric", found["bandwidth_1MiB"])
    yield Line("1 MiB puts", "MB/s", found["put"], Target(least=0.9), peer)


def measure_stride(run: Programs) -> Readings:
    return {"wall": run.farside("fabric-bw --pairs stride").wall_s}


def stride_lines(found: Figures) -> Iterator[Line]:
    yield Line("`fabric-bw --pairs stride`", "s", found["wall"], Target(most=30))


def measure_footprint(run: Programs) -> Readings:
    return run.probe("footprint")


def footprint_lines(found: Figures) -> Iterator[Line]:
    for state, where in (("sleeping", "outside the library"), ("waiting", "in a barrier")):
        yield Line(f"Idle {where}, after traffic", "% CPU", found[f"{state}_cpu"], Target(most=2))
    ranks = zip(found["sleeping_memory"].runs, found["waiting_memory"].runs, strict=True)
    larger = Figure([max(both) for both in ranks])
    yield Line("A rank's peak memory beside its segment", "MB", larger, Target(most=40))


def measure_rate(run: Programs) -> Readings:
    return {
        "am": small_rate(run, "am"),
        "ucx am": best_ucx_rate(run, "tcp", 100_000),
        "put": small_rate(run, "put"),
        "ucx put": run.ucx("ucp_put_bw", "tcp", 100_000)["rate"],
    }


def rate_lines(found: Figures) -> Iterator[Line]:
    for op, name in (("am", "messages"), ("put", "puts")):
        peer = ("UCX", found[f"ucx {op}"])
        yield Line(f"8-byte {name}, window 4096", "/s", found[op], Target(least=20), peer)


def measure_coalescing(run: Programs) -> Readings:
    return {
        "on": round_trip(run, ""),
        "off": round_trip(run, "--no-coalesce"),
    } | run.probe("stragglers")


def coalescing_lines(found: Figures) -> Iterator[Line]:
    peer = ("`--no-coalesce`", found["off"])
    yield Line("A lone message's round trip", "µs", found["on"], Target(most=1.05), peer)
    name = "The later of two messages whose sender then computes for 100 ms"
    yield Line(name, "ms", found["transit"], Target(most=5))


def measure_async(run: Programs) -> Readings:
    return {
        f"{op} {api}": round_trip(run, f"--op {op} --api {api}")
        for op in AWAITED_OPS
        for api in ("blocking", "async")
    }


def async_lines(found: Figures) -> Iterator[Line]:
    for op in AWAITED_OPS:
        peer = ("blocking", found[f"{op} blocking"])
        yield Line(f"Awaited {op}, tokio", "µs", found[f"{op} async"], Target(most=1.2), peer)


def measure_shm(run: Programs) -> Readings:
    # At this scale reading the clock for every round trip would show, so contend times it.
    trips = run.farside("contend --shm --threads 1 --iters 200000 --sections A")
    return {
        "trip": contend_rows(trips, "iter_us")["A 1x1"],
        "line": run.floor("cacheline")["roundtrip"],
        "ucx trip": min(run.ucx(test, "sm", 300_000)["roundtrip"] for test in UCX_ROUND_TRIPS),
        "rate": small_rate(run, "am", "--shm"),
        "ucx rate": best_ucx_rate(run, "sm", 3_000_000),
        "put": stream(run, "--shm --sizes 1M", "mb_per_s"),
        "memcpy": run.floor("memcpy")["bandwidth_1MiB"],
    }


def shm_lines(found: Figures) -> Iterator[Line]:
    for name, unit, ours, target, peer, theirs in (
        ("message round trip", "µs", "trip", Target(most=1.5), "bare cache line", "line"),
        ("message round trip", "µs", "trip", None, "UCX", "ucx trip"),
        ("8-byte messages", "/s", "rate", Target(least=1), "UCX", "ucx rate"),
        ("1 MiB puts", "MB/s", "put", Target(least=0.9), "memcpy", "memcpy"),
    ):
        yield Line(f"Shared memory: {name}", unit, found[ours], target, (peer, found[theirs]))


def measure_jitter(run: Programs) -> Readings:
    flags = "--wait spin --iters 2000 --warmup 200"
    return {"with": round_trip(run, f"{flags} --jitter 1000us"), "without": round_trip(run, flags)}


def jitter_lines(found: Figures) -> Iterator[Line]:
    name, peer = "Corrected median with `--jitter 1000us`", ("no jitter", found["without"])
    yield Line(name, "µs", found["with"], Target(most=1.5), peer)


def measure_pingpong(run: Programs) -> Readings:
    return {"ours": round_trip(run, "--iters 50000", "mean") / 2, "theirs": run.fi_pingpong(50_000)}


def pingpong_lines(found: Figures) -> Iterator[Line]:
    peer = ("fi_pingpong", found["theirs"])
    yield Line("Mean half round trip, 8 bytes", "µs", found["ours"], Target(0.85, 1.15), peer)


@dataclass(frozen=True)
class Group:
    measure: Callable[[Programs], Readings]
    lines: Callable[[Figures], Iterator[Line]]
    repeats: bool = True


def must_finish(*commands: str) -> Group:
    """Commands that only have to end well. They run once."""
    deadline_s = 1800

    def measure(run: Programs) -> Readings:
        return {command: run.farside(command, deadline_s).wall_s for command in commands}

    def lines(found: Figures) -> Iterator[Line]:
        for command, wall in found.items():
            yield Line(f"`{command}` finishes", "s", wall, Target(most=deadline_s))

    return Group(measure, lines, repeats=False)


GROUPS = {
    "single": Group(measure_single, single_lines),
    "threads": Group(measure_threads, threads_lines),
    "requests": Group(measure_requests, requests_lines),
    "bandwidth": Group(measure_bandwidth, bandwidth_lines),
    "stride": Group(measure_stride, stride_lines),
    "footprint": Group(measure_footprint, footprint_lines),
    "rate": Group(measure_rate, rate_lines),
    "coalescing": Group(measure_coalescing, coalescing_lines),
    "async": Group(measure_async, async_lines),
    "shm": Group(measure_shm, shm_lines),
    "jitter": Group(measure_jitter, jitter_lines),
    "pingpong": Group(measure_pingpong, pingpong_lines),
    "many-ranks": must_finish("contend -n 16", "fabric-bw -n 16 --pairs stride --quick"),
    "many-threads": must_finish("contend --threads 256"),
}
