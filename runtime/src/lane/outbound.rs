//! The sending half of a connection: its queue, what waits behind it, and who waits for it.

use std::collections::VecDeque;

use super::Output;
use super::Token;
use super::backlog::{Backlog, BacklogKey, Deferral};
use crate::protocol::send_queue::{QueueConfig, SendQueue};
use crate::protocol::window::{Window, WindowKind};

/// Bytes that may be queued on one connection before new operations are deferred.
pub(super) const QUEUE_BUDGET: usize = 64 << 20;

pub(super) struct Outbound {
    pub queue: SendQueue,
    /// `None` for the lane itself, which says nothing of where other sends go.
    pub is_costly: Option<bool>,
    pub is_marked: bool,
    /// The burst in which a packet was last opened here.
    pub opened_in: Option<u64>,
    /// Memory that unfinished transfers take.
    pub transfer_bytes: usize,
    /// The part of that which is for Long replies.
    pub reply_bytes: usize,
    /// Below this many queued bytes an operation needs no other check. It is the budget, or 0.
    pub threshold: usize,
    /// Something may be waiting for the queue to get shorter.
    pub has_waiters: bool,
    pub windows: [Window; 2],
    pub backlog: Backlog,
    /// Requests, each with the number of the packet whose credit it waits for.
    pub awaiting_credit: VecDeque<(u64, Token)>,
    pub awaiting_room: Vec<Token>,
    /// Async handlers that go on once there is room for their answers.
    pub awaiting_response_room: VecDeque<Token>,
    /// Collectives that have their result, and give it once their window is open.
    pub awaiting_window: Vec<(Token, Output)>,
}

impl Outbound {
    pub fn new(config: QueueConfig, is_costly: Option<bool>, window_size: usize) -> Self {
        Self {
            queue: SendQueue::new(config),
            is_costly,
            is_marked: false,
            opened_in: None,
            transfer_bytes: 0,
            reply_bytes: 0,
            threshold: 0,
            has_waiters: false,
            windows: WindowKind::ALL.map(|_| Window::new(window_size)),
            backlog: Backlog::default(),
            awaiting_credit: VecDeque::new(),
            awaiting_room: Vec::new(),
            awaiting_response_room: VecDeque::new(),
            awaiting_window: Vec::new(),
        }
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.queue.request_bytes() + self.transfer_bytes
    }

    /// What is held against the budget. Messages that wait for async handlers count only against
    /// others of their kind, so only `with_tasks`.
    pub fn queued_and_deferred_bytes(&self, with_tasks: bool) -> usize {
        let tasks = usize::from(with_tasks) * self.backlog.bytes(true);
        self.queued_bytes() + self.backlog.bytes(false) + tasks
    }

    #[inline]
    pub fn response_bytes(&self) -> usize {
        self.queue.response_bytes() + self.reply_bytes
    }

    #[inline]
    pub fn window(&mut self, kind: WindowKind) -> &mut Window {
        &mut self.windows[kind as usize]
    }

    #[inline]
    pub fn takes_tasks(&self) -> bool {
        self.windows[WindowKind::Tasks as usize].is_open() && !self.backlog.has(true)
    }

    /// A deferred operation that could move to the queue now.
    pub fn releasable(&self) -> Option<BacklogKey> {
        let is_open = self.windows[WindowKind::Tasks as usize].is_open();
        let queued = self.queued_bytes();
        let first = |tasks: bool| {
            let (key, it) = self.backlog.first(tasks)?;
            let has_room = match it.deferral {
                Deferral::AtLimit if it.released == 0 => queued == 0,
                _ => queued < QUEUE_BUDGET,
            };
            let has_window = !tasks || is_open || it.released > 0;
            (it.token.is_some() && has_room && has_window).then_some(key)
        };
        first(true).or_else(|| first(false))
    }

    /// Forgets everything but the collectives that wait for their window, which it returns.
    pub fn abandon(&mut self) -> Vec<(Token, Output)> {
        self.queue.abandon();
        self.backlog.clear();
        (self.transfer_bytes, self.reply_bytes) = (0, 0);
        (self.awaiting_credit, self.awaiting_room) = Default::default();
        self.awaiting_response_room = VecDeque::new();
        std::mem::take(&mut self.awaiting_window)
    }

    /// Gives back the memory of queues that were long.
    pub fn trim(&mut self) {
        self.queue.trim();
        self.awaiting_credit.shrink_to_fit();
        self.awaiting_response_room.shrink_to_fit();
    }
}
