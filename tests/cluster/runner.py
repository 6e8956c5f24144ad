"""Runs the parts of the cluster tests, each in a sandbox of its own.

A part is a module in `parts/`, or with --rdma in `rdma/`. Its functions named `check_*` run in
order, inside its `fixture()` if it has one, and fail by raising.
"""

import argparse
import importlib
import sys
import time
import traceback
from contextlib import nullcontext
from pathlib import Path

import adapters
import sandbox

HERE = Path(__file__).resolve().parent
PART_DEADLINE_S = {"parts": 600, "rdma": 1500}


def run_checks(suite: str, selection: str) -> bool:
    part, _, only = selection.partition(".")
    module = importlib.import_module(f"{suite}.{part}")
    checks = {
        name.removeprefix("check_"): check
        for name, check in vars(module).items()
        if name.startswith("check_") and only in ("", name.removeprefix("check_"))
    }
    if not checks:
        sys.exit(f"{selection} names no check")
    passed = True
    with getattr(module, "fixture", nullcontext)():
        servers = set(sandbox.processes())
        for name, check in checks.items():
            started, verdict = time.monotonic(), "ok"
            try:
                check()
                sandbox.assert_nothing_left(besides=servers)
            except Exception:
                traceback.print_exc()
                passed, verdict = False, "FAILED"
            print(f"{verdict:6} {part}.{name} ({time.monotonic() - started:.0f} s)", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/cluster/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART[.CHECK]", help="all, if none is named")
    parser.add_argument("--rdma", action="store_true", help="test on verbs and psm3")
    parser.add_argument("--release", action="store_true", help="test an optimised build")
    parser.add_argument("--no-build", action="store_true", help="test what is already built")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    suite = "rdma" if flags.rdma else "parts"
    parts = sorted(path.stem for path in (HERE / suite).glob("[a-z]*.py"))
    if flags.inside:
        sandbox.furnish()
        return 0 if run_checks(suite, flags.parts[0]) else 1
    for selection in flags.parts:
        if selection.partition(".")[0] not in parts:
            parser.error(f"{selection} is not one of {', '.join(parts)}")

    if not flags.no_build:
        adapters.build(*["--release"] * flags.release)
    binaries = sandbox.target_folder() / ("release" if flags.release else "debug")
    inside = [sys.executable, "-B", "-u", __file__, "--inside", *["--rdma"] * flags.rdma]
    selections = flags.parts or parts
    failed = [
        selection
        for selection in selections
        if not sandbox.enter([*inside, selection], binaries, PART_DEADLINE_S[suite])
    ]
    if failed:
        print(f"FAILED: {' '.join(failed)}")
    print(f"cluster: {len(selections) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
