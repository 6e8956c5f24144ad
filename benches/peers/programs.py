"""Builds and runs Farside's commands and their peers, all on loopback and the same two cores."""

from __future__ import annotations

import json
import math
import os
import shlex
import shutil
import socket
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
DEADLINE_S = 180.0
# Stands for the figure of a peer that was left out.
UNMEASURED = math.nan


class ProgramError(Exception):
    """A program is missing, failed or ran past its deadline."""


@contextmanager
def started(command: Sequence[str], env: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Starts a program, and makes sure that it is gone afterwards."""
    try:
        process = subprocess.Popen(
            command,
            env=os.environ | env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise ProgramError(f"cannot run {command[0]}: {error.strerror}") from error
    with process:
        try:
            yield process
        finally:
            # A launcher needs the chance to end its ranks.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()


def finished(process: subprocess.Popen[str], deadline_s: float = DEADLINE_S) -> str:
    """The standard output of a program that ends well and in time."""
    try:
        output, errors = process.communicate(timeout=deadline_s)
    except subprocess.TimeoutExpired as error:
        raise ProgramError(f"{process.args!r} ran past {deadline_s:.0f} s") from error
    if process.returncode != 0:
        last = (errors or output).strip().splitlines()[-3:]
        raise ProgramError(f"{process.args!r} exited {process.returncode}: {' '.join(last)}")
    return output


def output_of(
    command: Sequence[str], env: dict[str, str] | None = None, deadline_s: float = DEADLINE_S
) -> str:
    with started(command, env or {}) as process:
        return finished(process, deadline_s)


def named_values(output: str) -> dict[str, float]:
    """Reads `name value unit` lines."""
    lines = (line.split() for line in output.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value, _unit in lines}


def unmeasured() -> dict[str, float]:
    return defaultdict(lambda: UNMEASURED)


def free_port() -> int:
    with socket.socket() as placeholder:
        placeholder.bind((LOOPBACK, 0))
        return int(placeholder.getsockname()[1])


def is_listening(port: int) -> bool:
    """Looks without connecting, since the peers' servers accept only once."""
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets)


def open_mpi(tool: str) -> str:
    """Debian lets several MPIs share the plain names, and Fedora keeps each off PATH."""
    return shutil.which(f"{tool}.openmpi") or f"/usr/lib64/openmpi/bin/{tool}"


def build(compile_farside: bool) -> Path:
    """Builds the commands, if asked to. Returns the directory that holds them."""
    manifest = ["--manifest-path", str(ROOT / "Cargo.toml")]
    if compile_farside:
        targets = ["--bins", "--example", "peers-probe"]
        if subprocess.run(["cargo", "build", "--release", *manifest, *targets]).returncode != 0:
            raise ProgramError("the build failed")
    metadata = output_of(["cargo", "metadata", "--no-deps", "--format-version=1", *manifest])
    return Path(json.loads(metadata)["target_directory"]) / "release"


def build_peers(directory: Path) -> None:
    libfabric = shlex.split(output_of(["pkg-config", "--cflags", "--libs", "libfabric"]))
    source = Path(__file__).with_name("floors.c")
    output_of(["cc", "-O2", str(source), "-o", str(directory / "floors"), *libfabric])
    source = Path(__file__).with_name("mpi.c")
    output_of([open_mpi("mpicc"), "-O2", "-pthread", str(source), "-o", str(directory / "mpi")])


@dataclass(frozen=True)
class Result:
    """What a Farside command wrote, and how long it took."""

    meta: dict[str, Any]
    rows: list[dict[str, Any]]
    wall_s: float


def contend_rows(result: Result, field: str) -> dict[str, float]:
    """Rows by names like `A 16x16`. The three sweeps each have a 1 × 1 row: their median."""
    values = defaultdict(list)
    for row in result.rows:
        if row[field] is not None:
            values["{section} {active_threads}x{passive_threads}".format(**row)].append(row[field])
    return {name: statistics.median(found) for name, found in values.items()}


