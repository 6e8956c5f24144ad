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
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
DEADLINE_S = 180.0
# Stands for the figure of a peer that was left out.
UNMEASURED = math.nan
MPI_PROGRAMS = {"mpi": "mpi", "bulk": "mpi-bulk", "kernels": "mpi-kernels"}
# Two loopback addresses, each of which stands for a host.
HOSTS = (LOOPBACK, "127.0.0.2")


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
    only_its_own = shutil.which(tool) if tool.startswith("osh") else None
    return shutil.which(f"{tool}.openmpi") or only_its_own or f"/usr/lib64/openmpi/bin/{tool}"


def build(compile_farside: bool) -> Path:
    """Builds the commands, if asked to. Returns the directory that holds them."""
    manifest = ["--manifest-path", str(ROOT / "Cargo.toml")]
    if compile_farside:
        targets = ["--lib", "--bins", "--example", "peers-probe"]
        if subprocess.run(["cargo", "build", "--release", *manifest, *targets]).returncode != 0:
            raise ProgramError("the build failed")
    metadata = output_of(["cargo", "metadata", "--no-deps", "--format-version=1", *manifest])
    return Path(json.loads(metadata)["target_directory"]) / "release"


def build_peers(directory: Path) -> None:
    libfabric = shlex.split(output_of(["pkg-config", "--cflags", "--libs", "libfabric"]))
    source = Path(__file__).with_name("floors.c")
    output_of(["cc", "-O2", str(source), "-o", str(directory / "floors"), *libfabric])
    for name, program in MPI_PROGRAMS.items():
        source = Path(__file__).with_name(f"{name}.c")
        flags = ["-O3", "-pthread", "-o", str(directory / program)]
        output_of([open_mpi("mpicc"), str(source), *flags])
    source = Path(__file__).with_name("shmem.c")
    for compiler, program in ((directory / "fabric-oshcc", "shmem"), (open_mpi("oshcc"), "oshmem")):
        output_of([str(compiler), "-O2", str(source), "-o", str(directory / program)])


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

    def probe(
        self,
        arguments: str,
        shm: bool = False,
        ranks: int = 2,
        flags: Sequence[str] = (),
        under: Sequence[str] = (),
    ) -> dict[str, float]:
        launcher = [str(self.directory / "fabric-run"), "-n", str(ranks), *self.network, *flags]
        probe = str(self.directory / "examples" / "peers-probe")
        env = {"FARSIDE_SHM": str(int(shm))}
        return named_values(output_of([*launcher, *under, probe, *arguments.split()], env))

    def probe_in_two_groups(self, arguments: str, ranks: int) -> dict[str, float]:
        """Ranks in different user namespaces cannot share memory."""
        hosts = ",".join(f"{host}:{ranks // 2}" for host in HOSTS)
        flags = [
            "--hosts",
            hosts,
            "--launch-with",
            "env HOST={host} unshare --map-current-user sh -c",
        ]
        return self.probe(arguments, True, ranks, flags)

    def mpi(
        self, work: str, shm: bool, ranks: int = 2, pinned: bool = True, yields: bool = False
    ) -> dict[str, float]:
        """`work` is a program of MPI_PROGRAMS with its arguments, or else an argument of `mpi`."""
        settings = {
            "btl": "self,vader" if shm else "self,tcp",
            "mpi_yield_when_idle": str(int(yields)),
        }
        return self.mpirun(work, settings, [[]] * ranks, pinned)

    def mpi_in_two_groups(self, work: str, ranks: int, pinned: bool) -> dict[str, float]:
        """Open MPI starts a daemon for each name, and shares memory only under one daemon."""
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "btl": "self,vader,tcp",
                "mpi_yield_when_idle": "1",
                "plm_rsh_agent": str(Path(__file__).with_name("run-here")),
            }
            places = [["--host", HOSTS[2 * rank // ranks]] for rank in range(ranks)]
            return self.mpirun(work, settings, places, pinned, {"TMPDIR": folder})

    def mpirun(
        self,
        work: str,
        settings: dict[str, str],
        places: Sequence[Sequence[str]],
        pinned: bool,
        env: dict[str, str] | None = None,
    ) -> dict[str, float]:
        if not self.with_peers:
            return unmeasured()
        settings = settings | {"pml": "ob1", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
        env = (env or {}) | {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        name, *arguments = (work if work.split()[0] in MPI_PROGRAMS else f"mpi {work}").split()
        program = [str(self.directory / MPI_PROGRAMS[name]), *arguments]
        launcher = [open_mpi("mpirun"), "--allow-run-as-root", "--oversubscribe"]
        launcher += ["--bind-to", "none"]
        ours = [str(core) for core in self.cores]
        for rank, place in enumerate(places):
            cores = ours[rank % 2] if pinned else ",".join(ours)
            launcher += [":"] * (rank > 0) + ["-n", "1", *place, "taskset", "-c", cores, *program]
        return named_values(output_of(launcher, env))

    def shmem(self, shm: bool) -> dict[str, float]:
        launcher = [str(self.directory / "fabric-run"), "-n", "2", *self.network]
        env = {"FARSIDE_SHM": str(int(shm))}
        return named_values(output_of([*launcher, str(self.directory / "shmem")], env))

    def oshmem(self, shm: bool) -> dict[str, float]:
        """Open MPI's OpenSHMEM, which runs over UCX. With its memory patcher it crashes at exit."""
        env = {
            "UCX_TLS": "self,sm" if shm else "self,tcp",
            "UCX_NET_DEVICES": "lo",
            "OMPI_MCA_memory": "^patcher",
            "OMPI_MCA_btl": "self,vader" if shm else "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        launcher = [open_mpi("oshrun"), "--allow-run-as-root", "--oversubscribe"]
        launcher += ["--bind-to", "none"]
        for rank, core in enumerate(self.cores):
            program = ["taskset", "-c", str(core), str(self.directory / "oshmem")]
            launcher += [":"] * (rank > 0) + ["-n", "1", *program]
        return named_values(output_of(launcher, env))

    @contextmanager
    def beside_busy_processes(self) -> Iterator[None]:
        """One on each core, as on a laptop that is compiling."""
        with ExitStack() as stack:
            for core in self.cores:
                loop = ["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]
                stack.enter_context(started(loop, {}))
            yield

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
