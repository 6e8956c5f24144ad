"""One OpenSHMEM program on Farside and on Open MPI, and its puts beside those of Rust."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from lines import Figures, Group, Line, Readings, Target
from programs import Programs
from rivals import MORE, SOONER, medium, named

PUTS = {"put": "put of 8 bytes", "long_put": "put of 1 MiB"}
LONE = PUTS | {"get": "get of 8 bytes", "atomic": "fetch-add"}


def measure(shm: bool, run: Programs) -> Readings:
    if not run.with_peers:
        # The other build may have no OpenSHMEM.
        return {}
    readings = named("ours", run.shmem(shm)) | named("theirs", run.oshmem(shm))
    return readings | named("rust", run.probe("puts", shm))


def lines(shm: bool, found: Figures) -> Iterator[Line]:
    def line(name: str, unit: str, key: str, target: Target | None) -> Line:
        peer = ("Open MPI", found[f"theirs {key}"])
        return Line(f"{medium(shm)}: OpenSHMEM {name}", unit, found[f"ours {key}"], target, peer)

    naive = Target(least=1.5 if shm else 30)
    yield line("histogram, an atomic for each update", "/s", "histogram", naive)
    yield line("histogram, aggregated by hand", "/s", "aggregated", MORE)
    for key, name in LONE.items():
        yield line(f"lone {name}", "µs", key, SOONER)
    yield line("lone put to a static variable", "µs", "static_put", None)
    for key, name in PUTS.items():
        ours, peer = found[f"ours {key}"], ("Rust", found[f"rust {key}"])
        yield Line(f"{medium(shm)}: a C {name}", "µs", ours, Target(most=1.1), peer)


GROUPS = {
    f"{'shm' if shm else 'tcp'}-openshmem": Group(partial(measure, shm), partial(lines, shm))
    for shm in (False, True)
}
