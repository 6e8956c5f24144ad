//! Moves large data between members' buffers, in steps of concurrent, pipelined streams.
//!
//! | A stream to | Travels | And is paced by |
//! |---|---|---|
//! | members on this host | through [`staging`], once for all of them | a window |
//! | another host, if it is short | in packets | nothing |
//! | another host, if it is long | by RMA writes | permits, in which the receiver says where |
//!
//! Where a slot or a registration cannot be had, the stream travels in packets within a window. So
//! no exchange ever waits for another's memory.

mod buffers;
mod extents;
mod receiving;
mod sending;
mod staging;
mod step;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

pub(crate) use buffers::{ExchangeMemory, Exposure};
pub(crate) use extents::Extents;
pub(crate) use receiving::InStream;
pub(crate) use sending::{OutStream, RemoteWrite};
pub(crate) use step::ExchangeStep;

use super::schedule::{BULK, CLOSING, OPENING, synchronise};
use super::wire::Tag;
use super::{Collective, Network};
use crate::Result;
use crate::memory::Buffer;
use crate::transport::RegionKey;
use buffers::ExchangeBuffers;

/// A staged piece takes one slot, or a few in a row.
const fn slot_size<N: Network>() -> usize {
    2 * N::SMALL
}

/// Each piece costs about as much as copying a slot does, so they are long where the window allows.
const fn staged_piece<N: Network>() -> usize {
    4 * slot_size::<N>()
}

/// What a member may have staged and unread in one step.
const fn staging_budget<N: Network>() -> usize {
    32 * N::SMALL
}

/// From here on RMA saves more in copies than its permit costs.
pub(super) const fn least_written<N: Network>() -> usize {
    4 * N::SMALL
}

/// For writes whose pieces are used one by one.
pub(super) const fn written_piece<N: Network>() -> usize {
    16 * N::SMALL
}

const fn landing_size<N: Network>() -> usize {
    128 * N::SMALL
}

/// What a message of an exchange says.
#[derive(Clone, Copy, PartialEq)]
enum Note {
    /// It holds the next piece.
    Data,
    /// It holds the next piece's ticket.
    Staged,
    /// The next piece has been written.
    Written,
    Permit,
    /// Its sender has entered, and has nothing else to say yet.
    Entered,
    /// From this rank: a write is done with its source.
    Sent,
}

impl Note {
    const ALL: [Self; 6] = [
        Self::Data,
        Self::Staged,
        Self::Written,
        Self::Permit,
        Self::Entered,
        Self::Sent,
    ];
    const BITS: u32 = 3;

    fn tag(self, step: u32, piece: u32) -> Tag {
        let step = BULK + (step << Self::BITS | self as u32);
        Tag { step, piece }
    }

    fn of(tag: Tag, step: u32) -> Option<Self> {
        let offset = tag.step.checked_sub(Self::Data.tag(step, 0).step)?;
        Self::ALL.get(offset as usize).copied()
    }
}

/// Lets a stream's sender send `len` more bytes.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Permit {
    len: u64,
    /// The length of each write; 0 asks for no writes.
    piece: u64,
    key: RegionKey,
    offset: u64,
}

/// One member's end of a collective's large transfers.
pub(crate) struct DataExchange<'a, N: Network> {
    collective: &'a Collective<N>,
    buffers: ExchangeBuffers<'a, N>,
    /// The next step must hear from every member, in place of an opening wave.
    is_opening: bool,
}

impl<'a, N: Network> DataExchange<'a, N> {
    /// `buffers` are the source and the target. In a mesh, all members must take the same first step.
    pub async fn begin(
        collective: &'a Collective<N>,
        buffers: [&'a Arc<dyn Buffer>; 2],
    ) -> Result<Self> {
        let mut exchange = Self::begin_directly(collective, buffers);
        if exchange.is_opening && !collective.hierarchy().is_mesh() {
            synchronise(collective, OPENING).await?;
            exchange.is_opening = false;
        }
        Ok(exchange)
    }

    /// For a first step in which every member sends every other a short stream anyway.
    pub fn begin_directly(
        collective: &'a Collective<N>,
        buffers: [&'a Arc<dyn Buffer>; 2],
    ) -> Self {
        Self {
            collective,
            buffers: ExchangeBuffers::new(collective, buffers),
            is_opening: collective.is_first_phase(),
        }
    }

    /// Ends once this member's streams have. Both ends of a stream give its step the same `number`.
    pub async fn run(&mut self, number: usize, step: ExchangeStep<'_>) -> Result<()> {
        let is_opening = std::mem::take(&mut self.is_opening);
        (step.run(
            self.collective,
            &mut self.buffers,
            number as u32,
            is_opening,
        ))
        .await
    }

    /// Outside a mesh a wave makes sure that all members have their data before any succeeds. So it
    /// does if a member `can_fail_alone`, in a reduction whose result not all others wait for.
    pub async fn end(mut self, can_fail_alone: bool) -> Result<()> {
        if can_fail_alone || !self.collective.hierarchy().is_mesh() {
            synchronise(self.collective, CLOSING).await?;
        }
        self.buffers.has_succeeded = true;
        Ok(())
    }
}
