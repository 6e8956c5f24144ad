//! Barriers and the smallest all-reduces, settled at the engine's board in one step.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::link::Link;
use super::reduction::{Reduction, Side};
use super::roster::Roster;
use super::schedule::{self, Tree};
use super::{Engine, Signature};
use crate::engine::{Core, Promise, Turn};
use crate::transport::board::{Notice, VALUE_WORDS};
use crate::{Op, Result};

/// A collective whose result each member can work out from a few bytes of every other's.
pub(super) trait Small: Send + 'static {
    type Output: Send + 'static;

    /// This member's bytes, unless only the schedule can combine them.
    fn value(&self) -> Option<&[u8]>;
    /// `values` holds equally many words for each member.
    fn combine(self, roster: &Roster, values: Vec<u64>) -> Result<Self::Output>;
    fn schedule(self, link: Link<Engine>) -> impl Future<Output = Result<Self::Output>> + Send;
}

pub(super) struct Barrier;

impl Small for Barrier {
    type Output = ();

    fn value(&self) -> Option<&[u8]> {
        Some(&[])
    }

    fn combine(self, _: &Roster, _: Vec<u64>) -> Result<()> {
        Ok(())
    }

    async fn schedule(self, link: Link<Engine>) -> Result<()> {
        schedule::barrier(&link, None).await
    }
}

pub(super) struct AllReduce<T> {
    pub data: Vec<T>,
    pub reduction: Reduction<T>,
}

impl<T: Pod + Send + Sync> Small for AllReduce<T> {
    type Output = Vec<T>;

    fn value(&self) -> Option<&[u8]> {
        (self.reduction.is_repeatable()).then(|| cast_slice(&self.data))
    }

    /// It groups the values as the schedule's tree does, so floats get the same bits either way.
    fn combine(mut self, roster: &Roster, mut values: Vec<u64>) -> Result<Vec<T>> {
        let (values, result): (&mut [u8], &mut [u8]) =
            (cast_slice_mut(&mut values), cast_slice_mut(&mut self.data));
        let (size, len) = (roster.members.len(), result.len());
        let stride = len.next_multiple_of(8);
        for rank in (0..size - 1).rev() {
            for child in Tree::new(rank, size).children() {
                let (before, theirs) = values.split_at_mut(child * stride);
                let mine = &mut before[rank * stride..][..len];
                (self.reduction).fold(mine, &theirs[..len], Side::After, roster.rank)?;
            }
        }
        result.copy_from_slice(&values[..len]);
        Ok(self.data)
    }

    async fn schedule(self, link: Link<Engine>) -> Result<Vec<T>> {
        schedule::all_reduce(&link, self.data, &self.reduction).await
    }
}

/// Only the world team has a board, and only on one host.
#[inline]
pub(super) fn turn(core: &'static Core, roster: &Roster) -> Option<Turn> {
    std::ptr::eq(roster, &*core.collectives.world).then(|| core.turn_at_board())?
}

/// Enters `call` at the board, or gives it back if that is no place for it.
#[inline(always)]
pub(super) fn take<C: Small>(
    core: &'static Core,
    roster: &Arc<Roster>,
    signature: Signature,
    call: C,
) -> Result<Op<C::Output>, C> {
    let fits = |bytes: &&[u8]| bytes.len() <= 8 * VALUE_WORDS && core.check_caller().is_ok();
    let Some(bytes) = call.value().filter(fits) else {
        return Err(call);
    };
    let Some(turn) = turn(core, roster) else {
        return Err(call);
    };
    let key = roster.next_key();
    let mut notice = Notice {
        sequence: key.sequence,
        fingerprint: signature.fingerprint(),
        value: [0; VALUE_WORDS],
        words: bytes.len().div_ceil(8),
    };
    cast_slice_mut(&mut notice.value)[..bytes.len()].copy_from_slice(bytes);

    let world = &core.collectives.world;
    let resume = move |call: C, values, promise: Promise<_>| match values {
        Some(values) => promise.fulfil(call.combine(world, values)),
        None => Link::at(key, Engine::new(core), world, signature)
            .run(|link| call.schedule(link), |result| promise.fulfil(result)),
    };
    Ok(match turn.meet(&notice) {
        Ok(Some(values)) => {
            (call.combine(world, values)).map_or_else(|error| Op::failed(core, error), Op::done)
        }
        Ok(None) => {
            let (promise, op) = core.promise();
            resume(call, None, promise);
            op
        }
        Err(turn) => turn.wait(notice, move |values, promise| resume(call, values, promise)),
    })
}
