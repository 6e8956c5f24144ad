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

use super::method::{Finds, Method, Tally, Verdict};
use crate::{
    crew::{Crew, Hand},
    exchange::broadcast,
};

/// How long a thread works between looks at the network.
const SHIFT: Duration = Duration::from_millis(1);
/// The same once it has worked a hundred times as long, when a late stop hardly matters.
const LONG_SHIFT: Duration = Duration::from_millis(25);
/// How often a long search says how far it is.
const NEWS_INTERVAL: Duration = Duration::from_secs(10);
/// Units of work for each thread in the first round that has quotas.
const FIRST_QUOTA: f64 = 16.0;

/// What messages have brought to this rank. Rounds are counted from 1 through the whole run, so a
/// late message is known for what it is.
struct Inbox<M: Method> {
    stopped_round: AtomicU64,
    finds: Mutex<Vec<Finds<M::Find>>>,
}

pub struct Hunt<M: Method> {
    inbox: Arc<Inbox<M>>,
    rounds: AtomicU64,
}

/// What the threads of a rank share during a round.
struct Round<'a, M: Method, T> {
    job: &'a Job,
    console: &'a Console,
    /// When to say next how far the search is.
    news_due: &'a Mutex<Instant>,
    inbox: &'a Inbox<M>,
    method: &'a M,
    number: u64,
    /// The first round that was spent on the same composite.
    first: u64,
    /// The whole job's work in this round, if it is dealt out by weight.
    quota: Option<f64>,
    /// On rank 0 only.
    tally: Option<&'a Mutex<T>>,
}

impl<M: Method> Hunt<M> {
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
    pub fn divisor(&self, crew: &Crew, n: &BigUint) -> Result<BigUint> {
        let job = crew.job();
        let method = crew.compute(|| M::new(n));
        let tally = (job.rank() == 0).then(|| Mutex::new(method.tally()));
        let first = self.rounds.load(Relaxed) + 1;
        let has_quotas = M::DIVISIBLE && !crew.rebalances();
        let (mut quota, mut dealt) = (FIRST_QUOTA * crew.threads() as f64, 0.0);
        let news_due = Mutex::new(Instant::now() + NEWS_INTERVAL);
        loop {
            let round = Round {
                job,
                console: crew.console(),
                news_due: &news_due,
                inbox: &self.inbox,
                method: &method,
                number: self.rounds.fetch_add(1, Relaxed) + 1,
                first,
                quota: has_quotas.then_some(quota),
                tally: tally.as_ref(),
            };
            crew.run(|hand| round.work(hand))?;
            if has_quotas {
                job.quiesce().wait()?;
            }
            let verdict = tally.as_ref().map(|tally| {
                crew.compute(|| {
                    round.count(tally);
                    lock(tally).verdict()
                })
            });
            match broadcast(job, verdict.transpose()?)? {
                Verdict::Divisor(divisor) => return Ok(divisor),
                Verdict::Grow(factor) => {
                    dealt += quota;
                    quota = dealt * (factor - 1.0).clamp(0.02, 8.0);
                }
            }
        }
    }
}

impl<M: Method, T: Tally<M::Find>> Round<'_, M, T> {
    fn work(&self, hand: &mut Hand) -> Result<()> {
        if M::DIVISIBLE && hand.weight() == 0.0 {
            return self.sit_out(hand);
        }
        let quota = self
            .quota
            .map_or(u64::MAX, |all| (all * hand.weight()).ceil() as u64);
        let seed = self.number << 32 | hand.index() as u64;
        let gpu = hand.gpu();
        let mut worker = hand.compute(|| self.method.worker(gpu, seed))?;
        let (mut finds, mut sending, mut done) = (Vec::new(), None, 0);
        let long_from = Instant::now() + 100 * LONG_SHIFT;
        while done < quota && !hand.abandoned() && !self.is_stopped() {
            let (before, now) = (done, Instant::now());
            let end = now + if now < long_from { SHIFT } else { LONG_SHIFT };
            hand.compute(|| -> Result<()> {
                done += worker(&mut finds)?;
                while done < quota && Instant::now() < end {
                    done += worker(&mut finds)?;
                }
                Ok(())
            })?;
            hand.did((done - before) as f64);
            hand.poll()?;
            hand.communicate(|| self.offer(&mut finds, &mut sending))?;
            self.keep_tally(hand)?;
        }
        if done >= quota {
            hand.communicate(|| self.offer(&mut finds, &mut None))?;
        }
        Ok(())
    }

    /// A thread of weight 0 does no work, but the tally must still be kept.
    fn sit_out(&self, hand: &mut Hand) -> Result<()> {
        while hand.index() == 0 && self.quota.is_none() && !self.is_stopped() && !hand.abandoned() {
            thread::sleep(SHIFT);
            self.keep_tally(hand)?;
        }
        Ok(())
    }

    fn is_stopped(&self) -> bool {
        self.inbox.stopped_round.load(Relaxed) >= self.number
    }

    /// What the job's first thread does between shifts.
    fn keep_tally(&self, hand: &mut Hand) -> Result<()> {
        match self.tally {
            Some(tally) if hand.index() == 0 && hand.compute(|| self.count(tally)) => {
                hand.communicate(|| self.stop())
            }
            _ => Ok(()),
        }
    }

    /// Sends the finds to rank 0, unless the last message still waits for its credit: then they
    /// stay and grow, and the thread goes on working.
    fn offer(&self, finds: &mut Vec<M::Find>, sending: &mut Option<Op<()>>) -> Result<()> {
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

    /// Moves what has arrived to the tally, and says whether that is enough.
    fn count(&self, tally: &Mutex<T>) -> bool {
        let arrived = mem::take(&mut *lock(&self.inbox.finds));
        let mut tally = lock(tally);
        for batch in arrived
            .into_iter()
            .filter(|batch| batch.round >= self.first)
        {
            batch.finds.into_iter().for_each(|find| tally.add(find));
        }
        let (mut due, now) = (lock(self.news_due), Instant::now());
        if now >= *due {
            *due = now + NEWS_INTERVAL;
            self.console.note(tally.news());
        }
        tally.has_enough()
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
