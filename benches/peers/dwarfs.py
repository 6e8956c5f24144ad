"""`fabric-dwarfs` beside OpenBLAS, beside its own ideal speed-up, and with one core slowed."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from groups import Figures, Group, Readings
from lines import Line, Target
from programs import ProgramError, Programs, output_of, started

N = 4096
MATRIX = f"--left_rows {N} --common_rows_columns {N} --right_columns {N}"
OTHELLO = "-c montecarlo_tree_search --montecarlo_trials 1000000"
EQUAL_SPLIT = "--split equal --no-rebalance"
# Aart Bik's counts, in which a pass is a ply and a finished game a leaf.
PERFT = [4, 12, 56, 244, 1396, 8200, 55092, 390216, 3005288, 24571284, 212258800]


Summary = dict[str, Any]
Rate = Callable[[Summary], float]


def billions(summary: Summary) -> float:
    return float(summary["rate"]) / 1e9


def millions(summary: Summary) -> float:
    return float(summary["rate"]) / 1e6


def solve(run: Programs, flags: str, cores: Sequence[int]) -> Summary:
    """The summary of a run with one rank on each of the cores, over shared memory."""
    command = ["taskset", "-c", ",".join(map(str, cores)), str(run.directory / "fabric-dwarfs")]
    flags += f" -m smp --threads 1 --shm --ranks {len(cores)} --json -"
    summary: Summary = json.loads(output_of([*command, *flags.split()]))["summary"]
    return summary


def side_by_side(run: Programs, flags: str, slow_flags: str | None = None) -> list[Summary]:
    """Two separate one-rank runs, made at once. The second may have fewer repeats, if slowed."""
    each = zip([flags, slow_flags or flags], run.cores, strict=True)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(solve, run, own, [core]) for own, core in each]
    return [one.result() for one in runs]


@contextmanager
def slowed(core: int) -> Iterator[None]:
    """Two busy processes on the core, which leave a rank there a third of it."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    # Linux may share a core among sessions first, so each gets its own.
    command = ["setsid", "taskset", "-c", str(core), sys.executable, "-c", spin]
    with started(command, {}), started(command, {}):
        yield


def openblas() -> float:
    """GFLOPS on two threads. It does not know every CPU, so its AVX-512 kernels are tried too."""
    command = [sys.executable, str(Path(__file__).with_name("openblas.py")), str(N), "3"]
    choices: list[dict[str, str]] = [{}]
    if "avx512vl" in Path("/proc/cpuinfo").read_text():
        choices.append({"OPENBLAS_CORETYPE": "SkylakeX"})
    outputs = (output_of(command, {"OPENBLAS_NUM_THREADS": "2"} | choice) for choice in choices)
    return max(float(output.split()[1]) for output in outputs)


def measure_matrix(run: Programs) -> Readings:
    return {
        "matrix": billions(solve(run, MATRIX, run.cores)),
        "openblas": openblas(),
        "matrix_online": billions(solve(run, f"-c matrix_online {MATRIX}", run.cores)),
    }


def matrix_lines(found: Figures) -> Iterator[Line]:
    peer = ("OpenBLAS", found["openblas"])
    for name in ["matrix", "matrix_online"]:
        yield Line(f"`{name}`, n = {N}, two ranks", "GFLOPS", found[name], Target(0.85), peer)


def measure_othello(run: Programs) -> Readings:
    return {
        "together": millions(solve(run, OTHELLO, run.cores)),
        "apart": sum(map(millions, side_by_side(run, OTHELLO))),
    }


def othello_lines(found: Figures) -> Iterator[Line]:
    peer = ("two runs at once", found["apart"])
    yield Line("Othello, two ranks", "M playouts/s", found["together"], Target(0.95), peer)


def measure_perft(run: Programs) -> Readings:
    output = output_of([str(run.directory / "fabric-dwarfs"), "perft", str(len(PERFT))])
    counts = [int(line.split()[1]) for line in output.splitlines()]
    if counts != PERFT:
        raise ProgramError(f"perft counts {counts}, not {PERFT}")
    return {"depth": len(counts)}


def perft_lines(found: Figures) -> Iterator[Line]:
    yield Line("Othello's perft matches the published counts to", "plies", found["depth"], None)


def one_rank_slowed(name: str, flags: str, unit: str, rate: Rate, has_split: bool = True) -> Group:
    """The rate of two ranks, one at a third of its speed, beside the sum of their own rates."""

    def measure(run: Programs) -> Readings:
        with slowed(run.cores[1]):
            fast, slow = side_by_side(run, f"{flags} -w 3 -n 3", f"{flags} -w 1 -n 1")
            rates = {"sum": rate(fast) + rate(slow), "ours": rate(solve(run, flags, run.cores))}
            if has_split:
                rates["equal"] = rate(solve(run, f"{flags} {EQUAL_SPLIT} -n 1", run.cores))
        return rates | {"slowness": rate(slow) / rate(fast)}

    def lines(found: Figures) -> Iterator[Line]:
        peer = ("two runs at once", found["sum"])
        yield Line(f"{name}, one rank slowed", unit, found["ours"], Target(0.9), peer)
        if has_split:
            yield Line("The same, split equally", unit, found["equal"], None, peer)
        yield Line("The slowed rank's speed", "× the other's", found["slowness"], Target(0.25, 0.42))

    return Group(measure, lines)


GROUPS = {
    "matrix": Group(measure_matrix, matrix_lines),
    "matrix-slowed": one_rank_slowed("`matrix`", MATRIX, "GFLOPS", billions),
    "online-slowed": one_rank_slowed(
        "`matrix_online`", f"-c matrix_online {MATRIX}", "GFLOPS", billions, has_split=False
    ),
    "perft": Group(measure_perft, perft_lines, repeats=False),
    "othello": Group(measure_othello, othello_lines),
    "othello-slowed": one_rank_slowed("Othello", OTHELLO, "M playouts/s", millions),
}
