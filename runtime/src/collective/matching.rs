//! Holds each collective's messages, and resumes its schedule when one arrives.
//!
//! A schedule runs on whichever thread brought its news, with no lock held. News that comes
//! meanwhile leaves a mark, and that same thread resumes the schedule once more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use serde::{Deserialize, Serialize};

use super::wire::{Abort, Envelope, Key, Tag};
use super::{Communicator, Signature};
use crate::protocol::fragments::Payload;
use crate::protocol::window::weight;
use crate::sync::SpinLock;
use crate::{Error, Result};

type Schedule = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct Delivered {
    /// The sender's rank in the job.
    pub from: usize,
    pub envelope: Envelope,
    pub data: Payload,
}

/// Where a rank stands in one collective.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Presence {
    NotEntered,
    Waiting,
    Done,
}

/// A collective that this rank has entered, and that has not ended.
#[derive(Clone)]
pub(crate) struct Unended {
    pub key: Key,
    pub team: Arc<Communicator>,
    pub signature: Signature,
    /// How many messages have come for it.
    pub delivered: u64,
}

/// One collective, from its first message or this rank's entry, whichever comes first.
#[derive(Default)]
struct Inbox {
    messages: VecDeque<Delivered>,
    failure: Option<Error>,
    /// Known once this rank has entered.
    entered: Option<(Arc<Communicator>, Signature)>,
    /// The weight of the messages that came before that.
    early: usize,
    delivered: u64,
    has_met_mismatch: bool,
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
    /// By identifier: the teams that have entered a collective, but not all that are gone.
    teams: BTreeMap<u64, Weak<Communicator>>,
    teams_after_sweep: usize,
    closed: bool,
}

impl Inboxes {
    #[cold]
    fn add_team(&mut self, id: u64, team: &Arc<Communicator>) {
        if self.teams.len() >= 2 * self.teams_after_sweep + 1024 {
            self.teams.retain(|_, team| team.strong_count() > 0);
            self.teams_after_sweep = self.teams.len();
        }
        self.teams.insert(id, Arc::downgrade(team));
    }
}

pub(crate) struct MatchTable {
    job_size: usize,
    state: SpinLock<Inboxes>,
}

impl MatchTable {
    pub fn new(job_size: usize) -> Self {
        Self {
            job_size,
            state: SpinLock::default(),
        }
    }

    /// From here on the failure of a member reaches the collective. Also returns the weight of the
    /// messages that were early.
    pub fn enter(
        &self,
        key: Key,
        team: &Arc<Communicator>,
        signature: Signature,
    ) -> (usize, Result<()>) {
        let mut state = self.state.lock();
        if state.closed {
            return (0, Err(Error::Finished));
        }
        if key.sequence == 0 {
            state.add_team(key.team, team);
        }
        let inbox = state.inboxes.entry(key).or_default();
        inbox.entered = Some((team.clone(), signature));
        (inbox.early, inbox.failure.clone().map_or(Ok(()), Err))
    }

    /// `world` is given since its first collective may not have come through here.
    pub fn presence(&self, key: Key, world: &Arc<Communicator>) -> Presence {
        let state = self.state.lock();
        if state
            .inboxes
            .get(&key)
            .is_some_and(|it| it.entered.is_some())
        {
            return Presence::Waiting;
        }
        let has_entered = match key.team {
            0 => world.has_entered(key),
            id => (state.teams.get(&id))
                .is_some_and(|it| it.upgrade().is_none_or(|it| it.has_entered(key))),
        };
        match has_entered {
            true => Presence::Done,
            false => Presence::NotEntered,
        }
    }

    /// The oldest of each team.
    pub fn unended(&self) -> Vec<Unended> {
        let (state, mut oldest) = (self.state.lock(), Vec::<Unended>::new());
        for (&key, inbox) in &state.inboxes {
            if let Some((team, signature)) = &inbox.entered
                && oldest.last().is_none_or(|it| it.key.team != key.team)
            {
                oldest.push(Unended {
                    key,
                    team: team.clone(),
                    signature: *signature,
                    delivered: inbox.delivered,
                });
            }
        }
        oldest
    }

    pub fn leave(&self, key: Key, succeeded: bool) {
        let mut state = self.state.lock();
        state.inboxes.remove(&key);
        if !succeeded {
            state.failed.insert(key);
        }
    }

    pub fn note_mismatch(&self, key: Key) {
        self.state
            .lock()
            .inboxes
            .entry(key)
            .or_default()
            .has_met_mismatch = true;
    }

    pub fn has_met_mismatch(&self, key: Key) -> bool {
        (self.state.lock().inboxes.get(&key)).is_some_and(|it| it.has_met_mismatch)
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

    /// Returns `None` if the message is malformed, and its weight if it is early.
    pub fn deliver(&self, from: usize, envelope: [u64; 4], data: Payload) -> Option<usize> {
        let (envelope, weight) = (Envelope::decode(envelope), weight(data.len()));
        let news = match envelope.tag {
            Tag::ABORT => Err(Abort::decode(&data, self.job_size)?),
            _ => Ok(Delivered {
                from,
                envelope,
                data,
            }),
        };
        let mut state = self.state.lock();
        if state.closed || state.failed.contains(&envelope.key) {
            return Some(0);
        }
        let inbox = state.inboxes.entry(envelope.key).or_default();
        // This rank may never enter one that has failed.
        let early = if inbox.entered.is_none() && news.is_ok() {
            weight
        } else {
            0
        };
        inbox.early += early;
        inbox.delivered += 1;
        match news {
            Ok(message) => inbox.messages.push_back(message),
            Err(error) => _ = inbox.failure.get_or_insert(error),
        }
        let task = inbox.wake();
        drop(state);
        if let Some(task) = task {
            self.advance(envelope.key, task);
        }
        Some(early)
    }

    /// Fails the collectives whose members include all of `ranks`: a failed one, or the ends of a cut.
    pub fn fail_teams_with(&self, ranks: &[usize], error: &Error) {
        self.fail_where(error, |_, members| {
            ranks.iter().all(|it| members.contains(it))
        });
    }

    /// Fails a collective that this rank has entered.
    pub fn fail(&self, key: Key, error: &Error) {
        self.fail_where(error, |other, _| other == key);
    }

    /// Fails a collective that this rank has entered, and those after it on its team.
    pub fn fail_from(&self, key: Key, error: &Error) {
        self.fail_where(error, |other, _| other.team == key.team && other >= key);
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.fail_where(&Error::Finished, |_, _| true);
        let mut state = self.state.lock();
        state.inboxes.retain(|_, inbox| inbox.entered.is_some());
    }

    fn fail_where(&self, error: &Error, affected: impl Fn(Key, &[usize]) -> bool) {
        let mut woken = Vec::new();
        for (&key, inbox) in &mut self.state.lock().inboxes {
            if (inbox.entered.as_ref()).is_some_and(|(team, _)| affected(key, &team.members)) {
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
