//! What each thread does in a row. The loops are bare: any backing off is the runtime's.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicU64, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
    time::Instant,
};

use crossbeam_utils::CachePadded;
use farside::{Builder, Job, ReplyId, RequestId, Result, Segment};
use harness::Run;
use serde::{Deserialize, Serialize};

use crate::plan::{Operation, Others, Trial};

const PING: RequestId = RequestId::new("contend.ping");
const PONG: ReplyId = ReplyId::new("contend.pong");
/// All of the sender's threads are in their loops for the row named.
const READY: RequestId = RequestId::new("contend.ready");
/// The row named is over.
const STOP: RequestId = RequestId::new("contend.stop");

/// Words between the targets of two threads, so that they share no cache line.
const SLOT_STRIDE: usize = 16;
const WARM_UP_ROUNDS: u32 = 200;
/// Operations between looks at the time limit: too many for the clock to show in the result.
const BATCH: u32 = 4096;

/// What thread 0 measured in one row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub total_s: f64,
    /// Operations that the other active threads finished in that time.
    pub other_operations: u64,
}

/// What handlers tell the threads. Rows are named by counting them from 1, and the counts only
/// rise, so nothing is ever reset and a late message cannot be taken for the next row's.
#[derive(Default)]
pub struct Signals {
    replies: CachePadded<AtomicU64>,
    stopped: CachePadded<AtomicU64>,
    /// The last row that the active rank, and the passive one, were ready for.
    ready: CachePadded<[AtomicU64; 2]>,
}

impl Signals {
    pub fn listen(self: &Arc<Self>, builder: Builder) -> Builder {
        let [for_pong, for_ready, for_stop] = [(); 3].map(|()| Arc::clone(self));
        builder
            .on_request(PING, |_, message, reply| {
                // A reply fails only if its peer has, and the polling threads report that.
                let _ = reply.short(PONG, message.args());
            })
            .on_reply(PONG, move |_, _| {
                for_pong.replies.fetch_add(1, Release);
            })
            .on_request(READY, move |context, message, _| {
                for_ready.ready[context.sender() % 2].fetch_max(message.args()[0], Release);
            })
            .on_request(STOP, move |_, message, _| {
                for_stop.stopped.fetch_max(message.args()[0], Release);
            })
    }
}

fn row_name(trial: Trial) -> u64 {
    trial.number as u64 + 1
}

/// Everything that one rank's threads share.
pub struct RankState {
    run: Run,
    job: Job,
    is_active: bool,
    peer: usize,
    iters: u32,
    slots: Segment<u64>,
    signals: Arc<Signals>,
    arrived: CachePadded<AtomicUsize>,
    /// Operations finished by each thread as a contender.
    finished: Vec<CachePadded<AtomicU64>>,
}

impl RankState {
    pub fn new(run: &Run, signals: Arc<Signals>, threads: usize, iters: u32) -> Result<Self> {
        let job = run.job().clone();
        Ok(Self {
            run: run.clone(),
            is_active: job.rank().is_multiple_of(2),
            peer: job.rank() ^ 1,
            iters,
            slots: job.alloc(threads * SLOT_STRIDE).wait()?,
            signals,
            arrived: CachePadded::default(),
            finished: (0..threads).map(|_| CachePadded::default()).collect(),
            job,
        })
    }

    /// How many of this rank's threads have a part in the row; always the lowest numbers.
    pub fn threads_in(&self, trial: Trial) -> usize {
        match (self.is_active, trial.section.others) {
            (true, Others::Barrier) => trial.active.min(2),
            (true, _) => trial.active,
            (false, _) => trial.passive,
        }
    }

    pub fn warm_up(&self, thread: usize) -> Result<()> {
        let is_timed = self.is_active && thread == 0;
        for _ in 0..if is_timed { WARM_UP_ROUNDS } else { 1 } {
            for operation in [Operation::Request, Operation::Put, Operation::Get] {
                self.operate(operation, Others::Wait, thread)?;
            }
        }
        Ok(())
    }

