//! The second step of a start: ranks settle on a provider, and on an interface for each.

use std::net::SocketAddr;
use std::time::Duration;

use farside_fabric::Provider;

use super::choice::{self, Applicant, Assignment, Plan, Span};
use super::exchange::Exchange;
use super::layout::Layout;
use super::meeting::Meeting;
use super::survey::Survey;
use crate::Result;
use crate::os::host::Beacon;

/// How long a host waits for the next one to answer on one network.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1200);

/// Returns a plan with one assignment. On rank 0, `observe` is shown what it was made from.
pub(super) fn settle(
    exchange: &mut Exchange,
    meeting: &Meeting,
    survey: &Survey,
    observe: impl FnOnce(&[Applicant]),
) -> Result<Plan> {
    let Meeting {
        settings, layout, ..
    } = meeting;
    let rank = exchange.bootstrap.rank();
    let turn = layout
        .ranks_on(layout.seats[rank].host)
        .take_while(|&other| other < rank)
        .count();
    let applicant = Applicant {
        host: layout.host_of(rank).name.clone(),
        survey: survey.clone(),
        interface: settings.interfaces.iter().cycle().nth(turn).cloned(),
    };
    let span = if layout.hosts.len() == 1 {
        Span::OneHost
    } else {
        Span::SeveralHosts
    };
    let mut plan = exchange.agree("survey", Ok(applicant), |_, ranks| {
        observe(&ranks);
        choice::plan(&ranks, settings.provider.as_deref(), span)
    })?;

    let in_doubt = span == Span::SeveralHosts && plan.assignments.len() > 1;
    if in_doubt
        && Provider(&plan.provider).is_software()
        && let Some(working) = probe(exchange, layout, survey, &plan.assignments)?
    {
        for skipped in plan.assignments.drain(..working) {
            plan.notices.push(format!(
                "no host reached the next on a likelier choice of interfaces ({}), so it is not used",
                skipped.reason
            ));
        }
    }
    plan.assignments.truncate(1);
    Ok(plan)
}

/// The first assignment on which any host can connect to the next.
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
    let host = layout.seats[rank].host;
    let speaker = |host| layout.ranks_on(host % layout.hosts.len()).next();
    let next = speaker(host + 1).filter(|_| speaker(host) == Some(rank));

    let mut beacons = Vec::new();
    if next.is_some() {
        let open = |assignment: &Assignment| {
            Beacon::open(survey.interfaces[assignment.picks[rank]].address?)
        };
        beacons = assignments.iter().map(open).collect();
        let addresses = beacons.iter().map(|beacon| beacon.as_ref()?.address());
        exchange.put("beacons", &addresses.collect::<Vec<_>>())?;
    }
    exchange.bootstrap.fence()?;

    let targets = next.map_or(Ok(Vec::new()), |next| {
        exchange.get::<Vec<Option<SocketAddr>>>(next, "beacons")
    });
    let answers =
        |target: Option<SocketAddr>| target.is_some_and(|at| Beacon::answers(at, PROBE_TIMEOUT));
    let reached = targets.map(|targets| targets.into_iter().position(answers));
    let first = exchange.agree("probe", reached, |_, reached| {
        Ok(reached.into_iter().flatten().min())
    });
    drop(beacons);
    first
}
