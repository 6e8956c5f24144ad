#!/usr/bin/env python3
"""Measures Farside beside the bare floors, fi_pingpong, UCX and Open MPI, as a Markdown table.

Each figure is the median of several runs, with their range. Every run of Farside is next to a run
of its peer, on loopback and the same two cores. Exits 1 if a program failed, and 3 if a target
was missed. With --beside it compares two builds of Farside instead, and exits 3 if this one is
worse.
"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import applications
import beside
import counts
import dwarfs
import groups
import openshmem
import psm3
from lines import HEADER, MISSED, Figure, Group, table_row
from programs import ProgramError, Programs, build, build_peers

MODULES = (groups, counts, applications, openshmem, psm3, dwarfs)
GROUPS: dict[str, Group] = {name: it for module in MODULES for name, it in module.GROUPS.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(GROUPS)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{names} (default: all)")
    parser.add_argument("--runs", type=int, default=5, help="runs of each group (default: 5)")
    parser.add_argument("--provider", default="tcp", help="as Farside takes it (default: tcp)")
    parser.add_argument("--no-build", action="store_true", help="use the last release build")
    parser.add_argument(
        "--beside",
        type=Path,
        metavar="DIR",
        help="compare with the release build in DIR, made with --bins --example peers-probe",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {names}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.beside and not (arguments.beside / "examples" / "peers-probe").is_file():
        parser.error(f"--beside: {arguments.beside} has no examples/peers-probe")
    return arguments


def compare(name: str, programs: Programs, runs: int) -> list[list[str]]:
    group = GROUPS[name]
    readings = defaultdict(list)
    for run in range(runs if group.repeats else 1):
        print(f"{name}: run {run + 1}", file=sys.stderr)
        for key, value in group.measure(programs).items():
            readings[key].append(value)
    lines = group.lines({key: Figure(values) for key, values in readings.items()})
    return [line.cells() for line in lines]


def prepare(arguments: argparse.Namespace) -> list[Programs]:
    """This build, and the one beside it if there is one."""
    directory = build(not arguments.no_build)
    if arguments.beside:
        directories = [directory, arguments.beside.resolve()]
        return [Programs(one, arguments.provider, with_peers=False) for one in directories]
    build_peers(directory)
    return [Programs(directory, arguments.provider)]


def main() -> int:
    arguments = parse_arguments()
    try:
        builds = prepare(arguments)
    except ProgramError as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 1
    facts = "Farside {version} ({commit}), provider `{provider}`, libfabric {libfabric}"
    measured = " beside ".join(facts.format(**programs.meta) for programs in builds)
    print(f"{measured}, cores {builds[0].cores}, runs: {arguments.runs}\n")
    print(f"{beside.RULE}\n\n{beside.HEADER}" if arguments.beside else HEADER, flush=True)

    failed = missed = False
    for name in arguments.groups or GROUPS:
        try:
            if arguments.beside:
                rows = beside.compare(name, GROUPS[name], builds, arguments.runs)
            else:
                rows = compare(name, builds[0], arguments.runs)
        except ProgramError as error:
            print(f"compare.py: {error}", file=sys.stderr)
            rows, failed = [[name, *[""] * (4 if arguments.beside else 5), "**failed**"]], True
        print("\n".join(map(table_row, rows)), flush=True)
        missed |= any(row[-1] in (MISSED, beside.WORSE) for row in rows)
    return 1 if failed else 3 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
