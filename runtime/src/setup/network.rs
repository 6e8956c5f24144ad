//! What the hosts offer, and what a job on them would choose. `fabric-info` prints this.

use farside_fabric::{Provider, pinned_bytes};
use serde::Serialize;

use super::choice::{self, JobExtent, NetworkPlan, RankOffer};
use super::exchange::Exchange;
use super::layout::Layout;
use super::selection::Selection;
use super::settings::{Overrides, Settings};
use super::survey::Inventory;
use super::wireup::{WireUp, wire_up};
use crate::Result;

pub use super::survey::{Interface, InterfaceKind, Survey};

/// The findings of [`inspect`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Each host once, or once for each distinct survey if its ranks see different things.
    pub hosts: Vec<Host>,
    /// What these ranks would use, or why they could not start.
    pub choice: Result<Choice>,
    /// If they are all on one host: what they would use in a job with other hosts like it.
    pub across_hosts: Option<Result<Choice>>,
}

/// A host, as some of its ranks see it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Host {
    /// Its name.
    pub name: String,
    /// The ranks.
    pub ranks: Vec<usize>,
    /// What they found.
    pub survey: Survey,
}

/// A provider, and an interface for each rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// The provider, as libfabric names it.
    pub provider: String,
    /// Why that one.
    pub provider_reason: String,
    /// The interfaces, by rank.
    pub interfaces: Vec<Interface>,
    /// Why those.
    pub interface_reason: String,
    /// Ways in which the job would be slower than it might be.
    pub notices: Vec<String>,
    /// The most lanes that a rank would open. On an adapter, each pins the rank's segments again.
    pub lanes: usize,
    /// About how many bytes each lane would pin besides, once it has talked to every other rank.
    /// It is 0 on TCP.
    pub pinned_per_lane: u64,
}

/// Surveys the hosts of the job that this process was launched in, or this host alone.
///
/// Every rank calls it, in place of starting a job, and rank 0 gets the report. It succeeds even
/// if the hosts have no provider or network in common. `provider` and `iface` override
/// `FARSIDE_PROVIDER` and `FARSIDE_IFACE`.
pub fn inspect(provider: Option<&str>, iface: Option<&str>) -> Result<Option<Report>> {
    let settings = Settings::from_environment(Overrides {
        provider: provider.map(Into::into),
        iface: iface.map(Into::into),
        ..Overrides::default()
    });
    let mut exchange = Exchange::connect()?;
    let report = wire_up(&mut exchange, settings, &[]).and_then(|wireup| {
        let mut ranks = Vec::new();
        let observe = |seen: &[RankOffer]| ranks = seen.to_vec();
        let inventory = Inventory::take(wireup.job_facts());
        match Selection::agree(&mut exchange, &wireup, &inventory, observe).map(|it| it.plan) {
            _ if exchange.bootstrap.rank() != 0 => Ok(None),
            Err(error) if ranks.is_empty() => Err(error),
            plan => Ok(Some(Report::new(&wireup, &ranks, plan))),
        }
    });
    let finalized = exchange.bootstrap.finalize();
    report.and_then(|report| finalized.map(|()| report))
}

impl Report {
    fn new(wireup: &WireUp, ranks: &[RankOffer], plan: Result<NetworkPlan>) -> Self {
        let wanted = wireup.settings.provider.as_deref();
        let describe = |plan: Result<_>| plan.map(|plan| Choice::new(plan, ranks, wireup));
        let preview = || describe(choice::plan(ranks, wanted, JobExtent::SeveralHosts));
        Self {
            hosts: hosts(&wireup.layout, ranks),
            choice: describe(plan),
            across_hosts: (wireup.layout.hosts.len() == 1).then(preview),
        }
    }
}

fn hosts(layout: &Layout, ranks: &[RankOffer]) -> Vec<Host> {
    let mut views = vec![Vec::<Host>::new(); layout.hosts.len()];
    for (rank, RankOffer { host, survey, .. }) in ranks.iter().enumerate() {
        let views = &mut views[layout.ranks[rank].host];
        match views.iter_mut().find(|view| view.survey == *survey) {
            Some(view) => view.ranks.push(rank),
            None => views.push(Host {
                name: host.clone(),
                ranks: vec![rank],
                survey: survey.clone(),
            }),
        }
    }
    views.concat()
}

impl Choice {
    fn new(mut plan: NetworkPlan, ranks: &[RankOffer], wireup: &WireUp) -> Self {
        let assignment = plan.assignments.swap_remove(0);
        let picked = |(rank, pick): (&RankOffer, usize)| rank.survey.interfaces[pick].clone();
        let widest = (0..ranks.len()).max_by_key(|&rank| wireup.layout.ranks[rank].lanes);
        Self {
            lanes: widest.map_or(1, |rank| wireup.lanes(rank)),
            pinned_per_lane: pinned_bytes(Provider(&plan.provider), ranks.len()) as u64,
            provider: plan.provider,
            provider_reason: plan.reason,
            interfaces: ranks.iter().zip(assignment.picks).map(picked).collect(),
            interface_reason: assignment.reason,
            notices: plan.notices,
        }
    }
}
