//! Starting the ranks of a job, on this host or on several. `fabric-run` is a thin layer on this.
//!
//! ```
//! use farside::launch::Launch;
//!
//! let outcome = Launch::new("sh").args(["-c", "exit $PMI_RANK"]).ranks(2).run()?;
//! assert_eq!(outcome.failure().map(|failure| failure.rank()), Some(1));
//! assert_eq!(outcome.exit_code(), 1);
//! # Ok::<(), farside::Error>(())
//! ```

pub use farside_launch::{
    Bind, Failure, Hosts, Launch, Outcome, PipeEvent, PipedJob, cores, machine_cores, pin_thread,
    serve_if_agent,
};

/// Whether a launcher of any kind started this process as a rank. A rank's children are not ranks.
///
/// It is also true for one of several tasks that have no way to find each other, so that
/// starting the job reports that.
pub fn is_rank() -> bool {
    crate::bootstrap::is_rank()
}
