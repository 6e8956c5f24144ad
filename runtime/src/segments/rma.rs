//! Chooses how bytes reach another rank's segment: by a copy, in eager records, or by RMA.
//!
//! Offsets and lengths here count bytes. Callers have checked them, and the rank.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::SymmetricSegment;
use crate::Result;
use crate::lane::amo::AmoOp;
use crate::lane::{
    Counter, Lane, LaneGuard, Lanes, OperationInfo, Output, Purpose, Started, Transfer, Verb,
};
use crate::memory::{Buffer, OwnedBuffer, Source, Span};
use crate::protocol::wire::{Kind, Label, MAX_MEDIUM, Outgoing};
use crate::setup::Scope;
use crate::transport::{Capabilities, RegionKey, RmaCapabilities};

/// The largest eager get. It bounds the responses that one credit calls for.
const MAX_EAGER_GET: usize = 1024;
/// Above this size, a write gains nothing by sharing its acknowledgement with others.
const MAX_SHARED_ACKNOWLEDGEMENT: usize = 512 << 10;

/// Equally long runs in the target's segment. Here they lie end to end.
pub(crate) struct Pieces<I> {
    pub offsets: I,
    pub count: usize,
    pub len: usize,
}

impl Pieces<std::iter::Once<usize>> {
    #[inline]
    pub fn one(offset: usize, len: usize) -> Self {
        Self {
            offsets: std::iter::once(offset),
            count: 1,
            len,
        }
    }
}

impl<I: Iterator<Item = usize>> Pieces<I> {
    /// Each piece's offset here, and in the target's segment.
    #[inline]
    fn places(self) -> impl Iterator<Item = (usize, usize)> {
        (self.offsets.enumerate()).map(move |(nth, there)| (nth * self.len, there))
    }
}

/// Memory that an operation can keep for as long as it needs.
#[derive(Clone, Copy)]
pub(crate) enum Pinned<'a> {
    /// It is the operation's output.
    Owned(&'a Arc<dyn Buffer>),
    /// From this offset in this rank's part.
    Segment(&'a SymmetricSegment, usize),
}

impl<'a> Pinned<'a> {
    #[inline]
    fn span(self, len: usize) -> Span<'a> {
        match self {
            Self::Owned(buffer) => Span::of(&**buffer).part(0, len),
            Self::Segment(segment, offset) => segment.region.span().part(offset, len),
        }
    }

    /// The memory, the offset in it, and its region.
    #[inline]
    fn parts(self) -> (Arc<dyn Buffer>, usize, Option<u64>) {
        match self {
            Self::Owned(buffer) => (buffer.clone(), 0, None),
            Self::Segment(it, offset) => {
                (it.region.mapping().clone(), offset, Some(it.region.id()))
            }
        }
    }
}

