//! Holds each collective's messages, and resumes its schedule when one arrives.
//!
//! A schedule runs on whichever thread brought its news, with no lock held. News that comes
//! meanwhile leaves a mark, and that same thread resumes the schedule once more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::wire::{Abort, Envelope, Key, Tag};
use crate::protocol::fragments::Payload;
use crate::sync::SpinLock;
use crate::{Error, Result};

type Schedule = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct Delivered {
    /// The sender's rank in the job.
    pub from: usize,
    pub envelope: Envelope,
    pub data: Payload,
}

/// One collective, from its first message or this rank's entry, whichever comes first.
#[derive(Default)]
struct Inbox {
    messages: VecDeque<Delivered>,
    failure: Option<Error>,
    /// Known once this rank has entered.
    members: Option<Arc<[usize]>>,
    /// Here only while it waits.
    task: Option<Schedule>,
    /// Something has come since the task last looked.
    news: bool,
}

impl Inbox {
    fn wake(&mut self) -> Option<Schedule> {
        self.news = true;
        self.task.take()
    }
}

#[derive(Default)]
struct Inboxes {
    inboxes: BTreeMap<Key, Inbox>,
    /// Messages may still come for these. A collective that succeeds has read all of its own.
    failed: BTreeSet<Key>,
    closed: bool,
}

pub(crate) struct Mailbox {
    job_size: usize,
    state: SpinLock<Inboxes>,
}

impl Mailbox {
    pub fn new(job_size: usize) -> Self {
        Self {
            job_size,
            state: SpinLock::default(),
        }
    }

    /// From here on the failure of a member reaches the collective.
    pub fn enter(&self, key: Key, members: &Arc<[usize]>) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::Finished);
        }
        let inbox = state.inboxes.entry(key).or_default();
        inbox.members = Some(members.clone());
        inbox.failure.clone().map_or(Ok(()), Err)
    }

    pub fn leave(&self, key: Key, succeeded: bool) {
        let mut state = self.state.lock();
        state.inboxes.remove(&key);
        if !succeeded {
            state.failed.insert(key);
        }
    }

    /// Runs `task` until it ends or has to wait.
    pub fn advance(&self, key: Key, mut task: Schedule) {
        let mut context = Context::from_waker(Waker::noop());
        while task.as_mut().poll(&mut context).is_pending() {
            let mut state = self.state.lock();
            let inbox = state.inboxes.entry(key).or_default();
            if !inbox.news {
                inbox.task = Some(task);
                return;
            }
        }
    }

    /// The first message that `wanted` accepts. A failure counts only if there is none, so that a
    /// member which dies after doing its part spoils as little as possible.
    pub fn take(
        &self,
        key: Key,
        wanted: impl FnMut(&Delivered) -> bool,
    ) -> Poll<Result<Delivered>> {
        let mut state = self.state.lock();
        let inbox = state.inboxes.entry(key).or_default();
        inbox.news = false;
        let position = inbox.messages.iter().position(wanted);
        let message = position.and_then(|i| inbox.messages.remove(i));
        match (message, &inbox.failure) {
            (Some(message), _) => Poll::Ready(Ok(message)),
            (None, Some(error)) => Poll::Ready(Err(error.clone())),
            (None, None) => Poll::Pending,
        }
    }

    /// Returns false if the message is malformed.
    pub fn deliver(&self, from: usize, envelope: [u64; 4], data: Payload) -> bool {
        let envelope = Envelope::decode(envelope);
        let news = match envelope.tag {
            Tag::ABORT => match Abort::decode(&data, self.job_size) {
                Some(error) => Err(error),
                None => return false,
            },
            _ => Ok(Delivered {
                from,
                envelope,
                data,
            }),
        };
        let mut state = self.state.lock();
        if state.closed || state.failed.contains(&envelope.key) {
            return true;
        }
        let inbox = state.inboxes.entry(envelope.key).or_default();
        match news {
            Ok(message) => inbox.messages.push_back(message),
            Err(error) => _ = inbox.failure.get_or_insert(error),
        }
        let task = inbox.wake();
        drop(state);
        if let Some(task) = task {
            self.advance(envelope.key, task);
        }
        true
    }

    pub fn rank_failed(&self, rank: usize, error: &Error) {
        self.fail_where(error, |members| members.contains(&rank));
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.fail_where(&Error::Finished, |_| true);
        let mut state = self.state.lock();
        state.inboxes.retain(|_, inbox| inbox.members.is_some());
    }

    fn fail_where(&self, error: &Error, affected: impl Fn(&[usize]) -> bool) {
        let mut woken = Vec::new();
        for (&key, inbox) in &mut self.state.lock().inboxes {
            if inbox.members.as_deref().is_some_and(&affected) {
                inbox.failure.get_or_insert_with(|| error.clone());
                woken.extend(inbox.wake().map(|task| (key, task)));
            }
        }
        for (key, task) in woken {
            self.advance(key, task);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.state.lock().inboxes.is_empty()
    }
}
