//! Termination detection by Mattern's four-counter method: finding out that nothing is in flight.
//!
//! Each wave sums what has begun and what has ended on all ranks. Counts only rise, and each wave
//! ends before the next begins. So if as much had ended by one wave as had begun by the next, nothing
//! was in flight between them.

use std::sync::Arc;

use super::{Collective, Communicator, MessageCounts, Network, Reduction, Signature, schedule};
use crate::fault::{Listing, WaitInfo, name_team};
use crate::{Error, Result};

/// After this many waves in a row each waits for a tick, so that a long handler is not crowded out.
const EAGER_WAVES: u32 = 8;

/// What must have ended, between the members of a team.
#[derive(Clone)]
pub(crate) enum Extent {
    /// The messages for one object or mailbox.
    Messages(Arc<MessageCounts>),
    /// The operations on one segment, by this rank's id for it.
    Segment(u64),
    /// Other threads may go on with their teams meanwhile.
    Operations,
    CollectivesToo,
}

/// What termination detection needs beyond messages.
pub(crate) trait Counting: Network {
    /// How much has ever begun on this rank, and how much has ended.
    fn begun_and_ended(&self, extent: &Extent, members: &[usize]) -> [u64; 2];
    /// How many operations this rank has discarded since it was last asked.
    fn take_discarded(&self, members: &[usize]) -> u64;
    /// For a wait that lasts. Shows it in stall reports, and watches every rank that this one has
    /// talked to: a one-way message that a cut link has lost leaves nothing else waiting on that link.
    fn list(&self, wait: WaitInfo) -> (Listing, Self::Watch);
    /// The same network, but its messages are left out of those counts.
    fn uncounted(&self) -> Self;
    /// Runs `work` a moment later.
    fn defer(&self, work: Box<dyn FnOnce() + Send>);
}

type OnQuiescence<N> = Box<dyn FnOnce(Result<Termination<N>>) + Send>;

/// Its waves take no place in any team's order, so any number of them may follow.
pub(crate) struct Termination<N: Network> {
    network: N,
    communicator: Arc<Communicator>,
    extent: Extent,
    purpose: Signature,
    /// By all members. `None` leaves them for a later detection to report.
    discarded: Option<u64>,
    /// For a mailbox, in the last wave: this member's failure, and whether any has one.
    failure: (Option<Error>, bool),
    listing: Option<(Listing, N::Watch)>,
}

impl<N: Counting> Termination<N> {
    /// Enters `barrier`, and calls `done` once all members have and nothing is in flight.
    pub fn detect(
        barrier: Collective<N>,
        (extent, counts_discards): (Extent, bool),
        done: OnQuiescence<N>,
    ) {
        let enter = move |barrier: Collective<N>| async move {
            schedule::barrier(&barrier, None).await?;
            let network = match extent {
                Extent::CollectivesToo => barrier.network.uncounted(),
                _ => barrier.network.clone(),
            };
            let communicator = Arc::new(barrier.communicator.duplicate(barrier.key));
            Ok(Self {
                network,
                communicator,
                extent,
                purpose: barrier.signature(),
                discarded: counts_discards.then_some(0),
                failure: (None, false),
                listing: None,
            })
        };
        barrier.run(enter, |entered| match entered {
            Ok(termination) => termination.detect_again(done),
            Err(error) => done(Err(error)),
        });
    }

    pub fn detect_again(self, done: OnQuiescence<N>) {
        self.wave(0, None, done);
    }

    /// Fails if any member has discarded an operation.
    pub fn check_discards(&self) -> Result<()> {
        let count = self.discarded.filter(|&count| count > 0);
        count.map_or(Ok(()), |count| Err(crate::error::discarded(count)))
    }

    /// For a mailbox: ends with an error on every member if one has noted a failure.
    pub fn share_failure(self, done: impl FnOnce(Result<()>) + Send + 'static) {
        let (Extent::Messages(counts), (own, true)) = (&self.extent, self.failure) else {
            return done(Ok(()));
        };
        counts.clear_failure();
        let (failure, collective) = (
            own.clone(),
            Collective::new(self.network, &self.communicator, self.purpose),
        );
        let spread = |it| async move {
            failure.map_or(Ok(()), Err)?;
            schedule::barrier(&it, None).await
        };
        collective.run(spread, |shared| done(own.map_or(shared, Err)));
    }

    fn wave(mut self, number: u32, ended_before: Option<u64>, done: OnQuiescence<N>) {
        let members = &self.communicator.members;
        let [begun, ended] = self.network.begun_and_ended(&self.extent, members);
        // After the counts, so that whatever ended by being discarded is in it.
        let discarded = (self.discarded).map_or(0, |_| self.network.take_discarded(members));
        if let Extent::Messages(counts) = &self.extent {
            self.failure.0 = counts.failure();
        }
        let counts = vec![begun, ended, discarded, self.failure.0.is_some().into()];
        let sum =
            |wave| async move { schedule::all_reduce(&wave, counts, &Reduction::sum()).await };
        let wave = Collective::new(self.network.clone(), &self.communicator, self.purpose);
        let key = wave.key;
        wave.run(sum, move |sums| {
            let [begun, ended, discarded, failures] = match sums {
                Ok(sums) => [sums[0], sums[1], sums[2], sums[3]],
                Err(error) => return done(Err(error)),
            };
            self.discarded = self.discarded.map(|earlier| earlier + discarded);
            self.failure.1 = failures > 0;
            if Some(begun) == ended_before {
                self.listing = None;
                done(Ok(self));
            } else if number < EAGER_WAVES {
                self.wave(number + 1, Some(ended), done);
            } else {
                self.list([key.team, begun, ended]);
                (self.network.clone())
                    .defer(Box::new(move || self.wave(number, Some(ended), done)));
            }
        });
    }

    fn list(&mut self, marker: [u64; 3]) {
        let team = &self.communicator.members;
        let (listing, _) = self.listing.get_or_insert_with(|| {
            self.network.list(WaitInfo {
                what: format!("{} on {}", self.purpose, name_team(team)),
                site: self.purpose.site(),
                detail: "all have entered, and operations or handlers are unfinished".into(),
                markers: Vec::new(),
            })
        });
        listing.change(|wait| wait.markers = vec![marker]);
    }
}
