"""Farside on Intel's psm3, whose descriptor traffic does not wake, so that sleepers need a timer.

psm3 ignores loopback. Each program gets a network namespace of its own, with a cable to nowhere,
and there its ranks meet through psm3's own shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from lines import Figures, Group, Line, Readings, Target
from programs import ProgramError, Programs, named_values, output_of

NAMESPACE = """
ip link add eth0 type veth peer name eth1
ip address add 10.79.0.1/24 dev eth0
for device in lo eth0 eth1; do ip link set $device up; done
mount -t sysfs sysfs /sys
exec "$@"
"""


def run_on(run: Programs, program: str, *arguments: str) -> Readings:
    folder = run.directory.parent / "psm3/lib/libfabric"
    if not folder.is_dir():
        raise ProgramError(f"{folder} is missing; `make bench` installs it on x86-64")
    env = {
        "LD_LIBRARY_PATH": str(folder),
        "FI_PROVIDER_PATH": str(folder / "prov"),
        "FARSIDE_PROVIDER": "psm3",
        "FARSIDE_SHM": "0",
    }
    namespace = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", NAMESPACE, "sh"]
    return named_values(output_of([*namespace, str(run.directory / program), *arguments], env))


def measure(run: Programs) -> Readings:
    probe = str(run.directory / "examples" / "peers-probe")
    bare = run_on(run, "floors", "ofi", "psm3")
    return {
        "bare": bare["roundtrip"],
        "bare packet": bare["roundtrip_32B"],
        **run_on(run, "fabric-run", "-n2", "--wait=spin", probe, "round-trip"),
        **run_on(run, "fabric-run", "-n2", probe, "sleeper"),
        **run_on(run, "fabric-run", "-n2", probe, "footprint"),
    }


def lines(found: Figures) -> Iterator[Line]:
    bare = ("bare psm3", found["bare"])
    yield Line("psm3: round trip, spinning", "µs", found["roundtrip"], Target(most=1.3), bare)
    bare = ("bare psm3, a packet as long", found["bare packet"])
    yield Line("psm3: round trip, spinning", "µs", found["roundtrip"], None, bare)
    for figure, words in (("median", "median"), ("p90", "9 in 10")):
        name = f"psm3: round trip to a sleeping rank, {words}"
        yield Line(name, "ms", found[figure], Target(most=2))
    for state, where in (("sleeping", "outside the library"), ("waiting", "in a barrier")):
        yield Line(f"psm3: idle {where}", "% CPU", found[f"{state}_cpu"], Target(most=2))


GROUPS = {"psm3": Group(measure, lines)}
