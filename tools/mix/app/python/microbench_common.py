"""For wrappers of programs that print a table as Blink's microbenchmarks do."""

from __future__ import annotations

import os
import re

from base import base, columns, metrics, sizeof_fmt


class microbench(base):
    metadata = metrics(
        *((f"{name}-Duration", "s") for name in ["Avg", "Min", "Max", "Median", "MainRank"])
    )

    def get_path(self, name: str) -> str:
        return os.path.join(os.environ["BLINK_ROOT"], "src", "microbench", "bin", name)

    def read_data(self) -> list[list[float]]:
        # Two lines of titles come first, and a count of iterations last.
        return columns([line.split(",") for line in self.stdout.splitlines()[2:-1]])

    def get_bench_input(self) -> str:
        size = re.search(r"-msgsize\s+(\d+)", self.args)
        return sizeof_fmt(int(size[1])) if size else ""