    pub fn perform(&self, trial: Trial, thread: usize) -> Result<Option<Timing>> {
        if self.is_active && thread == 0 {
            return self.lead(trial);
        }
        let (job, others, row) = (&self.job, trial.section.others, row_name(trial));
        let stopped = || self.signals.stopped.load(Acquire) >= row;
        let barrier = (self.is_active && others == Others::Barrier).then(|| job.barrier());
        self.arrive(trial)?;
        match (barrier, others) {
            (Some(barrier), _) => barrier.wait()?,
            (None, Others::Wait) => job.wait_until(stopped)?,
            (None, Others::Contend(operation)) if self.is_active => {
                while !stopped() {
                    self.operate(operation, others, thread)?;
                    self.finished[thread].fetch_add(1, Relaxed);
                }
            }
            (None, _) => {
                while !stopped() {
                    job.poll()?;
                }
                if others == Others::Barrier && thread == 0 {
                    job.barrier().wait()?;
                }
            }
        }
        Ok(None)
    }

    /// A thread's last step before its loop. The rank's last thread tells the one that times.
    fn arrive(&self, trial: Trial) -> Result<()> {
        if self.arrived.fetch_add(1, AcqRel) + 1 < self.threads_in(trial) {
            return Ok(());
        }
        self.arrived.store(0, Release);
        self.tell(self.job.rank() & !1, READY, trial)
    }

    fn tell(&self, rank: usize, what: RequestId, trial: Trial) -> Result<()> {
        let sent = self.job.request_short(rank, what, &[row_name(trial)]);
        self.job.flush();
        sent.wait()
    }

    /// The part of active thread 0.
    fn lead(&self, trial: Trial) -> Result<Option<Timing>> {
        self.arrive(trial)?;
        let is_ready = |end: &AtomicU64| end.load(Acquire) >= row_name(trial);
        self.job
            .wait_until(|| self.signals.ready.iter().all(is_ready))?;

        let timing = self.time(trial)?;

        self.tell(self.peer, STOP, trial)?;
        self.tell(self.job.rank(), STOP, trial)?;
        if trial.section.others == Others::Barrier && trial.active == 1 {
            self.job.barrier().wait()?;
        }
        Ok(timing)
    }

    fn time(&self, trial: Trial) -> Result<Option<Timing>> {
        let (timed, others) = (trial.section.timed, trial.section.others);
        let contenders = match others {
            Others::Contend(_) => &self.finished[1..trial.active],
            _ => &[],
        };
        let total = || {
            contenders
                .iter()
                .map(|count| count.load(Relaxed))
                .sum::<u64>()
        };

        // The counts are read inside the timed span, so being preempted cannot inflate the rate.
        let began = Instant::now();
        let before = total();
        for done in 1..=self.iters {
            self.operate(timed, others, 0)?;
            if done % BATCH == 0 && self.run.out_of_time() {
                return Ok(None);
            }
        }
        let other_operations = total() - before;
        Ok(Some(Timing {
            total_s: began.elapsed().as_secs_f64(),
            other_operations,
        }))
    }

    /// One finished operation of 8 bytes. Only one thread at a time makes requests.
    fn operate(&self, operation: Operation, others: Others, thread: usize) -> Result<()> {
        let (job, slot) = (&self.job, thread * SLOT_STRIDE);
        match operation {
            Operation::Put => self.slots.at(self.peer).put(slot, &[slot as u64]).wait(),
            Operation::Get => self.slots.at(self.peer).get_one(slot).wait().map(drop),
            Operation::Request => {
                let before = self.signals.replies.load(Relaxed);
                let answered = || self.signals.replies.load(Acquire) > before;
                job.request_short(self.peer, PING, &[before]).wait()?;
                if others == Others::Wait {
                    return job.wait_until(answered);
                }
                while !answered() {
                    job.poll()?;
                }
                Ok(())
            }
        }
    }
}
