"""Calls one Blink wrapper on behalf of fabric-mix: a line of JSON in, a line of JSON out."""

from __future__ import annotations

import importlib.util
import json
import math
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any


class EndedProcess:
    """Stands in for the Popen of a launcher that has ended."""

    def __init__(self, pid: int, code: int | None) -> None:
        self.pid = pid
        self.returncode = -15 if code is None else code

    def poll(self) -> int:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        return self.returncode


class Bridge:
    def open(
        self, path: str, number: int, collect: bool, args: str, hosts: list[str]
    ) -> dict[str, Any]:
        # The user's own shared modules come before ours.
        wrappers = os.path.join(os.environ["BLINK_ROOT"], "wrappers")
        sys.path[:0] = [os.path.dirname(os.path.abspath(path)), wrappers]
        spec = importlib.util.spec_from_file_location("blink_wrapper", path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)

        self.app = module.app(number, collect, args)
        self.hosts = hosts
        self.app.set_nodes(list(hosts))
        metrics = [
            {"name": str(metric["name"]), "unit": str(metric["unit"]), "goal": bool(metric["conv"])}
            for metric in getattr(self.app, "metadata", [])
        ]
        # Some wrappers rely on this, which Blink no longer defines.
        if not hasattr(self.app, "num_metrics"):
            self.app.num_metrics = len(metrics)
        return {
            "name": self.label("get_bench_name") or Path(path).stem,
            "bytes": size_in(self.label("get_bench_input")),
            "metrics": metrics,
            "idle": Path(path).stem == "null_dummy",
            "prints_on_usr1": any(it.__name__ == "microbench" for it in type(self.app).__mro__),
        }

    def label(self, method: str) -> str:
        # Blink calls these only for plots, so a faulty one never stopped a run.
        try:
            return str(getattr(self.app, method)() or "")
        except Exception:
            return ""

    def prepare(self, hosts: list[str]) -> str:
        if hosts != self.hosts:
            self.hosts = hosts
            self.app.set_nodes(list(hosts))
        return str(self.app.run_app() or "")

    def finish(
        self, out: str, err: str, pid: int, code: int | None, collect: bool
    ) -> list[list[float]]:
        self.app.set_process(EndedProcess(pid, code))
        self.app.set_output(out.encode(), err.encode())
        lists = self.app.read_data() if collect else None
        samples = [
            [float(value) for value in values] for values in ([] if lists is None else lists)
        ]
        if not all(math.isfinite(value) for values in samples for value in values):
            raise ValueError("read_data gave a sample that is not a finite number")
        return samples


def size_in(label: str) -> int | None:
    found = re.fullmatch(r"(\d+) ?(|Ki|Mi|Gi|Ti)B", label)
    return int(found[1]) << 10 * ["", "Ki", "Mi", "Gi", "Ti"].index(found[2]) if found else None


def describe(error: BaseException) -> str:
    """The exception, and the last line of the user's own code on the way to it."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (os.path.dirname(__file__), os.path.dirname(os.__file__), "<")
    places = [
        f"{it.filename} line {it.lineno}: " for it in frames if not it.filename.startswith(ours)
    ]
    return f"{''.join(places[-1:])}{type(error).__name__}: {error}"


def main() -> None:
    # What the wrapper prints goes to standard error, and cannot be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    bridge = Bridge()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            answer = {"Ok": getattr(bridge, request.pop("call"))(**request)}
        except (Exception, SystemExit) as error:
            answer = {"Err": describe(error)}
        sys.stdout.flush()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
