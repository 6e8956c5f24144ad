//! One thread's window of transfers: the timed loop, and the checking of its data.

use std::{
    collections::VecDeque,
    iter,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use farside::{Job, MAX_MEDIUM, Op, Result};
use harness::{schema::bw::Fault, units::format_size};

use super::{
    pacing::Window,
    target::{Buffers, CHECK, DATA, FILL, HANDLED},
};
use crate::flags::{Flags, Operation};

/// What a rank's threads together leave unfinished at most. Both are within what the runtime
/// queues for one peer; the bytes count only where it makes a copy.
const MOST_PENDING: usize = 1 << 16;
const MOST_COPIED: usize = 32 << 20;

/// The transfers to or from one partner.
pub struct Transfers {
    job: Job,
    partner: usize,
    op: Operation,
    verify: bool,
    /// The messages that each thread has sent.
    sent: Vec<AtomicU64>,
}

impl Transfers {
    pub fn new(job: &Job, flags: &Flags, partner: usize) -> Self {
        Self {
            job: job.clone(),
            partner,
            op: flags.op,
            verify: flags.verify,
            sent: (0..flags.threads).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// How far apart the buffers of a window's transfers are.
    fn step(&self, shape: Window) -> usize {
        if self.verify { shape.bytes } else { 0 }
    }

    fn span(&self, start: usize, shape: Window) -> Range<usize> {
        start..start + self.step(shape) * (shape.count - 1) + shape.bytes
    }

    /// Puts new data where the window will take it from.
    pub fn load(&self, thread: usize, shape: Window, seed: u64) -> Result<()> {
        let buffers = Buffers::get(&self.job);
        let (source, seed) = (
            self.span(buffers.source(thread), shape),
            seed ^ thread as u64,
        );
        match self.op {
            Operation::Get => self.job.call(self.partner, FILL, &(source, seed)).wait(),
            Operation::Put | Operation::Am => buffers.fill(source, seed),
        }
    }

    /// Compares what the window delivered with what [`Self::load`] put in.
    pub fn check(&self, thread: usize, shape: Window, seed: u64) -> Result<(), Fault> {
        let buffers = Buffers::get(&self.job);
        let (landing, seed) = (
            self.span(buffers.landing(thread), shape),
            seed ^ thread as u64,
        );
        let mismatch = match self.op {
            Operation::Get => buffers.first_mismatch(landing, seed),
            Operation::Put | Operation::Am => self
                .job
                .call(self.partner, CHECK, &(landing, seed))
                .wait()?,
        };
        mismatch.map_or(Ok(()), |offset| {
            let (byte, size) = (offset % shape.bytes, format_size(shape.bytes));
            Err(Fault::Corrupt(format!(
                "byte {byte} of a transfer of {size} differs"
            )))
        })
    }

    /// From the start of the first transfer until the target has all the data.
    pub fn run(&self, thread: usize, shape: Window) -> Result<Range<Instant>> {
        let (job, partner, buffers) = (&self.job, self.partner, Buffers::get(&self.job));
        let (source, landing) = (buffers.source(thread), buffers.landing(thread));
        let (data, remote, bytes) = (&buffers.data, buffers.data.at(partner), shape.bytes);
        let small = bytes <= MAX_MEDIUM;
        let copied = self.op == Operation::Am || self.op == Operation::Put && small;
        let (mut payloads, mut depth) = (Vec::new(), MOST_PENDING);
        if copied {
            payloads.resize(self.span(0, shape).end, 0);
            data.read(source, &mut payloads)?;
            depth = depth.min(MOST_COPIED / bytes);
        }
        let payload = |at: usize| &payloads[at..at + bytes];
        let range = |start: usize| start..start + bytes;
        let pipeline = Pipeline::new(shape.count, self.step(shape), depth / self.sent.len());
        // Thread 0 goes unnamed, so that a message carries nothing but its payload.
        let named = &[thread as u64][..thread.min(1)];

        let began = Instant::now();
        match self.op {
            Operation::Put if small => pipeline.run(|at| remote.put(landing + at, payload(at))),
            Operation::Put => {
                pipeline.run(|at| remote.put_from(landing + at, data, range(source + at)))
            }
            Operation::Get => {
                pipeline.run(|at| remote.get_to(source + at, data, range(landing + at)))
            }
            Operation::Am if !small => pipeline
                .run(|at| job.request_long(partner, DATA, named, payload(at), data, landing + at)),
            Operation::Am if self.verify => pipeline.run(|at| {
                let args = [thread as u64, (landing + at) as u64];
                job.request_medium(partner, DATA, &args, payload(at))
            }),
            Operation::Am => pipeline.run(|_| job.request_medium(partner, DATA, named, &payloads)),
        }?;
        if self.op == Operation::Am {
            let count = shape.count as u64;
            let sent = self.sent[thread].fetch_add(count, Relaxed) + count;
            // Messages are unordered, so the question may overtake some.
            while job.call(partner, HANDLED, &thread).wait()? < sent {}
        }
        Ok(began..Instant::now())
    }
}

/// Operations started one after another, of which at most `depth` are unfinished.
struct Pipeline {
    count: usize,
    step: usize,
    depth: usize,
    pending: VecDeque<Op<()>>,
}

impl Pipeline {
    fn new(count: usize, step: usize, depth: usize) -> Self {
        let depth = depth.clamp(1, count);
        let pending = VecDeque::with_capacity(depth);
        Self {
            count,
            step,
            depth,
            pending,
        }
    }

    /// `start` is given the offset of the operation's buffer.
    #[inline]
    fn run(mut self, mut start: impl FnMut(usize) -> Op<()>) -> Result<()> {
        for index in 0..self.count {
            if index >= self.depth {
                self.pending.pop_front().map_or(Ok(()), Op::wait)?;
            }
            self.pending.push_back(start(index * self.step));
        }
        iter::from_fn(|| self.pending.pop_front()).try_for_each(Op::wait)
    }
}

impl Drop for Pipeline {
    /// The first error speaks for the operations behind it.
    fn drop(&mut self) {
        self.pending.drain(..).for_each(Op::cancel);
    }
}
