"""`fabric-dwarfs` beside OpenBLAS, PARI/GP and its own ideal speed-up, and with one core slowed."""

from __future__ import annotations

import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lines import Figures, Group, Line, Readings, Target
from programs import UNMEASURED, ProgramError, Programs, output_of, started, unmeasured

N = 4096
MATRIX = f"--left_rows {N} --common_rows_columns {N} --right_columns {N}"
OTHELLO = "-c montecarlo_tree_search --montecarlo_trials 2000000"
SIEVE = "-c quadratic_sieve"
RHO = "-c factorization_montecarlo --left_digits 14 --right_digits 46"
# Products of two random 100-bit primes. They differ in hardness, so each run takes the next.
SEMIPRIMES = [
    1266552668748516983111002809158345677591663466126446667870521,
    1277439938166700506071693378105051169612876393701303610532427,
    1070603184314710487443144020715614490096806691316498342015587,
    1143945783324242828230328337305094948526251513887489650435091,
    1193755353215331326711162308268138608987811507338077637696451,
]
EQUALLY = "equally"
EQUAL_SPLIT = "--split equal --no-rebalance -n 1"
# Aart Bik's counts, in which a pass is a ply and a finished game a leaf.
PERFT = [4, 12, 56, 244, 1396, 8200, 55092, 390216, 3005288, 24571284, 212258800]


Summary = dict[str, Any]
Rate = Callable[[Summary], float]


def billions(summary: Summary) -> float:
    return float(summary["rate"]) / 1e9


def millions(summary: Summary) -> float:
    return float(summary["rate"]) / 1e6


def per_minute(summary: Summary) -> float:
    return 60e6 / float(summary["mean_us"])


def solve(run: Programs, flags: str, cores: Sequence[int]) -> Summary:
    """The summary of a run with one rank on each of the cores, over shared memory."""
    command = ["taskset", "-c", ",".join(map(str, cores)), str(run.directory / "fabric-dwarfs")]
    flags += f" -m smp --threads 1 --shm --ranks {len(cores)} --json -"
    summary: Summary = json.loads(output_of([*command, *flags.split()]))["summary"]
    return summary


def side_by_side(run: Programs, flags: str, slow_flags: str | None = None) -> list[Summary]:
    """Two separate one-rank runs, made at once. The second may have fewer repeats, if slowed."""
    if not run.with_peers:
        return [unmeasured(), unmeasured()]
    each = zip([flags, slow_flags or flags], run.cores, strict=True)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(solve, run, own, [core]) for own, core in each]
    return [one.result() for one in runs]


@contextmanager
def slowed(core: int) -> Iterator[None]:
    """Two busy processes on the core, which leave a rank there a third of it."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    # They stay in the ranks' session, as Linux may share a core among sessions first.
    command = ["taskset", "-c", str(core), sys.executable, "-c", spin]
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
        "openblas": openblas() if run.with_peers else UNMEASURED,
        "matrix_online": billions(solve(run, f"-c matrix_online {MATRIX}", run.cores)),
    }


def matrix_lines(found: Figures) -> Iterator[Line]:
    peer = ("OpenBLAS", found["openblas"])
    for name in ["matrix", "matrix_online"]:
        yield Line(f"`{name}`, n = {N}, two ranks", "GFLOPS", found[name], Target(0.85), peer)


def pari(number: int, core: int) -> float:
    """How often a minute PARI/GP's `factor` would factor the number."""
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(f"t = getwalltime(); factor({number}); print(getwalltime() - t); quit\n")
        script.flush()
        gp = f"taskset -c {core} gp -q -f -s 512M -D nbthreads=1".split()
        return 60e3 / float(output_of([*gp, script.name]))


def on_semiprimes(
    measure: Callable[[Programs, int, str], Readings],
) -> Callable[[Programs], Readings]:
    """Gives `measure` another number in each of a build's runs, and the flags that sieve it."""
    numbers: dict[Programs, Iterator[int]] = {}

    def measure_next(run: Programs) -> Readings:
        number = next(numbers.setdefault(run, itertools.cycle(SEMIPRIMES)))
        with tempfile.NamedTemporaryFile("w") as file:
            print(number, file=file, flush=True)
            return measure(run, number, f"{SIEVE} -i {file.name}")

    return measure_next


def measure_sieve(run: Programs, number: int, flags: str) -> Readings:
    return {
        "pari": pari(number, run.cores[0]) if run.with_peers else UNMEASURED,
        "alone": per_minute(solve(run, f"{flags} -w 0 -n 1", run.cores[:1])),
        "together": per_minute(solve(run, f"{flags} -w 0 -n 4", run.cores)),
        "apart": sum(map(per_minute, side_by_side(run, f"{flags} -w 0 -n 2"))),
    }


def sieve_lines(found: Figures) -> Iterator[Line]:
    unit, peer, ideal = "a minute", ("PARI/GP", found["pari"]), ("two runs at once", found["apart"])
    yield Line("Sieve, 200 bits, one core", unit, found["alone"], Target(1.5), peer)
    yield Line("Sieve, 200 bits, two ranks", unit, found["together"], Target(0.9), ideal)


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


def measure_slowed(run: Programs, flags: str, rate: Rate, ways: dict[str, str]) -> Readings:
    """The rate of two ranks, one at a third of its speed, in each way, and the sum of their own."""
    with slowed(run.cores[1]):
        fast, slow = side_by_side(run, f"{flags} -w 3 -n 3", f"{flags} -w 1 -n 1")
        rates = {way: rate(solve(run, f"{flags} {more}", run.cores)) for way, more in ways.items()}
    return rates | {"sum": rate(fast) + rate(slow), "slowness": rate(slow) / rate(fast)}


def slowed_group(unit: str, measure: Callable[[Programs], Readings]) -> Group:
    def lines(found: Figures) -> Iterator[Line]:
        ways = dict(found)
        peer, slowness = ("two runs at once", ways.pop("sum")), ways.pop("slowness")
        for way, figure in ways.items():
            if way == EQUALLY:
                yield Line("The same, split equally", unit, figure, None, peer)
            else:
                yield Line(f"{way}, one rank slowed", unit, figure, Target(0.9), peer)
        yield Line("The slowed rank's speed", "× the other's", slowness, Target(0.25, 0.42))

    return Group(measure, lines)


def slowed_matrix(run: Programs) -> Readings:
    ways = {"`matrix`": "", "`matrix_online`": "-c matrix_online", EQUALLY: EQUAL_SPLIT}
    return measure_slowed(run, MATRIX, billions, ways)


def slowed_sieve(run: Programs, _number: int, flags: str) -> Readings:
    return measure_slowed(run, flags, per_minute, {"Sieve": "", EQUALLY: EQUAL_SPLIT})


def slowed_rho(run: Programs) -> Readings:
    """A race has no work to split."""
    return measure_slowed(run, RHO, millions, {"Rho": ""})


def slowed_othello(run: Programs) -> Readings:
    return measure_slowed(run, OTHELLO, millions, {"Othello": "", EQUALLY: EQUAL_SPLIT})


GROUPS = {
    "matrix": Group(measure_matrix, matrix_lines),
    "sieve": Group(on_semiprimes(measure_sieve), sieve_lines),
    "perft": Group(measure_perft, perft_lines, repeats=False),
    "othello": Group(measure_othello, othello_lines),
    "matrix-slowed": slowed_group("GFLOPS", slowed_matrix),
    "sieve-slowed": slowed_group("a minute", on_semiprimes(slowed_sieve)),
    "rho-slowed": slowed_group("M steps/s", slowed_rho),
    "othello-slowed": slowed_group("M playouts/s", slowed_othello),
}
