//! What each launcher's variables lead to.

use farside_common::pmi::PmiLine;

use super::super::detect::LauncherKind;

const PMI: &str = "PMI_FD=5 PMI_RANK=1 PMI_SIZE=2";

/// Tasks that have no channel, and words of the advice that each must get.
const STRANDED: [(&str, &str); 21] = [
    (PMI, "leave that descriptor open"),
    (
        "PMI_FD=5 PMI_RANK=1 PMI_SIZE=2 SLURM_STEP_NUM_TASKS=2",
        "leave that descriptor open",
    ),
    (
        "PMI_FD=5 PMI_RANK=0 PMI_SIZE=1 PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2",
        "Unset it",
    ),
    ("PMI_FD=5 PMI_RANK=0 PMI_SIZE=1 PMIX_RANK=1", "Unset it"),
    ("PMI_PORT=x PMI_ID=0", "without -pmi-port"),
    (
        "OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=2",
        "Open MPI 2",
    ),
    ("MV2_COMM_WORLD_SIZE=2 PMI_SIZE=2", "mpiexec.hydra"),
    ("SLURM_STEP_NUM_TASKS=4", "srun --mpi=pmi2"),
    // `srun --mpi=cray_shasta`, in older and newer releases.
    ("SLURM_STEP_NUM_TASKS=2 PALS_RANKID=0", "srun --mpi=pmi2"),
    (
        "SLURM_STEP_NUM_TASKS=2 PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=2",
        "srun --mpi=pmi2",
    ),
    (
        "FLUX_URI=x FLUX_JOB_SIZE=2 PALS_RANKID=0 PMI_SIZE=2",
        "flux run -o pmi=simple",
    ),
    ("JSM_NAMESPACE_SIZE=2", "jsrun's PMIX_*"),
    ("PALS_RANKID=0", "mpiexec --pmi=pmix"),
    (
        "PALS_RANKID=0 PALS_LOCAL_SIZE=1 PMI_RANK=0",
        "mpiexec --pmi=pmix",
    ),
    ("PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=2", "mpiexec --pmi=pmix"),
    // The count of one is that of the shell from which PALS was run.
    ("PALS_RANKID=1 SLURM_STEP_NUM_TASKS=1", "mpiexec --pmi=pmix"),
    (
        "PALS_RANKID=0 PALS_LOCAL_SIZE=2 SLURM_STEP_NUM_TASKS=1",
        "mpiexec --pmi=pmix",
    ),
    ("PALS_RANKID=0 FARSIDE_RANKS=", "FARSIDE_RANKS=1"),
    ("ALPS_APP_PE=0", "fabric-run --hosts"),
    ("PMI_RANK=0", "neither PMI_FD nor PMIX_RANK"),
    ("PMI_SIZE=2", "neither PMI_FD nor PMIX_RANK"),
];

/// Of two settings of a variable, the first counts.
fn launcher(variables: &str, socket_open: bool, descendant: bool) -> LauncherKind {
    let variable = |name: &str| PmiLine(variables).field(name).map(String::from);
    LauncherKind::from_facts(variable, |_| socket_open, || descendant)
}

#[track_caller]
fn refusal(variables: &str, socket_open: bool) -> String {
    match launcher(variables, socket_open, false) {
        LauncherKind::Stranded(why) => why,
        other => panic!("{variables}: {other:?}"),
    }
}

#[test]
fn a_task_with_no_channel_gets_the_advice_for_its_launcher() {
    for (variables, advice) in STRANDED {
        let why = refusal(variables, false);
        assert!(why.contains(advice), "{variables}: {why}");
    }
    assert!(refusal("PMI_FD=5 PMI_RANK=2 PMI_SIZE=2", true).contains("valid PMI_RANK"));
}

#[test]
fn a_channel_is_used_whatever_else_is_inherited() {
    let (fd, rank, size) = (5, 1, 2);
    for (variables, _) in STRANDED {
        let found = launcher(&format!("{PMI} {variables}"), true, true);
        assert_eq!(found, LauncherKind::Pmi { fd, rank, size }, "{variables}");
        if !variables.contains("PMI_FD") {
            let found = launcher(&format!("PMIX_RANK=0 {variables}"), false, false);
            assert_eq!(found, LauncherKind::Pmix, "{variables}");
        }
    }
}

#[test]
fn the_child_of_a_rank_is_never_stranded() {
    for (variables, _) in STRANDED {
        assert_eq!(
            launcher(variables, false, true),
            LauncherKind::Alone,
            "{variables}"
        );
    }
}

#[test]
fn a_lone_task_and_the_shell_of_an_allocation_are_alone() {
    for variables in [
        "",
        "SLURM_NTASKS=8 SLURM_PROCID=0",
        "PBS_NODEFILE=x PALS_PMI=pmix",
        "FLUX_URI=x PALS_RANKID=0",
        "SLURM_STEP_NUM_TASKS=1",
        "SLURM_STEP_NUM_TASKS=1 PALS_RANKID=0",
        "FLUX_URI=x FLUX_JOB_SIZE=1 PALS_RANKID=0",
        "PALS_RANKID=0 PALS_LOCAL_SIZE=1 PMI_RANK=0 PMI_SIZE=1",
        "PMI_FD=5 PMI_RANK=0 PMI_SIZE=1",
        "JSM_NAMESPACE_SIZE=1",
    ] {
        assert_eq!(
            launcher(variables, false, false),
            LauncherKind::Alone,
            "{variables}"
        );
    }
}

#[test]
fn a_number_of_ranks_is_obeyed_unless_the_launcher_counts_several_tasks() {
    for variables in [
        "PALS_RANKID=0 FARSIDE_RANKS=1",
        "ALPS_APP_PE=3 FARSIDE_RANKS=4",
    ] {
        assert_eq!(
            launcher(variables, false, false),
            LauncherKind::Alone,
            "{variables}"
        );
    }
    assert!(refusal("SLURM_STEP_NUM_TASKS=2 FARSIDE_RANKS=4", false).contains("one of 2 tasks"));
}
