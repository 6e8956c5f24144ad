//! The one error type of the library.
//!
//! Other crates build its `non_exhaustive` variants through the functions here. As methods they
//! would be public API of `farside`.

/// The result of a Farside call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or an operation failed.
///
/// `Debug` gives the same text as `Display`, since that is what `main` and `unwrap` print.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a `FARSIDE_*` variable or a host list cannot be used.
    #[error("{0}")]
    Setting(String),
    /// The ranks could not be started, or the launcher stopped answering.
    #[error("{0}")]
    Launch(String),
    /// libfabric, a provider or an interface is missing, or refused a call.
    #[error("{0}")]
    Network(String),
    /// The operating system refused a call, such as one for memory.
    #[error("{0}")]
    System(String),
    /// The arguments of a call contradict each other, or name a handler that is not registered.
    #[error("{0}")]
    Invalid(String),
    /// Ranks disagree: on their handlers, their version, or the collective that comes next.
    #[error("{0}")]
    Mismatch(String),
    /// A value could not be serialised or deserialised.
    #[error("{0}")]
    Encoding(String),
    /// The rank is not in the job or team.
    #[error("there is no rank {rank} among {size} ranks")]
    #[non_exhaustive]
    NoSuchRank {
        /// The rank asked for.
        rank: usize,
        /// How many there are.
        size: usize,
    },
    /// An access does not fit in its segment or array.
    #[error("{count} elements at offset {offset} do not fit in a segment or array of {len}")]
    #[non_exhaustive]
    OutOfRange {
        /// The first element asked for.
        offset: usize,
        /// How many elements were asked for.
        count: usize,
        /// How many the segment has.
        len: usize,
    },
    /// A message is past a stated limit.
    #[error("{what}: {size} is over the limit of {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// How much was given.
        size: usize,
        /// How much is allowed.
        limit: usize,
    },
    /// A plain handler tried to start an operation or to wait.
    #[error("a plain handler may only reply; use an async handler to start operations or wait")]
    InHandler,
    /// Too much is queued for a rank, and the operation was tested or dropped. Nothing was sent.
    #[error("the queue for rank {rank} is full; wait for room with `Job::ready`")]
    #[non_exhaustive]
    Full {
        /// The destination.
        rank: usize,
    },
    /// Ranks dropped so many handles, while their queues did not move, that operations were lost.
    #[error(
        "{count} operations were discarded, as their handles were dropped with 1 GiB queued \
         already; wait for some handles, or for room with `Job::ready`"
    )]
    #[non_exhaustive]
    Discarded {
        /// How many, on all ranks together.
        count: u64,
    },
    /// A handler panicked, or could not read its argument.
    #[error("handler `{name}` failed on rank {rank}: {cause}")]
    #[non_exhaustive]
    Handler {
        /// Where it ran.
        rank: usize,
        /// The name it was registered under.
        name: String,
        /// The panic message or other reason.
        cause: String,
    },
    /// A rank has died. It stays lost.
    #[error("rank {rank} on {host} is lost: {cause}")]
    #[non_exhaustive]
    Lost {
        /// The dead rank.
        rank: usize,
        /// Its host.
        host: String,
        /// How it died.
        cause: String,
    },
    /// A rank does not answer: its link is cut, or it is frozen. Others may still reach it.
    #[error("rank {rank} on {host} is unreachable: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The silent rank.
        rank: usize,
        /// Its host.
        host: String,
        /// Which rank noticed, how, and the addresses of both.
        cause: String,
    },
    /// A team has shrunk without this rank, or too few of its members can reach each other.
    #[error("{0}")]
    LeftOut(String),
    /// The segment, object or mailbox has been released.
    #[error("the segment, object or mailbox has been released")]
    Released,
    /// The job has finished.
    #[error("the job has finished")]
    Finished,
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// The rank that is lost or unreachable, if that is what went wrong.
    pub fn failed_rank(&self) -> Option<usize> {
        match self {
            Self::Lost { rank, .. } | Self::Unreachable { rank, .. } => Some(*rank),
            _ => None,
        }
    }
}

/// An [`Error::NoSuchRank`].
pub fn no_such_rank(rank: usize, size: usize) -> Error {
    Error::NoSuchRank { rank, size }
}

/// An [`Error::OutOfRange`].
pub fn out_of_range(offset: usize, count: usize, len: usize) -> Error {
    Error::OutOfRange { offset, count, len }
}

/// An [`Error::Full`].
pub fn full(rank: usize) -> Error {
    Error::Full { rank }
}

/// An [`Error::Discarded`].
pub fn discarded(count: u64) -> Error {
    Error::Discarded { count }
}

/// An [`Error::Handler`].
pub fn handler(rank: usize, name: String, cause: String) -> Error {
    Error::Handler { rank, name, cause }
}

/// An [`Error::Lost`].
pub fn lost(rank: usize, host: String, cause: String) -> Error {
    Error::Lost { rank, host, cause }
}

/// An [`Error::Unreachable`].
pub fn unreachable(rank: usize, host: String, cause: String) -> Error {
    Error::Unreachable { rank, host, cause }
}

/// Gives [`Error::TooLarge`] if `size` is over `limit`.
#[inline]
pub fn check_size(what: &'static str, size: usize, limit: usize) -> Result<()> {
    if size > limit {
        return Err(Error::TooLarge { what, size, limit });
    }
    Ok(())
}

/// For `map_err`: the operating system refused to do `action`.
pub fn system<E: std::fmt::Display>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| with_near_limit(Error::System(format!("cannot {action}: {cause}")))
}

/// Adds a resource limit that is near to an error of the system or the network.
pub fn with_near_limit(mut error: Error) -> Error {
    if let Error::System(text) | Error::Network(text) = &mut error
        && let Some(limit) = crate::limits::near(text)
    {
        *text += &format!("; this process {limit}");
    }
    error
}
