"""Sets two builds of Farside against each other, figure by figure."""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from lines import Figure, Group, Line, header, more_is_better
from programs import UNMEASURED, Programs

MARGIN = 0.05
LEAST_AGREEMENT = 0.8
FEWEST_RUNS = 5
RULE = (
    f"A ratio is this build ÷ the other. This build is better or worse if both ratios say so by "
    f"over {MARGIN:.0%}, and so do over {LEAST_AGREEMENT:.0%} of the pairs of runs, of which it "
    f"takes {FEWEST_RUNS}. Anything else is within noise."
)
HEADER = header(["Figure", "This build", "The other", "Ratio", "Best runs", "Result"])
WORSE = "**worse**"

Runs = dict[str, list[float]]


def ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else math.inf if ours else 1.0


def verdict(ours: Figure, theirs: Figure, unit: str) -> str:
    if len(ours.runs) < FEWEST_RUNS:
        return "too few runs"

    def is_higher(one: Figure, other: Figure) -> bool:
        ratios = ratio(one.median, other.median), ratio(one.best(unit), other.best(unit))
        wins = sum(a > b for a, b in zip(one.runs, other.runs, strict=True))
        return min(ratios) > 1 + MARGIN and wins > LEAST_AGREEMENT * len(one.runs)

    higher, lower = ("better", WORSE) if more_is_better(unit) else (WORSE, "better")
    if is_higher(ours, theirs):
        return higher
    return lower if is_higher(theirs, ours) else "within noise"


def figures(group: Group, runs: Runs) -> Iterator[tuple[str, str, Figure]]:
    """Each name, unit and figure in the group's lines, where Farside may be its own peer."""
    found = defaultdict(lambda: Figure([UNMEASURED]), {key: Figure(runs[key]) for key in runs})
    lines: list[Line] = list(group.lines(found))
    for line in lines:
        yield line.name, line.unit, line.ours
    for line in lines:
        if line.peer:
            yield f"{line.name}: {line.peer[0]}", line.unit, line.peer[1]


def rows(group: Group, ours: Runs, theirs: Runs) -> Iterator[list[str]]:
    """A line that picks the worst of several does so from both builds' runs, to favour neither."""
    pooled = {key: ours[key] + theirs[key] for key in ours}
    shown: list[Figure] = []
    each = (figures(group, runs) for runs in (pooled, ours, theirs))
    for (name, unit, both), (_, _, this), (_, _, other) in zip(*each, strict=True):
        if math.isnan(both.median) or any(both is figure for figure in shown):
            continue
        shown.append(both)
        # Otherwise it is one number, worked out from all of a build's runs.
        if half := len(both.runs) // 2:
            this, other = Figure(both.runs[:half]), Figure(both.runs[half:])
        yield [
            name,
            this.show(unit),
            other.show(unit),
            f"{ratio(this.median, other.median):.2f} ×",
            f"{ratio(this.best(unit), other.best(unit)):.2f} ×",
            verdict(this, other, unit),
        ]


def compare(name: str, group: Group, builds: list[Programs], runs: int) -> list[list[str]]:
    readings: list[Runs] = [defaultdict(list), defaultdict(list)]
    for run in range(runs if group.repeats else 1):
        began = time.monotonic()
        for side in (1, 0) if run % 2 else (0, 1):
            for key, value in group.measure(builds[side]).items():
                readings[side][key].append(value)
        print(f"{name}: run {run + 1} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return list(rows(group, *readings))
