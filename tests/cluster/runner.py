"""Runs the parts of the cluster tests, each in a sandbox of its own.

A part is a module in `parts/`. Its functions named `check_*` run in order, and fail by raising.
"""

import argparse
import importlib
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

import sandbox

HERE = Path(__file__).resolve().parent
PARTS = sorted(path.stem for path in (HERE / "parts").glob("[a-z]*.py"))
PART_DEADLINE_S = 600


def run_checks(selection: str) -> bool:
    part, _, only = selection.partition(".")
    module = importlib.import_module(f"parts.{part}")
    checks = {
        name.removeprefix("check_"): check
        for name, check in vars(module).items()
        if name.startswith("check_") and only in ("", name.removeprefix("check_"))
    }
    if not checks:
        sys.exit(f"{selection} names no check")
    passed = True
    for name, check in checks.items():
        started, verdict = time.monotonic(), "ok"
        try:
            check()
            sandbox.assert_nothing_left()
        except Exception:
            traceback.print_exc()
            passed, verdict = False, "FAILED"
        print(f"{verdict:6} {part}.{name} ({time.monotonic() - started:.0f} s)", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/cluster/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART[.CHECK]", help=", ".join(PARTS))
    parser.add_argument("--release", action="store_true", help="test an optimised build")
    parser.add_argument("--no-build", action="store_true", help="test what is already built")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.inside:
        sandbox.furnish()
        return 0 if run_checks(flags.parts[0]) else 1
    for selection in flags.parts:
        if selection.partition(".")[0] not in PARTS:
            parser.error(f"{selection} is not one of {', '.join(PARTS)}")

    if not flags.no_build:
        build = ["cargo", "build", "--locked", "--bins", "--examples"]
        subprocess.run(build + ["--release"] * flags.release, check=True)
    target = Path(os.environ.get("CARGO_TARGET_DIR", "target")).resolve()
    binaries = target / ("release" if flags.release else "debug")
    inside = [sys.executable, "-B", "-u", __file__, "--inside"]
    selections = flags.parts or PARTS
    failed = [
        selection
        for selection in selections
        if not sandbox.enter([*inside, selection], binaries, PART_DEADLINE_S)
    ]
    if failed:
        print(f"FAILED: {' '.join(failed)}")
    print(f"cluster: {len(selections) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
