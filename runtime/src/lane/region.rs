//! This rank's part of a segment, and the target's side of the records that act on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use farside_common::locked;
use farside_common::mapping::Mapping;

use super::amo::AmoOp;
use super::write_list;
use crate::memory::{Source, Span};
use crate::protocol::wire::{Kind, MAX_MEDIUM, Outgoing, Record};
use crate::{Error, Result};

pub(crate) struct Region {
    id: u64,
    /// The bytes in one element.
    element: usize,
    mapping: Arc<Mapping>,
    is_released: AtomicBool,
    /// Someone waits for a signal here.
    is_awaited: AtomicBool,
    batches: Mutex<()>,
}

impl Region {
    /// `id` is never used twice, so a late access to a released segment matches nothing.
    pub fn new(id: u64, element: usize, mapping: Mapping) -> Self {
        Self {
            id,
            element,
            mapping: Arc::new(mapping),
            is_released: AtomicBool::new(false),
            is_awaited: AtomicBool::new(false),
            batches: Mutex::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn element(&self) -> usize {
        self.element
    }

    /// Keeps an array's batches apart, so that none needs an atomic instruction for each element.
    pub fn lock_batches(&self) -> MutexGuard<'_, ()> {
        locked(&self.batches)
    }

    pub fn mapping(&self) -> &Arc<Mapping> {
        &self.mapping
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span::of(&*self.mapping)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.is_released.load(Acquire) {
            true => Err(Error::Released),
            false => Ok(()),
        }
    }

    /// Makes [`Self::check`] fail.
    pub fn release(&self) {
        self.is_released.store(true, Release);
    }

    /// A waiter says that it is there before it looks at its word.
    pub fn set_awaited(&self, is_awaited: bool) {
        self.is_awaited.store(is_awaited, SeqCst);
    }

    /// Adds 1 to the word at `offset`, and says whether anyone may be waiting for that.
    #[inline]
    pub fn signal(&self, offset: usize) -> Option<bool> {
        self.span().get(offset, 8)?.word()?.fetch_add(1, SeqCst);
        Some(self.is_awaited.load(SeqCst))
    }
}

struct Served {
    id: u64,
    region: Arc<Region>,
    /// By connection: the Longs that were sent into the segment, and those that have been handled.
    longs: BTreeMap<usize, [u64; 2]>,
}

/// The regions that one lane serves, in order of their ids.
#[derive(Default)]
pub(super) struct Regions(Vec<Served>);

impl Regions {
    pub fn insert(&mut self, region: &Arc<Region>) {
        let served = Served {
            id: region.id,
            region: region.clone(),
            longs: BTreeMap::new(),
        };
        let place = self.0.partition_point(|it| it.id < region.id);
        self.0.insert(place, served);
    }

    pub fn remove(&mut self, id: u64) {
        self.0.retain(|it| it.id != id);
    }

    #[inline]
    fn place(&self, id: u64) -> Option<usize> {
        self.0.binary_search_by_key(&id, |it| it.id).ok()
    }

    #[inline]
    fn find(&self, id: u64) -> Option<&Region> {
        Some(&self.0[self.place(id)?].region)
    }

    pub fn count_long(&mut self, id: u64, connection: usize, [sent, handled]: [u64; 2]) {
        if let Some(place) = self.place(id) {
            let counts = self.0[place].longs.entry(connection).or_default();
            *counts = [counts[0] + sent, counts[1] + handled];
        }
    }

    pub fn longs(&self, id: u64) -> impl Iterator<Item = (usize, [u64; 2])> {
        let longs = self.place(id).into_iter().flat_map(|it| &self.0[it].longs);
        longs.map(|(connection, counts)| (*connection, *counts))
    }

    /// Stores a Long's data, unless that went ahead, and gives the elements that it is in.
    pub fn store_long(&self, record: &Record<'_>) -> Option<Range<usize>> {
        let region = self.find(record.word(0))?;
        let (offset, len) = (record.size(1), record.size(2));
        let place = region.span().get(offset, len)?;
        if !record.payload.is_empty() {
            (record.payload.len() == len).then(|| place.store_release(record.payload))?;
        }
        Some(offset / region.element..(offset + len) / region.element)
    }

    /// Carries out an eager put, get, atomic, signal or write list, and has `respond` queue its response. Says
    /// whether a signal may have ended a wait, or gives `None` if the access does not fit.
    #[inline]
    pub fn serve(
        &self,
        record: &Record<'_>,
        respond: impl FnOnce(&Outgoing<'_, Source<'_>>),
    ) -> Option<bool> {
        let place = |at, len| {
            self.find(record.word(at))?
                .span()
                .get(record.size(at + 1), len)
        };
        let (token, data, mut is_awaited) = (record.word(0), record.payload, false);
        match record.label.kind {
            Kind::Get => {
                let data = place(1, record.size(3)).filter(|_| record.size(3) <= MAX_MEDIUM)?;
                respond(&Outgoing::new(
                    Kind::Data,
                    &[token, record.word(4)],
                    data.into(),
                ));
                // As `Span::load_acquire` does, for the gets that follow this one.
                std::sync::atomic::fence(Acquire);
                return Some(false);
            }
            Kind::Atomic => {
                let amo = AmoOp::decode(record.label.code, record.word(3), record.word(4))?;
                let earlier = amo.apply(place(1, amo.width())?)?.to_le_bytes();
                let earlier = &earlier[..amo.width()];
                respond(&Outgoing::new(Kind::Data, &[token, 0], earlier.into()));
                return Some(false);
            }
            Kind::Put => place(1, data.len())?.store_release(data),
            Kind::WriteList => {
                write_list::apply(self.find(record.word(1))?.span(), record.word(2), data)?
            }
            Kind::Signal => {
                place(1, 8).and_then(Span::word)?;
                if !data.is_empty() {
                    place(3, data.len())?.store_release(data);
                }
                is_awaited = self.find(record.word(1))?.signal(record.size(2))?;
            }
            _ => {}
        }
        respond(&Outgoing::new(Kind::Done, &[token], [][..].into()));
        Some(is_awaited)
    }
}
