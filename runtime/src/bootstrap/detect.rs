//! Works out from the environment what started this process.

use std::os::fd::RawFd;

use crate::os::inherit;

/// Variables in which launchers state the number of tasks, and what to do about each.
/// `SLURM_NTASKS` is absent on purpose: it is also set in a batch script, outside any step.
const TASK_COUNTS: [(&str, &str); 5] = [
    (
        "PMI_SIZE",
        "PMI_FD names no open socket; a wrapper script must leave that descriptor open",
    ),
    (
        "OMPI_COMM_WORLD_SIZE",
        "this mpirun does not serve PMIx; use Open MPI 2 or later, or fabric-run",
    ),
    (
        "SLURM_STEP_NUM_TASKS",
        "use `srun --mpi=pmi2` or `srun --mpi=pmix`",
    ),
    ("FLUX_JOB_SIZE", "use `flux run -o pmi=simple`"),
    ("MV2_COMM_WORLD_SIZE", "use mpiexec.hydra or fabric-run"),
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum LauncherKind {
    /// No launcher, or only one that started an ancestor.
    Alone,
    Pmi {
        fd: RawFd,
        rank: usize,
        size: usize,
    },
    Pmix,
    /// One of several tasks that cannot find each other, and why.
    Stranded(String),
}

impl LauncherKind {
    pub(crate) fn detect() -> Self {
        Self::from_facts(
            |name| std::env::var(name).ok(),
            inherit::is_inherited_socket,
            inherit::descends_from_rank,
        )
    }

    pub(crate) fn from_facts(
        variable: impl Fn(&str) -> Option<String>,
        is_inherited_socket: impl Fn(RawFd) -> bool,
        descends_from_rank: impl Fn() -> bool,
    ) -> Self {
        let number = |name| variable(name)?.trim().parse::<usize>().ok();
        let fd = number("PMI_FD").and_then(|fd| RawFd::try_from(fd).ok());
        if let Some(fd) = fd.filter(|&fd| is_inherited_socket(fd)) {
            return match (number("PMI_RANK"), number("PMI_SIZE")) {
                (Some(rank), Some(size)) if rank < size => Self::Pmi { fd, rank, size },
                _ => Self::Stranded(
                    "the launcher set PMI_FD without a valid PMI_RANK and PMI_SIZE".into(),
                ),
            };
        }
        let several = TASK_COUNTS.iter().find_map(|&(name, advice)| {
            let count = number(name).filter(|&count| count > 1)?;
            Some(format!(
                "this is one of {count} tasks ({name}), but they cannot find each other: {advice}"
            ))
        });
        let launcher = if variable("PMIX_RANK").is_some() && fd.is_none() {
            Self::Pmix
        } else if variable("PMI_PORT").is_some() {
            Self::Stranded(
                "the launcher offers PMI on a port, but Farside needs PMI_FD or PMIx; \
                 run mpiexec without -pmi-port"
                    .into(),
            )
        } else if let Some(why) = several {
            Self::Stranded(why)
        } else {
            return Self::Alone;
        };
        if descends_from_rank() {
            return Self::Alone;
        }
        launcher
    }
}
