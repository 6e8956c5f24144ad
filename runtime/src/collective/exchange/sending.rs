//! The sending end of a stream.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::buffers::{ExchangeBuffers, Exposure};
use super::step::StepRules;
use super::{Extents, Note, Permit, staged_piece};
use crate::Result;
use crate::collective::Network;
use crate::memory::{Buffer, Source, Span};
use crate::transport::RegionKey;

/// A piece this many times smaller than small data is quicker in a packet than in a slot.
const STAGING_RATIO: usize = 32;

pub(crate) struct OutStream {
    /// One member, or any number on this host.
    pub to: Vec<usize>,
    /// In the source.
    pub bytes: Extents,
    /// The stream that brings these bytes first, by its place in the step.
    pub relays: Option<usize>,
}

impl OutStream {
    pub fn new(to: usize, bytes: impl Into<Extents>) -> Self {
        Self::multicast(vec![to], bytes)
    }

    pub fn multicast(to: Vec<usize>, bytes: impl Into<Extents>) -> Self {
        let (bytes, relays) = (bytes.into(), None);
        Self { to, bytes, relays }
    }
}

/// One RMA write of a piece.
pub(crate) struct RemoteWrite<'a> {
    pub source: &'a Arc<dyn Buffer>,
    pub exposure: Option<Exposure>,
    pub bytes: Range<usize>,
    pub key: RegionKey,
    pub offset: usize,
    /// For its target once the data is there, and for this rank once the source is free.
    pub envelopes: [[u64; 4]; 2],
}

pub(super) struct Sending {
    stream: OutStream,
    is_eager: bool,
    /// By receiver: how far it may send, and how many permits have come.
    limits: Vec<(usize, u32)>,
    /// What is left of the permits to write.
    places: VecDeque<Permit>,
    sent: usize,
    pieces: u32,
    /// From the first that has not ended: each one's name, unless it has ended, and its length.
    writes: VecDeque<(Option<u32>, usize)>,
    /// The source is no longer needed up to here.
    released: usize,
}

impl Sending {
    pub fn new(mut stream: OutStream, rules: &StepRules<'_, impl Network>) -> Self {
        let first_limit = |&rank: &usize| (rules.first_limit(rank, &stream.bytes), 0);
        let limits: Vec<_> = stream.to.iter().map(first_limit).collect();
        if limits.is_empty() {
            stream.bytes = Extents::default();
        }
        Self {
            is_eager: limits.iter().all(|&(limit, _)| limit > 0),
            stream,
            limits,
            places: VecDeque::new(),
            sent: 0,
            pieces: 0,
            writes: VecDeque::new(),
            released: 0,
        }
    }

    pub fn receivers(&self) -> &[usize] {
        &self.stream.to
    }

    pub fn relays(&self) -> Option<usize> {
        self.stream.relays
    }

    pub fn is_eager(&self) -> bool {
        self.is_eager
    }

    pub fn released(&self) -> usize {
        self.released
    }

    /// That includes having read every permit.
    pub fn is_done(&self) -> bool {
        let len = self.stream.bytes.len();
        self.released == len && self.limits.iter().all(|&(limit, _)| limit >= len)
    }

    pub fn awaits(&self, receiver: usize, serial: u32) -> bool {
        self.limits[receiver].1 == serial
    }

    pub fn take_permit(&mut self, receiver: usize, bytes: &[u8]) -> Option<()> {
        let permit: Permit = try_pod_read_unaligned(bytes).ok()?;
        let (limit, serial) = &mut self.limits[receiver];
        (*limit, *serial) = (limit.checked_add(permit.len as usize)?, *serial + 1);
        if permit.piece > 0 {
            (!self.is_eager && permit.len > 0 && *limit <= self.stream.bytes.len()).then_some(())?;
            self.places.push_back(permit);
        }
        Some(())
    }

    pub fn end_write(&mut self, name: u32) -> Option<()> {
        self.writes.iter_mut().find(|it| it.0 == Some(name))?.0 = None;
        while let Some(&(None, len)) = self.writes.front() {
            self.released += len;
            self.writes.pop_front();
        }
        Some(())
    }

