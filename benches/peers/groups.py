"""Every group of figures. Those written here hold Farside to its own promises."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from itertools import groupby

import rivals
from lines import Figure, Figures, Group, Line, Readings, Target
from programs import Programs, contend_rows

FLOOR_OF_SECTION = (
    dict.fromkeys("ABK", "roundtrip")
    | dict.fromkeys("CDGHL", "put_8B")
    | dict.fromkeys("EFIJM", "get_8B")
)
QUIET_SECTIONS = "ABCDEFKLM"
RIVAL_SECTIONS = "GHIJ"
MANNERS = ("spin", "wait")
AWAITED_OPS = ("am", "put", "get", "atomic")


def round_trip(run: Programs, flags: str, statistic: str = "median") -> float:
    return float(run.farside(f"fabric-pingpong --sizes 8 {flags}").rows[0]["rtt_us"][statistic])


def measure_single(run: Programs) -> Readings:
    rows = contend_rows(run.farside("contend --threads 1 --iters 2000"), "iter_us")
    return rows | run.floor("ofi")


def single_lines(found: Figures) -> Iterator[Line]:
    for section, floor in sorted(FLOOR_OF_SECTION.items()):
        peer = (f"bare libfabric {floor}", found[floor])
        ours = found[f"{section} 1x1"]
        yield Line(f"contend {section}, 1 × 1", "µs", ours, Target(most=1.05), peer)


def measure_threads(run: Programs) -> Readings:
    result = run.farside("contend --threads 16 --iters 500")
    rates = {f"rate {name}": rate for name, rate in contend_rows(result, "ops_per_s").items()}
    return contend_rows(result, "iter_us") | rates | {"wall": result.wall_s}


def threads_lines(found: Figures) -> Iterator[Line]:
    ratios: Readings = {}
    for section in QUIET_SECTIONS:
        alone, all_16 = found[f"{section} 1x1"], found[f"{section} 16x16"]
        yield Line(f"contend {section}, 16 × 16", "µs", all_16, Target(most=1.2), ("1 × 1", alone))
        rows = (name for name in found if name.startswith(f"{section} "))
        ratios |= {name: found[name].median / alone.median for name in rows}
    near = 100 * statistics.mean(ratio <= 2 for ratio in ratios.values())
    yield Line("contend A–F, K–M: rows within 2 × of 1 × 1", "%", Figure([near]), Target(least=95))
    worst = max(ratios, key=lambda name: ratios[name])
    peer = ("1 × 1", found[f"{worst[0]} 1x1"])
    yield Line(f"contend A–F, K–M: the worst row, {worst}", "µs", found[worst], None, peer)
    for section in RIVAL_SECTIONS:
        name, ours = f"contend {section}, 16 × 16, all threads", found[f"rate {section} 16x16"]
        target = Target(least=6 if section == "G" else 1)
        yield Line(name, "/s", ours, target, ("1 × 1", found[f"rate {section} 1x1"]))
    yield Line("`contend --threads 16 --iters 500`", "s", found["wall"], Target(most=35))


def measure_busy(run: Programs) -> Readings:
    def sections(name: str) -> Readings:
        rows = run.farside("contend --threads 16 --iters 500").rows
        each = groupby(rows, lambda row: row["section"])
        return {f"{name} {key}": statistics.mean(it["iter_us"] for it in own) for key, own in each}

    quiet = sections("quiet")
    with run.beside_busy_processes():
        return quiet | sections("busy")


def busy_lines(found: Figures) -> Iterator[Line]:
    for section in sorted(FLOOR_OF_SECTION):
        name = f"contend {section}, the mean of its rows, beside a busy process on each core"
        peer = ("quiet", found[f"quiet {section}"])
        yield Line(name, "µs", found[f"busy {section}"], Target(most=4), peer)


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


def measure_coalescing(run: Programs) -> Readings:
    return run.probe("stragglers")


def coalescing_lines(found: Figures) -> Iterator[Line]:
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
    **rivals.GROUPS,
    "single": Group(measure_single, single_lines),
    "threads": Group(measure_threads, threads_lines),
    "busy": Group(measure_busy, busy_lines),
    "requests": Group(measure_requests, requests_lines),
    "stride": Group(measure_stride, stride_lines),
    "footprint": Group(measure_footprint, footprint_lines),
    "coalescing": Group(measure_coalescing, coalescing_lines),
    "async": Group(measure_async, async_lines),
    "jitter": Group(measure_jitter, jitter_lines),
    "pingpong": Group(measure_pingpong, pingpong_lines),
    "many-ranks": must_finish("contend -n 16", "fabric-bw -n 16 --pairs stride --quick"),
    "many-threads": must_finish("contend --threads 256"),
}
