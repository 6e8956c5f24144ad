//! The whole job's search for one divisor.
//!
//! In a round every thread works and sends its finds to rank 0, until rank 0 says stop. Nobody is
//! told what to work on, so each does what it can and no rating is needed. Without rebalancing, a
//! round instead ends when every thread has done its quota, and the rounds home in on the sum needed.

use std::{
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use farside::{Builder, Context, Group, Job, Op};
use harness::{console::Console, lock};
use num_bigint::BigUint;

use super::method::{Collector, Decision, Finds, Method};
use crate::{
    exchange::broadcast,
    executor::{Executor, WorkerThread},
};

/// How long a thread works between polls.
const SLICE: Duration = Duration::from_millis(1);
/// The same once it has worked a hundred times as long, when a late stop hardly matters.
const LONG_SLICE: Duration = Duration::from_millis(25);
/// How often a long search says how far it is.
const STATUS_INTERVAL: Duration = Duration::from_secs(10);
/// Units of work for each thread in the first round that has quotas.
const FIRST_QUOTA: f64 = 16.0;

/// What messages have brought to this rank. Rounds are counted from 1 through the whole run, so a
/// late message is known for what it is.
struct Inbox<M: Method> {
    stopped_round: AtomicU64,
    finds: Mutex<Vec<Finds<M::Find>>>,
}

pub struct DivisorSearch<M: Method> {
    inbox: Arc<Inbox<M>>,
    rounds: AtomicU64,
}

/// What the threads of a rank share during a round.
struct SearchRound<'a, M: Method, T> {
    job: &'a Job,
    console: &'a Console,
    /// When to say next how far the search is.
    status_due: &'a Mutex<Instant>,
    inbox: &'a Inbox<M>,
    method: &'a M,
    number: u64,
    /// The first round that was spent on the same composite.
    first: u64,
    /// The whole job's work in this round, if it is split by weight.
    quota: Option<f64>,
    /// On rank 0 only.
    collector: Option<&'a Mutex<T>>,
}

impl<M: Method> DivisorSearch<M> {
    pub fn listen(builder: Builder) -> Builder {
        fn inbox<M: Method>(context: &Context) -> Option<&Arc<Inbox<M>>> {
            context.job().state()
        }
        builder
            .on(M::FINDS, |context, finds| {
                if let Some(inbox) = inbox::<M>(context) {
                    lock(&inbox.finds).push(finds);
                }
            })
            .on(M::STOP, |context, round| {
                if let Some(inbox) = inbox::<M>(context) {
                    inbox.stopped_round.fetch_max(round, Relaxed);
                }
            })
    }

    pub fn new(job: &Job) -> Result<Self> {
        let inbox = Arc::new(Inbox {
            stopped_round: AtomicU64::new(0),
            finds: Mutex::default(),
        });
        job.set_state(Arc::clone(&inbox))?;
        let rounds = AtomicU64::new(0);
        Ok(Self { inbox, rounds })
    }

    /// A proper divisor of `n`, the same on every rank. Collective.
    pub fn divisor(&self, executor: &Executor, n: &BigUint) -> Result<BigUint> {
        let job = executor.job();
        let method = executor.compute(|| M::new(n));
        let collector = (job.rank() == 0).then(|| Mutex::new(method.collector()));
        let first = self.rounds.load(Relaxed) + 1;
        let has_quotas = M::DIVISIBLE && !executor.rebalances();
        let (mut quota, mut assigned) = (FIRST_QUOTA * executor.threads() as f64, 0.0);
        let status_due = Mutex::new(Instant::now() + STATUS_INTERVAL);
        loop {
            let round = SearchRound {
                job,
                console: executor.console(),
                status_due: &status_due,
                inbox: &self.inbox,
                method: &method,
                number: self.rounds.fetch_add(1, Relaxed) + 1,
                first,
                quota: has_quotas.then_some(quota),
                collector: collector.as_ref(),
            };
            executor.run(|thread| round.work(thread))?;
            if has_quotas {
                job.quiesce().wait()?;
            }
            let decision = collector.as_ref().map(|collector| {
                executor.compute(|| {
                    round.drain(collector);
                    lock(collector).decide(executor.deadline())
                })
            });
            match broadcast(job, decision.transpose()?)? {
                Decision::Divisor(divisor) => return Ok(divisor),
                Decision::Grow(factor) => {
                    executor
                        .check_deadline()
                        .inspect_err(|_| round.say_status())?;
                    assigned += quota;
                    quota = assigned * (factor - 1.0).clamp(0.02, 8.0);
                }
            }
        }
    }
}

