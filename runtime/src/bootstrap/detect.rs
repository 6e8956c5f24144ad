//! Works out from the environment what started this process.

use std::os::fd::RawFd;

use farside_common::variables::RANKS_VARIABLE;

use crate::os::inherit;

const CLOSED_SOCKET: &str = "PMI_FD names no open socket; a wrapper script must leave that \
    descriptor open. Unset it if it is left from an outer launcher";
const NO_CHANNEL: &str =
    "the launcher set neither PMI_FD nor PMIX_RANK; have it serve PMI-1 or PMIx, or use fabric-run";

/// How a launcher marks its tasks, and what to do if it gave them no channel.
struct TaskMarks {
    /// The variable with the task's number, for a launcher that may not state the count.
    rank: Option<&'static str>,
    count: &'static str,
    advice: &'static str,
}

impl TaskMarks {
    const fn counted(count: &'static str, advice: &'static str) -> Self {
        let rank = None;
        Self {
            rank,
            count,
            advice,
        }
    }

    const fn numbered(rank: &'static str, advice: &'static str) -> Self {
        let (rank, count) = (Some(rank), "PMI_SIZE");
        Self {
            rank,
            count,
            advice,
        }
    }
}

/// The first that fits gives the advice. So a launcher comes before those that it may run under,
/// and before those that it imitates: Slurm and Flux set PALS's variables for Cray's MPI.
/// `SLURM_NTASKS` and `SLURM_PROCID` are absent on purpose: a batch script has them too.
const LAUNCHERS: [TaskMarks; 9] = [
    TaskMarks::counted(
        "OMPI_COMM_WORLD_SIZE",
        "this mpirun does not serve PMIx; use Open MPI 2 or later, or fabric-run",
    ),
    TaskMarks::counted("MV2_COMM_WORLD_SIZE", "use mpiexec.hydra or fabric-run"),
    TaskMarks::counted("FLUX_JOB_SIZE", "use `flux run -o pmi=simple`"),
    TaskMarks::counted(
        "SLURM_STEP_NUM_TASKS",
        "use `srun --mpi=pmi2` or `srun --mpi=pmix`",
    ),
    TaskMarks::counted(
        "JSM_NAMESPACE_SIZE",
        "jsrun's PMIX_* variables are missing; a wrapper script or container must pass them on",
    ),
    TaskMarks::numbered(
        "PALS_RANKID",
        "use `mpiexec --pmi=pmix` or `aprun --pmi=pmix`",
    ),
    TaskMarks::numbered(
        "ALPS_APP_PE",
        "use `aprun --pmi=pmix` or, if this aprun has no such flag, `fabric-run --hosts`",
    ),
    TaskMarks::numbered("PMI_RANK", NO_CHANNEL),
    TaskMarks::counted("PMI_SIZE", NO_CHANNEL),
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
    /// A task that cannot find the others, and why.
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
        let launcher = if variable("PMIX_RANK").is_some() && fd.is_none() {
            Self::Pmix
        } else if variable("PMI_PORT").is_some() {
            Self::Stranded(
                "the launcher offers PMI on a port, but Farside needs PMI_FD or PMIx; \
                 run mpiexec without -pmi-port"
                    .into(),
            )
        } else if let Some(why) = why_stranded(&variable) {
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

/// Why a process that has no channel must not run as a job of its own.
fn why_stranded(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let number = |name| variable(name)?.trim().parse::<usize>().ok();
    let is_set = |name| variable(name).is_some_and(|value| !value.is_empty());
    let exceeds = |name, limit| number(name).is_some_and(|value| value > limit);
    let lost_socket = is_set("PMI_FD") && (exceeds("PMI_SIZE", 1) || is_set("PMIX_RANK"));
    let advice = |it: &TaskMarks| {
        if lost_socket {
            CLOSED_SOCKET
        } else {
            it.advice
        }
    };
    let mut present = LAUNCHERS.iter().filter(|it| it.rank.is_none_or(is_set));

    if let Some(it) = present.clone().find(|it| exceeds(it.count, 1)) {
        let (count, name, advice) = (number(it.count)?, it.count, advice(it));
        return Some(format!(
            "this is one of {count} tasks ({name}), but they cannot find each other: {advice}"
        ));
    }
    let mut ranks = LAUNCHERS
        .iter()
        .filter_map(|it| it.rank)
        .chain(["PMIX_RANK"]);
    let has_others = exceeds("PALS_LOCAL_SIZE", 1) || ranks.any(|name| exceeds(name, 0));
    let is_only_task = LAUNCHERS.iter().any(|it| number(it.count) == Some(1));
    // Older releases of Flux leave PALS's variables in the shell of an allocation.
    let is_flux_shell = is_set("FLUX_URI") && !is_set("FLUX_JOB_SIZE");
    if is_set(RANKS_VARIABLE) || !has_others && (is_only_task || is_flux_shell) {
        return None;
    }
    let (name, it) = present.find_map(|it| Some((it.rank?, it)))?;
    Some(format!(
        "a launcher started this task ({name} is set), but it cannot find any others: {}. \
         {RANKS_VARIABLE}=1 runs it as a job of its own",
        advice(it)
    ))
}
