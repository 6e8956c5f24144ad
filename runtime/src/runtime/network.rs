//! The lanes, as collectives and termination detection use them.

use std::sync::Arc;

use super::Runtime;
use crate::Error;
use crate::Result;
use crate::collective::termination::{Counting, Extent};
use crate::collective::{
    Communicator, ExchangeMemory, Exposure, Key, MatchTable, Network, RemoteWrite,
};
use crate::fault::{Listing, WaitInfo, Watch};
use crate::lane::{
    Counter, Counts, LaneGuard, Lanes, OperationInfo, Output, Purpose, Transfer, Verb,
};
use crate::memory::Buffer;
use crate::protocol::fragments::Payload;
use crate::protocol::window::{WindowKind, weight};
use crate::protocol::wire::{HEADER_SIZE, Kind, Label, Outgoing, record_size};
use crate::setup::Scope;

#[derive(Clone)]
pub(crate) struct RankNetwork {
    runtime: &'static Runtime,
    /// Whether `finish` waits for its messages, as it does for all but its own.
    is_counted: bool,
}

impl RankNetwork {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            is_counted: true,
        }
    }

    /// Says whether a rank is among `members`.
    fn membership(&self, members: &[usize]) -> impl Fn(usize) -> bool + use<> {
        let mut some = (members.len() < self.runtime.topology.size).then(|| members.to_vec());
        some.iter_mut().for_each(|it| it.sort_unstable());
        move |rank| {
            some.as_ref()
                .is_none_or(|it| it.binary_search(&rank).is_ok())
        }
    }
}

impl Network for RankNetwork {
    type Watch = Watch;

    fn matching(&self) -> &MatchTable {
        &self.runtime.matching
    }

    fn send(&self, rank: usize, envelope: [u64; 4], data: &[u8]) -> Result<()> {
        let label = Label::new(Kind::Collective, self.is_counted.into());
        let sent = (self.runtime.progress).issue(rank, Purpose::Collective, |lane, to| {
            lane.counts()
                .add(Counter::CollectivesSent, self.is_counted.into());
            lane.charge(to, WindowKind::Collectives, weight(data.len()));
            lane.send_message(to, &Outgoing::new(label, &envelope, data))?;
            lane.flush();
            Ok(None)
        });
        sent.map(drop).map_err(|error| *error)
    }

    fn largest_piece(&self, rank: usize) -> usize {
        let scope = self.runtime.topology.scope(rank);
        let capabilities = self
            .runtime
            .progress
            .with(0, |lane| lane.capabilities(scope));
        // In whole cache lines, which are quicker to copy. A closed lane takes none anyway.
        capabilities.map_or(0, |it| {
            (it.packet_size - HEADER_SIZE - record_size(4, 0)) / 64 * 64
        })
    }

    fn host_of(&self, rank: usize) -> usize {
        self.runtime.topology.memory_group(rank)
    }

    fn exchange_memory(&self) -> &ExchangeMemory {
        &self.runtime.exchange_memory
    }

    fn expose(&self, memory: &Arc<dyn Buffer>) -> Option<Exposure> {
        let (progress, id) = (&self.runtime.progress, self.runtime.segments.next_id());
        let control = progress.with(0, |lane| lane.control(Scope::Remote))?;
        let registered = control.register(memory.clone());
        let key = registered.and_then(|it| progress.with(0, |lane| lane.expose(id, Some(it))));
        let key =
            key.inspect_err(|cause| tracing::debug!(cause, "a collective's data goes in packets"));
        Some(Exposure { id, key: key.ok()? })
    }

    fn conceal(&self, exposure: Exposure) {
        drop((self.runtime.progress).with(0, |lane| lane.remove_region(exposure.id, true)));
    }

