//! Rank 0's side: it makes the round trips and times each.

use std::{
    pin::pin,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    task::{self, Poll, Waker},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use farside::{Builder, Job, MAX_MEDIUM, Message, Op, Segment};
use harness::{lock, pattern, units::format_size};

use crate::{
    flags::{Api, Flags, Operation},
    responder::{CHECK, FILL, PING, PONG, RESPONDER, dither, first_mismatch_in, patterned},
    results::Sample,
};

/// What the reply handler leaves for the sender.
#[derive(Default)]
pub struct Inbox {
    replies: AtomicU64,
    delay_ns: AtomicU64,
    /// The last reply's payload, and the responder's check of the request's; only to verify.
    kept: Mutex<(Vec<u8>, Option<usize>)>,
    /// Counts the replies again as a signal word, which a future can wait for.
    bell: OnceLock<Segment<u64>>,
}

impl Inbox {
    pub fn listen(self: &Arc<Self>, builder: Builder, flags: &Flags) -> Builder {
        let (inbox, verify) = (Arc::clone(self), flags.verify);
        builder.on_reply(PONG, move |_, reply| inbox.receive(reply, verify))
    }

    fn receive(&self, reply: &Message<'_>, verify: bool) {
        self.delay_ns.store(reply.args()[0], Relaxed);
        if verify {
            let wrong = reply.args().get(1).map(|&offset| offset as usize);
            *lock(&self.kept) = (reply.payload().to_vec(), wrong);
        }
        self.replies.fetch_add(1, Release);
        if let Some(bell) = self.bell.get() {
            drop(bell.at(0).put_signal(0, &[], bell, 0));
        }
    }
}

pub struct Sender {
    job: Job,
    op: Operation,
    api: Api,
    jitter: Option<Duration>,
    verify: bool,
    inbox: Arc<Inbox>,
    data: Segment<u8>,
    narrow_word: Segment<u32>,
    wide_word: Segment<u64>,
    payload: Vec<u8>,
    /// Round trips begun, at all sizes. It is also the seed of the current one's payload.
    trips: u64,
}

impl Sender {
    /// Allocates, so every rank calls it.
    pub fn new(job: &Job, flags: &Flags, inbox: Arc<Inbox>, data: Segment<u8>) -> Result<Self> {
        if flags.api == Api::Async {
            let bell = job.alloc(1).wait()?;
            inbox.bell.get_or_init(|| bell);
        }
        Ok(Self {
            job: job.clone(),
            op: flags.op,
            api: flags.api,
            jitter: flags.jitter,
            verify: flags.verify,
            inbox,
            data,
            narrow_word: job.alloc(1).wait()?,
            wide_word: job.alloc(1).wait()?,
            payload: Vec::new(),
            trips: 0,
        })
    }

    /// Makes round trips of one size, and hands each to `take` until that returns false.
    pub fn exchange(&mut self, size: usize, take: impl FnMut(Sample) -> bool) -> Result<()> {
        let api = self.api;
        let trips = pin!(self.round_trips(size, take));
        if api == Api::Async {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            return runtime.enable_all().build()?.block_on(trips);
        }
        match trips.poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => unreachable!("with the blocking API nothing is awaited"),
        }
    }

    /// Where the two APIs differ.
    async fn settle<T: Send + 'static>(&self, operation: Op<T>) -> farside::Result<T> {
        match self.api {
            Api::Blocking => operation.wait(),
            Api::Async => operation.await,
        }
    }

    async fn round_trips(
        &mut self,
        size: usize,
        mut take: impl FnMut(Sample) -> bool,
    ) -> Result<()> {
        for earlier in 0.. {
            self.trips += 1;
            if self.verify || earlier == 0 {
                self.load(size).await?;
            }
            dither(self.jitter);

            let began = Instant::now();
            let fetched = self.round_trip(size).await?;
            let elapsed_ns = began.elapsed().as_nanos() as u64;

            if self.verify {
                self.check(size, earlier, fetched).await?;
            }
            let delay_ns = self.inbox.delay_ns.load(Relaxed);
            if !take(Sample {
                elapsed_ns,
                delay_ns,
            }) {
                break;
            }
        }
        Ok(())
    }

    /// Puts this round trip's payload where the operation will take it from.
    async fn load(&mut self, size: usize) -> farside::Result<()> {
        match self.op {
            Operation::Am | Operation::Put => {
                self.payload = patterned(size, self.trips);
                self.data.write(0, &self.payload)
            }
            Operation::Get => {
                let filled = self.job.call(RESPONDER, FILL, &(size, self.trips));
                self.settle(filled).await
            }
            Operation::Atomic => Ok(()),
        }
    }

    /// Gives the earlier value of an atomic's word, and 0 for other operations.
    async fn round_trip(&self, size: usize) -> farside::Result<u64> {
        let (data, remote) = (&self.data, self.data.at(RESPONDER));
        let operation = match self.op {
            Operation::Am => return self.request(size).await.map(|()| 0),
            Operation::Put if size <= MAX_MEDIUM => remote.put(0, &self.payload),
            Operation::Put => remote.put_from(0, data, 0..size),
            Operation::Get => remote.get_to(0, data, 0..size),
            Operation::Atomic if size == 4 => {
                let added = self.narrow_word.at(RESPONDER).atomic(0).fetch_add(1);
                return self.settle(added).await.map(u64::from);
            }
            Operation::Atomic => {
                let added = self.wide_word.at(RESPONDER).atomic(0).fetch_add(1);
                return self.settle(added).await;
            }
        };
        self.settle(operation).await.map(|()| 0)
    }

    async fn request(&self, size: usize) -> farside::Result<()> {
        let (job, args, payload) = (&self.job, &[self.trips], &self.payload[..]);
        let sent = if size <= MAX_MEDIUM {
            job.request_medium(RESPONDER, PING, args, payload)
        } else {
            job.request_long(RESPONDER, PING, args, payload, &self.data, 0)
        };
        self.settle(sent).await?;
        let (replies, awaited) = (&self.inbox.replies, self.trips);
        match self.inbox.bell.get() {
            Some(bell) => bell.signalled(0, awaited).await.map(drop),
            None => job.wait_on(RESPONDER, || replies.load(Acquire) >= awaited),
        }
    }

    /// Verifies the round trip just made, which had `earlier` ones of its size before it.
    async fn check(&self, size: usize, earlier: u64, fetched: u64) -> Result<()> {
        let seed = self.trips;
        let (what, wrong) = match self.op {
            Operation::Am => match &*lock(&self.inbox.kept) {
                (_, Some(offset)) => ("request", Some(*offset)),
                _ if size > MAX_MEDIUM => ("reply", first_mismatch_in(&self.data, size, !seed)),
                (reply, _) if reply.len() != size => ("reply", Some(reply.len().min(size))),
                (reply, _) => ("reply", pattern::first_mismatch(reply, !seed)),
            },
            Operation::Put => {
                let verdict = self.job.call(RESPONDER, CHECK, &(size, seed));
                ("put", self.settle(verdict).await?)
            }
            Operation::Get => ("get", first_mismatch_in(&self.data, size, seed)),
            Operation::Atomic => {
                ensure!(
                    fetched == earlier,
                    "wrong data: after {earlier} additions of 1 the word held {fetched}"
                );
                return Ok(());
            }
        };
        if let Some(offset) = wrong {
            let (size, trip) = (format_size(size), earlier + 1);
            bail!("wrong data at byte {offset} of the {size} {what} in round trip {trip}");
        }
        Ok(())
    }
}
