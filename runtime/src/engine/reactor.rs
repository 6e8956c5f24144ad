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
        tokio::runtime::Handle::try_current()
            .is_ok_and(|runtime| super::locked(&self.registered).watch(runtime.id(), lane, context))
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
    use std::sync::Mutex;
    use std::task::{Context, Poll};

    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;
    use tokio::runtime::Id;

    use super::Lane;
    use crate::engine::catch_panic;
    use crate::setup::MAX_LANES;
    use farside_common::locked;

    /// Runtimes that were built without I/O. Tokio tells that only by a panic, so each is asked once.
    static WITHOUT_IO: Mutex<Vec<Id>> = Mutex::new(Vec::new());

    #[derive(Default)]
    pub struct Registered {
        by_lane: [Option<Vec<AsyncFd<OwnedFd>>>; MAX_LANES],
    }

    impl Registered {
        pub fn watch(&mut self, runtime: Id, lane: &Lane, context: &mut Context<'_>) -> bool {
            let slot = &mut self.by_lane[lane.index];
            // An error means that the runtime which they were registered with is gone.
            if slot.as_ref().is_some_and(|all| watch_all(all, context)) {
                return true;
            }
            *slot = None;
            let mut without_io = locked(&WITHOUT_IO);
            if !without_io.contains(&runtime) {
                let registered =
                    catch_panic(|| lane.descriptors().map(register).collect::<io::Result<_>>());
                without_io.extend(registered.is_err().then_some(runtime));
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