    fn write(&self, rank: usize, write: RemoteWrite<'_>) -> Result<()> {
        let (runtime, [written, sent]) = (self.runtime, write.envelopes);
        let count = usize::from(self.is_counted);
        let transfer = Transfer {
            is_write: true,
            memory: write.source.clone(),
            region: write.exposure.map(|it| it.id),
            is_copy: false,
            local_offset: write.bytes.start,
            key: write.key,
            remote_offset: write.offset,
            len: write.bytes.len(),
            notification: Some((Label::new(Kind::Collective, count as u16), written.to_vec())),
        };
        let resume = move |result: Result<Output>| {
            let [team, sequence, ..] = sent;
            match result {
                Ok(_) => drop((runtime.matching).deliver(
                    runtime.topology.rank,
                    sent,
                    Payload::default(),
                )),
                Err(error) => runtime.matching.fail(Key { team, sequence }, &error),
            }
            (runtime.progress.counts(0)).add_shared(Counter::CollectivesHandled, count);
        };
        let started = runtime
            .progress
            .issue(rank, Purpose::Collective, |lane, to| {
                // The notification, and the write's end here.
                lane.counts().add(Counter::CollectivesSent, 2 * count);
                lane.charge(to, WindowKind::Collectives, weight(0));
                let token = lane.start(to, OperationInfo::new(Verb::Promised, 0), Output::Nothing);
                lane.start_transfer(to, token, transfer);
                lane.seal(to, token);
                lane.requests().then(token, Box::new(resume));
                lane.flush();
                Ok(None)
            });
        started.map(drop).map_err(|error| *error)
    }

    fn recycle(&self, payload: Payload) {
        if let Some(packet) = payload.into_packet() {
            self.runtime.progress.with(0, |lane| lane.recycle(packet));
        }
    }

    fn watch(&self, rank: usize) -> Watch {
        self.runtime.failures.watch(Some(rank))
    }

    fn first_failure(&self, ranks: &[usize]) -> Option<Error> {
        self.runtime.failures.first_among(ranks)
    }

    fn release_early(&self, weight: usize) {
        self.runtime.release_budget(WindowKind::Collectives, weight);
    }

    fn next_key(&self, team: &Communicator) -> Key {
        let barrier = team.barrier().lock();
        let key = team.next_key();
        barrier.decline(&self.runtime.progress, key.sequence);
        key
    }

    fn note_failure(&self, error: &Error) {
        // Its own notice may come later. Meanwhile the program may skip to another collective.
        if error.failed_rank().is_some() {
            self.runtime.failures.hear_of(error);
        }
        self.runtime.tell_launcher(error);
    }
}

impl Counting for RankNetwork {
    fn begun_and_ended(&self, extent: &Extent, members: &[usize]) -> [u64; 2] {
        let (progress, is_member) = (&self.runtime.progress, self.membership(members));
        let mut sums = [0; 2];
        let mut add = |[begun, ended]: [u64; 2]| sums = [sums[0] + begun, sums[1] + ended];
        let region = match *extent {
            Extent::Messages(ref counts) => {
                let withdrawn = |lane| progress.with(lane, |it| it.withdrawn_for(counts.id()));
                let [begun, ended] = counts.begun_and_ended();
                return [
                    begun,
                    ended + (0..progress.count()).map(withdrawn).sum::<u64>(),
                ];
            }
            Extent::Segment(region) => Some(region),
            _ => None,
        };
        if matches!(extent, Extent::CollectivesToo) {
            // First, as a poll moves them into the counts.
            add([progress.barriers().decided() as u64, 0]);
            let counts = Counts::total(progress);
            add([Counter::CollectivesSent, Counter::CollectivesHandled].map(|it| counts.get(it)));
        }
        for lane in 0..progress.count() {
            add(progress.with(lane, |it| it.begun_and_ended(&is_member, region)));
            add([
                0,
                region.map_or_else(|| progress.handled(lane).sum(&is_member), |_| 0),
            ]);
        }
        sums
    }

    fn take_discarded(&self, members: &[usize]) -> u64 {
        let (progress, is_member) = (&self.runtime.progress, self.membership(members));
        let take = |lane| progress.with(lane, |it| it.take_discarded(&is_member));
        (0..progress.count()).map(take).sum()
    }

    fn list(&self, wait: WaitInfo) -> (Listing, Watch) {
        (
            self.runtime.listed.add(wait),
            self.runtime.failures.watch(None),
        )
    }

    fn uncounted(&self) -> Self {
        Self {
            is_counted: false,
            ..*self
        }
    }

    fn defer(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtime.progress.defer(work);
    }
}
