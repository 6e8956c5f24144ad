//! A lane's request table. The table, never a handle, owns what an operation uses.

use std::collections::HashMap;

use super::account::Account;
use super::backlog::BacklogKey;
use super::{Continuation, Load, OperationInfo, Output, Verb};
use crate::protocol::wire::record_size;
use crate::{Error, Result};

/// A table of up to this many slots is never trimmed.
const KEPT_SLOTS: usize = 4096;
/// A lane tells the rank's [`Load`] of its dropped operations in steps of this many bytes.
const LOAD_STEP: usize = 128 << 10;

/// A slot, and which use of it. A late response to a failed request matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Token(pub u64);

impl Token {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as u32 as usize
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
    operation: OperationInfo,
    /// Its place in its connection's backlog, if that has its token.
    key: Option<BacklogKey>,
}

impl Slot {
    fn error(&self) -> Option<&Error> {
        match &self.output {
            Output::Salvaged(salvage) => Some(&salvage.error),
            _ => self.error.as_deref(),
        }
    }

    /// The memory that it takes while it is in flight. Beyond its data, that is this slot and its
    /// places in the queues, or a collective's schedule.
    fn cost(&self) -> usize {
        match self.connection {
            Some(_) => self.operation.bytes + 384,
            None if self.is_optional => self.operation.bytes,
            None => self.operation.bytes + 2048,
        }
    }
}

/// An unfinished request on a connection.
pub(crate) struct Unfinished<'a> {
    pub token: Token,
    pub connection: usize,
    pub operation: &'a OperationInfo,
    pub steps: usize,
    /// A thread or a task is waiting for it.
    pub is_awaited: bool,
}

/// Unlike a general slab it reuses a slot in place, as most requests store nothing but a count.
pub(crate) struct Requests {
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// The use that a new slot starts at: past every use of those that were trimmed.
    first_use: u32,
    /// Awaited requests that have completed.
    completed: Vec<Token>,
    /// Errors whose handle was dropped, and which the owner has yet to take.
    unreported: Vec<Error>,
    /// For requests in flight.
    continuations: HashMap<Token, Continuation>,
    /// Those whose request has ended.
    continuing: Vec<(Continuation, Result<Output>)>,
    /// One of those three lists has something.
    has_news: bool,
    /// The first error whose handle was dropped.
    uncollected: Option<Error>,
    /// By connection.
    accounts: Vec<Account>,
    promised: Account,
    load: &'static Load,
    /// The change in dropped bytes that `load` has not been told.
    untold: isize,
    /// How often a request on a connection has started or ended.
    activity: u64,
}

