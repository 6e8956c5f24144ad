"""OpenSHMEM programs under every launcher, with two PEs on each of two hosts."""

from c_programs import exercise
from hosts import cluster
from sandbox import SCRATCH_BIN
from services import slurm, sshd


def check_fabric_run_and_mpirun() -> None:
    with cluster(2) as site, sshd(site):
        hosts = ",".join(f"{name}:2" for name in site.names)
        exercise(["fabric-run", "--hosts", hosts], 4, 2)
        exercise(["mpirun.openmpi", "--allow-run-as-root", "--host", hosts], 4, 2)
        ssh = ["-launcher", "ssh", "-launcher-exec", f"{SCRATCH_BIN}/ssh"]
        exercise(["mpiexec.hydra", *ssh, "-hosts", hosts], 4, 2)


def check_srun() -> None:
    with cluster(2) as site, slurm(site):
        for protocol in ("pmi2", "pmix"):
            exercise(["srun", "--nodes=2", "--ntasks=4", "--overcommit", f"--mpi={protocol}"], 4, 2)
