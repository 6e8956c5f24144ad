"""What one operation costs at both ends together, counted by valgrind.

Everything is slower there, so the progress thread's timer adds a little to each lone operation.
"""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lines import Figures, Group, Line, Readings
from programs import Programs
from rivals import medium

OPERATIONS = {
    "messages": "an 8-byte message in a burst",
    "mediums": "a 4 KiB Medium in a burst",
    "typed": "a typed one-way message in a burst",
    "round-trip": "a request and its reply",
    "put": "a lone 8-byte put",
    "get": "a lone 8-byte get",
    "barrier": "a barrier of 2 ranks",
    "all-reduce": "an 8-byte all-reduce of 2 ranks",
}
MEDIUM_BYTES = 4096
COUNTED = "peers_probe::operations::counted_turns"
ALLOCATIONS = re.compile(r"^cfn=(?:malloc|calloc|realloc|posix_memalign)\b.*\ncalls=(\d+)", re.M)
# A call that may block has its result on a later line, which repeats its number.
CALLS = re.compile(r"SYSCALL\[\d+,\d+\]\( *(\d+)\) sys_(\w+)")
RESULTS = re.compile(r"SYSCALL\[\d+,\d+\]\( *(\d+)\) \.\.\. \[async\] --> Success\((\w+)\)")


def under_valgrind(
    run: Programs, operation: str, shm: bool, flags: str
) -> tuple[float, list[str], list[str]]:
    """How many operations there were, and each rank's log and first dump."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        valgrind = f"valgrind --fair-sched=yes --log-file={folder}/log.%p {flags}"
        arguments = f"turns {operation} {folder}/socket"
        found = run.probe(arguments, shm, under=valgrind.format(folder=folder).split())
        logs, dumps = (
            [file.read_text(errors="replace") for file in folder.glob(pattern)]
            for pattern in ("log.*", "dump.*.1")
        )
        return found["operations"], logs, dumps


def costs(run: Programs, operation: str, shm: bool) -> tuple[float, Counter[str]]:
    flags = (
        "--tool=callgrind --callgrind-out-file={folder}/dump.%p --compress-strings=no "
        f"--zero-before={COUNTED} --dump-after={COUNTED} --trace-syscalls=yes"
    )
    operations, logs, dumps = under_valgrind(run, operation, shm, flags)
    totals: Counter[str] = Counter()
    for dump in dumps:
        totals["instructions"] += int(dump.partition("\ntotals: ")[2])
        totals["allocations"] += sum(map(int, ALLOCATIONS.findall(dump)))
    for log in logs:
        # The probe marks its turns with this call. Outside valgrind the clock needs none.
        *_, turns, _ = log.split("sys_getppid")
        calls, results = CALLS.findall(turns), RESULTS.findall(turns)
        sends = {number for number, name in calls if name in ("sendto", "sendmsg")}
        totals["system calls"] += sum(name != "clock_gettime" for _, name in calls)
        totals["bytes sent"] += sum(int(size, 16) for number, size in results if number in sends)
    return operations, totals


def bytes_copied(run: Programs, operation: str, shm: bool) -> tuple[float, int]:
    flags = "--tool=dhat --mode=copy --dhat-out-file={folder}/copies.%p"
    operations, logs, _ = under_valgrind(run, operation, shm, flags)
    totals = (re.findall(r"Total: +([\d,]+) bytes", log)[0] for log in logs)
    return operations, sum(int(total.replace(",", "")) for total in totals)


def measure(shm: bool, run: Programs) -> Readings:
    _, idle = costs(run, "nothing", shm)
    readings: Readings = {}
    for operation in OPERATIONS:
        operations, totals = costs(run, operation, shm)
        for unit in idle:
            each = max(totals[unit] - idle[unit], 0) / operations
            readings[f"{operation} {unit}"] = round(each, 2)
    operations, copied = bytes_copied(run, "mediums", shm)
    copied -= bytes_copied(run, "nothing", shm)[1]
    return readings | {"mediums copies": round(copied / operations / MEDIUM_BYTES, 1)}


def lines(shm: bool, found: Figures) -> Iterator[Line]:
    units = ["instructions", "allocations", "system calls", *["bytes sent"] * (not shm)]
    for operation, name in OPERATIONS.items():
        for unit in [*units, *["copies"] * (operation == "mediums")]:
            yield Line(f"{medium(shm)}: {name}", unit, found[f"{operation} {unit}"], None)


GROUPS = {
    f"{'shm' if shm else 'tcp'}-counts": Group(
        partial(measure, shm), partial(lines, shm), repeats=False
    )
    for shm in (False, True)
}
