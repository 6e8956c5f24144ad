"""What real programs need, beside Open MPI: large data, many tiny updates, and whole programs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from functools import partial

from lines import Figure, Figures, Group, Line, Readings, Target
from programs import ProgramError, Programs
from rivals import COLLECTIVES, SOONER, medium, named

SIZES = {64 << 10: "64 KiB", 1 << 20: "1 MiB", 100 << 20: "100 MiB"}
TEAM_SIZES = (2, 4, 8)
CALLS = ("broadcast", "all_reduce", "all_gather", "all_to_all")
TRANSPORTS = (False, True)
MESSAGE = "message_100000000_kept"
PROGRAMS = {"sort": "sample sort", "solve": "conjugate gradient"}
UPDATES = {"histogram": "histogram", "gather": "index-gather"}


def measure_bulk(run: Programs) -> Readings:
    work = " ".join(["bulk", *map(str, SIZES)])
    readings: Readings = {}
    for shm in TRANSPORTS:
        for ranks in TEAM_SIZES:
            readings |= named(f"ours {shm} {ranks}", run.probe(work, shm, ranks))
            readings |= named(f"mpi {shm} {ranks}", run.mpi(work, shm, ranks, yields=ranks > 2))
    return readings


def bulk_lines(found: Figures) -> Iterator[Line]:
    def lines(form: str, words: str, target: Target) -> list[Line]:
        return [
            Line(
                f"{medium(shm)}: {call.replace('_', '-')} of {size}{words}, {ranks} ranks",
                "µs",
                found[f"ours {shm} {ranks} {call}_{count}_{form}"],
                target,
                ("Open MPI", found[f"mpi {shm} {ranks} {call}_{count}_{form}"]),
            )
            for shm in TRANSPORTS
            for call in CALLS
            for count, size in SIZES.items()
            for ranks in TEAM_SIZES
        ]

    in_place = lines("kept", " in place", SOONER)
    yield from in_place
    mean = Figure([statistics.geometric_mean(line.judged for line in in_place)])
    yield Line("Collectives in place: geometric mean of the ratios", "×", mean, Target(most=0.8))
    extras = [figure for name, figure in found.items() if name.endswith(" extra")]
    most = max(extras, key=lambda figure: figure.median)
    yield Line("Collectives in place: most memory beside the buffer", "MiB", most, Target(most=16))
    yield from lines("fresh", "", Target(most=1.5))


def measure_programs(shm: bool, run: Programs) -> Readings:
    readings = run.probe("updates", shm) | named("ours", run.probe("bulk", shm))
    readings["mpi message"] = run.mpi("bulk", shm)[MESSAGE]
    for ranks in TEAM_SIZES[:2]:
        ours = run.probe("programs", shm, ranks)
        theirs = run.mpi("kernels", shm, ranks, yields=ranks > 2)
        if run.with_peers and not math.isclose(ours["solution"], theirs["solution"], rel_tol=1e-5):
            raise ProgramError("the two solvers differ in their result")
        readings |= named(f"ours {ranks}", ours)
        readings |= {f"mpi {ranks} {key}": theirs[key] for key in PROGRAMS}
    return readings


def programs_lines(shm: bool, found: Figures) -> Iterator[Line]:
    name, peer = f"{medium(shm)}: a bulk call of 100 MB", ("`MPI_Send`", found["mpi message"])
    yield Line(name, "µs", found[f"ours {MESSAGE}"], Target(most=1.1), peer)
    for key, name in UPDATES.items():
        name, peer = f"{medium(shm)}: {name}", ("packed by hand", found[f"{key}_by_hand"])
        yield Line(f"{name} through an array", "/s", found[key], Target(least=0.87), peer)
        if f"{key}_by_mailbox" in found:
            yield Line(f"{name} through a mailbox", "/s", found[f"{key}_by_mailbox"], None, peer)
    for key, name in PROGRAMS.items():
        for ranks in TEAM_SIZES[:2]:
            ours, peer = found[f"ours {ranks} {key}"], ("Open MPI", found[f"mpi {ranks} {key}"])
            yield Line(f"{medium(shm)}: {name}, {ranks} ranks", "ms", ours, SOONER, peer)


def measure_hosts(run: Programs) -> Readings:
    ours = run.probe_in_two_groups("collectives", 8)
    tries = [run.mpi_in_two_groups("collectives", 8, pinned) for pinned in (True, False)]
    return ours | {f"mpi {key}": min(one[key] for one in tries) for key in COLLECTIVES}


def hosts_lines(found: Figures) -> Iterator[Line]:
    for key, name in COLLECTIVES.items():
        peer = ("Open MPI", found[f"mpi {key}"])
        yield Line(f"Two groups of four ranks: {name}", "µs", found[key], SOONER, peer)


GROUPS = {
    "bulk": Group(measure_bulk, bulk_lines),
    "tcp-programs": Group(partial(measure_programs, False), partial(programs_lines, False)),
    "shm-programs": Group(partial(measure_programs, True), partial(programs_lines, True)),
    "two-hosts": Group(measure_hosts, hosts_lines),
}
