//! What the members of a collective send each other.

use serde::{Deserialize, Serialize};

use crate::{Error, error};

/// Names one collective throughout the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key {
    pub team: u64,
    pub sequence: u64,
}

/// Tells apart the messages that one member sends another in one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag {
    pub step: u32,
    pub piece: u32,
}

impl Tag {
    /// The collective has failed; the data is an [`Abort`].
    pub const ABORT: Self = Self::whole(u32::MAX);
    /// The sender entered another collective; the data describes it.
    pub const MISMATCH: Self = Self::whole(u32::MAX - 1);

    pub const fn whole(step: u32) -> Self {
        Self { step, piece: 0 }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub key: Key,
    /// Of the sender's signature.
    pub fingerprint: u64,
    pub tag: Tag,
}

impl Envelope {
    pub fn encode(self) -> [u64; 4] {
        let tag = u64::from(self.tag.step) << 32 | u64::from(self.tag.piece);
        [self.key.team, self.key.sequence, self.fingerprint, tag]
    }

    pub fn decode([team, sequence, fingerprint, tag]: [u64; 4]) -> Self {
        let (step, piece) = ((tag >> 32) as u32, tag as u32);
        Self {
            key: Key { team, sequence },
            fingerprint,
            tag: Tag { step, piece },
        }
    }
}

/// An error on its way to the other members. Each triple is a rank, a name and a cause.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Abort {
    Lost(usize, String, String),
    Unreachable(usize, String, String),
    Handler(usize, String, String),
    Mismatch(String),
}

impl Abort {
    /// `reporter` is the rank that met `error`.
    pub fn new(error: &Error, reporter: usize) -> Self {
        match error.clone() {
            Error::Lost {
                rank, host, cause, ..
            } => Self::Lost(rank, host, cause),
            Error::Unreachable {
                rank, host, cause, ..
            } => Self::Unreachable(rank, host, cause),
            Error::Handler {
                rank, name, cause, ..
            } => Self::Handler(rank, name, cause),
            Error::Mismatch(text) => Self::Mismatch(text),
            other => Self::Mismatch(format!(
                "rank {reporter} could not take part in the collective: {other}"
            )),
        }
    }

    pub fn encode(error: &Error, reporter: usize) -> Vec<u8> {
        let abort = Self::new(error, reporter);
        postcard::to_stdvec(&abort).expect("numbers and strings always serialise")
    }

    pub fn decode(data: &[u8], job_size: usize) -> Option<Error> {
        postcard::from_bytes::<Self>(data)
            .ok()?
            .into_error(job_size)
    }

    /// `None` if it names a rank that is not in the job.
    pub fn into_error(self, job_size: usize) -> Option<Error> {
        let (rank, error) = match self {
            Self::Lost(rank, host, cause) => (rank, error::lost(rank, host, cause)),
            Self::Unreachable(rank, host, cause) => (rank, error::unreachable(rank, host, cause)),
            Self::Handler(rank, name, cause) => (rank, error::handler(rank, name, cause)),
            Self::Mismatch(text) => return Some(Error::Mismatch(text)),
        };
        (rank < job_size).then_some(error)
    }
}

/// Condenses words into one. Unlike the standard hashers, it is the same in every build.
#[inline(always)]
pub(crate) fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    words.into_iter().fold(ODD, |state, word| {
        let state = (state ^ word).wrapping_mul(ODD);
        let state = (state ^ state >> 32).wrapping_mul(ODD);
        state ^ state >> 29
    })
}
