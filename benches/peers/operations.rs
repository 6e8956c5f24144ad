//! Operations for valgrind to count, and the processor time of a typed message.
//!
//! While they are counted the two ranks take turns, so neither polls before its packet is there.

use std::{
    io::{Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release},
    },
};

use anyhow::Result;
use clap::ValueEnum;
use farside::{Builder, Job, Op, Reduction, ReplyId, RequestId, Rpc, Segment};
use rustix::process::getppid;
use rustix::time::{ClockId, clock_gettime};

const COUNT: RequestId = RequestId::new("operations.count");
const ECHO: RequestId = RequestId::new("operations.echo");
const ECHOED: ReplyId = ReplyId::new("operations.echoed");
const TYPED: Rpc<u64, ()> = Rpc::new("operations.typed");

const TURNS: u64 = 1000;

static HANDLED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Operation {
    /// Only the turns, whose cost the others include
    Nothing,
    /// A burst of Mediums of 8 bytes
    Messages,
    /// A burst of Mediums of 4 KiB
    Mediums,
    /// A burst of typed one-way messages
    Typed,
    /// A Short request and its reply
    RoundTrip,
    /// A put of 8 bytes, waited for
    Put,
    /// A get of 8 bytes, waited for
    Get,
    Barrier,
    /// Of one number
    AllReduce,
}

pub fn register(builder: Builder) -> Builder {
    let count = || _ = HANDLED.fetch_add(1, Release);
    builder
        .on_request(COUNT, move |_, _, _| count())
        .on(TYPED, move |_, _| count())
        .on_reply(ECHOED, move |_, _| count())
        .on_request(ECHO, move |_, message, reply| {
            count();
            // A reply fails only if its peer has, and the barrier reports that.
            let _ = reply.short(ECHOED, message.args());
        })
}

/// A socket between the two ranks that the runtime knows nothing of.
struct Turns(UnixStream);

impl Turns {
    fn open(job: &Job, path: &Path) -> Result<Self> {
        let listener = (job.rank() == 0).then(|| UnixListener::bind(path));
        job.barrier().wait()?;
        Ok(Self(match listener {
            Some(listener) => listener?.accept()?.0,
            None => UnixStream::connect(path)?,
        }))
    }

    fn give(&mut self) -> Result<()> {
        Ok(self.0.write_all(&[0])?)
    }

    fn take(&mut self) -> Result<()> {
        Ok(self.0.read_exact(&mut [0])?)
    }

    /// Lets the other rank have a turn before waiting for `op`.
    fn wait<T>(&mut self, op: Op<T>) -> Result<()> {
        self.give().and_then(|()| self.take())?;
        Ok(op.wait().map(drop)?)
    }
}

pub fn take_turns(job: &Job, operation: Operation, socket: &Path) -> Result<()> {
    let (segment, mut turns) = (job.alloc::<u64>(1).wait()?, Turns::open(job, socket)?);
    // These calls mark the turns in a trace.
    let _ = getppid();
    counted_turns(job, operation, &segment, &mut turns)?;
    let _ = getppid();
    Ok(())
}

/// `counts.py` knows it by name.
#[inline(never)]
fn counted_turns(
    job: &Job,
    operation: Operation,
    segment: &Segment<u64>,
    turns: &mut Turns,
) -> Result<()> {
    use Operation::*;
    let (burst, payload) = match operation {
        Messages | Typed => (256, vec![1; 8]),
        Mediums => (16, vec![1; 4096]),
        _ => (1, Vec::new()),
    };
    let sum = || job.world().all_reduce(&[1.0], Reduction::sum());
    for turn in 1..=TURNS {
        let await_handlers = || job.wait_until(|| HANDLED.load(Acquire) >= turn * burst);
        if job.rank() == 1 {
            turns.take()?;
            match operation {
                Nothing => {}
                Messages | Mediums | Typed | RoundTrip => await_handlers()?,
                Put | Get => job.try_poll()?,
                Barrier => job.barrier().wait()?,
                AllReduce => drop(sum().wait()?),
            }
            turns.give()?;
            continue;
        }
        match operation {
            Put => turns.wait(segment.at(1).put(0, &[turn]))?,
            Get => turns.wait(segment.at(1).get_one(0))?,
            Barrier => turns.wait(job.barrier())?,
            AllReduce => turns.wait(sum())?,
            RoundTrip => {
                turns.wait(job.request_short(1, ECHO, &[turn]))?;
                await_handlers()?;
            }
            Nothing => turns.give().and_then(|()| turns.take())?,
            Messages | Mediums | Typed => {
                for nth in 0..burst {
                    match operation {
                        Typed => job.send(1, TYPED, &nth).wait()?,
                        _ => job.request_medium(1, COUNT, &[], &payload).wait()?,
                    }
                }
                job.try_poll()?;
                turns.give().and_then(|()| turns.take())?;
            }
        }
    }
    if job.rank() == 0 {
        println!("operations {} each", TURNS * burst);
    }
    Ok(())
}

/// Both ranks' processor time counts, also while one of them spins for the other.
pub fn time_typed(job: &Job) -> Result<()> {
    const MESSAGES: u64 = 10_000_000;
    let used_ns = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let before = used_ns();
    match job.rank() {
        0 => (0..MESSAGES).try_for_each(|nth| job.send(1, TYPED, &nth).wait())?,
        _ => job.wait_until(|| HANDLED.load(Acquire) == MESSAGES)?,
    }
    job.barrier().wait()?;
    let each = (used_ns() - before) / MESSAGES as f64;
    let both = job.world().all_reduce(&[each], Reduction::sum()).wait()?;
    if job.rank() == 0 {
        println!("typed {:.1} ns", both[0]);
    }
    Ok(())
}
