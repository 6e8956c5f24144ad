//! A connection's deferred operations: those that found no room in its send queue or its window.
//!
//! Each is kept whole, apart from the others, so that it can still be withdrawn.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use super::{Token, Transfer};
use crate::memory::Source;
use crate::protocol::wire::{Label, Outgoing};

/// What an operation does besides queueing records.
pub(super) enum Effect {
    Transfer(Transfer),
    /// Writes the data of a put with notification into a local peer's memory.
    Store(Box<dyn FnOnce() + Send>),
}

/// Why an operation is deferred.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deferral {
    /// The connection's queue is full, which `Op::test` reports.
    Full,
    /// Earlier ones are, or its window is closed.
    Behind,
    /// Dropped operations are at their limit, and a drop must be able to discard this one.
    AtLimit,
}

pub(super) struct Deferred {
    pub deferral: Deferral,
    /// `None` until all its parts have been added.
    pub token: Option<Token>,
    pub effects: Vec<Effect>,
    pub records: Vec<u8>,
    /// The bytes of `records` that are in the send queue already.
    pub released: usize,
    /// What it charges to the window for tasks.
    pub weight: usize,
    /// Its request ends when its last record has a credit.
    pub awaits_credit: bool,
    /// What it would add to the connection's queued bytes.
    bytes: usize,
}

/// Names a deferred operation. Those for async handlers have odd numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BacklogKey(NonZeroU64);

impl BacklogKey {
    fn queue(self) -> usize {
        self.0.get() as usize % 2
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Messages for async handlers are apart, so that the others can pass them.
    queues: [BTreeMap<BacklogKey, Deferred>; 2],
    /// By queue.
    bytes: [usize; 2],
    added: u64,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has(false) && !self.has(true)
    }

    #[inline]
    pub fn has(&self, tasks: bool) -> bool {
        !self.queues[usize::from(tasks)].is_empty()
    }

    pub fn bytes(&self, tasks: bool) -> usize {
        self.bytes[usize::from(tasks)]
    }

    pub fn open(&mut self, deferral: Deferral, is_task: bool) -> BacklogKey {
        self.added += 2;
        let key = BacklogKey(NonZeroU64::MIN.saturating_add(self.added + u64::from(!is_task)));
        let deferred = Deferred {
            deferral,
            token: None,
            effects: Vec::new(),
            records: Vec::new(),
            released: 0,
            weight: 0,
            awaits_credit: false,
            bytes: 0,
        };
        self.queues[key.queue()].insert(key, deferred);
        key
    }

    /// `None` once it has left, or its connection has failed.
    pub fn get(&mut self, key: BacklogKey) -> Option<&mut Deferred> {
        self.queues[key.queue()].get_mut(&key)
    }

    fn grow(&mut self, key: BacklogKey, bytes: usize) -> Option<&mut Deferred> {
        let deferred = self.queues[key.queue()].get_mut(&key)?;
        deferred.bytes += bytes;
        self.bytes[key.queue()] += bytes;
        Some(deferred)
    }

    #[cold]
    pub fn add_record(&mut self, key: BacklogKey, label: Label, words: &[u64], data: Source<'_>) {
        let record = Outgoing::new(label, words, data);
        if let Some(deferred) = self.grow(key, record.size()) {
            deferred.records.reserve(record.size());
            record.append_to(&mut deferred.records);
        }
    }

    #[cold]
    pub fn add_effect(&mut self, key: BacklogKey, effect: Effect, bytes: usize) {
        if let Some(deferred) = self.grow(key, bytes) {
            deferred.effects.push(effect);
        }
    }

    /// The oldest of one queue.
    pub fn first(&self, tasks: bool) -> Option<(BacklogKey, &Deferred)> {
        let (key, deferred) = self.queues[usize::from(tasks)].first_key_value()?;
        Some((*key, deferred))
    }

    pub fn remove(&mut self, key: BacklogKey) -> Option<Deferred> {
        let deferred = self.queues[key.queue()].remove(&key)?;
        self.bytes[key.queue()] -= deferred.bytes;
        Some(deferred)
    }

    pub fn clear(&mut self) {
        (self.queues, self.bytes) = Default::default();
    }
}
