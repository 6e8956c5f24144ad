"""Jobs that start, pass a word round and finish, each exiting 0 and leaving nothing."""

import json
import os

from hosts import Cluster
from sandbox import run
from trials import on_clusters


def cycle(site: Cluster, number: int) -> None:
    ranks, flags = [
        (2, ["-x", "FARSIDE_SHM=0"]),
        (5, []),
        (4, site.flags()),
        (3, site.flags(slots=2)),
        (2, [*site.flags(), "--provider=tcp;ofi_rxm"]),
    ][number % 5]
    done = run("fabric-run", f"--ranks={ranks}", *flags, "cycle", timeout=60)
    assert json.loads(done.stdout)["ranks"] == ranks and not done.stderr, done


def check_two_hundred_cycles() -> None:
    before = os.listdir()
    on_clusters(6, cycle, range(200))
    assert os.listdir() == before, "the jobs left files"
