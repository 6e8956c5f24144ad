//! What the launcher and a host say to each other: over channels on the launcher's own host,
//! and as frames on an agent's standard input and output elsewhere.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::outcome::Ending;

/// An agent's first line. Whatever a login script prints before it is skipped.
pub(super) const GREETING: &str = "farside-agent ";
/// Follows the greeting. The last number changes with the types below.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/6");
pub(super) const HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);
/// How long ranks have to say what they wait for.
pub(super) const ANSWER_WAIT: Duration = Duration::from_secs(2);
const MAX_FRAME: usize = 64 << 20;

/// From the launcher to a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum HostOrder {
    Start(Box<HostPlan>),
    /// A line for a rank's PMI socket.
    Answer(usize, String),
    /// This rank has died, and how.
    Death(usize, String),
    /// This rank, whose death comes next, had entered this agreement. Without one it may have any.
    Voted(usize, Option<u64>),
    Signal(i32),
    /// A signal for only the processes that handle it.
    PassOn(i32),
    /// Asks every rank what it waits for, under a serial number.
    AskWaits(u64),
    /// For a rank's standard input. Empty at its end.
    Input(usize, Vec<u8>),
    /// This many bytes of the host's output have been written, so it may send as many again.
    Printed(usize),
    Heartbeat,
}

/// From a host to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum HostReport {
    /// With an identifier of the machine.
    Ready(String),
    /// Why the host cannot start its ranks.
    HostFault(String),
    /// The same, where a program or directory of the plan is at fault.
    PlanFault(String),
    /// A line from a rank's PMI socket.
    Request(usize, String),
    /// What this rank wrote.
    Output(usize, OutputStream, Vec<u8>),
    /// Rank 0 has room for more input.
    InputTaken,
    /// Whether a signal has now stopped this rank.
    Paused(usize, bool),
    /// A rank, and the first peer that it knew to be unreachable. It comes before its end.
    Unreachable(usize, usize),
    /// A rank, and an agreement that it has entered. It comes before its end.
    Votes(usize, u64),
    /// A rank, the serial number that it was asked under, and what it waits for.
    Waits(usize, u64, Vec<String>),
    Ended(usize, Ending),
    /// Every rank has ended, and all their output has been sent.
    Done,
    Heartbeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum OutputStream {
    Out,
    Err,
}

/// What one host is to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct HostPlan {
    pub(super) programs: Vec<Program>,
    pub(super) variables: Vec<(OsString, OsString)>,
    pub(super) host_name: Option<String>,
    pub(super) size: usize,
    pub(super) ranks: Vec<RankSpec>,
    /// How many ranks share this machine's cores, or `None` to leave them unbound.
    pub(super) sharing_cores: Option<usize>,
    pub(super) input: InputMode,
    pub(super) terminal: Option<Terminal>,
    /// How long either side may be silent before the other gives it up.
    pub(super) peer_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Program {
    pub(super) name: OsString,
    /// Where the launcher's PATH has it. A login through ssh often has a shorter PATH.
    pub(super) path: Option<OsString>,
    pub(super) args: Vec<OsString>,
    pub(super) directory: Option<OsString>,
    /// On top of the plan's.
    pub(super) variables: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct RankSpec {
    pub(super) rank: usize,
    /// An index into the plan's programs.
    pub(super) program: usize,
    pub(super) index_on_machine: usize,
}

/// Where rank 0's standard input comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum InputMode {
    #[default]
    Nothing,
    Inherited,
    Forwarded,
    /// From the launching program, as every other rank's then does.
    Piped,
}

/// Which of the launcher's outputs are a terminal, as rank 0's then are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Terminal {
    pub(super) size: (u16, u16),
    pub(super) stdout: bool,
    pub(super) stderr: bool,
}

pub(super) fn write_frame(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    to.write_all(&frame)?;
    to.flush()
}

pub(super) fn read_frame<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    from.read_exact(&mut len)?;
    let len = u32::from_le_bytes(len) as usize;
    if len > MAX_FRAME {
        return Err(io::Error::other("a message is too long"));
    }
    let mut frame = vec![0; len];
    from.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
