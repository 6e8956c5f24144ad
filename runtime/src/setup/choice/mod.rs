//! Choosing one provider for the job, from every rank's survey.

mod interfaces;
mod offline;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use farside_fabric::Provider;
use serde::{Deserialize, Serialize};

use super::selector::Selector;
use super::survey::{Interface, InterfaceKind, Survey, best_first};
use super::words::few;
use crate::{Error, Result};

pub(super) use interfaces::Assignment;
pub(super) use offline::plan_around_faults;

/// What one rank has and asks for.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RankOffer {
    pub host: String,
    pub survey: Survey,
    /// By interface, how far it is from the rank's cores.
    pub distances: Vec<u32>,
    /// The item of the `iface` setting that falls to it.
    pub interface: Option<Selector>,
    /// It would sooner run on TCP than on an adapter that does not work.
    pub may_fall_back: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobExtent {
    OneHost,
    SeveralHosts,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct NetworkPlan {
    pub provider: String,
    pub reason: String,
    /// Never empty; the most promising first.
    pub assignments: Vec<Assignment>,
    /// Ways in which the job will be slower than its user may expect.
    pub notices: Vec<String>,
    /// The ranks that are left without a network, and why. Their picks mean nothing.
    pub offline: BTreeMap<usize, String>,
}

impl NetworkPlan {
    /// Drops the first few assignments, on which no test packet arrived.
    pub fn skip_assignments(&mut self, count: usize) {
        let notice = |skipped: Assignment| {
            format!(
                "the preferred interfaces ({}) are not used, as test connections on them failed",
                skipped.reason
            )
        };
        (self.notices).extend(self.assignments.drain(..count).map(notice));
    }
}

/// The plan to take if `first` is for an adapter, and that does not work.
pub(super) fn fallback(
    ranks: &[RankOffer],
    first: &NetworkPlan,
    extent: JobExtent,
) -> Option<NetworkPlan> {
    let is_allowed =
        !Provider(&first.provider).is_software() && ranks.iter().all(|it| it.may_fall_back);
    // An interface that was named as an adapter is not among TCP's, so it leaves no plan.
    is_allowed.then(|| plan(ranks, Some("tcp"), extent).ok())?
}

pub(super) fn plan(
    ranks: &[RankOffer],
    wanted: Option<&str>,
    extent: JobExtent,
) -> Result<NetworkPlan> {
    if let Some(problem) = ranks.iter().find_map(|rank| rank.survey.problem.as_ref()) {
        let hosts = hosts_where(ranks, |rank| rank.survey.problem.as_ref() == Some(problem));
        return Err(Error::Network(match extent {
            JobExtent::OneHost => problem.clone(),
            JobExtent::SeveralHosts => format!("on {hosts}: {problem}"),
        }));
    }
    let present = best_first(ranks.iter().flat_map(|rank| rank.survey.providers()));
    let mut eligible = present.clone();
    eligible.retain(|&name| is_eligible(name, wanted));
    let stays_on_loopback = extent == JobExtent::OneHost
        && ranks.iter().all(|rank| rank.interface.is_none())
        && eligible.iter().any(|name| has_loopback(ranks, name));
    if stays_on_loopback {
        eligible.retain(|name| has_loopback(ranks, name));
    }

    let mut gaps = Vec::new();
    let mut refusal = None;
    for &provider in &eligible {
        if ranks.iter().any(|rank| !has(rank, provider)) {
            let hosts = hosts_where(ranks, |rank| !has(rank, provider));
            gaps.push(format!("provider {provider} is missing on {hosts}"));
            continue;
        }
        match interfaces::assign(ranks, provider, extent) {
            Ok(assignments) => {
                let notice = |gap| format!("{gap}, so the job uses {provider}");
                let mut notices: Vec<_> = gaps.iter().map(notice).collect();
                notices.extend(slow_tcp_notice(provider, wanted, &present));
                notices.extend(mixed_releases_notice(ranks));
                return Ok(NetworkPlan {
                    provider: provider.into(),
                    reason: reason(provider, wanted, stays_on_loopback, extent),
                    assignments,
                    notices,
                    offline: BTreeMap::new(),
                });
            }
            // A later provider's reason replaces this one: TCP's is the one that users can act on.
            Err(error) => refusal = Some(error),
        }
    }
    Err(refusal.unwrap_or_else(|| no_provider(wanted, &present, &gaps)))
}

fn is_eligible(provider: &str, wanted: Option<&str>) -> bool {
    match wanted {
        Some(wanted) => Provider(provider).answers_to(wanted),
        None => Provider(provider).preference().is_some(),
    }
}

fn has(rank: &RankOffer, provider: &str) -> bool {
    rank.survey.interfaces.iter().any(|it| it.offers(provider))
}

fn has_loopback(ranks: &[RankOffer], provider: &str) -> bool {
    let fits = |it: &Interface| it.kind == InterfaceKind::Loopback && it.offers(provider);
    let has_it = |rank: &RankOffer| rank.survey.interfaces.iter().any(fits);
    ranks.iter().all(has_it)
}

fn hosts_where(ranks: &[RankOffer], condition: impl Fn(&RankOffer) -> bool) -> String {
    let chosen = ranks.iter().filter(|rank| condition(rank));
    few(chosen.map(|rank| &rank.host))
}

fn reason(provider: &str, wanted: Option<&str>, on_loopback: bool, extent: JobExtent) -> String {
    let why = match (wanted, extent) {
        (Some(wanted), _) => format!("{wanted} was asked for"),
        (None, JobExtent::OneHost) if on_loopback => "the best provider on loopback".into(),
        (None, JobExtent::OneHost) => "the best provider here".into(),
        (None, JobExtent::SeveralHosts) => "the best provider that every host has".into(),
    };
    match provider {
        "net" => format!("{why}; net is this libfabric's name for native TCP"),
        _ => why,
    }
}

fn slow_tcp_notice(provider: &str, wanted: Option<&str>, present: &[&str]) -> Option<String> {
    let is_fallback = provider == "tcp;ofi_rxm" && wanted != Some(provider);
    (is_fallback && !present.iter().any(|name| Provider(name).is_native_tcp())).then(|| {
        "running on tcp;ofi_rxm, which is slower than native TCP. libfabric 1.17 calls that \
         `net`, and FI_PROVIDER=tcp hides it: unset FI_PROVIDER, or use libfabric 1.18 or later"
            .into()
    })
}

fn mixed_releases_notice(ranks: &[RankOffer]) -> Option<String> {
    let first = ranks.first()?;
    let differs = |rank: &&RankOffer| rank.survey.libfabric != first.survey.libfabric;
    let other = ranks.iter().find(differs)?;
    let release = |rank: &RankOffer| {
        let hosts = hosts_where(ranks, |peer| peer.survey.libfabric == rank.survey.libfabric);
        Some(format!("{} on {hosts}", rank.survey.libfabric.as_ref()?))
    };
    Some(format!(
        "libfabric is {} but {}; providers of different releases may not understand each other",
        release(first)?,
        release(other)?
    ))
}

fn no_provider(wanted: Option<&str>, present: &[&str], gaps: &[String]) -> Error {
    let present = few(present);
    Error::Network(match wanted {
        _ if !gaps.is_empty() => format!(
            "the hosts have no suitable provider in common: {}. `fabric-info` on the same hosts \
             shows what each has",
            gaps.join("; ")
        ),
        Some(wanted) => format!(
            "there is no provider {wanted} with reliable messages and RMA; there are: {present}. \
             Name one of those, or leave the provider unset for the best"
        ),
        None => format!(
            "libfabric offers only providers that Farside does not choose unasked: {present}. \
             Unset FI_PROVIDER if it is set, or name one in FARSIDE_PROVIDER"
        ),
    })
}
