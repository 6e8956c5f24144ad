//! A lane's operations in flight. The table, never a handle, owns what an operation uses.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::task::Waker;

use super::seat::Seat;
use crate::memory::{Buffer, Span};
use crate::{Error, Result};

/// A slot, and which use of it. A late answer to a failed operation matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OpId(pub u64);

impl OpId {
    #[inline]
    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// What an operation yields. Gets fill theirs in while they are in flight.
pub(crate) enum Outcome {
    Nothing,
    Word([u8; 8]),
    Buffer(Arc<dyn Buffer>),
    Bytes(Vec<u8>),
    Value(Box<dyn Any + Send>),
}

impl Outcome {
    /// For an operation that was started with a word.
    #[inline]
    pub fn word(&self) -> [u8; 8] {
        match self {
            Self::Word(word) => *word,
            _ => unreachable!("an answer never changes a word into something else"),
        }
    }

    /// Where data from the peer goes.
    #[inline]
    pub fn span(&mut self) -> Option<Span<'_>> {
        match self {
            Self::Word(word) => Some(Span::from(&mut word[..])),
            Self::Buffer(buffer) => Some(Span::of(&**buffer)),
            _ => None,
        }
    }
}

pub(crate) enum Waiter {
    Thread(Arc<Seat>),
    Task(Waker),
}

struct Slot {
    id: OpId,
    /// The link whose peer completes it. `None` for one that this rank completes.
    link: Option<usize>,
    /// Answers and transfers still to come; 0 once done or free.
    steps: usize,
    outcome: Outcome,
    error: Option<Box<Error>>,
    waiter: Option<Waiter>,
    has_handle: bool,
    /// Its failure matters only to its handle.
    is_optional: bool,
}

#[derive(Default)]
pub(super) struct Table {
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// Those to wake once the lane's lock is released.
    pub due: Vec<Waiter>,
    /// The first error whose handle was dropped.
    uncollected: Option<Error>,
    /// Operations in flight, by link.
    pending: Vec<usize>,
    pub started: u64,
    pub ended: u64,
}

impl Table {
    #[inline(always)]
    pub fn start(&mut self, link: Option<usize>, steps: usize, outcome: Outcome) -> OpId {
        if let Some(link) = link {
            if self.pending.len() <= link {
                self.pending.resize(link + 1, 0);
            }
            self.pending[link] += 1;
            self.started += 1;
        }
        let index = self.free.pop().unwrap_or_else(|| self.add_slot());
        // A free slot holds no outcome, error or waiter.
        let slot = &mut self.slots[index as usize];
        (slot.link, slot.steps) = (link, steps);
        (slot.has_handle, slot.is_optional) = (true, false);
        if !matches!(outcome, Outcome::Nothing) {
            slot.outcome = outcome;
        }
        slot.id
    }

    #[cold]
    fn add_slot(&mut self) -> u32 {
        let index = self.slots.len() as u32;
        self.slots.push(Slot {
            id: OpId(index.into()),
            link: None,
            steps: 0,
            outcome: Outcome::Nothing,
            error: None,
            waiter: None,
            has_handle: false,
            is_optional: false,
        });
        index
    }

    #[inline]
    pub fn add_step(&mut self, id: OpId) {
        self.slots[id.index()].steps += 1;
    }

    /// The outcome so far, if `id` is in flight on `link`.
    #[inline]
    pub fn in_flight(&mut self, id: OpId, link: Option<usize>) -> Option<&mut Outcome> {
        let slot = self.slots.get_mut(id.index())?;
        (slot.id == id && slot.steps > 0 && slot.link == link).then_some(&mut slot.outcome)
    }

    /// One step of an operation on `link` is done.
    #[inline(always)]
    pub fn advance(&mut self, id: OpId, link: Option<usize>) {
        if self.in_flight(id, link).is_some() {
            let slot = &mut self.slots[id.index()];
            slot.steps -= 1;
            if slot.steps == 0 {
                self.end(id.index());
            }
        }
    }

