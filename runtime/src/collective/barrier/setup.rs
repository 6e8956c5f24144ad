//! How a team that has proved busy gets the pages of its barrier.

use std::sync::Arc;

use farside_common::mapping::{Mapping, SharedFile};

use super::{SharedBarrier, WaitingBarriers};
use crate::Result;
use crate::collective::{Collective, Communicator, Key, Network, Reduction, Signature, schedule};
use crate::lane::Lanes;

/// Starts a collective outside the team's order. The members attach the pages at different moments,
/// and from then on decline there. None posts before it knows that all have attached them.
pub(crate) fn set_up<N: Network>(
    network: N,
    team: Arc<Communicator>,
    (lanes, waiting): (&'static (impl Lanes + Sync), &'static WaitingBarriers),
    looks: u32,
) {
    let apart = Arc::new(team.duplicate(Key {
        team: team.id(),
        sequence: u64::MAX,
    }));
    let barrier = team.barrier().clone();
    let attach = move |collective: Collective<N>| async move {
        let len = SharedBarrier::len(collective.size());
        // Its descriptor is closed at the end.
        let file = (collective.rank() == 0)
            .then(|| SharedFile::create(len).ok())
            .flatten();
        let handles = file.iter().map(|(_, handle)| *handle).collect();
        let handles = schedule::broadcast(&collective, 0, handles).await?;
        let pages = handles
            .first()
            .and_then(|&it| Mapping::attach(it, len).ok());
        let is_attached = pages
            .map(|it| team.barrier().attach(lanes, (&team, waiting), it, looks))
            .is_some();
        let (last, least) = (collective.next_phase().next_phase(), Reduction::min());
        schedule::all_reduce(&last, vec![u8::from(is_attached)], &least).await
    };
    let signature = Signature::new("setting up a shared-memory barrier");
    Collective::new(network, &apart, signature).run(attach, move |all: Result<Vec<u8>>| {
        if all.is_ok_and(|it| it == [1]) {
            barrier.enable();
        }
    });
}
