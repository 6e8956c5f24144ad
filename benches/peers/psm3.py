"""Farside on Intel's psm3, whose descriptor traffic does not wake, so that sleepers need a timer.

psm3 ignores loopback. Each program gets a network namespace of its own, with a cable to nowhere.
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
# How psm3 itself reaches the other rank, and its setting for that.
PATHS = {"shared memory": "self,shm,nic", "sockets": "self,nic"}


def run_on(run: Programs, devices: str, program: str, *arguments: str) -> Readings:
    folder = run.directory.parent / "psm3/lib/libfabric"
    if not folder.is_dir():
        raise ProgramError(f"{folder} is missing; `make bench` installs it on x86-64")
    env = {
        "LD_LIBRARY_PATH": str(folder),
        "FI_PROVIDER_PATH": str(folder / "prov"),
        "FARSIDE_PROVIDER": "psm3",
        "FARSIDE_SHM": "0",
        "PSM3_DEVICES": devices,
    }
    namespace = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", NAMESPACE, "sh"]
    return named_values(output_of([*namespace, str(run.directory / program), *arguments], env))


def measure(run: Programs) -> Readings:
    probe = str(run.directory / "examples" / "peers-probe")
    readings = {}
    for path, devices in PATHS.items():
        found = run_on(run, devices, "fabric-run", "-n2", "--wait=spin", probe, "round-trip")
        found |= run_on(run, devices, "fabric-run", "-n2", probe, "sleeper")
        found |= run_on(run, devices, "fabric-run", "-n2", probe, "footprint")
        found["bare"] = run_on(run, devices, "floors", "ofi", "psm3")["roundtrip"]
        readings |= {f"{path} {name}": value for name, value in found.items()}
    return readings


def lines(found: Figures) -> Iterator[Line]:
    for path in PATHS:
        on, bare = f"psm3, its {path}", ("bare psm3", found[f"{path} bare"])
        spinning = found[f"{path} roundtrip"]
        yield Line(f"{on}: round trip, spinning", "µs", spinning, Target(most=1.3), bare)
        for figure, words in (("median", "median"), ("p90", "9 in 10")):
            name = f"{on}: round trip to a sleeping rank, {words}"
            yield Line(name, "ms", found[f"{path} {figure}"], Target(most=2))
        for state, where in (("sleeping", "outside the library"), ("waiting", "in a barrier")):
            yield Line(f"{on}: idle {where}", "% CPU", found[f"{path} {state}_cpu"], Target(most=2))


GROUPS = {"psm3": Group(measure, lines)}
