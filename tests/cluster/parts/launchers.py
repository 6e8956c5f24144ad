"""The same binaries under every launcher, on four hosts."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from hosts import Cluster, cluster
from sandbox import SCRATCH_BIN, run
from services import slurm, sshd
from trials import HANG_S, soak

TRACE_PMIX = Path(__file__).resolve().parents[1] / "ranks" / "trace_pmix.c"


def path_of(command: str) -> str:
    """A login through ssh has a PATH of its own."""
    return shutil.which(command) or command


def result_of(launcher: Sequence[str], command: str, *flags: str) -> dict[str, Any]:
    path = Path("result.json")
    path.unlink(missing_ok=True)
    run(*launcher, path_of(command), *flags, "--json", path)
    return dict(json.loads(path.read_text()))


def exercise(site: Cluster, launcher: Sequence[str], own_flags: Sequence[str] = ()) -> None:
    """Runs the commands as four ranks, started by `launcher` or through their own flags."""
    info = result_of(launcher, "fabric-info", *own_flags)
    assert [row["host"] for row in info["rows"]] == site.names, info["rows"]
    chosen = [interface["address"] for interface in info["choice"]["interfaces"]]
    assert chosen == [host.address for host in site.hosts], info["choice"]

    contend = result_of(launcher, "contend", *own_flags, "--threads=2", "--iters=10")
    assert len(contend["rows"]) == 2 * 13 * 6, "two pairs, 13 sections, 6 rows"
    assert all(row["iter_us"] > 0 for row in contend["rows"])

    brief = ["--quick", "--sizes=64K", "--window=4", "--verify", "--pair-time=200ms"]
    bandwidth = result_of(launcher, "fabric-bw", *own_flags, "--pairs=stride", *brief)
    pairs = sorted((row["src_host"], row["dst_host"]) for row in bandwidth["rows"])
    assert pairs == list(permutations(site.names, 2)), pairs
    assert all(row["mb_per_s"] > 0 and row["latency_us"] > 0 for row in bandwidth["rows"])

    for meta in (contend["meta"], bandwidth["meta"]):
        assert meta["hosts"] == site.names and not meta["partial"], meta


def lose_a_rank(site: Cluster, launcher: Sequence[str]) -> None:
    """With no word from `fabric-run`, the survivors find a death out for themselves."""
    program = ["env", "FARSIDE_PEER_TIMEOUT=3s", path_of("soak"), "collectives", "--carry-on"]
    with soak([*launcher, *program]) as job:
        with job.fault("kill", 2, site.hosts[2]):
            assert job.launcher.wait(HANG_S) != 0
        assert set(job.events("carried_on")) == {0, 1, 3}
        assert all("rank 2 on a3" in event["error"] for event in job.events("failed").values())


def sizes_of(*command: str) -> list[int]:
    """The size of each job of `cycle` that the command runs."""
    return [json.loads(line)["ranks"] for line in run(*command).stdout.splitlines()]


def assert_stranded(launcher: Sequence[str], *advice: str) -> None:
    """Neither a command nor a plain program runs as a job of one rank."""
    for program in ("fabric-info", "cycle"):
        ended = run(*launcher, program, expect=None)
        assert ended.returncode != 0 and not ended.stdout, ended
        assert all(words in ended.stderr for words in advice), ended


def check_namespaces() -> None:
    with cluster() as site:
        exercise(site, [], site.flags())


def check_ssh() -> None:
    with cluster() as site, sshd(site):
        exercise(site, ["fabric-run", "--hosts", "a[1-4]"])
        lose_a_rank(site, ["fabric-run", "--hosts", "a[1-4]", "--keep-going"])


def check_mpich() -> None:
    with cluster() as site, sshd(site):
        ssh = ["-launcher", "ssh", "-launcher-exec", f"{SCRATCH_BIN}/ssh"]
        exercise(site, ["mpiexec.hydra", *ssh, "-hosts", ",".join(site.names)])

        # Only if the waiting rank gives up in the right way does mpiexec end the other.
        stuck = "[ $PMI_RANK = 1 ] && exec sleep 600; FARSIDE_START_TIMEOUT=500ms exec cycle"
        ended = run("mpiexec.hydra", "-n", "2", "sh", "-c", stuck, expect=None, timeout=HANG_S)
        assert ended.returncode != 0 and "not every rank arrived" in ended.stderr, ended


def check_open_mpi() -> None:
    with cluster() as site, sshd(site):
        exercise(site, ["mpirun.openmpi", "--allow-run-as-root", "--host", ",".join(site.names)])


def check_slurm() -> None:
    with cluster() as site, slurm(site):
        for protocol in ("pmi2", "pmix"):
            exercise(site, ["srun", "--nodes=4", f"--mpi={protocol}"])
        lose_a_rank(site, ["srun", "--nodes=4", "--mpi=pmi2"])

        for protocol in ("none", "cray_shasta"):
            srun = ["srun", f"--mpi={protocol}"]
            assert_stranded([*srun, "--nodes=2"], "one of 2 tasks", "srun --mpi=pmi2")
            assert sizes_of(*srun, "--ntasks=1", "cycle") == [1]
            assert sizes_of(*srun, "--ntasks=1", "env", "FARSIDE_RANKS=3", "cycle") == [3]
            on_one_node = [*srun, "--nodes=1", "--ntasks=2"]
            assert sizes_of(*on_one_node, "fabric-run", "-n", "3", "cycle") == [3, 3]
        assert sizes_of("salloc", "--nodes=2", "cycle") == [1]

        bare = run("salloc", "--nodes=2", "fabric-info", expect=2)
        assert "srun --mpi=pmi2 --ntasks-per-node=1" in bare.stderr, bare


def check_crays_variables() -> None:
    """Neither PALS nor ALPS is at hand, so their variables are set here. They give no size."""
    for name, advice in (("PALS_RANKID", "mpiexec --pmi=pmix"), ("ALPS_APP_PE", "fabric-run")):
        for rank in (0, 1):
            task = ["env", f"{name}={rank}"]
            assert_stranded(task, advice, "FARSIDE_RANKS=1")
            assert sizes_of(*task, "FARSIDE_RANKS=1", "cycle") == [1]
            assert sizes_of(*task, "FARSIDE_RANKS=3", "cycle") == [3]
            assert sizes_of(*task, "fabric-run", "-n", "3", "cycle") == [3]
            own_ranks = result_of([*task, "FARSIDE_RANKS=1"], "contend", "--ranks=2", "--iters=1")
            assert own_ranks["meta"]["ranks"] == 2, own_ranks["meta"]

    with cluster() as site, slurm(site):
        task = ["sh", "-c", "PALS_RANKID=$PMIX_RANK PMI_RANK=$PMIX_RANK exec cycle"]
        assert sizes_of("srun", "--nodes=4", "--mpi=pmix", *task) == [4]


def check_pmix_collections() -> None:
    """Only fences that a get follows collect, and they do not carry what has been read."""
    library = Path("trace_pmix.so").resolve()
    link = ["-Wl,--no-as-needed", "-l:libpmix.so.2", "-ldl"]
    run("cc", "-shared", "-fPIC", "-o", library, TRACE_PMIX, *link)

    def trace(*settings: str) -> list[list[str]]:
        program = ["env", f"FARSIDE_LIBPMIX={library}", *settings, "cycle", "--all"]
        lines = run("srun", "--nodes=4", "--mpi=pmix", *program).stderr.splitlines()
        return [line.split() for line in lines if line.startswith(("put ", "fence "))]

    with cluster() as site, slurm(site):
        calls, on_version_2 = trace(), trace("TRACE_VERSION=2.2.5")

    fences = [call[1:] for call in calls if call[0] == "fence"]
    # The last two end the start and the job.
    assert fences[-2:] == [["pmix.timeout"]] * 2, fences
    assert fences[:-2] == [["pmix.collect", "pmix.timeout"]] * (len(fences) - 2), fences
    assert [call[1:] for call in on_version_2 if call[0] == "fence"] == [it[:1] for it in fences]

    stored: dict[str, int] = {}
    carried: Counter[str] = Counter()
    for kind, *words in calls:
        if kind == "put":
            stored[words[0]] = int(words[1])
        elif "pmix.collect" in words:
            carried.update(key for key, size in stored.items() if size > 1)
    assert carried["farside.meet"] == carried["farside.survey"] == 2, carried