    /// Sends one more piece if it may, of those bytes that are `ready`. `index` is its place in the step.
    pub fn send_piece<N: Network>(
        &mut self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        (index, ready): (usize, usize),
    ) -> Result<bool> {
        let ready = ready.min(self.stream.bytes.len()) - self.sent;
        if ready == 0 || self.limits.iter().any(|&(limit, _)| limit <= self.sent) {
            return Ok(false);
        }
        let len = if !self.places.is_empty() {
            self.write(rules, buffers, (index, ready))?
        } else {
            let len = match self.stage(rules, buffers, ready)? {
                Some(len) => len,
                None => self.send_in_packet(rules, buffers, ready)?,
            };
            self.released += len;
            len
        };
        self.sent += len;
        self.pieces += u32::from(len > 0);
        Ok(len > 0)
    }

    fn post(&self, rules: &StepRules<'_, impl Network>, note: Note, data: &[u8]) -> Result<()> {
        (self.stream.to.iter()).try_for_each(|&to| rules.post(to, (note, self.pieces), data))
    }

    fn stage<N: Network>(
        &self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        ready: usize,
    ) -> Result<Option<usize>> {
        let len = ready.min(rules.whole(staged_piece::<N>().min(rules.window / 2)));
        if !rules.is_local(self.stream.to[0]) || len * STAGING_RATIO <= N::SMALL {
            return Ok(None);
        }
        let (network, tenant) = (&rules.collective.network, buffers.tenant());
        let fill = |slot: Span<'_>| {
            let mut at = 0;
            for part in self.stream.bytes.locate(self.sent, len) {
                let source = Span::of(&**buffers.source).part(part.start, part.len());
                slot.part(at, part.len()).store_release(source);
                at += part.len();
            }
        };
        let has_failed = |members: &[usize]| network.first_failure(members).is_some();
        let staging = &network.exchange_memory().staging;
        let ticket = staging.stage((len, self.stream.to.len()), (&tenant, has_failed), fill);
        let post = |it| self.post(rules, Note::Staged, bytes_of(&it)).map(|()| len);
        ticket.map(post).transpose()
    }

    fn send_in_packet<N: Network>(
        &self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        ready: usize,
    ) -> Result<usize> {
        let collective = rules.collective;
        let largest = (collective.network).largest_piece(collective.job_rank(self.stream.to[0]));
        let len = ready.min(rules.whole(largest));
        buffers.scratch.clear();
        for part in self.stream.bytes.locate(self.sent, len) {
            let source = Span::of(&**buffers.source).part(part.start, part.len());
            Source::from(source).append_to(&mut buffers.scratch);
        }
        self.post(rules, Note::Data, &buffers.scratch).map(|()| len)
    }

    /// Gives 0 if the piece that the receiver wants is not all there yet.
    fn write<N: Network>(
        &mut self,
        rules: &StepRules<'_, N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        (index, ready): (usize, usize),
    ) -> Result<usize> {
        let (collective, place) = (rules.collective, &mut self.places[0]);
        let len = place.len.min(place.piece) as usize;
        if len > ready {
            return Ok(0);
        }
        let bytes = self.stream.bytes.locate(self.sent, len).next();
        let bytes = (bytes.filter(|it| it.len() == len)).ok_or_else(|| collective.malformed())?;
        // Far fewer writes are in flight at once than this tells apart.
        let name = (index as u32) << 16 ^ self.pieces & 0xffff;
        let tags = [
            Note::Written.tag(rules.number, self.pieces),
            Note::Sent.tag(rules.number, name),
        ];
        let write = RemoteWrite {
            exposure: buffers.expose_source(),
            source: buffers.source,
            bytes,
            key: place.key,
            offset: place.offset as usize,
            envelopes: tags.map(|it| collective.envelope(it)),
        };
        (place.len, place.offset) = (
            place.len - len as u64,
            place.offset.wrapping_add(len as u64),
        );
        if place.len == 0 {
            self.places.pop_front();
        }
        self.writes.push_back((Some(name), len));
        collective
            .network
            .write(collective.job_rank(self.stream.to[0]), write)?;
        Ok(len)
    }
}
