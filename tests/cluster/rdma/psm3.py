"""Intel's psm3, over its sockets between two hosts made of network namespaces."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adapters import Site
from c_programs import exercise
from hosts import cluster
from sandbox import binaries, run, target_folder


@contextmanager
def fixture() -> Iterator[None]:
    folder = target_folder() / "psm3/lib/libfabric"
    os.environ["FARSIDE_LIBFABRIC"] = str(folder / "libfabric.so.1")
    os.environ["FI_PROVIDER_PATH"] = str(folder / "prov")
    os.environ["LD_LIBRARY_PATH"] = str(folder)
    yield


def check_the_suite_and_both_commands() -> None:
    with cluster(2) as hosts:
        first, second = hosts.names
        site = Site((first, second), ["--launch-with", "ip netns exec {host}"], binaries())
        assert "psm3" in site.providers()
        assert site.check("psm3")
    remove_files_of_killed_ranks()


def check_openshmem() -> None:
    with cluster(2) as hosts:
        exercise(["fabric-run", *hosts.flags(), "--provider=psm3"], 2, 1)
    remove_files_of_killed_ranks()


def check_ranks_that_leave_without_finishing_do_not_crash() -> None:
    with cluster(2) as hosts:
        command = ["fabric-run", *hosts.flags(), "--provider=psm3", "scripted"]
        for _ in range(6):
            done = run(*command, stdin="put 8\nan unknown command\n", expect=1)
            assert "no such command" in done.stderr and "signal" not in done.stderr.lower(), done
    remove_files_of_killed_ranks()


def remove_files_of_killed_ranks() -> None:
    for file in Path("/dev/shm").glob("psm3_shm.*"):
        file.unlink()
