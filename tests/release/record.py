"""Saves the results that a release's commands write, on namespace hosts. Needs root.

Usage: PYTHONPATH=tests/cluster python3 tests/release/record.py BINARIES FOLDER
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import sandbox
from findings import throttle_host, throttle_link
from hosts import Cluster, cluster
from parts.bandwidth import spoil_data
from sandbox import run


@contextmanager
def faulty(name: str, size: int) -> Iterator[Cluster]:
    with cluster(size) as site, ExitStack() as undo:
        hosts = site.hosts
        match name:
            case "bw-slow-link":
                throttle_link(hosts[1], hosts[2])
            case "bw-slow-host":
                throttle_host(hosts[2])
            case "bw-cut-link":
                undo.enter_context(hosts[1].cut_off(hosts[2]))
            case "bw-cut-host":
                undo.enter_context(hosts[2].cut_off())
            case "bw-wrong-data":
                spoil_data(hosts[0], hosts[1])
        yield site


def record_results(folder: Path) -> None:
    (folder / "results").mkdir()
    for line in (folder / "runs.txt").read_text().splitlines()[1:]:
        name, *command = line.split()
        with ExitStack() as undo:
            if name.startswith(("bw-slow", "bw-cut", "bw-wrong")):
                command += undo.enter_context(faulty(name, int(command[2]))).flags()
            done = run(*command, "--json", f"{name}.json", expect=None)
        print(f"{name}: status {done.returncode}")
        shutil.copy(f"{name}.json", folder / "results")


def record_mixes(folder: Path) -> None:
    """Each script in `mix` fills a data folder of its own name, and ends with a failure."""
    shutil.copytree(folder / "mix", "mix")
    os.chdir("mix")
    for script in sorted(Path().glob("*.sh")):
        run("sh", script, "--json", folder / "results" / f"mix-{script.stem}.json", expect=1)
        shutil.copytree(script.stem, folder / "mix" / script.stem)


def main() -> int:
    if sys.argv[1] == "--inside":
        sandbox.furnish()
        binaries, folder = map(Path, sys.argv[2:])
        # Logs name the programs, and must not show where this machine keeps them.
        run("mount", "--bind", binaries, sandbox.SCRATCH_BIN)
        record_results(folder)
        record_mixes(folder)
        return 0
    binaries, folder = (Path(path).resolve() for path in sys.argv[1:])
    python = ["env", f"PYTHONPATH={Path(sandbox.__file__).resolve().parent}", sys.executable]
    inside = [*python, "-B", str(Path(__file__).resolve()), "--inside"]
    return 0 if sandbox.enter([*inside, str(binaries), str(folder)], binaries, 300) else 1


if __name__ == "__main__":
    sys.exit(main())
