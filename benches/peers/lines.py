"""Figures, targets, and the Markdown table that sets them side by side."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from programs import Programs

MISSED = "**missed**"


def more_is_better(unit: str) -> bool:
    return unit.endswith("/s") or unit in ("GFLOPS", "a minute", "%", "of its share", "plies")


@dataclass(frozen=True)
class Figure:
    """One quantity as each run measured it."""

    runs: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def best(self, unit: str) -> float:
        return max(self.runs) if more_is_better(unit) else min(self.runs)

    def show(self, unit: str) -> str:
        text = f"{number(self.median)} {unit}"
        if len(self.runs) == 1:
            return text
        return f"{text} ({number(min(self.runs))}–{number(max(self.runs))})"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Target:
    least: float = -math.inf
    most: float = math.inf

    def show(self, unit: str) -> str:
        if self.least == -math.inf:
            return f"≤ {self.most:g} {unit}"
        if self.most == math.inf:
            return f"≥ {self.least:g} {unit}"
        return f"{self.least:g}–{self.most:g} {unit}"


@dataclass(frozen=True)
class Line:
    """With a peer, the target bounds the ratio of the medians; without, the figure itself."""

    name: str
    unit: str
    ours: Figure
    target: Target | None
    peer: tuple[str, Figure] | None = None

    @property
    def judged(self) -> float:
        return self.ours.median / self.peer[1].median if self.peer else self.ours.median

    @property
    def missed(self) -> bool:
        return self.target is not None and not self.target.least <= self.judged <= self.target.most

    def cells(self) -> list[str]:
        return [
            self.name,
            self.ours.show(self.unit),
            f"{self.peer[0]}: {self.peer[1].show(self.unit)}" if self.peer else "",
            f"{self.judged:.2f} ×" if self.peer else "",
            f"{self.ours.best(self.unit) / self.peer[1].best(self.unit):.2f} ×"
            if self.peer
            else "",
            self.target.show("×" if self.peer else self.unit) if self.target else "",
            (MISSED if self.missed else "met") if self.target else "",
        ]


Readings = dict[str, float]
Figures = Mapping[str, Figure]


@dataclass(frozen=True)
class Group:
    """One run of Farside and its peers, back to back, and the lines that several runs give."""

    measure: Callable[[Programs], Readings]
    lines: Callable[[Figures], Iterator[Line]]
    repeats: bool = True


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def header(columns: Sequence[str]) -> str:
    return table_row(columns) + "\n|" + "---|" * len(columns)


HEADER = header(["Figure", "Farside", "Peer", "Ratio", "Best runs", "Target", "Result"])
