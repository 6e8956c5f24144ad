"""fabric-mix across hosts: a real slowdown on a shared link, Slurm, and an MPI aggressor."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hosts import Cluster, cluster
from sandbox import processes, run, until
from services import slurm, sshd

VICTIM = "./wrappers/ardc_b.py,-msgsize 32768 -iter 10 -warmup 2,1,0,"
INCAST = "./wrappers/inc_nb.py,-msgsize 131072 -endl,0,0,f"
IDLE = "./wrappers/null_dummy.py,,0,0,f"
IN_NAMESPACES = ["--launch-with", "ip netns exec {host}"]


@contextmanager
def shared_link(site: Cluster) -> Iterator[None]:
    """Moves the second half of the hosts to a switch of their own, behind a 20 Mbit/s link."""
    run("ip", "link", "add", "far", "up", "type", "bridge")
    run(
        "ip",
        "link",
        "add",
        "to-near",
        "up",
        "master",
        "far",
        "type",
        "veth",
        "peer",
        "name",
        "to-far",
    )
    run("ip", "link", "set", "to-far", "up", "master", "switch-a")
    for host in site.hosts[len(site.hosts) // 2 :]:
        run("ip", "link", "set", host.port, "master", "far")
    for end in ("to-near", "to-far"):
        shape = ["tbf", "rate", "20mbit", "burst", "8kb", "limit", "1mb"]
        run("tc", "qdisc", "add", "dev", end, "root", *shape)
    try:
        yield
    finally:
        run("ip", "link", "delete", "to-near")
        run("ip", "link", "delete", "far")


def write_mix(name: str, *lines: str) -> str:
    Path(name).write_text("\n".join([",", *lines]))
    return name


def rows_of(*command: str) -> list[dict[str, Any]]:
    done = run(*command, "--json", "-")
    assert "warning" not in done.stderr, done.stderr
    return list(json.loads(done.stdout)["rows"])


def hosts_of(row: dict[str, Any], app: int) -> list[str]:
    return Path(row["path"], f"hostnames_{app}").read_text().split()


def slowdown_of(row: dict[str, Any]) -> float:
    slowdown = row["slowdown"]
    print(
        f"  mode {row['allocation']}, beside {row['aggressor']}: {row['mean'] * 1e3:.1f} ms, "
        f"slowdown {slowdown['ratio']:.2f} ({slowdown['low']:.2f} to {slowdown['high']:.2f})"
    )
    return float(slowdown["ratio"])


def build_mpi_aggressor() -> str:
    source = Path(__file__).with_name("mpi_aggressor.c")
    run("mpicc.openmpi", "-o", "aggressor", source)
    # Ranks that were started without MPI's launcher would each count 1, and never be ready.
    Path("mpi.toml").write_text(
        "command = '{dir}/aggressor'\nready = '^2 ranks are sending'\n"
        "[env]\nOMPI_MCA_pml = 'ob1'\nOMPI_MCA_btl = 'tcp,self'\nOMPI_MCA_mpi_yield_when_idle = 1\n"
    )
    return write_mix("beside-mpi", VICTIM, "mpi.toml,262144,0,0,f")


def assert_no_rank_left() -> None:
    # An ssh session would never hear of its client's end if the network went first.
    names = ("aggressor", "fabric-", "orted", "@notty")
    for _ in until("the ranks to end", 10):
        if not any(name in it for it in processes().values() for name in names):
            break


def check_shared_link() -> None:
    """The link, not the processor, sets these times, so they hold on a busy machine."""
    # The victim has a node on either side of the link. Four senders cross it to the incast's root.
    Path("nodes").write_text("a1,a2\na3,a4 slots=4\n")
    Path("suite").write_text(
        write_mix("idle", VICTIM, IDLE) + "\n" + write_mix("incast", VICTIM, INCAST)
    )
    flags = ["-am", "c", "-mn", "3", "-mx", "3", "--baseline", *IN_NAMESPACES]
    with cluster() as site, shared_link(site):
        alone, idle, incast = rows_of("fabric-mix", "suite", "suite", "nodes", *flags)
    assert alone["aggressor"] is None and hosts_of(alone, 0) == ["a1", "a3"], alone
    assert hosts_of(incast, 1) == ["a2", *["a4"] * 4], incast
    assert 0.6 < slowdown_of(idle) < 1.5, idle
    assert slowdown_of(incast) > 2 and incast["slowdown"]["low"] > 1, incast


def check_mpi_aggressor() -> None:
    Path("nodes").write_text("a[1-4]")
    mpirun = "mpirun = 'mpirun.openmpi --allow-run-as-root'"
    Path("site.toml").write_text(f"launcher = 'ssh'\n{mpirun}")
    flags = ["-am", "i", "-mn", "2", "-mx", "2", "--baseline", "--system", "site.toml"]
    with cluster() as site, sshd(site), shared_link(site):
        _, victim = rows_of("fabric-mix", "run", build_mpi_aggressor(), "nodes", *flags)
        # A fair share of the link would halve the victim's rate.
        assert slowdown_of(victim) > 1.4, victim
        assert_no_rank_left()


def check_mpirun_profiles() -> None:
    Path("nodes").write_text("a[1-4]")
    mix = write_mix("under-mpirun", VICTIM, "incast,-endl -bpause 0.001,1,0,f")
    with cluster() as site, sshd(site):
        for mpirun in ("mpirun.openmpi --allow-run-as-root", "mpiexec.hydra -launcher-exec ssh"):
            Path("site.toml").write_text(f"launcher = 'mpirun'\nmpirun = '{mpirun}'")
            flags = ["-mx", "1", "--system", "site.toml"]
            victim, aggressor = rows_of("fabric-mix", "run", mix, "nodes", *flags)
            assert victim["samples"] == 10 and aggressor["samples"] > 0, (victim, aggressor)
            assert_no_rank_left()


def check_slurm() -> None:
    # A collected aggressor has samples only if its stop signal got through srun.
    mix = write_mix("under-slurm", VICTIM, "incast,-msgsize 1024 -endl -bpause 0.001,1,0,f")
    Path("pmix.toml").write_text("launcher = 'slurm'\nflags = '--mpi=pmix'")
    allocated = ["salloc", "--nodes=4", "--exclusive", "fabric-mix", "run"]
    with cluster() as site, slurm(site):
        # As Blink's job scripts call run.sh.
        Path("suite").write_text(mix)
        script = "fabric-mix suite suite auto -n $SLURM_NNODES -sp 50:50 -am i --ppn 2 -mx 2"
        job = ["--nodes=4", "--ntasks-per-node=2", "--exclusive", "--output=job.log"]
        run("sbatch", *job, "--wrap", f"{script} -ro +file --json job.json; touch ended")
        for _ in until("the batch job", 90):
            if Path("ended").exists():
                break
        assert Path("job.json").exists(), Path("job.log").read_text()
        victim, aggressor = json.loads(Path("job.json").read_text())["rows"]
        assert hosts_of(victim, 0) == ["a1", "a3"], victim
        assert (victim["system"], victim["samples"]) == ("slurm", 20), victim
        assert aggressor["runs"] == 2, aggressor
        used = json.loads(Path(victim["path"], "case.json").read_text())["case"]["network"]
        assert sorted(used["interfaces"]) == site.names, used

        # Each application has one host twice, and shares it with the other.
        Path("crowded").write_text("a1\na1\na2\na2\na3\na1")
        (victim, _) = rows_of(*allocated, mix, "crowded", "-mx", "1")
        assert victim["samples"] == 10, victim

        (victim,) = rows_of(
            *allocated, build_mpi_aggressor(), "auto", "-mx", "1", "--system=pmix.toml"
        )
        assert (victim["aggressor"], victim["samples"]) == ("mpi", 10), victim
        assert_no_rank_left()
