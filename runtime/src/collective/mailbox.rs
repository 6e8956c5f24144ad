//! Holds each collective's messages, and resumes its schedule when one arrives.
//!
//! A schedule runs on whichever thread brought its news, with no lock held. News that comes
//! meanwhile leaves a mark, and that same thread resumes the schedule once more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::wire::{Abort, Header, Key, Tag};
use crate::lock::Lock;
use crate::protocol::fragments::Parcel;
use crate::{Error, Result};

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct Letter {
    /// The sender's rank in the job.
    pub from: usize,
    pub tag: Tag,
    pub fingerprint: u64,
    pub data: Parcel,
}

/// One collective, from its first message or this rank's entry, whichever comes first.
#[derive(Default)]
struct Slot {
    letters: VecDeque<Letter>,
    failure: Option<Error>,
    /// Known once this rank has entered.
    members: Option<Arc<[usize]>>,
    /// Here only while it waits.
    task: Option<Task>,
    /// Something has come since the task last looked.
    news: bool,
}

impl Slot {
    fn wake(&mut self) -> Option<Task> {
        self.news = true;
        self.task.take()
    }
}

#[derive(Default)]
struct State {
    slots: BTreeMap<Key, Slot>,
    /// Messages may still come for these. A collective that succeeds has read all of its own.
    failed: BTreeSet<Key>,
    closed: bool,
}

pub(super) struct Mailbox {
    job_size: usize,
    state: Lock<State>,
}

impl Mailbox {
    pub fn new(job_size: usize) -> Self {
        Self {
            job_size,
            state: Lock::default(),
        }
    }

    /// From here on the failure of a member reaches the collective.
    pub fn enter(&self, key: Key, members: &Arc<[usize]>) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::Finished);
        }
        let slot = state.slots.entry(key).or_default();
        slot.members = Some(members.clone());
        slot.failure.clone().map_or(Ok(()), Err)
    }

    pub fn leave(&self, key: Key, succeeded: bool) {
        let mut state = self.state.lock();
        state.slots.remove(&key);
        if !succeeded {
            state.failed.insert(key);
        }
    }

    /// Runs `task` until it ends or has to wait.
    pub fn advance(&self, key: Key, mut task: Task) {
        let mut context = Context::from_waker(Waker::noop());
        while task.as_mut().poll(&mut context).is_pending() {
            let mut state = self.state.lock();
            let slot = state.slots.entry(key).or_default();
            if !slot.news {
                slot.task = Some(task);
                return;
            }
        }
    }

    /// The first letter that `wanted` accepts. A failure counts only if there is none, so that a
    /// member which dies after doing its part spoils as little as possible.
    pub fn take(&self, key: Key, wanted: impl FnMut(&Letter) -> bool) -> Poll<Result<Letter>> {
        let mut state = self.state.lock();
        let slot = state.slots.entry(key).or_default();
        slot.news = false;
        let position = slot.letters.iter().position(wanted);
        match (position.and_then(|i| slot.letters.remove(i)), &slot.failure) {
            (Some(letter), _) => Poll::Ready(Ok(letter)),
            (None, Some(error)) => Poll::Ready(Err(error.clone())),
            (None, None) => Poll::Pending,
        }
    }

    /// Returns false if the message is malformed.
    pub fn deliver(&self, from: usize, header: [u64; 4], data: Parcel) -> bool {
        let header = Header::decode(header);
        let news = if header.tag == Tag::ABORT {
            match Abort::decode(&data, self.job_size) {
                Some(error) => Err(error),
                None => return false,
            }
        } else {
            Ok(Letter {
                from,
                tag: header.tag,
                fingerprint: header.fingerprint,
                data,
            })
        };
        let mut state = self.state.lock();
        if state.closed || state.failed.contains(&header.key) {
            return true;
        }
        let slot = state.slots.entry(header.key).or_default();
        match news {
            Ok(letter) => slot.letters.push_back(letter),
            Err(error) => _ = slot.failure.get_or_insert(error),
        }
        let task = slot.wake();
        drop(state);
        if let Some(task) = task {
            self.advance(header.key, task);
        }
        true
    }

    pub fn rank_failed(&self, rank: usize, error: &Error) {
        self.fail_where(error, |members| members.contains(&rank));
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.fail_where(&Error::Finished, |_| true);
        self.state
            .lock()
            .slots
            .retain(|_, slot| slot.members.is_some());
    }

    fn fail_where(&self, error: &Error, affected: impl Fn(&[usize]) -> bool) {
        let mut woken = Vec::new();
        for (&key, slot) in &mut self.state.lock().slots {
            if slot.members.as_deref().is_some_and(&affected) {
                slot.failure.get_or_insert_with(|| error.clone());
                woken.extend(slot.wake().map(|task| (key, task)));
            }
        }
        for (key, task) in woken {
            self.advance(key, task);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.state.lock().slots.is_empty()
    }
}
