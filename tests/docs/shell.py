"""Runs a line as a reader would, in a scratch folder that looks like a built checkout."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from manual import ROOT
from rules import COMMANDS

DEADLINE_S = 60
SAVED = ROOT / "tests/release/0.1.0"


@dataclass(frozen=True)
class Ended:
    status: int
    output: str


def build_folder() -> Path:
    return Path(os.environ["FARSIDE_TEST_BUILD"]).resolve()


def run(words: list[str], folder: Path, path: str) -> Ended:
    """Jobs keep to loopback. At the deadline the process group is killed, and with it the ranks."""
    foreign = ("FARSIDE_", "FI_", "PMI", "SLURM_", "BLINK_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    env |= {"PATH": path, "FARSIDE_IFACE": "lo"}
    deadline = [shutil.which("timeout") or "timeout", "-s", "KILL", str(DEADLINE_S)]
    # A file, since a process that outlived the deadline would hold a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        status = subprocess.call(
            [*deadline, *words],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(0)
        return Ended(status, output.read())


def run_line(line: str, folder: Path) -> Ended:
    path = f"{folder / 'target/release'}:{os.environ['PATH']}"
    return run(["bash", "-e", "-o", "pipefail", "-c", line], folder, path)


def ask_for_help(command: str, arguments: list[str]) -> Ended:
    """Flags are read in order, so a last --help vouches for those before it, and starts nothing.

    PATH is empty all the same, so that no ssh or srun could be found.
    """
    with tempfile.TemporaryDirectory() as empty:
        return run([str(build_folder() / command), *arguments, "--help"], Path(empty), empty)


def furnish(folder: Path) -> None:
    """Supplies the build, and the files that the manual leaves to its reader."""
    build, release = build_folder(), folder / "target/release"
    release.mkdir(parents=True)
    for name in [*COMMANDS, "examples", "include"]:
        (release / name).symlink_to(build / name)
    # The wrappers look for the library beside themselves, and `cargo test` leaves it in deps/.
    for name in ["fabric-oshcc", "fabric-oshc++"]:
        shutil.copy(build / name, release)
    for name in ["libfarside_shmem.so", "libfarside_shmem.a"]:
        (release / name).symlink_to(build / "deps" / name)
    if not shutil.which("man"):
        (release / "man").write_text("#!/bin/sh\ngrep '^.SH'\n")
        (release / "man").chmod(0o755)

    shutil.copytree(ROOT / "shmem/examples", folder / "shmem/examples")
    (folder / "program").symlink_to(build / "examples/hello")
    for name, saved in [("cluster", "slow-host"), ("before", "put"), ("after", "slow-link")]:
        shutil.copy(SAVED / f"results/bw-{saved}.json", folder / f"{name}.json")
    shutil.copytree(SAVED / "mix/finished", folder / "data")
    # The demo keeps a suite that it finds. One of its six mixes is enough here.
    (folder / "mix-demo").mkdir()
    (folder / "mix-demo/suite").write_text("mixes/all-reduce-1K-incast\n")
