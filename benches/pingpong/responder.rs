//! Rank 1's side: it answers requests, and helps to verify one-sided operations.

use std::{
    hint,
    time::{Duration, Instant},
};

use farside::{
    Builder, Context, MAX_MEDIUM, Message, Reply, ReplyId, RequestId, Result, Rpc, Segment,
};
use harness::pattern;

use crate::flags::{Flags, Operation};

pub const RESPONDER: usize = 1;

/// Its argument is the seed of its payload.
pub const PING: RequestId = RequestId::new("pingpong.ping");
/// Its arguments are the responder's delay in nanoseconds and, if the request's payload was
/// wrong, the offset of the first wrong byte. Its payload's seed is the complement of the request's.
pub const PONG: ReplyId = ReplyId::new("pingpong.pong");
/// Fills so many bytes of the responder's segment from a seed.
pub const FILL: Rpc<(usize, u64), ()> = Rpc::new("pingpong.fill");
/// Finds the first of so many bytes there that does not follow from a seed.
pub const CHECK: Rpc<(usize, u64), Option<usize>> = Rpc::new("pingpong.check");

/// Busy-waits a uniform random time up to `limit`. Sleeping would add the scheduler's own delay.
pub fn dither(limit: Option<Duration>) {
    if let Some(limit) = limit {
        let end = Instant::now() + limit.mul_f64(fastrand::f64());
        while Instant::now() < end {
            hint::spin_loop();
        }
    }
}

pub fn patterned(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    pattern::fill(&mut bytes, seed);
    bytes
}

/// The first wrong byte among the first `size` of this rank's part of `data`.
pub fn first_mismatch_in(data: &Segment<u8>, size: usize, seed: u64) -> Option<usize> {
    let mut bytes = vec![0; size];
    match data.read(0, &mut bytes) {
        Ok(()) => pattern::first_mismatch(&bytes, seed),
        Err(_) => Some(0),
    }
}

pub struct Responder {
    jitter: Option<Duration>,
    verify: bool,
    data: Segment<u8>,
    /// What replies carry when nobody checks them.
    filler: Vec<u8>,
}

impl Responder {
    pub fn new(flags: &Flags, data: Segment<u8>) -> Self {
        let replies = flags.op == Operation::Am;
        Self {
            jitter: flags.jitter,
            verify: flags.verify,
            filler: patterned(if replies { data.len() } else { 0 }, 0),
            data,
        }
    }

    pub fn listen(builder: Builder) -> Builder {
        builder
            .on_request(PING, |context, message, reply| {
                // A reply fails only if the sender has, and this rank's barrier reports that.
                let _ = Self::of(context).answer(message, reply);
            })
            .on(FILL, |context, (size, seed)| {
                // A failure shows as wrong data in the get that follows.
                let _ = Self::of(context).data.write(0, &patterned(size, seed));
            })
            .on(CHECK, |context, (size, seed)| {
                first_mismatch_in(&Self::of(context).data, size, seed)
            })
    }

    fn of(context: &Context) -> &Self {
        let responder = context.job().state();
        responder.expect("it is set before the barrier that lets the sender begin")
    }

    fn answer(&self, request: &Message<'_>, reply: Reply<'_>) -> Result<()> {
        let landed = request.landed();
        let size = (landed.as_ref()).map_or(request.payload().len(), |range| range.len());
        if !self.verify && self.jitter.is_none() {
            return self.send(reply, &[0], &self.filler[..size]);
        }

        let (received, seed) = (Instant::now(), request.args()[0]);
        let fresh = self.verify.then(|| patterned(size, !seed));
        let wrong = match landed {
            _ if !self.verify => None,
            Some(_) => first_mismatch_in(&self.data, size, seed),
            None => pattern::first_mismatch(request.payload(), seed),
        };
        dither(self.jitter);
        let args = [
            received.elapsed().as_nanos() as u64,
            wrong.unwrap_or_default() as u64,
        ];
        let payload = fresh.as_deref().unwrap_or(&self.filler[..size]);
        self.send(reply, &args[..1 + usize::from(wrong.is_some())], payload)
    }

    fn send(&self, reply: Reply<'_>, args: &[u64], payload: &[u8]) -> Result<()> {
        if payload.len() <= MAX_MEDIUM {
            reply.medium(PONG, args, payload)
        } else {
            reply.long(PONG, args, payload, &self.data, 0)
        }
    }
}
