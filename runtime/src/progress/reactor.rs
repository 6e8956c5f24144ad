//! Gives the lanes' descriptors to tokio's reactor, so that traffic wakes a task directly.

use std::task::Context;

use crate::os::event::Descriptor;

/// One lane's registrations, of its own descriptors and of the other lanes'.
#[derive(Default)]
pub(super) struct Reactor {
    #[cfg(feature = "tokio")]
    registered: std::sync::Mutex<with_tokio::Registered>,
}

impl Reactor {
    /// Has the task woken when `lane` next has news. Returns false if there is no reactor to ask.
    #[cfg(feature = "tokio")]
    pub fn watch(&self, lane: usize, all: &[Descriptor], context: &mut Context<'_>) -> bool {
        tokio::runtime::Handle::try_current().is_ok_and(|runtime| {
            farside_common::locked(&self.registered).watch(runtime.id(), lane, all, context)
        })
    }

    #[cfg(not(feature = "tokio"))]
    pub fn watch(&self, _: usize, _: &[Descriptor], _: &mut Context<'_>) -> bool {
        false
    }

    pub fn close(&self) {
        #[cfg(feature = "tokio")]
        std::mem::take(&mut *farside_common::locked(&self.registered));
    }
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::sync::Mutex;
    use std::task::{Context, Poll};

    use farside_common::locked;
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;
    use tokio::runtime::Id;

    use super::Descriptor;
    use crate::progress::thread::catch_panic;

    /// Runtimes that were built without I/O. Tokio tells that only by a panic, so each is asked once.
    static WITHOUT_IO: Mutex<Vec<Id>> = Mutex::new(Vec::new());

    #[derive(Default)]
    pub struct Registered {
        by_lane: Vec<Option<Vec<AsyncFd<OwnedFd>>>>,
    }

    impl Registered {
        pub fn watch(
            &mut self,
            runtime: Id,
            lane: usize,
            all: &[Descriptor],
            context: &mut Context<'_>,
        ) -> bool {
            (self.by_lane).resize_with(self.by_lane.len().max(lane + 1), || None);
            let slot = &mut self.by_lane[lane];
            // An error means that the runtime which they were registered with is gone.
            if slot.as_ref().is_some_and(|all| watch_all(all, context)) {
                return true;
            }
            *slot = None;
            let mut without_io = locked(&WITHOUT_IO);
            if !without_io.contains(&runtime) {
                let registered =
                    catch_panic(|| all.iter().map(register).collect::<io::Result<_>>());
                without_io.extend(registered.is_err().then_some(runtime));
                *slot = registered.ok().and_then(Result::ok);
            }
            slot.as_ref().is_some_and(|all| watch_all(all, context))
        }
    }

    // Its successor is `unsafe` only because a descriptor might be closed early, and ours is owned.
    #[allow(deprecated)]
    fn register(descriptor: &Descriptor) -> io::Result<AsyncFd<OwnedFd>> {
        AsyncFd::with_interest(descriptor.as_fd().try_clone_to_owned()?, Interest::READABLE)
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
