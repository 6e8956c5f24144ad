//! Blocking on a thread of a tokio runtime, whose other tasks may be what the wait depends on.

#[cfg(feature = "tokio")]
pub(super) use with_tokio::{block_in_place, is_on_executor};

#[cfg(not(feature = "tokio"))]
pub(super) fn is_on_executor() -> bool {
    false
}

#[cfg(not(feature = "tokio"))]
pub(super) fn block_in_place(_: (&crate::fault::Failures, &str), mut wait: impl FnMut()) {
    wait();
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use std::cell::Cell;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::pin::pin;
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;
    use std::task::{Context, Wake, Waker};

    use tokio::runtime::{Handle, RuntimeFlavor};
    use tokio::task;

    use crate::fault::Failures;

    static HAS_WARNED: AtomicBool = AtomicBool::new(false);

    thread_local!(static REFUSED: Cell<Option<task::Id>> = const { Cell::new(None) });

    /// Whether the thread is in a runtime's context, and so may have other tasks to run.
    pub fn is_on_executor() -> bool {
        Handle::try_current().is_ok()
    }

    /// Runs `wait` once. If this thread is a worker, another takes its tasks first. Where tokio
    /// cannot do that, the process prints its first `warning`.
    #[cold]
    pub fn block_in_place((failures, warning): (&Failures, &str), mut wait: impl FnMut()) {
        let is_multi_thread = |it: Handle| it.runtime_flavor() == RuntimeFlavor::MultiThread;
        let can_move_tasks = Handle::try_current().is_ok_and(is_multi_thread)
            && task::try_id().is_some_and(|task| Some(task) != REFUSED.get());
        if can_move_tasks {
            if !runs_scheduler() {
                return wait();
            }
            if try_block_in_place(&mut wait) {
                return;
            }
            REFUSED.set(task::try_id());
        }
        if !HAS_WARNED.load(Relaxed) && runs_scheduler() && !HAS_WARNED.swap(true, Relaxed) {
            tracing::warn!("{warning}");
            failures.warnings().print(warning);
        }
        wait();
    }

    /// Says whether `wait` ran. Tokio refuses, by a panic, if this is a task of a current-thread
    /// runtime that has entered the context of a multi-thread one. Nothing else shows that case.
    fn try_block_in_place(wait: &mut impl FnMut()) -> bool {
        let mut has_begun = false;
        let ended = catch_unwind(AssertUnwindSafe(|| {
            task::block_in_place(|| {
                has_begun = true;
                wait();
            });
        }));
        match ended {
            Err(panic) if has_begun => resume_unwind(panic),
            _ => has_begun,
        }
    }

    /// Whether a runtime's tasks depend on this thread. They do not in `spawn_blocking`, in a
    /// multi-thread runtime's `block_on`, or where a context was only entered.
    ///
    /// Tokio has no such query. But a yield leaves its waker with the thread's scheduler, and wakes
    /// it at once if there is none.
    fn runs_scheduler() -> bool {
        struct WasWoken(AtomicBool);
        impl Wake for WasWoken {
            fn wake(self: Arc<Self>) {
                self.0.store(true, Relaxed);
            }
        }
        let was_woken = Arc::new(WasWoken(AtomicBool::new(false)));
        let waker = Waker::from(was_woken.clone());
        let _ = pin!(task::yield_now()).poll(&mut Context::from_waker(&waker));
        !was_woken.0.load(Relaxed)
    }
}
