#!/usr/bin/env python3
"""Measures Farside beside the bare floors, fi_pingpong, UCX and Open MPI, as a Markdown table.

Each figure is the median of several runs, with their range. Every run of Farside is next to a run
of its peer, on loopback and the same two cores. Exits 1 if a program failed, and 3 if a target
was missed.
"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict

import dwarfs
import groups
from lines import HEADER, Figure, Line, table_row
from programs import ProgramError, Programs, build

GROUPS = groups.GROUPS | dwarfs.GROUPS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(GROUPS)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{names} (default: all)")
    parser.add_argument("--runs", type=int, default=5, help="runs of each group (default: 5)")
    parser.add_argument("--provider", default="tcp", help="as Farside takes it (default: tcp)")
    parser.add_argument("--no-build", action="store_true", help="use the last release build")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {names}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def compare(name: str, programs: Programs, runs: int) -> list[Line]:
    group = GROUPS[name]
    readings = defaultdict(list)
    for run in range(runs if group.repeats else 1):
        print(f"{name}: run {run + 1}", file=sys.stderr)
        for key, value in group.measure(programs).items():
            readings[key].append(value)
    return list(group.lines({key: Figure(values) for key, values in readings.items()}))


def main() -> int:
    arguments = parse_arguments()
    try:
        programs = Programs(build(not arguments.no_build), arguments.provider)
    except ProgramError as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 1
    facts = "Farside {version} ({commit}), provider `{provider}`, libfabric {libfabric}"
    print(f"{facts.format(**programs.meta)}, cores {programs.cores}, runs: {arguments.runs}\n")
    print(HEADER, flush=True)

    failed = missed = False
    for name in arguments.groups or GROUPS:
        try:
            lines = compare(name, programs, arguments.runs)
        except ProgramError as error:
            print(f"compare.py: {error}", file=sys.stderr)
            print(table_row([name, "", "", "", "", "", "**failed**"]), flush=True)
            failed = True
            continue
        print("\n".join(table_row(line.cells()) for line in lines), flush=True)
        missed |= any(line.missed for line in lines)
    return 1 if failed else 3 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
