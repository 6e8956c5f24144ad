//! The receiving end of a stream.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::buffers::ExchangeBuffers;
use super::staging::{StagingArea, Ticket};
use super::step::StepRules;
use super::{Extents, Note, Permit, landing_size, written_piece};
use crate::collective::Network;
use crate::collective::reduction::Side;
use crate::memory::{Source, Span};
use crate::protocol::fragments::Payload;
use crate::transport::RegionKey;
use crate::{Error, Result};

/// A reduction works on copies of this many bytes, which stay in the first cache.
const FOLDED_AT_ONCE: usize = 8 << 10;
/// The most pieces of one stream in the landing.
const LANDING_DEPTH: usize = 4;

pub(crate) struct InStream {
    pub from: usize,
    /// In the target.
    pub bytes: Extents,
    /// The step's reduction combines it with what is there.
    pub folds: Option<Side>,
    /// The stream that must send these bytes first, by its place in the step.
    pub replaces: Option<usize>,
}

impl InStream {
    pub fn new(from: usize, bytes: impl Into<Extents>) -> Self {
        Self {
            from,
            bytes: bytes.into(),
            folds: None,
            replaces: None,
        }
    }
}

/// What its permits ask for.
#[derive(Clone, Copy)]
enum Destination {
    /// Packets or slots, within a window.
    Window,
    /// Writes to the target.
    Direct,
    /// Writes to a ring of `depth` pieces in the landing.
    Landed {
        key: RegionKey,
        start: usize,
        piece: usize,
        depth: usize,
    },
}

enum Piece {
    Packet(Payload),
    Staged(Ticket),
    Written,
    /// Its sender has failed, which this rank is about to learn.
    Lost,
}

pub(super) struct Receiving {
    stream: InStream,
    is_eager: bool,
    destination: Destination,
    permitted: usize,
    permits: u32,
    /// The lengths of the writes to come.
    expected: VecDeque<usize>,
    pieces: u32,
    /// The next piece and its length, until its place is free.
    held: Option<(Piece, usize)>,
    used: usize,
    area: Option<Arc<StagingArea>>,
}

impl Receiving {
    pub fn new(stream: InStream, rules: &StepRules<'_, impl Network>) -> Self {
        let permitted = rules.first_limit(stream.from, &stream.bytes);
        Self {
            stream,
            is_eager: permitted > 0,
            destination: Destination::Window,
            permitted,
            permits: 0,
            expected: VecDeque::new(),
            pieces: 0,
            held: None,
            used: 0,
            area: None,
        }
    }

    pub fn sender(&self) -> usize {
        self.stream.from
    }

    pub fn replaces(&self) -> Option<usize> {
        self.stream.replaces
    }

