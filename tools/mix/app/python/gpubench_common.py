"""For wrappers of the GPU benchmarks that print a line for each iteration."""

from __future__ import annotations

import os
import re

from base import base, columns, metrics, sizeof_fmt

ITERATION = re.compile(r"Transfer Time \(s\):\s*([^,]+), Bandwidth \(\w+/s\):\s*([^,]+), Iteration")


class gpubench(base):
    metadata = metrics(("Transfer Time", "s"), ("Bandwidth", "GB/s"))

    def get_path(self, name: str) -> str:
        return os.path.join(os.environ["BLINK_ROOT"], "src", "microbench-gpu", "bin", name)

    def read_data(self) -> list[list[float]]:
        return columns(ITERATION.findall(self.stdout))

    def get_bench_input(self) -> str:
        exponent = re.search(r"-x\s+(\d+)", self.args)
        return sizeof_fmt(2 ** int(exponent[1])) if exponent else ""
