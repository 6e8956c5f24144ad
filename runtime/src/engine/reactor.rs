//! Lends the lanes' descriptors to tokio's reactor, so that traffic wakes a task directly.

use std::task::Context;

use super::lane::Lane;

/// One lane's registrations, of its own descriptors and of the other lanes'.
#[derive(Default)]
pub(super) struct Reactor {
    #[cfg(feature = "tokio")]
    registered: std::sync::Mutex<with_tokio::Registered>,
}

impl Reactor {
    /// Has the task woken when `lane` next has news. Returns false if there is no reactor to ask.
    #[cfg(feature = "tokio")]
    pub fn watch(&self, lane: &Lane, context: &mut Context<'_>) -> bool {
        tokio::runtime::Handle::try_current().is_ok()
            && super::locked(&self.registered).watch(lane, context)
    }

    #[cfg(not(feature = "tokio"))]
    pub fn watch(&self, _: &Lane, _: &mut Context<'_>) -> bool {
        false
    }

    pub fn close(&self) {
        #[cfg(feature = "tokio")]
        std::mem::take(&mut *super::locked(&self.registered));
    }
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use std::io;
    use std::os::fd::{BorrowedFd, OwnedFd};
    use std::task::{Context, Poll};

    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use super::Lane;
    use crate::engine::catch_panic;
    use crate::setup::MAX_LANES;

    #[derive(Default)]
    pub struct Registered {
        by_lane: [Option<Vec<AsyncFd<OwnedFd>>>; MAX_LANES],
        /// The runtime was built without I/O, which tokio tells only by a panic.
        is_unusable: bool,
    }

    impl Registered {
        pub fn watch(&mut self, lane: &Lane, context: &mut Context<'_>) -> bool {
            let slot = &mut self.by_lane[lane.index];
            // An error means that the runtime which they were registered with is gone.
            if slot.as_ref().is_some_and(|all| watch_all(all, context)) {
                return true;
            }
            *slot = None;
            if !self.is_unusable {
                let registered =
                    catch_panic(|| lane.descriptors().map(register).collect::<io::Result<_>>());
                self.is_unusable = registered.is_err();
                *slot = registered.ok().and_then(Result::ok);
            }
            slot.as_ref().is_some_and(|all| watch_all(all, context))
        }
    }

    // Its successor is `unsafe` only because a descriptor might be closed early, and ours is owned.
    #[allow(deprecated)]
    fn register(descriptor: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
        AsyncFd::with_interest(descriptor.try_clone_to_owned()?, Interest::READABLE)
    }

    fn watch_all(descriptors: &[AsyncFd<OwnedFd>], context: &mut Context<'_>) -> bool {
        descriptors.iter().all(|descriptor| {
            loop {
                match descriptor.poll_read_ready(context) {
                    Poll::Ready(Ok(mut ready)) => ready.clear_ready(),
                    Poll::Ready(Err(_)) => return false,
                    Poll::Pending => return true,
                }
            }
        })
    }
}
