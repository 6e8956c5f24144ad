//! Replacing the progress thread while a long handler holds it.
//!
//! One thread at a time is the progress thread. Before its first handler it starts a standby, which
//! sleeps on a timer. A standby that finds it in the same handler twice takes its place, and starts
//! a standby in turn. The thread that was replaced ends, or stands by if no other does.

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use farside_common::locked;

use super::Progress;
use super::background::{Backup, ProgressThread, Service};
use super::policy::{MAX_PROGRESS_THREADS, STANDBY_TIMER, standby_patience};
use super::thread::ThreadState;
use crate::os::event::{Timer, now, until_readable};

/// Starts the progress thread. It and all that follow it end with the job.
pub(crate) fn start_progress_thread(progress: &'static Progress) -> io::Result<()> {
    let pool = Arc::new(ProgressPool {
        progress,
        sequence: AtomicU64::new(0),
        timer: Timer::new()?,
        has_ended: AtomicBool::new(false),
        threads: Mutex::new(PoolThreads {
            count: 1,
            has_standby: false,
        }),
    });
    pool.spawn(Some(0))
}

struct ProgressPool {
    progress: &'static Progress,
    /// Odd while the progress thread runs handlers. It grows with each, and when a standby takes over.
    sequence: AtomicU64,
    timer: Timer,
    has_ended: AtomicBool,
    threads: Mutex<PoolThreads>,
}

struct PoolThreads {
    count: usize,
    has_standby: bool,
}

impl ProgressPool {
    /// The new thread is the progress thread from `sequence` on, or without one the standby.
    fn spawn(self: &Arc<Self>, sequence: Option<u64>) -> io::Result<()> {
        let (pool, name) = (self.clone(), "farside-progress".into());
        let builder = std::thread::Builder::new().name(name);
        builder.spawn(move || pool.run(sequence)).map(drop)
    }

    fn run(self: Arc<Self>, mut first: Option<u64>) {
        ThreadState::mark_as_runtime();
        while let Some(sequence) = first.take().or_else(|| self.stand_by()) {
            let term = ProgressTerm {
                pool: &self,
                sequence: Cell::new(Some(sequence)),
                due: Cell::new(0),
            };
            ProgressThread::with_backup(self.progress, &term).run();
            if !term.is_replaced() {
                self.has_ended.store(true, SeqCst);
                return self.timer.set(now());
            }
            let mut threads = locked(&self.threads);
            if std::mem::replace(&mut threads.has_standby, true) {
                return threads.count -= 1;
            }
        }
    }

    fn ensure_standby(self: &Arc<Self>, threads: &mut PoolThreads) {
        static WARNING: Once = Once::new();
        if threads.has_standby || threads.count == MAX_PROGRESS_THREADS {
            return;
        }
        match self.spawn(None) {
            Ok(()) => (threads.count, threads.has_standby) = (threads.count + 1, true),
            Err(cause) => WARNING.call_once(|| {
                tracing::warn!(%cause, "cannot start a thread, so a long handler may delay others");
            }),
        }
    }

    /// Returns the sequence number with which it took over, or `None` once the job has ended.
    fn stand_by(&self) -> Option<u64> {
        let mut looks = 0u32;
        while !self.has_ended.load(SeqCst) {
            let seen = self.sequence.load(SeqCst);
            looks = looks.saturating_add(1);
            if seen.is_multiple_of(2) {
                until_readable([self.timer.descriptor()].into_iter(), Duration::MAX);
                self.timer.has_expired();
                continue;
            }
            // All but this thread and the progress thread are in long handlers.
            let replaced = locked(&self.threads).count - 2;
            std::thread::sleep(standby_patience(looks, replaced));
            // Under the lock, so that the replaced thread finds the standby's place free.
            let mut threads = locked(&self.threads);
            if self.advance(seen, 1).is_some() {
                threads.has_standby = false;
                return Some(seen + 1);
            }
        }
        None
    }

    /// Fails if the sequence number is no longer `from`.
    #[inline]
    fn advance(&self, from: u64, by: u64) -> Option<u64> {
        let exchanged = (self.sequence).compare_exchange(from, from + by, SeqCst, SeqCst);
        exchanged.ok().map(|_| from + by)
    }
}

/// One thread's time as the progress thread.
struct ProgressTerm<'a> {
    pool: &'a Arc<ProgressPool>,
    /// `None` once it has been replaced.
    sequence: Cell<Option<u64>>,
    /// When the standby's timer expires.
    due: Cell<u64>,
}

impl ProgressTerm<'_> {
    /// After the sequence number has turned odd, so that the standby looks after that too.
    fn alert_standby(&self) {
        let (least, most) = STANDBY_TIMER;
        if self.due.get() < now() + least {
            // Under the lock, so that a thread which was just replaced cannot set an earlier time.
            let mut threads = locked(&self.pool.threads);
            self.due.set(now() + most);
            self.pool.timer.set(self.due.get());
            self.pool.ensure_standby(&mut threads);
        }
    }
}

impl Backup for ProgressTerm<'_> {
    #[inline]
    fn before_handler(&self) {
        if let Some(sequence) = self.sequence.get() {
            let is_first = sequence.is_multiple_of(2);
            (self.sequence).set(self.pool.advance(sequence, if is_first { 1 } else { 2 }));
            if is_first {
                self.alert_standby();
            }
        }
    }

    fn after_handlers(&self) {
        if let Some(sequence) = self.sequence.get().filter(|it| !it.is_multiple_of(2)) {
            self.sequence.set(self.pool.advance(sequence, 1));
        }
    }

    fn is_replaced(&self) -> bool {
        self.sequence.get().is_none()
    }
}
