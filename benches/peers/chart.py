#!/usr/bin/env python3
"""Draws docs/performance.svg from the table of figures in docs/performance.md."""

from __future__ import annotations

import math
import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
# What is measured, and how many times as fast as its peer Farside is.
ROW = re.compile(r"^\| (.+?) \|.*\| ([^|:]+): [^|]+ \| ([\d.,]+) × \|$", re.M)

WIDTH, ROW_HEIGHT, TOP = 900, 22, 56
LEVEL_X, PIXELS_PER_DECADE = 570, 95
TICKS = (0.3, 1, 3, 10, 100)
FASTER, SLOWER = "#0072b2", "#d55e00"


def x_of(ratio: float) -> float:
    return round(LEVEL_X + PIXELS_PER_DECADE * math.log10(ratio), 1)


def text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(page: str) -> str:
    rows = ROW.findall(page)
    bottom = TOP + ROW_HEIGHT * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 20, "Farside's speed ÷ its peer's: right of 1 × it is faster", "middle"),
    ]
    for tick in TICKS:
        colour = "black" if tick == 1 else "#dddddd"
        parts.append(f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x_of(tick), TOP - 10, f"{tick:g} ×", "middle"))
    for nth, (name, peer, shown) in enumerate(rows):
        ratio, y = float(shown.replace(",", "")), TOP + ROW_HEIGHT * nth
        left, right = sorted((LEVEL_X, x_of(ratio)))
        colour = FASTER if ratio >= 1 else SLOWER
        parts.append(f'<path d="M{left} {y + 11}H{right}" stroke="{colour}" stroke-width="14"/>')
        parts.append(text(LEVEL_X - 70, y + 15, f"{name} ({peer})", "end"))
        parts.append(text(round(right + 5, 1), y + 15, f"{shown} ×", "start"))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