impl<M: Method, T: Collector<M::Find>> SearchRound<'_, M, T> {
    fn work(&self, thread: &mut WorkerThread) -> Result<()> {
        if M::DIVISIBLE && thread.weight() == 0.0 {
            return self.idle(thread);
        }
        let quota = self
            .quota
            .map_or(u64::MAX, |all| (all * thread.weight()).ceil() as u64);
        let seed = self.number << 32 | thread.index() as u64;
        let gpu = thread.gpu();
        let mut search = thread.compute(|| self.method.searcher(gpu, seed))?;
        let (mut finds, mut sending, mut done) = (Vec::new(), None, 0);
        let long_from = Instant::now() + 100 * LONG_SLICE;
        while done < quota && !thread.abandoned() && !self.is_stopped() {
            let (before, now) = (done, Instant::now());
            let end = now + if now < long_from { SLICE } else { LONG_SLICE };
            thread.compute(|| -> Result<()> {
                done += search(&mut finds)?;
                while done < quota && Instant::now() < end {
                    done += search(&mut finds)?;
                }
                Ok(())
            })?;
            thread.add_work((done - before) as f64);
            thread.poll()?;
            thread.communicate(|| self.send_finds(&mut finds, &mut sending))?;
            self.collect(thread)?;
        }
        if done >= quota {
            thread.communicate(|| self.send_finds(&mut finds, &mut None))?;
        }
        Ok(())
    }

    /// A thread of weight 0 does no work, but the finds must still be collected.
    fn idle(&self, thread: &mut WorkerThread) -> Result<()> {
        while thread.index() == 0
            && self.quota.is_none()
            && !self.is_stopped()
            && !thread.abandoned()
        {
            thread::sleep(SLICE);
            self.collect(thread)?;
        }
        Ok(())
    }

    fn say_status(&self) {
        if let Some(collector) = self.collector {
            self.console.note(lock(collector).status());
        }
    }

    fn is_stopped(&self) -> bool {
        self.inbox.stopped_round.load(Relaxed) >= self.number
    }

    /// What the job's first thread does between time slices.
    fn collect(&self, thread: &mut WorkerThread) -> Result<()> {
        match self.collector {
            Some(collector) if thread.index() == 0 && thread.compute(|| self.drain(collector)) => {
                thread.communicate(|| self.stop())
            }
            _ => Ok(()),
        }
    }

    /// Sends the finds to rank 0, unless the last message still waits for its credit: then they
    /// stay and grow, and the thread goes on working.
    fn send_finds(&self, finds: &mut Vec<M::Find>, sending: &mut Option<Op<()>>) -> Result<()> {
        if let Some(op) = sending {
            let Some(outcome) = op.test() else {
                return Ok(());
            };
            outcome?;
            *sending = None;
        }
        if !finds.is_empty() {
            let (round, finds) = (self.number, mem::take(finds));
            if self.job.rank() == 0 {
                lock(&self.inbox.finds).push(Finds { round, finds });
            } else {
                *sending = Some(self.job.send(0, M::FINDS, &Finds { round, finds }));
                self.job.flush();
            }
        }
        Ok(())
    }

    /// Moves what has arrived to the collector, and says whether that is enough.
    fn drain(&self, collector: &Mutex<T>) -> bool {
        let arrived = mem::take(&mut *lock(&self.inbox.finds));
        let mut collector = lock(collector);
        for batch in arrived
            .into_iter()
            .filter(|batch| batch.round >= self.first)
        {
            batch.finds.into_iter().for_each(|find| collector.add(find));
        }
        let (mut due, now) = (lock(self.status_due), Instant::now());
        if now >= *due {
            *due = now + STATUS_INTERVAL;
            self.console.note(collector.status());
        }
        collector.has_enough()
    }

    fn stop(&self) -> Result<()> {
        self.inbox.stopped_round.fetch_max(self.number, Relaxed);
        let others = 1..self.job.size();
        let sent: Group = others
            .map(|rank| self.job.send(rank, M::STOP, &self.number))
            .collect();
        sent.wait()?;
        self.job.flush();
        Ok(())
    }
}