    pub fn is_eager(&self) -> bool {
        self.is_eager
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn is_done(&self) -> bool {
        self.used == self.stream.bytes.len()
    }

    pub fn awaits(&self, serial: u32) -> bool {
        self.held.is_none() && self.pieces == serial
    }

    /// Sends the first permits. It is the `nth` of `count` streams that may share the landing.
    pub fn start<N: Network>(
        &mut self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        (nth, count): (usize, usize),
    ) -> Result<()> {
        let len = self.stream.bytes.len();
        if self.is_eager {
            return Ok(());
        }
        if self.stream.folds.is_some() || self.stream.replaces.is_some() {
            let share = landing_size::<N>() / count;
            let piece = rules.whole(written_piece::<N>().min(share / 2));
            let depth = LANDING_DEPTH.min(share / piece);
            if let Some(landing) = buffers.landing().filter(|_| depth > 0) {
                let (key, start) = (landing.exposure.key, nth * share);
                self.destination = Destination::Landed {
                    key,
                    start,
                    piece,
                    depth,
                };
            }
        } else if let Some(exposure) = buffers.expose_target() {
            self.destination = Destination::Direct;
            let piece = if rules.is_pipelined {
                rules.whole(written_piece::<N>())
            } else {
                len
            };
            for part in self.stream.bytes.clone().locate(0, len) {
                buffers.unwritten[0] += part.len();
                self.permit_writes(rules, (exposure.key, part.start), part.len(), piece)?;
            }
        }
        self.permit_more(rules, buffers)
    }

    fn permit(&mut self, rules: &StepRules<'_, impl Network>, permit: Permit) -> Result<()> {
        self.permitted += permit.len as usize;
        self.permits += 1;
        rules.post(
            self.stream.from,
            (Note::Permit, self.permits - 1),
            bytes_of(&permit),
        )
    }

    fn permit_writes(
        &mut self,
        rules: &StepRules<'_, impl Network>,
        (key, offset): (RegionKey, usize),
        len: usize,
        piece: usize,
    ) -> Result<()> {
        (self.expected).extend((0..len).step_by(piece).map(|at| piece.min(len - at)));
        let [len, piece, offset] = [len, piece, offset].map(|it| it as u64);
        self.permit(
            rules,
            Permit {
                len,
                piece,
                key,
                offset,
            },
        )
    }

    /// The permits must come to cover the whole stream, as its sender waits for that.
    fn permit_more<N: Network>(
        &mut self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
    ) -> Result<()> {
        while let Some(left @ 1..) = self.stream.bytes.len().checked_sub(self.permitted) {
            let ahead = self.permitted.saturating_sub(self.used);
            match self.destination {
                Destination::Window if ahead <= rules.window / 2 => {
                    let len = (self.used + rules.window - self.permitted) as u64;
                    self.permit(
                        rules,
                        Permit {
                            len,
                            ..Permit::default()
                        },
                    )?;
                }
                Destination::Landed {
                    key,
                    start,
                    piece,
                    depth,
                } if ahead < depth * piece => {
                    let (offset, len) = (start + self.permitted % (depth * piece), piece.min(left));
                    buffers.unwritten[1] += len;
                    self.permit_writes(rules, (key, offset), len, piece)?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    pub fn take_piece<N: Network>(
        &mut self,
        note: Note,
        data: Payload,
        buffers: &mut ExchangeBuffers<'_, N>,
    ) -> Option<()> {
        let (len, piece) = match (note, self.destination) {
            (Note::Data, Destination::Window) => (data.len(), Piece::Packet(data)),
            (Note::Staged, Destination::Window) => {
                let ticket: Ticket = try_pod_read_unaligned(&data).ok()?;
                (ticket.len(), Piece::Staged(ticket))
            }
            (Note::Written, destination) => {
                let len = self.expected.pop_front()?;
                buffers.unwritten[usize::from(!matches!(destination, Destination::Direct))] -= len;
                (len, Piece::Written)
            }
            _ => return None,
        };
        (self.held, self.pieces) = (Some((piece, len)), self.pieces + 1);
        (len <= self.stream.bytes.len() - self.used).then_some(())
    }

    /// Puts the next piece in its place, if it has come and the stream is `free` that far.
    pub fn use_piece<N: Network>(
        &mut self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        free: usize,
    ) -> Result<bool> {
        let is_due =
            |(piece, len): &mut _| !matches!(piece, Piece::Lost) && self.used + *len <= free;
        let Some((piece, len)) = self.held.take_if(is_due) else {
            return Ok(false);
        };
        rules.collective.expect(rules.whole(len) == len)?;
        match (piece, self.destination) {
            (Piece::Packet(data), _) => {
                self.apply(rules, buffers, data[..].into())?;
                rules.collective.network.recycle(data);
            }
            (Piece::Staged(ticket), _) if !self.read_slot(rules, buffers, &ticket)? => {
                self.held = Some((Piece::Lost, len));
                return Ok(false);
            }
            (
                Piece::Written,
                Destination::Landed {
                    start,
                    piece,
                    depth,
                    ..
                },
            ) => {
                let landing = buffers.landing().expect("it was permitted").memory.clone();
                let data = Span::of(&*landing).part(start + self.used % (depth * piece), len);
                self.apply(rules, buffers, data.into())?;
            }
            _ => {}
        }
        self.used += len;
        self.permit_more(rules, buffers).map(|()| true)
    }

    /// Says whether the piece was still there.
    fn read_slot<N: Network>(
        &mut self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        ticket: &Ticket,
    ) -> Result<bool> {
        let (collective, rank) = (
            rules.collective,
            rules.collective.job_rank(self.stream.from),
        );
        let staging = &collective.network.exchange_memory().staging;
        let area = match self
            .area
            .take()
            .map_or_else(|| staging.area_of(rank, ticket), Ok)
        {
            Ok(area) => area,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(cause) => {
                return Err(Error::System(format!(
                    "cannot map the memory of rank {rank}: {cause}. With FARSIDE_SHM=0 the ranks \
                     use the network instead"
                )));
            }
        };
        let piece = area.piece(ticket).ok_or_else(|| collective.malformed())?;
        let applied = self.apply(rules, buffers, piece.into());
        let is_intact = self.area.insert(area).release(ticket);
        if is_intact {
            applied.map(|()| true)
        } else {
            Ok(false)
        }
    }

    fn apply<N: Network>(
        &self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        data: Source<'_>,
    ) -> Result<()> {
        let (collective, target, mut at) = (rules.collective, Span::of(&**buffers.target), 0);
        for part in self.stream.bytes.locate(self.used, data.len()) {
            let (place, piece) = (
                target.part(part.start, part.len()),
                data.part(at, part.len()),
            );
            at += part.len();
            let Some((combiner, side)) = rules.combiner.zip(self.stream.folds) else {
                place.copy_from(piece);
                continue;
            };
            let chunk = rules.whole(FOLDED_AT_ONCE);
            for start in (0..part.len()).step_by(chunk) {
                let (len, scratch) = (chunk.min(part.len() - start), &mut buffers.scratch);
                scratch.clear();
                Source::from(place.part(start, len)).append_to(scratch);
                piece.part(start, len).append_to(scratch);
                let (mine, theirs) = scratch.split_at_mut(len);
                combiner.fold(mine, theirs, side, collective.job_rank(collective.rank()))?;
                place.part(start, len).copy_from(&*mine);
            }
        }
        Ok(())
    }
}