/// The data of a put.
#[derive(Clone, Copy)]
pub(crate) enum PutSource<'a> {
    Borrowed(&'a [u8]),
    Pinned(Pinned<'a>),
}

/// What the remote transport's capabilities mean for puts and gets.
#[derive(Clone, Copy)]
pub(super) struct RmaPolicy {
    rma: Option<RmaCapabilities>,
    max_eager_put: usize,
    coalesces: bool,
}

impl RmaPolicy {
    /// For a part that no transport's RMA reaches.
    pub const RECORDS: Self = Self {
        rma: None,
        max_eager_put: MAX_MEDIUM,
        coalesces: false,
    };

    pub fn new(remote: Option<Capabilities>, coalesces: bool) -> Self {
        Self {
            rma: remote.and_then(|it| it.rma),
            // Copying a put into a packet pays as long as two can share the send.
            max_eager_put: MAX_MEDIUM.max(remote.map_or(0, |it| it.packet_size / 2)),
            coalesces,
        }
    }

    /// Whether pieces travel in records. A lone one does not if an adapter could move it without
    /// the target's CPU.
    #[inline]
    pub fn is_eager(&self, count: usize, len: usize, limit: usize) -> bool {
        let is_quicker = |rma: RmaCapabilities| len <= limit && (count > 1 || rma.needs_target);
        len == 0 || self.rma.is_none_or(is_quicker)
    }

    #[inline]
    pub fn max_eager_put(&self) -> usize {
        self.max_eager_put
    }

    /// Whether the transport may take a borrowed put as it is, and say when it has arrived.
    #[inline]
    pub fn is_copied_by_transport(&self, len: usize) -> bool {
        (self.rma)
            .is_some_and(|rma| len <= rma.max_copied && rma.reports_delivery && !rma.is_software)
    }

    /// Whether a record must follow a write to learn that it has arrived. Some transports cannot
    /// say. TCP can, but spends a send on each, where the records of a burst share a packet.
    fn confirms_by_record(&self, len: usize, is_in_burst: bool) -> bool {
        self.rma.is_some_and(|rma| {
            let can_share = rma.is_software && rma.sends_follow_writes && self.coalesces;
            !rma.reports_delivery || can_share && is_in_burst && len <= MAX_SHARED_ACKNOWLEDGEMENT
        })
    }
}

impl SymmetricSegment {
    /// A put of one borrowed run. It is [`Self::put`] with short ways for a single record or write.
    #[inline(always)]
    #[track_caller]
    pub fn put_run(&self, lanes: &impl Lanes, rank: usize, offset: usize, data: &[u8]) -> Started {
        let (piece, len) = (Pieces::one(offset, data.len()), data.len());
        if let Some(target) = self.local_part(rank)? {
            return put_in_place(lanes, target, piece, data.into());
        }
        if len > MAX_MEDIUM || !self.policy_at(rank).is_eager(1, len, MAX_MEDIUM) {
            return self.write_run(lanes, rank, offset, data);
        }
        let operation = self.operation(Verb::Put, len, None);
        lanes.issue(rank, Purpose::Records, |lane, to| {
            count_put(lane, len);
            let token = lane.start(to, operation, Output::Nothing);
            let words = [token.0, self.id_at(rank), offset as u64];
            lane.send(to, &Outgoing::new(Kind::Put, &words, data));
            Ok(Some(token))
        })
    }

    #[inline(never)]
    #[track_caller]
    fn write_run(&self, lanes: &impl Lanes, rank: usize, offset: usize, data: &[u8]) -> Started {
        if !self.policy_at(rank).is_copied_by_transport(data.len()) {
            let piece = Pieces::one(offset, data.len());
            return self.put(lanes, rank, piece, PutSource::Borrowed(data));
        }
        let operation = self.operation(Verb::Put, data.len(), None);
        lanes.issue(rank, Purpose::Transfer, |lane, to| {
            self.check_under_lock(None)?;
            count_put(lane, data.len());
            let (token, peer) = (lane.start(to, operation, Output::Nothing), lane.peer(to));
            if !lane.write_copy(to, token, data, (self.key(peer), offset)) {
                let (copy, place) = (OwnedBuffer::share(data.to_vec()), (0, offset, data.len()));
                let mut transfer = self.describe_write(peer, Pinned::Owned(&copy), place);
                transfer.is_copy = true;
                lane.start_transfer(to, token, transfer);
                lane.seal(to, token);
            }
            Ok(Some(token))
        })
    }

    #[inline]
    #[track_caller]
    pub fn put(
        &self,
        lanes: &impl Lanes,
        rank: usize,
        pieces: Pieces<impl Iterator<Item = usize>>,
        from: PutSource<'_>,
    ) -> Started {
        let (count, len, copy) = (pieces.count, pieces.len, std::cell::OnceCell::new());
        let source = match from {
            PutSource::Borrowed(data) => Source::from(data),
            PutSource::Pinned(pinned) => pinned.span(count * len).into(),
        };
        if let Some(target) = self.local_part(rank)? {
            return put_in_place(lanes, target, pieces, source);
        }
        let policy = self.policy_at(rank);
        let (purpose, pinned) = match from {
            _ if policy.is_eager(count, len, policy.max_eager_put) => (Purpose::Records, None),
            PutSource::Pinned(pinned) => (Purpose::Transfer, Some(pinned)),
            PutSource::Borrowed(data) => {
                let copy = copy.get_or_init(|| OwnedBuffer::share(data.to_vec()));
                (Purpose::Transfer, Some(Pinned::Owned(copy)))
            }
        };
        let operation = self.operation(Verb::Put, source.len(), pinned);
        lanes.issue(rank, purpose, |lane, to| {
            self.check_under_lock(pinned)?;
            count_put(lane, source.len());
            let output = match from {
                PutSource::Pinned(Pinned::Owned(buffer)) => Output::Buffer(buffer.clone()),
                _ => Output::Nothing,
            };
            let (token, mut copied) = (lane.start(to, operation, output), 0);
            // If the connection fails during a pause, the request has its error.
            let _ = pieces.places().try_for_each(|(here, there)| {
                let Some(pinned) = pinned else {
                    for at in (0..len.max(1)).step_by(MAX_MEDIUM) {
                        let words = [token.0, self.id_at(rank), (there + at) as u64];
                        let part = source.part(here + at, MAX_MEDIUM.min(len - at));
                        lane.requests().add_step(token);
                        lane.queue(to, &Outgoing::new(Kind::Put, &words, part));
                    }
                    return lane.pause_if_long(to, &mut copied, len);
                };
                let mut transfer = self.describe_write(lane.peer(to), pinned, (here, there, len));
                transfer.is_copy = copy.get().is_some();
                if policy.confirms_by_record(len, lane.has_transfers(to)) {
                    lane.requests().add_step(token);
                    transfer.notification = Some((Kind::Sync.into(), vec![token.0]));
                }
                lane.start_transfer(to, token, transfer);
                lane.pause_if_long(to, &mut copied, 0)
            });
            lane.seal(to, token);
            Ok(Some(token))
        })
    }

    #[inline]
    #[track_caller]
    pub fn get(
        &self,
        lanes: &impl Lanes,
        rank: usize,
        pieces: Pieces<impl Iterator<Item = usize>>,
        into: Pinned<'_>,
    ) -> Started {
        let (count, len) = (pieces.count, pieces.len);
        if let Some(source) = self.local_part(rank)? {
            return get_in_place(lanes, source, pieces, into.span(count * len));
        }
        let is_eager = self.policy_at(rank).is_eager(count, len, MAX_EAGER_GET);
        let purpose = if is_eager {
            Purpose::Records
        } else {
            Purpose::Transfer
        };
        let operation = self.operation(Verb::Get, count * len, Some(into));
        lanes.issue(rank, purpose, |lane, to| {
            self.check_under_lock(Some(into))?;
            count_get(lane, count * len);
            let (buffer, start, _) = into.parts();
            let (token, mut copied) = (lane.start(to, operation, Output::Buffer(buffer)), 0);
            let _ = pieces.places().try_for_each(|(here, there)| {
                if is_eager {
                    for at in (0..len.max(1)).step_by(MAX_EAGER_GET) {
                        let piece = [there + at, MAX_EAGER_GET.min(len - at), start + here + at];
                        let [there, len, here] = piece.map(|it| it as u64);
                        let words = [token.0, self.id_at(rank), there, len, here];
                        lane.requests().add_step(token);
                        lane.queue(to, &Outgoing::bare(Kind::Get, &words));
                    }
                } else {
                    let mut read = self.describe_write(lane.peer(to), into, (here, there, len));
                    read.is_write = false;
                    lane.start_transfer(to, token, read);
                }
                lane.pause_if_long(to, &mut copied, 0)
            });
            lane.seal(to, token);
            Ok(Some(token))
        })
    }

    /// Whether [`Self::get_word`] is the quickest way to a few bytes at `rank`.
    #[inline]
    pub fn has_word_path(&self, rank: usize) -> bool {
        self.policy.is_eager(1, 8, 8) || self.topology.scope(rank) != Scope::Remote
    }

    /// Up to eight bytes, which go into `word` if there is nothing to wait for.
    #[inline]
    #[track_caller]
    pub fn get_word(
        &self,
        lanes: &impl Lanes,
        rank: usize,
        offset: usize,
        word: &mut [u8],
    ) -> Started {
        let len = word.len();
        if let Some(source) = self.local_part(rank)? {
            return get_in_place(lanes, source, Pieces::one(offset, len), word.into());
        }
        let operation = self.operation(Verb::Get, len, None);
        lanes.issue(rank, Purpose::Records, |lane, to| {
            count_get(lane, len);
            let token = lane.start(to, operation, Output::Word([0; 8]));
            let words = [token.0, self.id_at(rank), offset as u64, len as u64, 0];
            lane.send(to, &Outgoing::bare(Kind::Get, &words));
            Ok(Some(token))
        })
    }

    /// The word's earlier bits go into `earlier` if there is nothing to wait for.
    #[inline]
    #[track_caller]
    pub fn atomic(
        &self,
        lanes: &impl Lanes,
        (rank, offset): (usize, usize),
        amo: AmoOp,
        earlier: &mut u64,
    ) -> Started {
        if let Some(target) = self.local_part(rank)? {
            lanes
                .counts(lanes.current())
                .add_shared(Counter::Atomics, 1);
            let place = target.part(offset, amo.width());
            *earlier = amo.apply(place).expect("its alignment was checked");
            return Ok(None);
        }
        self.send_atomic(lanes, (rank, offset), amo, (Output::Word([0; 8]), false))
    }

    /// The word's earlier bits go to `output`. If it `is_ordered`, it overtakes no earlier record.
    #[inline]
    #[track_caller]
    pub fn send_atomic(
        &self,
        lanes: &impl Lanes,
        (rank, offset): (usize, usize),
        amo: AmoOp,
        (output, is_ordered): (Output, bool),
    ) -> Started {
        let operation = self.operation(Verb::Atomic, 0, None);
        lanes.issue(rank, Purpose::Records, |lane, to| {
            if is_ordered {
                lane.keep_order(to);
            }
            lane.counts().add(Counter::Atomics, 1);
            let token = lane.start(to, operation, output);
            let words = [
                token.0,
                self.id_at(rank),
                offset as u64,
                amo.operand,
                amo.expected,
            ];
            lane.send(
                to,
                &Outgoing::bare(Label::new(Kind::Atomic, amo.code()), &words),
            );
            Ok(Some(token))
        })
    }

    /// An operation on this segment, and perhaps a `local` one.
    #[inline(always)]
    #[track_caller]
    pub(super) fn operation(
        &self,
        verb: Verb,
        bytes: usize,
        local: Option<Pinned<'_>>,
    ) -> OperationInfo {
        let local = match local {
            Some(Pinned::Segment(segment, _)) => segment.region.id(),
            _ => 0,
        };
        OperationInfo::new(verb, bytes).on([self.region.id(), local])
    }

    /// For an operation that may hand the transport this segment, and a `local` one.
    ///
    /// A release refuses new operations and then counts those in flight under the lanes' locks. So
    /// only a look under the lock keeps a transfer from starting after the count, and from still
    /// running when its memory goes.
    #[inline(always)]
    pub(super) fn check_under_lock(&self, local: Option<Pinned<'_>>) -> Result<()> {
        if let Some(Pinned::Segment(segment, _)) = local {
            segment.region.check()?;
        }
        self.region.check()
    }

    pub(super) fn key(&self, (rank, lane): (usize, usize)) -> RegionKey {
        self.descriptors[rank].keys[lane]
    }

    /// A write of `len` bytes, from `here` in `local` to `there` in the part of a rank.
    pub(super) fn describe_write(
        &self,
        peer: (usize, usize),
        local: Pinned<'_>,
        (here, there, len): (usize, usize, usize),
    ) -> Transfer {
        let (memory, start, region) = local.parts();
        Transfer {
            is_write: true,
            memory,
            region,
            is_copy: false,
            local_offset: start + here,
            key: self.key(peer),
            remote_offset: there,
            len,
            notification: None,
        }
    }
}

/// It is complete, and visible to all, when this returns.
#[inline(always)]
pub(super) fn put_in_place(
    lanes: &impl Lanes,
    target: Span<'_>,
    pieces: Pieces<impl Iterator<Item = usize>>,
    source: Source<'_>,
) -> Started {
    let len = pieces.len;
    for (here, there) in pieces.places() {
        target
            .part(there, len)
            .store_release(source.part(here, len));
    }
    fence(SeqCst);
    let counts = lanes.counts(lanes.current());
    counts.add_shared(Counter::Puts, 1);
    counts.add_shared(Counter::BytesPut, source.len());
    Ok(None)
}

#[inline(always)]
fn get_in_place(
    lanes: &impl Lanes,
    source: Span<'_>,
    pieces: Pieces<impl Iterator<Item = usize>>,
    target: Span<'_>,
) -> Started {
    let (len, counts) = (pieces.len, lanes.counts(lanes.current()));
    counts.add_shared(Counter::Gets, 1);
    counts.add_shared(Counter::BytesGot, pieces.count * len);
    for (here, there) in pieces.places() {
        target
            .part(here, len)
            .store_release(source.part(there, len));
    }
    fence(SeqCst);
    Ok(None)
}

#[inline(always)]
pub(super) fn count_put(lane: &mut Lane, bytes: usize) {
    lane.counts().add(Counter::Puts, 1);
    lane.counts().add(Counter::BytesPut, bytes);
}

#[inline(always)]
fn count_get(lane: &mut Lane, bytes: usize) {
    lane.counts().add(Counter::Gets, 1);
    lane.counts().add(Counter::BytesGot, bytes);
}
