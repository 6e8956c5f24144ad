//! A rank's threads. They are made once, and sleep whenever a row has no part for them.

use std::sync::{Arc, RwLock};

use anyhow::{Context, Result};
use harness::{Run, thread_pool::ThreadPool};

use crate::{
    plan::Trial,
    roles::{RankState, Timing},
};

pub struct Threads {
    pool: ThreadPool,
    state: Arc<RankState>,
    order: Numbering,
}

#[derive(Clone, Copy)]
struct Numbering {
    count: usize,
    reversed: bool,
}

impl Numbering {
    /// Turns a thread's number into its index in order of creation, or back.
    fn flip(self, at: usize) -> usize {
        if self.reversed {
            self.count - 1 - at
        } else {
            at
        }
    }
}

impl Threads {
    pub fn spawn(state: Arc<RankState>, count: usize, reversed: bool) -> Result<Self> {
        let order = Numbering { count, reversed };
        let names = (0..count).map(|index| format!("contend-{}", order.flip(index)));
        let pool =
            ThreadPool::new(names).with_context(|| format!("cannot start {count} threads"))?;
        Ok(Self { pool, state, order })
    }

    /// Has each thread use its lane, one after another, so that no row pays for a connection.
    pub fn warm_up(&self, run: &Run) -> Result<()> {
        for number in 0..self.order.count {
            let (run, state) = (run.clone(), Arc::clone(&self.state));
            let warm_up = move |index| run.bind_thread(index).and_then(|()| state.warm_up(number));
            let thread = [self.order.flip(number)].into_iter();
            self.pool
                .start(thread, warm_up)
                .collect::<farside::Result<()>>()?;
        }
        Ok(())
    }

    /// Runs one row to its end. An active rank has a timing, unless time ran out.
    pub fn perform(&self, trial: Trial) -> Result<Option<Timing>> {
        let (order, state) = (self.order, Arc::clone(&self.state));
        let threads = (0..state.threads_in(trial)).map(|number| order.flip(number));
        // Held while the threads are woken. Otherwise the first to spin would take the core from
        // the one that is waking the rest, for a time slice each.
        let start_lock = Arc::new(RwLock::new(()));
        let (held, theirs) = (start_lock.write(), Arc::clone(&start_lock));
        let mut timings = self.pool.start(threads, move |index| {
            drop(theirs.read());
            state.perform(trial, order.flip(index))
        });
        drop(held);
        timings.try_fold(None, |found, timing| Ok(found.or(timing?)))
    }
}
