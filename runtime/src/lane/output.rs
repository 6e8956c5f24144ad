//! What a request ends with.

use std::any::Any;
use std::sync::Arc;

use crate::memory::{Buffer, Span};
use crate::{Error, Result};

/// What a request yields. Gets fill theirs in while they are in flight.
pub(crate) enum Output {
    Nothing,
    Word([u8; 8]),
    Buffer(Arc<dyn Buffer>),
    Bytes(Vec<u8>),
    Value(Box<dyn Any + Send>),
    /// It has failed, and gives back a buffer that it took.
    Salvaged(Box<Salvage>),
}

/// An error, perhaps with the buffer that the failed operation took.
pub(crate) struct Salvage {
    pub error: Error,
    pub buffer: Option<Box<dyn Any + Send>>,
}

impl Salvage {
    pub fn new(error: Error, buffer: impl Any + Send) -> Self {
        let buffer = Some(Box::new(buffer) as _);
        Self { error, buffer }
    }
}

impl From<Error> for Salvage {
    fn from(error: Error) -> Self {
        Self {
            error,
            buffer: None,
        }
    }
}

/// Takes a request's result in place of a handle, with no lock held.
pub(crate) type Continuation = Box<dyn FnOnce(Result<Output>) + Send>;

impl Output {
    /// For a request that was started with a word.
    #[inline]
    pub fn word(&self) -> [u8; 8] {
        match self {
            Self::Word(word) => *word,
            _ => unreachable!("a response never changes a word into something else"),
        }
    }

    /// A call's answer.
    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes,
            _ => Vec::new(),
        }
    }

    /// Where data from the peer goes.
    #[inline]
    pub(super) fn span(&mut self) -> Option<Span<'_>> {
        match self {
            Self::Word(word) => Some(Span::from(&mut word[..])),
            Self::Buffer(buffer) => Some(Span::of(&**buffer)),
            _ => None,
        }
    }
}
