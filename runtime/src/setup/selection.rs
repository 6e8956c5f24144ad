//! The second step of a start: ranks select a provider, and an interface for each.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use farside_fabric::Provider;

use super::choice::{self, Assignment, JobExtent, NetworkPlan, RankOffer};
use super::exchange::Exchange;
use super::layout::Layout;
use super::survey::Survey;
use super::wireup::WireUp;
use crate::Result;

/// How long a host waits for the next one to answer on one network.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1200);

/// Returns a plan with one assignment. On rank 0, `observe` is shown what it was made from.
pub(super) fn select(
    exchange: &mut Exchange,
    wireup: &WireUp,
    survey: &Survey,
    observe: impl FnOnce(&[RankOffer]),
) -> Result<NetworkPlan> {
    let (settings, layout) = (&wireup.settings, &wireup.layout);
    let rank = exchange.bootstrap.rank();
    let on_host = layout.ranks_on(layout.ranks[rank].host);
    let local_rank = on_host.take_while(|&other| other < rank).count();
    let rank_offer = RankOffer {
        host: layout.host_of(rank).name.clone(),
        survey: survey.clone(),
        interface: settings.interfaces.iter().cycle().nth(local_rank).cloned(),
    };
    let extent = match layout.hosts.len() {
        1 => JobExtent::OneHost,
        _ => JobExtent::SeveralHosts,
    };
    let mut plan = exchange.agree("survey", Ok(rank_offer), |_, ranks| {
        observe(&ranks);
        choice::plan(&ranks, settings.provider.as_deref(), extent)
    })?;

    let in_doubt = extent == JobExtent::SeveralHosts && plan.assignments.len() > 1;
    if in_doubt
        && Provider(&plan.provider).is_software()
        && let Some(working) = probe(exchange, layout, survey, &plan.assignments)?
    {
        for skipped in plan.assignments.drain(..working) {
            plan.notices.push(format!(
                "the preferred interfaces ({}) are not used, as test connections on them failed",
                skipped.reason
            ));
        }
    }
    plan.assignments.truncate(1);
    Ok(plan)
}

/// The first assignment on which any host can connect to the next one in a ring of all hosts.
///
/// One success is enough: a network with a broken link is still the right one, and moving to
/// another would hide the fault from a job that is looking for it.
fn probe(
    exchange: &mut Exchange,
    layout: &Layout,
    survey: &Survey,
    assignments: &[Assignment],
) -> Result<Option<usize>> {
    let rank = exchange.bootstrap.rank();
    let host = layout.ranks[rank].host;
    let leader = |host| layout.ranks_on(host % layout.hosts.len()).next();
    let next = leader(host + 1).filter(|_| leader(host) == Some(rank));

    // The kernel completes connections to these, so nobody has to accept them.
    let listeners: Vec<_>;
    if next.is_some() {
        let open = |assignment: &Assignment| {
            TcpListener::bind((survey.interfaces[assignment.picks[rank]].address?, 0)).ok()
        };
        listeners = assignments.iter().map(open).collect();
        let address = |listener: &Option<TcpListener>| listener.as_ref()?.local_addr().ok();
        let addresses: Vec<_> = listeners.iter().map(address).collect();
        exchange.put("beacons", &addresses)?;
    }
    exchange.bootstrap.fence()?;

    let targets = next.map_or(Ok(Vec::new()), |next| exchange.get(next, "beacons"));
    let answers = |target: Option<SocketAddr>| {
        target.is_some_and(|at| TcpStream::connect_timeout(&at, PROBE_TIMEOUT).is_ok())
    };
    let reached = targets.map(|targets| targets.into_iter().position(answers));
    // The listeners stay open until every host has reported.
    let earliest = |reached: Vec<Option<usize>>| reached.into_iter().flatten().min();
    exchange.agree("probe", reached, |_, all| Ok(earliest(all)))
}
