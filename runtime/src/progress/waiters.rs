//! Who waits for each of a lane's requests, and which of the waiting tasks polls for all.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use super::parker::Parker;
use super::policy::ABSENT_AFTER;
use super::ready::ReadyQueue;
use crate::lane::Token;

pub(super) enum Waiter {
    Thread(Arc<Parker>),
    Task(Waker),
    /// One of many that are waited for together, with its number there.
    Queue(Arc<ReadyQueue>, usize),
}

#[derive(Default)]
pub(super) struct Waiters {
    /// By the request's slot.
    all: Vec<Option<(Token, Waiter)>>,
    /// Those to wake once the lane's lock is released.
    due: Vec<Waiter>,
    /// Requests that tasks have awaited. Some may have completed since.
    tasks: VecDeque<Token>,
    /// The request of the task that polls.
    polling_task: Option<Token>,
    /// When the polling task last ran; 0 while it sleeps.
    seen_at: u64,
    active_at: u64,
    slept_at: Option<u64>,
}

impl Waiters {
    /// Returns the waiter that this one replaces, to be dropped outside the lock.
    #[inline]
    pub fn insert(&mut self, token: Token, waiter: Waiter) -> Option<Waiter> {
        if self.all.len() <= token.index() {
            self.all.resize_with(token.index() + 1, || None);
        }
        if matches!(waiter, Waiter::Task(_)) && !self.has_task(token) {
            if self.tasks.len() > 2 * self.all.len() + 64 {
                let (mut tasks, mut seen) = (std::mem::take(&mut self.tasks), HashSet::new());
                tasks.retain(|&token| self.has_task(token) && seen.insert(token));
                self.tasks = tasks;
            }
            self.tasks.push_back(token);
        }
        Some(self.all[token.index()].replace((token, waiter))?.1)
    }

    /// Drop the result outside the lock.
    #[inline]
    pub fn remove(&mut self, token: Token) -> Option<Waiter> {
        Some(self.all.get_mut(token.index())?.take()?.1)
    }

    fn has_task(&self, token: Token) -> bool {
        let waiter = self.all.get(token.index());
        matches!(waiter, Some(Some((awaited, Waiter::Task(_)))) if *awaited == token)
    }

    /// The lane has only so many slots now.
    pub fn trim(&mut self, slots: usize) {
        self.all.truncate(slots);
        self.all.shrink_to_fit();
        self.tasks.shrink_to_fit();
    }

    #[inline]
    pub fn complete(&mut self, token: Token) {
        let waiter = self.remove(token);
        if let Some(Waiter::Thread(parker)) = &waiter {
            parker.set_result(true);
            if parker.is_current() {
                return;
            }
        }
        self.due.extend(waiter);
    }

    #[inline(always)]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Swaps them for the empty `spare`.
    pub fn take_due(&mut self, spare: Vec<Waiter>) -> Vec<Waiter> {
        std::mem::replace(&mut self.due, spare)
    }

    /// No task awaits `token` any more. If that leaves others without a polling task, one of them is woken.
    #[inline(always)]
    pub fn retire(&mut self, token: Token) {
        self.polling_task.take_if(|task| *task == token);
        self.ensure_polling_task();
    }

    #[inline(always)]
    pub fn ensure_polling_task(&mut self) {
        if !self.tasks.is_empty() && self.polling_task.is_none() {
            self.appoint_polling_task();
        }
    }

    fn appoint_polling_task(&mut self) {
        while let Some(next) = self.tasks.pop_front() {
            if self.has_task(next) {
                // Any task that runs first may take its place.
                (self.polling_task, self.seen_at, self.active_at) = (Some(next), 0, u64::MAX);
                let waiter = self.remove(next);
                return self.due.extend(waiter);
            }
        }
    }

    /// Whether the task that awaits `token` is the polling task now.
    pub fn volunteer(&mut self, token: Token, now: u64) -> bool {
        let is_polling = self.polling_task == Some(token);
        if !is_polling
            && self.polling_task.is_some()
            && now.saturating_sub(self.seen_at) < ABSENT_AFTER
        {
            return false;
        }
        self.active_at = if is_polling {
            self.active_at.min(now)
        } else {
            now
        };
        (self.polling_task, self.seen_at) = (Some(token), now);
        true
    }

    /// How long the polling task has found nothing.
    pub fn idle_for(&mut self, was_active: bool, now: u64) -> u64 {
        if was_active {
            self.active_at = now;
        }
        now.saturating_sub(self.active_at)
    }

    pub fn note_sleep(&mut self, now: u64) {
        (self.seen_at, self.slept_at) = (0, Some(now));
    }

    /// When the polling task went to sleep, if this is the first task to run since.
    pub fn take_sleep(&mut self) -> Option<u64> {
        self.slept_at.take()
    }
}
