"""For wrappers of nccl-tests."""

from __future__ import annotations

import re

from base import base, columns, metrics, sizeof_fmt

UNITS = [("time", "us"), ("algbw", "GB/s"), ("busbw", "GB/s")]


class ncclbase(base):
    metadata = metrics(
        *((f"{name}-{place}", unit) for place in ["oop", "ip"] for name, unit in UNITS)
    )

    def read_data(self) -> list[list[float]]:
        # A row opens with a size. It ends with time, two bandwidths and an error count for the
        # operation out of place, then the same in place.
        rows = [line.split() for line in self.stdout.splitlines()]
        return columns(
            [row[-8:-5] + row[-4:-1] for row in rows if len(row) > 8 and row[0].isdigit()]
        )

    def get_bench_input(self) -> str:
        # A range of sizes has no one size to plot against.
        sizes = set(re.findall(r"-[be]\s+(\d+)(?!\S)", self.args))
        return sizeof_fmt(int(sizes.pop())) if len(sizes) == 1 else ""
