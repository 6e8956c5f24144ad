"""A job of the `soak` program, and one fault inflicted on one of its ranks."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from hosts import Cluster, Host, cluster
from sandbox import until

RANKS = 4
HANG_S = 60
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass
class Soak:
    launcher: subprocess.Popen[bytes]
    folder: Path

    @property
    def errors(self) -> str:
        return (self.folder / "errors").read_text()

    def events(self, kind: str) -> dict[int, dict[str, Any]]:
        """What each rank has reported of this kind so far."""
        lines = (self.folder / "events").read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return {event["rank"]: event for event in events if event["event"] == kind}

    def await_traffic(self) -> None:
        for _ in until("every rank to be ready", HANG_S):
            if len(self.events("ready")) == RANKS:
                break
            assert self.launcher.poll() is None, "the job ended as it started"

    @contextmanager
    def fault(self, kind: str, rank: int, host: Host) -> Iterator[float]:
        """Kills, freezes or cuts off a rank, and gives the time by which that was done."""
        with ExitStack() as undo:
            if kind == "cut":
                undo.enter_context(host.cut_off())
            else:
                pid = self.events("ready")[rank]["pid"]
                os.kill(pid, {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[kind])
            yield time.time()


@contextmanager
def soak(command: Sequence[str]) -> Iterator[Soak]:
    """Runs a launcher of `soak` ranks, and shows all that they said if the block fails."""
    folder = Path(tempfile.mkdtemp(prefix="soak"))
    with (folder / "events").open("wb") as events, (folder / "errors").open("wb") as errors:
        job = Soak(subprocess.Popen(command, stdout=events, stderr=errors), folder)
    try:
        job.await_traffic()
        yield job
        assert "panicked" not in job.errors, "a rank panicked"
    except Exception as cause:
        said = (folder / "events").read_text() + job.errors
        raise AssertionError(f"{' '.join(command)}\n{said}") from cause
    finally:
        job.launcher.kill()
        job.launcher.wait()


def on_clusters(
    count: int, work: Callable[[Cluster, Item], Outcome], items: Iterable[Item]
) -> list[Outcome]:
    """Works through `count` items at a time, each with four hosts to itself."""
    free: SimpleQueue[Cluster] = SimpleQueue()

    def borrow(item: Item) -> Outcome:
        site = free.get()
        try:
            return work(site, item)
        finally:
            free.put(site)

    with ExitStack() as stack:
        for number in range(count):
            free.put(stack.enter_context(cluster(RANKS, number)))
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(borrow, items))