    pub fn fail(&mut self, id: OpId, link: Option<usize>, error: Error) {
        if self.in_flight(id, link).is_some() {
            self.slots[id.index()].error = Some(Box::new(error));
            self.end(id.index());
        }
    }

    pub fn fail_link(&mut self, link: usize, error: &Error) {
        if self.is_waiting_on(link) {
            for index in 0..self.slots.len() {
                self.fail(self.slots[index].id, Some(link), error.clone());
            }
        }
    }

    #[inline]
    fn end(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.steps = 0;
        if let Some(link) = slot.link {
            self.pending[link] -= 1;
            self.ended += 1;
        }
        if slot.waiter.is_some() {
            if let Some(Waiter::Thread(seat)) = &slot.waiter {
                seat.has_result.store(true, Release);
            }
            match slot.waiter.take() {
                Some(Waiter::Thread(seat)) if seat.is_current() => {}
                waiter => self.due.extend(waiter),
            }
        }
        if !slot.has_handle {
            self.discard(index);
        }
    }

    fn discard(&mut self, index: usize) {
        if let Err(error) = self.release(index)
            && !self.slots[index].is_optional
        {
            self.uncollected.get_or_insert(error);
        }
    }

    pub fn make_optional(&mut self, id: OpId) {
        self.slots[id.index()].is_optional = true;
    }

    #[inline(always)]
    fn free_slot(&mut self, index: usize) -> &mut Slot {
        let slot = &mut self.slots[index];
        slot.id.0 = slot.id.0.wrapping_add(1 << 32);
        self.free.push(index as u32);
        slot
    }

    #[inline]
    fn release(&mut self, index: usize) -> Result<Outcome> {
        let slot = self.free_slot(index);
        let outcome = std::mem::replace(&mut slot.outcome, Outcome::Nothing);
        slot.error.take().map_or(Ok(outcome), |error| Err(*error))
    }

    /// For the handle: the result, if there is one. The slot is then free.
    #[inline]
    pub fn take(&mut self, id: OpId) -> Option<Result<Outcome>> {
        (self.slots[id.index()].steps == 0).then(|| self.release(id.index()))
    }

    /// As [`Self::take`], but only for a success that yields nothing, which needs no value moved.
    #[inline(always)]
    pub fn take_if_empty(&mut self, id: OpId) -> bool {
        let slot = &self.slots[id.index()];
        let is_empty =
            slot.steps == 0 && slot.error.is_none() && matches!(slot.outcome, Outcome::Nothing);
        if is_empty {
            self.free_slot(id.index());
        }
        is_empty
    }

    /// For the handle of an unfinished operation. Drop the earlier waiter outside the lock.
    #[inline]
    pub fn set_waiter(&mut self, id: OpId, waiter: Option<Waiter>) -> Option<Waiter> {
        std::mem::replace(&mut self.slots[id.index()].waiter, waiter)
    }

    /// The waker of a task that awaits `id`, if one still does.
    pub fn waker(&self, id: OpId) -> Option<&Waker> {
        match &self.slots[id.index()] {
            Slot {
                id: current,
                waiter: Some(Waiter::Task(waker)),
                ..
            } if *current == id => Some(waker),
            _ => None,
        }
    }

    /// The handle is gone. An unfinished operation goes on.
    pub fn detach(&mut self, id: OpId) -> Option<Waiter> {
        let slot = &mut self.slots[id.index()];
        slot.has_handle = false;
        let waiter = slot.waiter.take();
        if slot.steps == 0 {
            self.discard(id.index());
        }
        waiter
    }

    pub fn has_handle(&self, id: OpId) -> bool {
        self.slots[id.index()].has_handle
    }

    pub fn is_waiting_on(&self, link: usize) -> bool {
        self.pending.get(link).is_some_and(|&count| count > 0)
    }

    pub fn in_use(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// An error that no one has taken: its handle was dropped, leaked, or is still held.
    pub fn uncollected(&self) -> Option<Error> {
        let held = || {
            let needed = self.slots.iter().filter(|slot| !slot.is_optional);
            needed
                .filter_map(|slot| slot.error.as_deref())
                .next()
                .cloned()
        };
        self.uncollected.clone().or_else(held)
    }
}
