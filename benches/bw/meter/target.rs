//! The handlers, and the buffers and counters that they share with the measuring threads.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use crossbeam_utils::CachePadded;
use farside::{Builder, Context, Job, Message, ReplyId, RequestId, Result, Rpc, Segment};
use harness::pattern;

use crate::flags::{Flags, MAX_THREADS};

pub const PING: RequestId = RequestId::new("bw.ping");
const PONG: ReplyId = ReplyId::new("bw.pong");
/// The sender has entered the next barrier between the two ranks of a pair.
pub const MARK: RequestId = RequestId::new("bw.mark");
/// Its arguments, left out where not needed, are the sender's thread and where to keep the payload.
pub const DATA: RequestId = RequestId::new("bw.data");
/// How many of a thread's `DATA` messages have been handled.
pub const HANDLED: Rpc<usize, u64> = Rpc::new("bw.handled");
/// A message of the survey.
pub const RUNG: Rpc<Vec<u8>, ()> = Rpc::new("bw.rung");
pub const FILL: Rpc<(Range<usize>, u64), ()> = Rpc::new("bw.fill");
pub const CHECK: Rpc<(Range<usize>, u64), Option<usize>> = Rpc::new("bw.check");

/// Patterns are made and checked in pieces of this size.
const PIECE: usize = 64 << 10;

type Counter = CachePadded<AtomicU64>;

/// What handlers count.
pub struct HandlerCounts {
    pub pongs: Counter,
    /// By the sender's thread, since this rank last took a partner.
    handled: [Counter; MAX_THREADS],
}

impl HandlerCounts {
    pub fn listen(builder: Builder) -> (Builder, Arc<Self>) {
        let counts = Arc::new(Self {
            pongs: Counter::default(),
            handled: std::array::from_fn(|_| Counter::default()),
        });
        let [for_pong, for_data, for_handled] = std::array::from_fn(|_| Arc::clone(&counts));
        let builder = builder
            .on_request(PING, |_, ping, reply| {
                // A reply fails only if the sender has, which this rank's wait for it reports.
                let _ = reply.medium(PONG, &[], ping.payload());
            })
            .on_reply(PONG, move |_, _| {
                for_pong.pongs.fetch_add(1, Release);
            })
            .on_request(MARK, |context, _, _| {
                Buffers::of(context).mark(context.sender())
            })
            .on_request(DATA, move |context, data, _| for_data.count(context, data))
            .on(HANDLED, move |_, thread| {
                for_handled.handled[thread].load(Acquire)
            })
            .on(RUNG, |_, _| ())
            .on(FILL, |context, (range, seed)| {
                // A failure shows as wrong data in the gets that follow.
                let _ = Buffers::of(context).fill(range, seed);
            })
            .on(CHECK, |context, (range, seed)| {
                Buffers::of(context).first_mismatch(range, seed)
            });
        (builder, counts)
    }

    #[inline]
    fn count(&self, context: &Context, data: &Message<'_>) {
        let args = data.args();
        if let Some(&offset) = args.get(1) {
            // A failure shows as wrong data in the check that follows.
            let _ = Buffers::of(context)
                .data
                .write(offset as usize, data.payload());
        }
        let thread = args.first().map_or(0, |&thread| thread as usize);
        self.handled[thread].fetch_add(1, Release);
    }

    pub fn reset(&self) {
        self.handled
            .iter()
            .for_each(|count| count.store(0, Relaxed));
    }
}

/// The part of a rank's state that needs the job. The segment holds each thread's source buffers,
/// then each thread's landing buffers.
pub struct Buffers {
    pub data: Segment<u8>,
    span: usize,
    threads: usize,
    /// The `MARK`s from each rank.
    marks: Vec<AtomicU64>,
}

impl Buffers {
    /// Each buffer starts on a page, as an application's large ones do.
    fn span(flags: &Flags) -> usize {
        flags.span().next_multiple_of(4096)
    }

    pub fn bytes(flags: &Flags) -> usize {
        2 * flags.threads * Self::span(flags)
    }

    pub fn install(job: &Job, flags: &Flags) -> Result<()> {
        job.set_state(Self {
            data: job.segment().expect("the builder asked for one").clone(),
            span: Self::span(flags),
            threads: flags.threads,
            marks: (0..job.size()).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    pub fn get(job: &Job) -> &Self {
        job.state()
            .expect("it is installed before this rank ends its survey")
    }

    fn of(context: &Context) -> &Self {
        Self::get(context.job())
    }

    fn mark(&self, sender: usize) {
        self.marks[sender].fetch_add(1, Release);
    }

    pub fn marks_from(&self, rank: usize) -> u64 {
        self.marks[rank].load(Acquire)
    }

    pub fn source(&self, thread: usize) -> usize {
        thread * self.span
    }

    pub fn landing(&self, thread: usize) -> usize {
        (self.threads + thread) * self.span
    }

    pub fn fill(&self, range: Range<usize>, seed: u64) -> Result<()> {
        let mut buffer = vec![0; PIECE.min(range.len())];
        pieces(range, seed).try_for_each(|(piece, seed)| {
            let bytes = &mut buffer[..piece.len()];
            pattern::fill(bytes, seed);
            self.data.write(piece.start, bytes)
        })
    }

    /// How far into the range the first byte lies that [`Self::fill`] would not have written.
    pub fn first_mismatch(&self, range: Range<usize>, seed: u64) -> Option<usize> {
        let (mut buffer, start) = (vec![0; PIECE.min(range.len())], range.start);
        pieces(range, seed).find_map(|(piece, seed)| {
            let bytes = &mut buffer[..piece.len()];
            let within = match self.data.read(piece.start, bytes) {
                Ok(()) => pattern::first_mismatch(bytes, seed)?,
                Err(_) => 0,
            };
            Some(piece.start - start + within)
        })
    }
}

fn pieces(range: Range<usize>, seed: u64) -> impl Iterator<Item = (Range<usize>, u64)> {
    let (end, mut seeds) = (range.end, fastrand::Rng::with_seed(seed));
    (range.step_by(PIECE)).map(move |start| (start..end.min(start + PIECE), seeds.u64(..)))
}
