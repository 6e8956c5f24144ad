//! What one member has sent and handled for an object or a mailbox, for termination detection.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use farside_common::locked;

use crate::Error;

#[derive(Default)]
pub(crate) struct MessageCounts {
    /// The object's id.
    id: u64,
    sent: AtomicU64,
    handled: AtomicU64,
    /// How many clones of a mailbox hold items.
    unflushed: AtomicUsize,
    /// The first that no detection has reported.
    failure: Mutex<Option<Error>>,
}

impl MessageCounts {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn count_sent(&self) {
        self.sent.fetch_add(1, SeqCst);
    }

    pub fn count_handled(&self) {
        self.handled.fetch_add(1, SeqCst);
    }

    pub fn begun_and_ended(&self) -> [u64; 2] {
        [&self.sent, &self.handled].map(|it| it.load(SeqCst))
    }

    /// One more clone `holds_items`, or one fewer.
    pub fn count_clone(&self, holds_items: bool) {
        self.unflushed
            .fetch_add(if holds_items { 1 } else { usize::MAX }, SeqCst);
    }

    pub fn note_failure(&self, error: Error) {
        locked(&self.failure).get_or_insert(error);
    }

    /// What a detection must report if it ends now.
    pub(super) fn failure(&self) -> Option<Error> {
        let why = "a clone of the mailbox has items that are not sent; flush or drop it first";
        let unflushed = || (self.unflushed.load(SeqCst) > 0).then(|| Error::Invalid(why.into()));
        locked(&self.failure).clone().or_else(unflushed)
    }

    pub(super) fn clear_failure(&self) {
        *locked(&self.failure) = None;
    }
}
