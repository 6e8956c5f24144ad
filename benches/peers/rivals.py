"""The same work done by Farside, the bare floors, UCX and Open MPI."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from lines import Figures, Group, Line, Readings, Target
from programs import Programs, contend_rows

# UCX has two kinds of message, and gets the better of them.
UCX_STREAMS = ("ucp_am_bw", "tag_bw")
UCX_ROUND_TRIPS = ("ucp_am_lat", "tag_lat")
MEBIBYTE = 1 << 20
FLOOR_SIZES = {"64KiB": 64 << 10, "256KiB": 256 << 10, "1MiB": MEBIBYTE, "4MiB": 4 << 20}
SWEEP = [4096 << step for step in range(11)]
COLLECTIVES = {
    "barrier": "barrier",
    "team_barrier": "barrier of a split team",
    "all_reduce_8B": "all-reduce of 8 bytes",
    "all_reduce_1MiB": "all-reduce of 1 MiB",
}
TEAM_SIZES = (2, 8)
SOONER = Target(most=1)
MORE = Target(least=1)


def medium(shm: bool) -> str:
    return "Shared memory" if shm else "TCP"


def named(prefix: str, readings: Readings) -> Readings:
    return {f"{prefix} {name}": value for name, value in readings.items()}


def stream(run: Programs, flags: str, shm: bool, field: str) -> dict[int, float]:
    result = run.farside(f"fabric-bw --pairs one --metric bandwidth {flags} {'--shm' * shm}")
    row = next(row for row in result.rows if (row["src"], row["dst"]) == (0, 1))
    return {size["bytes"]: size[field] for size in row["by_size"]}


def contend(run: Programs, flags: str, shm: bool) -> Readings:
    return contend_rows(run.farside(f"contend --sections A {flags} {'--shm' * shm}"), "iter_us")


def measure_streams(shm: bool, run: Programs) -> Readings:
    # Shared memory is about this much quicker, so runs of so many more steps take as long.
    scale = 30 if shm else 1
    # Reading the clock for every round trip would show, so contend times them in bulk.
    trips = f"--threads 1 --iters {7000 * scale}"

    def rate(flags: str) -> float:
        return stream(run, f"--sizes 8 --window 4096 {flags}", shm, "msgs_per_s")[8]

    def ucx_rate(tests: tuple[str, ...], iterations: int, size: int = 8) -> float:
        return max(run.ucx(test, shm, iterations, size)["rate"] for test in tests)

    sweep = stream(run, "--sizes 4K..4M", shm, "mb_per_s")
    floors = run.floor("cacheline") | run.floor("memcpy") if shm else run.floor("ofi")
    return {
        **{f"put {size}": value for size, value in sweep.items()},
        **named("floor", floors),
        "trip": contend(run, trips, shm)["A 1x1"],
        "ucx trip": min(
            run.ucx(test, shm, 10_000 * scale)["roundtrip"] for test in UCX_ROUND_TRIPS
        ),
        "trip alone": contend(run, f"{trips} --no-coalesce", shm)["A 1x1"],
        **named("mpi", run.mpi("streams", shm)),
        "am": rate("--op am"),
        "ucx am": ucx_rate(UCX_STREAMS, 50_000 * scale),
        "am alone": rate("--op am --no-coalesce"),
        **run.probe("typed", shm),
        "put": rate("--op put"),
        "ucx put": ucx_rate(("ucp_put_bw",), 50_000 * scale),
        "ucx bandwidth": ucx_rate((*UCX_STREAMS, "ucp_put_bw"), 500, MEBIBYTE) * MEBIBYTE / 1e6,
    }


def streams_lines(shm: bool, found: Figures) -> Iterator[Line]:
    def line(name: str, unit: str, ours: str, target: Target | None, peer: str, key: str) -> Line:
        return Line(f"{medium(shm)}: {name}", unit, found[ours], target, (peer, found[key]))

    trip = partial(line, "message round trip", "µs", "trip")
    if shm:
        yield trip(Target(most=2.5), "bare cache line", "floor roundtrip")
    else:
        yield trip(Target(most=1.05), "bare libfabric", "floor roundtrip")
    yield trip(Target(most=0.8 if shm else 1), "UCX", "ucx trip")
    yield trip(SOONER, "Open MPI", "mpi roundtrip")
    yield trip(Target(most=1.05), "`--no-coalesce`", "trip alone")

    messages = partial(line, "8-byte messages", "/s", "am")
    yield messages(Target(least=5 if shm else 150), "UCX", "ucx am")
    yield messages(MORE, "Open MPI", "mpi rate")
    yield line("8-byte messages, `--no-coalesce`", "/s", "am alone", MORE, "UCX", "ucx am")
    name = f"{medium(shm)}: a typed one-way message, both ends"
    yield Line(name, "ns of CPU", found["typed"], Target(most=100))
    yield line("8-byte puts", "/s", "put", None if shm else Target(least=20), "UCX", "ucx put")

    large = partial(line, "1 MiB puts", "MB/s", f"put {MEBIBYTE}")
    yield large(MORE, "UCX", "ucx bandwidth")
    yield large(MORE, "Open MPI", "mpi bandwidth_1MiB")
    if shm:
        yield large(Target(least=0.9), "memcpy", "floor bandwidth_1MiB")
        return
    for name, size in FLOOR_SIZES.items():
        floor = ("bare libfabric", f"floor bandwidth_{name}")
        yield line(
            f"{name[:-3]} {name[-3:]} puts", "MB/s", f"put {size}", Target(least=0.95), *floor
        )
    half, size = min(
        pairwise(SWEEP),
        key=lambda two: found[f"put {two[1]}"].median / found[f"put {two[0]}"].median,
    )
    name = f"the deepest dip from 4 KiB to 4 MiB, at {size >> 10} KiB"
    yield line(name, "MB/s", f"put {size}", Target(least=0.9), "half the size", f"put {half}")


def measure_collectives(shm: bool, run: Programs) -> Readings:
    readings: Readings = {}
    for ranks in TEAM_SIZES:
        readings |= named(f"ours {ranks}", run.probe("collectives", shm, ranks))
        # With more ranks than cores Open MPI must yield, and gets the better of pinned and free.
        crowded = ranks > 2
        tries = [
            run.mpi("collectives", shm, ranks, pinned, crowded) for pinned in {True, not crowded}
        ]
        readings |= {f"mpi {ranks} {key}": min(one[key] for one in tries) for key in COLLECTIVES}
    return readings


def collectives_lines(shm: bool, found: Figures) -> Iterator[Line]:
    for ranks in TEAM_SIZES:
        for key, name in COLLECTIVES.items():
            ours, peer = found[f"ours {ranks} {key}"], ("Open MPI", found[f"mpi {ranks} {key}"])
            yield Line(f"{medium(shm)}: {name}, {ranks} ranks", "µs", ours, SOONER, peer)


def measure_crowds(shm: bool, run: Programs) -> Readings:
    settings = ((True, True), (True, False), (False, True))
    tries = [run.mpi("threads", shm, 2, pinned, yields) for pinned, yields in settings]
    return {
        "trip": contend(run, "--threads 16 --iters 500", shm)["A 16x16"],
        "mpi trip": min(one["beside_pollers"] for one in tries),
        "mpi rate": max(one["rate"] for one in tries),
        "rate": run.probe("requests 16 wait", shm)["rate"],
    }


def crowds_lines(shm: bool, found: Figures) -> Iterator[Line]:
    name = f"{medium(shm)}: round trip while 16 × 16 threads poll"
    yield Line(name, "µs", found["trip"], SOONER, ("Open MPI", found["mpi trip"]))
    name = f"{medium(shm)}: round trips of 16 threads together"
    yield Line(name, "/s", found["rate"], MORE, ("Open MPI", found["mpi rate"]))


GROUPS = {
    f"{'shm' if shm else 'tcp'}-{name}": Group(partial(measure, shm), partial(lines, shm))
    for shm in (False, True)
    for name, measure, lines in (
        ("streams", measure_streams, streams_lines),
        ("collectives", measure_collectives, collectives_lines),
        ("crowds", measure_crowds, crowds_lines),
    )
}
