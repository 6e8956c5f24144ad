//! What changes while a thread runs the code of an async handler.

use std::cell::Cell;

/// How many of a handler's messages pass a closed window. Its calls must not wait behind the requests
/// that are waiting for it to end, but a handler that floods is paced like any sender.
const PRIORITY_MESSAGES: u8 = 8;

/// Of one handler's task.
#[derive(Clone, Copy)]
pub(crate) struct TaskState {
    priority_messages: u8,
    is_cancelled: bool,
}

thread_local!(static CURRENT: Cell<Option<TaskState>> = const { Cell::new(None) });

impl TaskState {
    pub fn new() -> Self {
        Self {
            priority_messages: PRIORITY_MESSAGES,
            is_cancelled: false,
        }
    }

    /// The calls whose handles it drops from now on are cancelled too.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
    }

    /// Runs the handler's `code`. A panic comes back as its message.
    pub fn run<R>(&mut self, code: impl FnOnce() -> R) -> Result<R, String> {
        let outer = CURRENT.replace(Some(*self));
        let result = super::catch_panic(code);
        *self = CURRENT.replace(outer).unwrap_or(*self);
        result
    }

    /// Whether the message that this thread is about to send may pass a closed window.
    pub fn take_priority() -> bool {
        let current = CURRENT.get().filter(|it| it.priority_messages > 0);
        let spend = |mut task: Self| {
            task.priority_messages -= 1;
            CURRENT.set(Some(task));
        };
        current.map(spend).is_some()
    }

    pub(super) fn is_running() -> bool {
        CURRENT.get().is_some()
    }

    #[inline]
    pub(super) fn is_cancelling() -> bool {
        CURRENT.get().is_some_and(|it| it.is_cancelled)
    }
}
