"""What a rank asks of the launcher, and whom it connects to, must not grow as the job does."""

import json
import sys
from pathlib import Path

from hosts import Cluster, cluster
from sandbox import run

COUNT_REQUESTS = Path(__file__).parents[1] / "ranks" / "count_requests.py"


def assert_frugal_start(site: Cluster, ranks: int) -> None:
    flags = [*site.flags(ranks // len(site.hosts)), "-x", "FARSIDE_SHM=0"]
    program = [sys.executable, "-B", str(COUNT_REQUESTS), "cycle", "--connections"]
    lines = run("fabric-run", *flags, *program).stdout
    reports = [json.loads(line) for line in lines.splitlines()]
    (costs,) = [report for report in reports if "ranks" in report]
    by_rank = {report["rank"]: report for report in reports if "rank" in report}
    first, others = by_rank[0], [by_rank[rank] for rank in range(1, ranks)]
    most = {kind: max(rank[kind] for rank in others) for kind in ("put", "get", "barrier_in")}
    print(f"       {ranks} ranks: {costs}\n       rank 0: {first}; others at most: {most}")

    # The program's collectives have up to two partners for each doubling of the job.
    partners = 2 * (ranks - 1).bit_length()
    assert most["put"] <= 8 and most["barrier_in"] <= 10 and most["get"] <= 5 + partners, most
    # Rank 0 alone reads a few values from every rank, and decides for all.
    assert first["get"] <= 4 * ranks + partners, first
    assert costs["connections"] <= partners, costs


def check_requests_and_connections() -> None:
    with cluster() as site:
        assert_frugal_start(site, 4)
        assert_frugal_start(site, 24)


def check_a_rank_that_the_launcher_answers_late_is_not_blamed() -> None:
    flags = ["-n", "2", "--peer-timeout", "1s", "-x", "LATE_ANSWERS=1.3", "-x", "FARSIDE_SHM=0"]
    program = [sys.executable, "-B", str(COUNT_REQUESTS), "cycle"]
    with cluster() as site:
        lines = run("fabric-run", *site.flags(1), *flags, *program).stdout
    reports = [json.loads(line) for line in lines.splitlines()]
    assert sorted(report["rank"] for report in reports if "finalize" in report) == [0, 1], lines
