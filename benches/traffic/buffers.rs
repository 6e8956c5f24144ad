//! The memory at both ends of a rank's flows. Operations that overlap never share any of it.

use std::ops::Range;

use anyhow::Result;
use farside::{Job, Reduction, Segment};

use crate::{
    flags::Flags,
    payload::{PIECE, Stamp, reserve_memory},
    routes::{Flow, Routes},
};

/// The largest message that is sent from a slice, which the runtime copies.
pub const COPY_LIMIT: usize = 256 << 10;

pub struct Buffers {
    pub routes: Routes,
    pub outbox: Segment<u8>,
    pub inbox: Segment<u8>,
    /// The outbox again, if its messages are within [`COPY_LIMIT`].
    pub slices: Vec<u8>,
    pub size: usize,
    pub operations: usize,
    rank: usize,
    /// How many messages the outbox holds.
    sources: usize,
    /// Unless each message is checked, all are sent from the same bytes.
    distinct: bool,
}

impl Buffers {
    /// Makes room for the largest size. All ranks call it.
    pub fn new(job: &Job, flags: &Flags, routes: Routes) -> Result<Self> {
        let (size, operations) = (flags.largest_size(), flags.granularity());
        let distinct = flags.verifies();
        let sources = match routes.outgoing.len() {
            flows if distinct => flows * operations,
            flows => flows.min(1),
        };
        let own = [sources * size, routes.incoming.len() * operations * size];
        let sliced = flags.sizes().iter().filter(|&&size| size <= COPY_LIMIT);
        let sliced = sources * sliced.max().unwrap_or(&0);
        reserve_memory(job, own[0] + own[1] + sliced)?;

        // A segment is as long on every rank, but only the pages that are touched take up memory.
        let longest = job.world().all_reduce(&own, Reduction::max()).wait()?;
        Ok(Self {
            routes,
            outbox: job.alloc(longest[0].max(1)).wait()?,
            inbox: job.alloc(longest[1].max(1)).wait()?,
            slices: Vec::new(),
            sources,
            size,
            operations,
            rank: job.rank(),
            distinct,
        })
    }

    pub fn set_size(&mut self, size: usize) {
        let sliced = if size <= COPY_LIMIT { size } else { 0 };
        self.size = size;
        self.slices.resize(self.sources * sliced, 0);
    }

    /// Where in the outbox an operation on the `index`th outgoing flow starts from.
    pub fn source(&self, index: usize, operation: usize) -> Range<usize> {
        self.slot(usize::from(self.distinct) * (index * self.operations + operation))
    }

    /// Where in the receiver's inbox an operation on `flow` lands.
    pub fn landing(&self, flow: Flow, operation: usize) -> Range<usize> {
        self.slot(flow.slot * self.operations + operation)
    }

    fn slot(&self, number: usize) -> Range<usize> {
        number * self.size..(number + 1) * self.size
    }

    /// Writes the messages of a sample.
    pub fn fill(&mut self, sample: u64) -> Result<()> {
        let mut piece = vec![0; self.size.min(PIECE)];
        for (index, flow) in self.routes.outgoing.iter().enumerate() {
            for operation in 0..self.operations {
                let stamp = stamp(sample, operation, self.rank, flow.peer, flow.slot);
                let source = self.source(index, operation);
                for start in (0..self.size).step_by(PIECE) {
                    let piece = &mut piece[..PIECE.min(self.size - start)];
                    stamp.fill(start, piece);
                    self.outbox.write(source.start + start, piece)?;
                }
                if let Some(slice) = self.slices.get_mut(source) {
                    slice.copy_from_slice(&piece);
                }
                if !self.distinct {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Checks all that a sample should have brought.
    pub fn check(&self, sample: u64) -> Result<()> {
        let mut piece = vec![0; self.size.min(PIECE)];
        for &flow in &self.routes.incoming {
            for operation in 0..self.operations {
                let stamp = stamp(sample, operation, flow.peer, self.rank, flow.slot);
                let landing = self.landing(flow, operation);
                for start in (0..self.size).step_by(PIECE) {
                    let piece = &mut piece[..PIECE.min(self.size - start)];
                    self.inbox.read(landing.start + start, piece)?;
                    stamp.check(start, piece)?;
                }
            }
        }
        Ok(())
    }
}

fn stamp(sample: u64, operation: usize, sender: usize, receiver: usize, slot: usize) -> Stamp {
    Stamp {
        sample,
        operation,
        sender,
        receiver,
        slot,
    }
}