class Programs:
    """Runs each program once per call."""

    def __init__(self, directory: Path, provider: str, with_peers: bool = True) -> None:
        self.with_peers = with_peers
        self.cores = sorted(os.sched_getaffinity(0))[:2]
        if len(self.cores) < 2:
            raise ProgramError("two cores are needed")
        os.sched_setaffinity(0, self.cores)
        self.directory = directory
        self.network = ["--provider", provider, "--iface", "lo"]
        self.meta = self.farside("fabric-pingpong --sizes 8 --iters 10 --warmup 0").meta
        self.provider = str(self.meta["provider"])
        self.libfabric_env = {"FI_TCP_IFACE": "lo", "FI_NET_IFACE": "lo"}
        if library := os.environ.get("FARSIDE_LIBFABRIC"):
            self.libfabric_env["LD_PRELOAD"] = library

    def farside(self, command: str, deadline_s: float = DEADLINE_S) -> Result:
        name, *flags = command.split()
        began = time.monotonic()
        line = [str(self.directory / name), *flags, *self.network, "--json", "-"]
        result = json.loads(output_of(line, deadline_s=deadline_s))
        if result["meta"]["partial"]:
            raise ProgramError(f"{command} gave a partial result")
        return Result(result["meta"], result["rows"], time.monotonic() - began)

    def probe(self, arguments: str, shm: bool = False, ranks: int = 2) -> dict[str, float]:
        launcher = [str(self.directory / "fabric-run"), "-n", str(ranks), *self.network]
        probe = str(self.directory / "examples" / "peers-probe")
        env = {"FARSIDE_SHM": str(int(shm))}
        return named_values(output_of([*launcher, probe, *arguments.split()], env))

    def mpi(
        self, work: str, shm: bool, ranks: int = 2, pinned: bool = True, yields: bool = False
    ) -> dict[str, float]:
        if not self.with_peers:
            return unmeasured()
        settings = {
            "pml": "ob1",
            "btl": "self,vader" if shm else "self,tcp",
            "btl_tcp_if_include": "lo",
            "oob_tcp_if_include": "lo",
            "mpi_yield_when_idle": str(int(yields)),
        }
        env = {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        program = [str(self.directory / "mpi"), work]
        launcher = [
            open_mpi("mpirun"),
            "--allow-run-as-root",
            "--oversubscribe",
            "--bind-to",
            "none",
        ]
        ours = [str(core) for core in self.cores]
        for rank in range(ranks):
            cores = ours[rank % 2] if pinned else ",".join(ours)
            launcher += [":"] * (rank > 0) + ["-n", "1", "taskset", "-c", cores, *program]
        return named_values(output_of(launcher, env))

    def floor(self, kind: str) -> dict[str, float]:
        if not self.with_peers:
            return unmeasured()
        command = [str(self.directory / "floors"), kind, *([self.provider] * (kind == "ofi"))]
        return named_values(output_of(command, self.libfabric_env))

    def ucx(self, test: str, shm: bool, iterations: int, size: int = 8) -> dict[str, float]:
        """The round trip in microseconds, and the messages a second."""
        if not self.with_peers:
            return unmeasured()
        port = free_port()
        server = ["ucx_perftest", "-p", str(port)]
        flags = f"-t {test} -s {size} -n {iterations} -w {iterations // 10} -f -v"
        env = {"UCX_TLS": "sm" if shm else "tcp", "UCX_NET_DEVICES": "lo"}
        output = self.pair(server, [*server, LOOPBACK, *flags.split()], port, env)
        fields = [float(field) for field in output.splitlines()[-1].split(",")]
        return {"roundtrip": 2 * fields[3], "rate": fields[-1]}

    def fi_pingpong(self, iterations: int) -> float:
        """The mean half round trip of 8 bytes, in microseconds."""
        if not self.with_peers:
            return UNMEASURED
        port = free_port()
        flags = f"-p {self.provider} -e rdm -d lo -S 8 -I {iterations}".split()
        server = ["fi_pingpong", *flags, "-B", str(port)]
        client = ["fi_pingpong", *flags, "-P", str(port), LOOPBACK]
        # Otherwise a core provider's name also matches the layers over it.
        exact = {} if ";" in self.provider else {"FI_PROVIDER": "^ofi_rxm,ofi_rxd"}
        titles, values = self.pair(server, client, port, self.libfabric_env | exact).splitlines()
        return float(values.split()[titles.split().index("usec/xfer")])

    def pair(self, server: list[str], client: list[str], port: int, env: dict[str, str]) -> str:
        """Runs a peer's two processes on a core each. Returns what the client printed."""
        first, second = (["taskset", "-c", str(core)] for core in self.cores)
        with started([*second, *server], env) as process:
            deadline = time.monotonic() + 10
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ProgramError(f"{server[0]} does not listen: {finished(process, 1)}")
                time.sleep(0.02)
            return output_of([*first, *client], env)
