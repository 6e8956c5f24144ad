//! A lane's request table. The table, never a handle, owns what an operation uses.

use std::any::Any;
use std::sync::Arc;

use crate::memory::{Buffer, Span};
use crate::{Error, Result};

/// A slot, and which use of it. A late response to a failed request matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Token(pub u64);

impl Token {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// What a request yields. Gets fill theirs in while they are in flight.
pub(crate) enum Output {
    Nothing,
    Word([u8; 8]),
    Buffer(Arc<dyn Buffer>),
    Bytes(Vec<u8>),
    Value(Box<dyn Any + Send>),
}

impl Output {
    /// For a request that was started with a word.
    #[inline]
    pub fn word(&self) -> [u8; 8] {
        match self {
            Self::Word(word) => *word,
            _ => unreachable!("a response never changes a word into something else"),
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

struct Slot {
    token: Token,
    /// The connection whose peer completes it. `None` for one that this rank completes.
    connection: Option<usize>,
    /// Responses and transfers still to come; 0 once complete or free.
    steps: usize,
    output: Output,
    error: Option<Box<Error>>,
    has_handle: bool,
    /// Its completion is to be reported.
    is_awaited: bool,
    /// Its failure matters only to its handle.
    is_optional: bool,
}

/// Unlike a general slab it reuses a slot in place, as most requests store nothing but a count.
#[derive(Default)]
pub(crate) struct Requests {
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// Awaited requests that have completed.
    completed: Vec<Token>,
    /// The first error whose handle was dropped.
    uncollected: Option<Error>,
    /// Requests in flight, by connection.
    pending: Vec<usize>,
    started: u64,
    ended: u64,
}

impl Requests {
    pub(super) fn add_connection(&mut self) {
        self.pending.push(0);
    }

    /// A request of one step.
    #[inline(always)]
    pub(super) fn start(&mut self, connection: usize, output: Output) -> Token {
        self.pending[connection] += 1;
        self.started += 1;
        let slot = self.allocate(Some(connection), false);
        if !matches!(output, Output::Nothing) {
            slot.output = output;
        }
        slot.token
    }

    pub(super) fn start_promised(&mut self, is_optional: bool) -> Token {
        self.allocate(None, is_optional).token
    }

    /// A free slot holds no output or error.
    #[inline(always)]
    fn allocate(&mut self, connection: Option<usize>, is_optional: bool) -> &mut Slot {
        let index = self.free.pop().unwrap_or_else(|| self.add_slot());
        let slot = &mut self.slots[index as usize];
        (slot.connection, slot.steps) = (connection, 1);
        (slot.has_handle, slot.is_awaited, slot.is_optional) = (true, false, is_optional);
        slot
    }

    #[cold]
    fn add_slot(&mut self) -> u32 {
        let index = self.slots.len() as u32;
        self.slots.push(Slot {
            token: Token(index.into()),
            connection: None,
            steps: 0,
            output: Output::Nothing,
            error: None,
            has_handle: false,
            is_awaited: false,
            is_optional: false,
        });
        index
    }

    /// Its output so far, if `token` is in flight on `connection`.
    #[inline]
    pub(super) fn in_flight(&mut self, token: Token, connection: usize) -> Option<&mut Output> {
        Some(&mut self.running(token, Some(connection))?.output)
    }

    #[inline(always)]
    fn running(&mut self, token: Token, connection: Option<usize>) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(token.index())?;
        (slot.token == token && slot.steps > 0 && slot.connection == connection).then_some(slot)
    }

    /// For a request whose slot is not yet free. One that has failed stays ended.
    #[inline]
    pub fn add_step(&mut self, token: Token) {
        let steps = &mut self.slots[token.index()].steps;
        *steps += usize::from(*steps > 0);
    }

    /// One step of a request on `connection` is done.
    #[inline(always)]
    pub(super) fn advance(&mut self, token: Token, connection: usize) {
        if let Some(slot) = self.running(token, Some(connection)) {
            slot.steps -= 1;
            if slot.steps == 0 {
                self.end(token);
            }
        }
    }

    /// Has a request fail once all its steps are done.
    pub(super) fn spoil(&mut self, token: Token, connection: usize, error: Error) {
        if let Some(slot) = self.running(token, Some(connection)) {
            slot.error.get_or_insert(Box::new(error));
        }
    }

    /// Ends a request, whatever steps it has left.
    pub(super) fn complete(&mut self, token: Token, on: Option<usize>, result: Result<Output>) {
        if let Some(slot) = self.running(token, on) {
            match result {
                Ok(output) => slot.output = output,
                Err(error) => slot.error = Some(Box::new(error)),
            }
            self.end(token);
        }
    }

    pub(super) fn fail_connection(&mut self, connection: usize, error: &Error) {
        for index in 0..self.slots.len() {
            if !self.is_waiting_on(connection) {
                return;
            }
            if self.slots[index].connection == Some(connection) {
                let token = self.slots[index].token;
                self.complete(token, Some(connection), Err(error.clone()));
            }
        }
    }

    pub(super) fn is_waiting_on(&self, connection: usize) -> bool {
        self.pending[connection] > 0
    }

    #[inline]
    fn end(&mut self, token: Token) {
        let slot = &mut self.slots[token.index()];
        slot.steps = 0;
        if let Some(connection) = slot.connection {
            self.pending[connection] -= 1;
            self.ended += 1;
        }
        if !slot.has_handle {
            self.discard(token);
        } else if slot.is_awaited {
            self.completed.push(token);
        }
    }

    fn discard(&mut self, token: Token) {
        if let Err(error) = self.release(token)
            && !self.slots[token.index()].is_optional
        {
            self.uncollected.get_or_insert(error);
        }
    }

    #[inline(always)]
    fn free_slot(&mut self, token: Token) -> &mut Slot {
        self.free.push(token.index() as u32);
        let slot = &mut self.slots[token.index()];
        slot.token.0 = slot.token.0.wrapping_add(1 << 32);
        slot
    }

    #[inline]
    fn release(&mut self, token: Token) -> Result<Output> {
        let slot = self.free_slot(token);
        let output = std::mem::replace(&mut slot.output, Output::Nothing);
        slot.error.take().map_or(Ok(output), |error| Err(*error))
    }

    /// For the handle: the result, if there is one. The slot is then free.
    #[inline]
    pub fn take(&mut self, token: Token) -> Option<Result<Output>> {
        (self.slots[token.index()].steps == 0).then(|| self.release(token))
    }

    /// As [`Self::take`], but only for a success that yields nothing, which needs no value moved.
    #[inline(always)]
    pub fn take_if_empty(&mut self, token: Token) -> bool {
        let slot = &self.slots[token.index()];
        let is_empty =
            slot.steps == 0 && slot.error.is_none() && matches!(slot.output, Output::Nothing);
        if is_empty {
            self.free_slot(token);
        }
        is_empty
    }

    /// For the handle of an unfinished request: has [`Self::take_completed`] report it.
    #[inline]
    pub fn await_completion(&mut self, token: Token) {
        self.slots[token.index()].is_awaited = true;
    }

    #[inline(always)]
    pub fn has_completed(&self) -> bool {
        !self.completed.is_empty()
    }

    /// In the order of their completion.
    #[inline]
    pub fn take_completed(&mut self) -> impl Iterator<Item = Token> {
        self.completed.drain(..)
    }

    /// The handle is gone. An unfinished request goes on.
    pub fn detach(&mut self, token: Token) {
        let slot = &mut self.slots[token.index()];
        slot.has_handle = false;
        if slot.steps == 0 {
            self.discard(token);
        }
    }

    /// As [`Self::detach`], and no one needs to hear of its failure.
    pub fn forget(&mut self, token: Token) {
        self.slots[token.index()].is_optional = true;
        self.detach(token);
    }

    pub(super) fn has_handle(&self, token: Token) -> bool {
        self.slots[token.index()].has_handle
    }

    /// How many requests on connections have ever started, and how many have ended.
    pub fn started_and_ended(&self) -> [u64; 2] {
        [self.started, self.ended]
    }

    /// An error that no one has taken: its handle was dropped, leaked, or is still held.
    pub fn uncollected(&self) -> Option<Error> {
        let mut needed = self.slots.iter().filter(|slot| !slot.is_optional);
        let held = || needed.find_map(|slot| slot.error.as_deref());
        self.uncollected.as_ref().or_else(held).cloned()
    }
}
