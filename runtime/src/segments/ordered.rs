//! The puts and atomic operations of a context, which travel in write lists where they can.

use super::SymmetricSegment;
use super::rma::count_put;
use crate::Result;
use crate::lane::{
    Counter, Lane, Lanes, OperationInfo, Output, Purpose, Request, Started, Target, Token, Verb,
    Write,
};
use crate::memory::Span;

/// On an adapter a burst of puts up to this long is quicker in packets than by a write for each.
const LONGEST_LISTED_ON_ADAPTER: usize = 256;

/// How a put travels.
pub(crate) enum Path<'a> {
    InPlace(Span<'a>),
    /// In entries of up to so many bytes.
    List(usize),
    /// A lone one goes by RMA, which needs nothing of the target's CPU, and a burst in a list.
    ListInBurst,
    Rma,
}

/// An entry for a write list, with its segment and its offset in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Placed<'a> {
    pub segment: &'a SymmetricSegment,
    pub offset: usize,
    pub write: Write<'a>,
}

impl SymmetricSegment {
    #[inline(always)]
    pub fn path(&self, rank: usize, offset: usize, len: usize) -> Result<Path<'_>> {
        let policy = self.policy_at(rank);
        Ok(match self.local_part(rank)? {
            Some(part) => Path::InPlace(part.part(offset, len)),
            None if policy.is_eager(1, len, policy.max_eager_put()) => {
                Path::List(policy.max_eager_put())
            }
            None if len <= LONGEST_LISTED_ON_ADAPTER => Path::ListInBurst,
            None => Path::Rma,
        })
    }
}

impl Placed<'_> {
    /// Sends it to `rank` for `context`. Gives a request unless it has joined an earlier one's list.
    #[inline(always)]
    #[track_caller]
    pub fn send(self, lanes: &impl Lanes, rank: usize, context: u64) -> Started {
        let operation = self.operation();
        lanes.issue(
            rank,
            Purpose::Records,
            #[inline(always)]
            |lane, to| Ok(self.add(lane, to, (rank, context), operation)),
        )
    }

    /// As [`Self::send`], for a put on the path [`Path::ListInBurst`].
    #[track_caller]
    pub fn send_or_write(self, lanes: &impl Lanes, rank: usize, context: u64) -> Started {
        let (operation, segment) = (self.operation(), self.segment);
        lanes.issue(rank, Purpose::Records, |lane, to| match self.write {
            Write::Put(data)
                if to.sends_now() && segment.policy.is_copied_by_transport(data.len()) =>
            {
                segment.check_under_lock(None)?;
                count_put(lane, data.len());
                let (token, key) = (
                    lane.start(to, operation, Output::Nothing),
                    segment.key(lane.peer(to)),
                );
                if !lane.write_copy(to, token, data, (key, self.offset)) {
                    let list = (token, [context, segment.id_at(rank)]);
                    (self.write).encode(self.offset, |word, rest| {
                        lane.start_list(to, list, word, rest)
                    });
                }
                Ok(Some(token))
            }
            _ => Ok(self.add(lane, to, (rank, context), operation)),
        })
    }

    /// Sends it and then `second`, in one packet if they fit.
    #[track_caller]
    pub fn send_before(
        self,
        second: Self,
        lanes: &impl Lanes,
        rank: usize,
        context: u64,
    ) -> Result<[Option<Request>; 2]> {
        let (operations, mut tokens) = ([self.operation(), second.operation()], [None; 2]);
        let started = lanes.issue(rank, Purpose::Records, |lane, to| {
            let queued = to.with_more_to_come();
            tokens[0] = self.add(lane, queued, (rank, context), operations[0]);
            tokens[1] = second.add(lane, queued, (rank, context), operations[1]);
            Ok(tokens[0].or(tokens[1]))
        });
        let first = started.map_err(|error| *error)?;
        Ok(tokens.map(|token| {
            Some(Request {
                lane: first?.lane,
                token: token?,
            })
        }))
    }

    #[inline(always)]
    #[track_caller]
    fn operation(&self) -> OperationInfo {
        match self.write {
            Write::Put(data) => self.segment.operation(Verb::Put, data.len(), None),
            Write::Atomic(_) => self.segment.operation(Verb::Atomic, 0, None),
        }
    }

    #[inline(always)]
    fn add(
        self,
        lane: &mut Lane,
        to: Target,
        (rank, context): (usize, u64),
        operation: OperationInfo,
    ) -> Option<Token> {
        match self.write {
            Write::Put(data) => count_put(lane, data.len()),
            Write::Atomic(_) => lane.counts().add(Counter::Atomics, 1),
        }
        let owner = [context, self.segment.id_at(rank)];
        self.write.encode(
            self.offset,
            #[inline(always)]
            |word, rest| {
                if lane.extend_list(to, owner, word, rest) {
                    return None;
                }
                let token = lane.start(to, operation, Output::Nothing);
                lane.start_list(to, (token, owner), word, rest);
                Some(token)
            },
        )
    }
}