impl Requests {
    pub(super) fn new(load: &'static Load) -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            first_use: 0,
            completed: Vec::new(),
            unreported: Vec::new(),
            continuations: HashMap::new(),
            continuing: Vec::new(),
            has_news: false,
            uncollected: None,
            accounts: Vec::new(),
            promised: Account::default(),
            load,
            untold: 0,
            activity: 0,
        }
    }

    pub(super) fn add_connection(&mut self) {
        self.accounts.push(Account::default());
    }

    /// Of a connection, or without one of the promises.
    #[inline]
    pub(super) fn account(&mut self, connection: Option<usize>) -> &mut Account {
        match connection {
            Some(connection) => &mut self.accounts[connection],
            None => &mut self.promised,
        }
    }

    /// A request of one step.
    #[inline(always)]
    pub(super) fn start(&mut self, on: usize, operation: OperationInfo, output: Output) -> Token {
        self.accounts[on].start();
        self.activity += 1;
        let slot = self.allocate(Some(on), operation, false);
        if !matches!(output, Output::Nothing) {
            slot.output = output;
        }
        slot.token
    }

    pub(super) fn start_promised(&mut self, operation: OperationInfo, is_optional: bool) -> Token {
        self.allocate(None, operation, is_optional).token
    }

    /// A free slot holds no output or error.
    #[inline(always)]
    fn allocate(
        &mut self,
        on: Option<usize>,
        operation: OperationInfo,
        is_optional: bool,
    ) -> &mut Slot {
        let index = self.free.pop().unwrap_or_else(|| self.add_slot());
        let slot = &mut self.slots[index as usize];
        (slot.connection, slot.steps, slot.operation) = (on, 1, operation);
        (slot.has_handle, slot.is_awaited, slot.is_optional) = (true, false, is_optional);
        slot
    }

    #[cold]
    fn add_slot(&mut self) -> u32 {
        let index = self.slots.len() as u32;
        self.slots.push(Slot {
            token: Token(u64::from(self.first_use) << 32 | u64::from(index)),
            connection: None,
            steps: 0,
            output: Output::Nothing,
            error: None,
            has_handle: false,
            is_awaited: false,
            is_optional: false,
            operation: OperationInfo::new(Verb::Promised, 0),
            key: None,
        });
        index
    }

    /// Frees the end of a large table that is mostly unused. Says whether it did.
    pub(super) fn trim(&mut self) -> bool {
        let len = self.slots.len();
        if len <= KEPT_SLOTS || self.free.len() < len - len / 8 {
            return false;
        }
        // The lowest are reused first, so that the end empties even under steady use.
        self.free.sort_unstable_by(|one, other| other.cmp(one));
        let at_end = (self.free.iter().zip((KEPT_SLOTS..len).rev()))
            .take_while(|&(&free, index)| free as usize == index)
            .count();
        self.free.drain(..at_end);
        let uses = (self.slots.drain(len - at_end..)).map(|slot| (slot.token.0 >> 32) as u32);
        self.first_use = uses.fold(self.first_use, u32::max);
        self.slots.shrink_to_fit();
        self.free.shrink_to_fit();
        self.completed.shrink_to_fit();
        at_end > 0
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn set_backlog_key(&mut self, token: Token, key: BacklogKey) {
        self.slots[token.index()].key = Some(key);
    }

    /// For a request in flight on a connection: that, a key that may be its own, and what it does.
    #[inline]
    pub(super) fn placement(
        &self,
        token: Token,
    ) -> Option<(usize, Option<BacklogKey>, OperationInfo)> {
        let slot = Some(&self.slots[token.index()]).filter(|it| it.steps > 0)?;
        Some((slot.connection?, slot.key, slot.operation))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Unfinished<'_>> {
        (self.slots.iter().filter(|slot| slot.steps > 0)).filter_map(|slot| {
            Some(Unfinished {
                token: slot.token,
                connection: slot.connection?,
                operation: &slot.operation,
                steps: slot.steps,
                is_awaited: slot.has_handle && slot.is_awaited
                    || self.continuations.contains_key(&slot.token),
            })
        })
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
        self.accounts[connection].is_waiting()
    }

    #[inline]
    fn end(&mut self, token: Token) {
        let slot = &mut self.slots[token.index()];
        slot.steps = 0;
        if let Some(connection) = slot.connection {
            self.accounts[connection].end();
            self.activity += 1;
        }
        if !slot.has_handle {
            let (connection, cost) = (slot.connection, slot.cost());
            self.account(connection).end_dropped(cost);
            self.change_load(-(cost as isize));
            self.discard(token);
        } else if slot.is_awaited {
            self.completed.push(token);
            self.has_news = true;
        }
    }

    #[inline]
    fn change_load(&mut self, bytes: isize) {
        self.untold += bytes;
        if self.untold.unsigned_abs() >= LOAD_STEP {
            self.load.add_dropped(std::mem::take(&mut self.untold));
        }
    }

    fn discard(&mut self, token: Token) {
        let (result, is_optional) = (self.release(token), self.slots[token.index()].is_optional);
        match result {
            _ if is_optional => self.continue_with(token, result),
            Err(error) => self.keep_unreported(error),
            Ok(Output::Salvaged(salvage)) => self.keep_unreported(salvage.error),
            Ok(_) => {}
        }
    }

    fn continue_with(&mut self, token: Token, result: Result<Output>) {
        if let Some(continuation) = self.continuations.remove(&token) {
            self.continuing.push((continuation, result));
            self.has_news = true;
        }
    }

    #[cold]
    fn keep_unreported(&mut self, error: Error) {
        self.uncollected.get_or_insert_with(|| error.clone());
        // A lane closes with requests in flight only after a failure, which has been reported.
        if error != Error::Finished && self.unreported.last() != Some(&error) {
            self.unreported.push(error);
            self.has_news = true;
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

    /// Whether [`Self::take_completed`] or [`Self::take_ended`] has something.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// In the order of their completion.
    #[inline]
    pub fn take_completed(&mut self) -> impl Iterator<Item = Token> {
        self.has_news = !self.unreported.is_empty() || !self.continuing.is_empty();
        self.completed.drain(..)
    }

    /// The errors that no handle will report, and the continuations that are due.
    pub fn take_ended(&mut self) -> (Vec<Error>, Vec<(Continuation, Result<Output>)>) {
        self.has_news = !self.completed.is_empty();
        (
            std::mem::take(&mut self.unreported),
            std::mem::take(&mut self.continuing),
        )
    }

    /// The handle is gone. An unfinished request goes on, and its connection is returned.
    #[inline]
    pub(super) fn detach(&mut self, token: Token) -> Option<Option<usize>> {
        let slot = &mut self.slots[token.index()];
        slot.has_handle = false;
        if slot.steps == 0 {
            self.discard(token);
            return None;
        }
        let (connection, cost) = (slot.connection, slot.cost());
        self.account(connection).add_dropped(cost);
        self.change_load(cost as isize);
        (cost > 0).then_some(connection)
    }

    /// Ends `token` and adds its record's bytes to `into`, if both are dropped messages on one
    /// connection whose only step left is the same credit.
    pub(super) fn merge_dropped(&mut self, token: Token, into: Token) -> bool {
        let is_mergeable = |token: Token| {
            let slot = self.slots.get(token.index()).filter(|it| it.token == token);
            slot.is_some_and(|it| {
                let is_message = matches!(it.operation.verb, Verb::Request | Verb::OneWay);
                is_message && it.steps == 1 && !it.has_handle && !it.is_optional
            })
        };
        if !is_mergeable(token) || !is_mergeable(into) {
            return false;
        }
        let slot = &mut self.slots[token.index()];
        let (connection, cost, bytes) = (
            slot.connection,
            slot.cost(),
            record_size(0, slot.operation.bytes),
        );
        slot.steps = 0;
        self.free_slot(token);
        self.slots[into.index()].operation.bytes += bytes;
        self.account(connection).merge_dropped(cost - bytes);
        self.change_load(bytes as isize - cost as isize);
        true
    }

    /// As [`Self::detach`], and no one needs to hear of its failure.
    pub fn forget(&mut self, token: Token) {
        self.slots[token.index()].is_optional = true;
        self.detach(token);
    }

    /// Gives the result to `continuation`, in place of a handle.
    pub fn then(&mut self, token: Token, continuation: Continuation) {
        self.continuations.insert(token, continuation);
        self.forget(token);
    }

    pub fn is_complete(&self, token: Token) -> bool {
        self.slots[token.index()].steps == 0
    }

    pub(super) fn has_handle(&self, token: Token) -> bool {
        self.slots[token.index()].has_handle
    }

    /// It changes whenever a request on a connection starts or ends.
    pub fn activity(&self) -> u64 {
        self.activity
    }

    /// An error that no one has taken: its handle was dropped, leaked, or is still held.
    pub fn uncollected(&self) -> Option<Error> {
        let mut needed = self.slots.iter().filter(|slot| !slot.is_optional);
        let held = || needed.find_map(Slot::error);
        self.uncollected.as_ref().or_else(held).cloned()
    }
}
