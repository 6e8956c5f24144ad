//! Termination detection by Mattern's four-counter method: finding out that nothing is in flight.
//!
//! Each wave sums what has begun and what has ended on all ranks. Counts only rise, and each wave
//! ends before the next begins. So if as much had ended by one wave as had begun by the next, nothing
//! was in flight between them.

use std::sync::Arc;

use super::{Collective, Communicator, Network, Reduction, Signature, schedule};
use crate::Result;

/// After this many waves in a row each waits for a tick, so that a long handler is not crowded out.
const EAGER_WAVES: u32 = 8;

/// What must have ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// Other threads may go on with their teams meanwhile.
    Operations,
    CollectivesToo,
}

/// What termination detection needs beyond messages.
pub(crate) trait Counting: Network {
    /// How much has ever begun on this rank, and how much has ended.
    fn begun_and_ended(&self, extent: Extent) -> [u64; 2];
    /// The same network, but its messages are left out of those counts.
    fn uncounted(&self) -> Self;
    /// Runs `work` a moment later.
    fn defer(&self, work: Box<dyn FnOnce() + Send>);
}

type OnQuiescence<N> = Box<dyn FnOnce(Result<Termination<N>>) + Send>;

/// Its waves take no place in any team's order, so any number of them may follow.
pub(crate) struct Termination<N> {
    network: N,
    communicator: Arc<Communicator>,
    extent: Extent,
}

impl<N: Counting> Termination<N> {
    /// Enters `barrier`, and calls `done` once all members have and nothing is in flight.
    pub fn detect(barrier: Collective<N>, extent: Extent, done: OnQuiescence<N>) {
        let enter = move |barrier: Collective<N>| async move {
            schedule::barrier(&barrier, None).await?;
            let network = match extent {
                Extent::Operations => barrier.network.clone(),
                Extent::CollectivesToo => barrier.network.uncounted(),
            };
            let communicator = Arc::new(barrier.duplicate());
            Ok(Self {
                network,
                communicator,
                extent,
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

    fn wave(self, number: u32, ended_before: Option<u64>, done: OnQuiescence<N>) {
        let counts = self.network.begun_and_ended(self.extent).to_vec();
        let signature = Signature::new("count of messages");
        let sum =
            |wave| async move { schedule::all_reduce(&wave, counts, &Reduction::sum()).await };
        let wave = Collective::new(self.network.clone(), &self.communicator, signature);
        wave.run(sum, move |sums| match sums {
            Ok(sums) if Some(sums[0]) == ended_before => done(Ok(self)),
            Ok(sums) if number < EAGER_WAVES => self.wave(number + 1, Some(sums[1]), done),
            Ok(sums) => (self.network.clone())
                .defer(Box::new(move || self.wave(number, Some(sums[1]), done))),
            Err(error) => done(Err(error)),
        });
    }
}
