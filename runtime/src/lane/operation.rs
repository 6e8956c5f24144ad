//! What a request is for: enough to account for its memory, and to name it in a stall report.

use std::panic::Location;

/// The line of the program that started something.
pub(crate) type Site = &'static Location<'static>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
    /// A Short, Medium or Long request.
    Request,
    /// A Long reply.
    Reply,
    Call,
    OneWay,
    Put,
    Get,
    Atomic,
    /// A wait for room on a connection.
    Room,
    /// A collective, or a wait for a word. Whoever holds its promise describes it.
    Promised,
}

#[derive(Clone, Copy)]
pub(crate) struct OperationInfo {
    pub verb: Verb,
    /// For a message.
    pub handler: u16,
    /// The data that the runtime holds for it.
    pub bytes: usize,
    /// This rank's ids of the segments that it uses, or 0. See also [`Self::for_object`].
    pub regions: [u64; 2],
    pub site: Site,
}

impl OperationInfo {
    #[inline(always)]
    #[track_caller]
    pub fn new(verb: Verb, bytes: usize) -> Self {
        Self {
            verb,
            handler: 0,
            bytes,
            regions: [0; 2],
            site: Location::caller(),
        }
    }

    #[inline(always)]
    pub fn for_handler(self, handler: u16) -> Self {
        Self { handler, ..self }
    }

    /// A message for an object uses no segment, so the object's id takes that place.
    pub fn for_object(self, id: u64) -> Self {
        self.on([u64::MAX, id])
    }

    pub fn object(&self) -> Option<u64> {
        (self.regions[0] == u64::MAX).then_some(self.regions[1])
    }

    #[inline(always)]
    pub fn on(self, regions: [u64; 2]) -> Self {
        Self { regions, ..self }
    }
}
