//! Sending and receiving messages of any size, on top of active messages and puts.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
};

use farside::{Builder, Context, Job, MAX_MEDIUM, Op, RequestId, Result, Segment};

use crate::buffers::{Buffers, COPY_LIMIT};

/// A Medium one has its place in the inbox as its argument. Otherwise the data is there already.
const MESSAGE: RequestId = RequestId::new("traffic.message");
const GO_AHEAD: RequestId = RequestId::new("traffic.go_ahead");

/// The most that is under way from one rank, well within what the runtime queues for a peer.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_OPERATIONS: usize = 4096;

/// What the handlers count.
struct Arrivals {
    inbox: Segment<u8>,
    /// By sender.
    arrived: Vec<AtomicU64>,
    go_aheads: AtomicU64,
}

fn arrivals(context: &Context) -> &Arrivals {
    let arrivals = context.job().state::<Arc<Arrivals>>();
    arrivals.expect("a barrier follows the making of the counters")
}

pub fn listen(builder: Builder) -> Builder {
    builder
        .on_request(MESSAGE, |context, message, _| {
            let arrivals = arrivals(context);
            if let &[offset] = message.args() {
                // A failure would show as wrong data.
                let _ = arrivals.inbox.write(offset as usize, message.payload());
            }
            arrivals.arrived[context.sender()].fetch_add(1, Release);
        })
        .on_request(GO_AHEAD, |context, _, _| {
            arrivals(context).go_aheads.fetch_add(1, Release);
        })
}

pub struct Messenger {
    pub job: Job,
    pub buffers: Buffers,
    arrivals: Arc<Arrivals>,
    /// By sender.
    received: Vec<u64>,
    go_aheads_taken: u64,
    /// Operations under way, each with the rank to tell once it has finished.
    window: VecDeque<(Op<()>, Option<usize>)>,
}

impl Messenger {
    /// A barrier must come between this and the first message.
    pub fn new(job: &Job, buffers: Buffers) -> Result<Self> {
        let arrivals = Arc::new(Arrivals {
            inbox: buffers.inbox.clone(),
            arrived: (0..job.size()).map(|_| AtomicU64::new(0)).collect(),
            go_aheads: AtomicU64::new(0),
        });
        job.set_state(Arc::clone(&arrivals))?;
        Ok(Self {
            job: job.clone(),
            buffers,
            arrivals,
            received: vec![0; job.size()],
            go_aheads_taken: 0,
            window: VecDeque::new(),
        })
    }

    /// Starts a message on the `index`th outgoing flow.
    pub fn send(&mut self, index: usize, operation: usize) -> Result<()> {
        let Self { job, buffers, .. } = self;
        let flow = buffers.routes.outgoing[index];
        if buffers.size > COPY_LIMIT {
            return self.start_put(index, operation, Some(flow.peer));
        }
        let bytes = &buffers.slices[buffers.source(index, operation)];
        let offset = buffers.landing(flow, operation).start;
        let started = if bytes.len() <= MAX_MEDIUM {
            job.request_medium(flow.peer, MESSAGE, &[offset as u64], bytes)
        } else {
            job.request_long(flow.peer, MESSAGE, &[], bytes, &buffers.inbox, offset)
        };
        self.track(started, None)
    }

    /// Starts a put on the `index`th outgoing flow, of which the receiver is not told.
    pub fn put(&mut self, index: usize, operation: usize) -> Result<()> {
        self.start_put(index, operation, None)
    }

    fn start_put(&mut self, index: usize, operation: usize, tell: Option<usize>) -> Result<()> {
        let buffers = &self.buffers;
        let flow = buffers.routes.outgoing[index];
        let started = buffers.inbox.at(flow.peer).put_from(
            buffers.landing(flow, operation).start,
            &buffers.outbox,
            buffers.source(index, operation),
        );
        self.track(started, tell)
    }

    /// Starts a get on the `index`th incoming flow, whose sender has no other flow.
    pub fn get(&mut self, index: usize, operation: usize) -> Result<()> {
        let buffers = &self.buffers;
        let flow = buffers.routes.incoming[index];
        let started = buffers.outbox.at(flow.peer).get_to(
            buffers.source(0, operation).start,
            &buffers.inbox,
            buffers.landing(flow, operation),
        );
        self.track(started, None)
    }

    fn track(&mut self, started: Op<()>, tell: Option<usize>) -> Result<()> {
        self.window.push_back((started, tell));
        let room = WINDOW_BYTES / self.buffers.size.clamp(1, COPY_LIMIT);
        self.finish_all_but(room.min(WINDOW_OPERATIONS))
    }

    /// Waits until all that was started has left.
    pub fn finish(&mut self) -> Result<()> {
        self.finish_all_but(0)?;
        self.job.flush();
        Ok(())
    }

    fn finish_all_but(&mut self, newest: usize) -> Result<()> {
        let count = self.window.len().saturating_sub(newest);
        for (operation, tell) in self.window.drain(..count) {
            operation.wait()?;
            if let Some(peer) = tell {
                self.job.request_short(peer, MESSAGE, &[]).wait()?;
            }
        }
        Ok(())
    }

    /// Waits for `count` more messages from `sender`.
    pub fn receive(&mut self, sender: usize, count: usize) -> Result<()> {
        self.received[sender] += count as u64;
        let (arrived, wanted) = (&self.arrivals.arrived[sender], self.received[sender]);
        self.job.wait_on(sender, || arrived.load(Acquire) >= wanted)
    }

    pub fn give_go_ahead(&self, peer: usize) -> Result<()> {
        self.job.request_short(peer, GO_AHEAD, &[]).wait()
    }

    pub fn await_go_ahead(&mut self, peer: usize) -> Result<()> {
        self.go_aheads_taken += 1;
        let (given, wanted) = (&self.arrivals.go_aheads, self.go_aheads_taken);
        self.job.wait_on(peer, || given.load(Acquire) >= wanted)
    }
}
