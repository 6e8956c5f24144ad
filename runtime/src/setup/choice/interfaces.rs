//! Giving each rank an interface on which the others are likely to reach it.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use farside_fabric::Provider;
use serde::{Deserialize, Serialize};

use super::{JobExtent, RankOffer};
use crate::setup::survey::{Interface, InterfaceKind};
use crate::setup::words::few;
use crate::{Error, Result};

/// How many assignments are worth trying.
const MOST_ASSIGNMENTS: usize = 4;

/// An interface for every rank.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::setup) struct Assignment {
    /// By rank, an index into its survey's interfaces.
    #[serde(with = "crate::setup::runs")]
    pub picks: Vec<usize>,
    pub reason: String,
}

/// The interfaces that one rank could use, best first, with their indices.
type Candidates<'a> = Vec<(usize, &'a Interface)>;

/// Smaller is better. A subnet that all share beats routing, but not at the price of a tunnel.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    worst_kind: InterfaceKind,
    routed: bool,
    ipv6: bool,
    slowest_link: Reverse<Option<u32>>,
}

/// The ways to give each rank an interface of `provider`, best first.
pub(super) fn assign(
    ranks: &[RankOffer],
    provider: &str,
    extent: JobExtent,
) -> Result<Vec<Assignment>> {
    let repeated = addresses_on_several_hosts(ranks);
    let of_rank = |rank| candidates(rank, provider, extent, &repeated);
    let candidates: Vec<_> = ranks.iter().map(of_rank).collect::<Result<_>>()?;

    let (mut found, spreads) = (Vec::new(), !Provider(provider).is_software());
    let mut consider = |routed, reason: String, fits: &dyn Fn(&Interface) -> bool| {
        if let Some(chosen) = choose(ranks, &candidates, fits, spreads) {
            let picks = chosen.iter().map(|&(index, _)| index).collect();
            found.push((merit(&chosen, routed), Assignment { picks, reason }));
        }
    };
    for (_, interface) in &candidates[0] {
        if let Some(subnet) = interface.subnet() {
            let reason = match interface.kind {
                InterfaceKind::Loopback => "a job on one host listens on loopback only".into(),
                _ => format!("every host is on {subnet}"),
            };
            consider(false, reason, &|other| other.subnet() == Some(subnet));
        }
    }
    for family in [IpAddr::is_ipv4, IpAddr::is_ipv6] {
        let reason = "each host's best interface, counting on routes between their subnets";
        let fits = |other: &Interface| other.address.as_ref().is_some_and(family);
        consider(true, reason.into(), &fits);
    }
    found.sort_by(|(a, _), (b, _)| a.cmp(b));

    let mut seen = HashSet::new();
    let mut assignments: Vec<_> = found.into_iter().map(|(_, it)| it).collect();
    assignments.retain(|assignment| seen.insert(assignment.picks.clone()));
    assignments.truncate(MOST_ASSIGNMENTS);
    if assignments.is_empty() {
        // Adapters without IP addresses are taken to be all on one fabric.
        let adapters = choose(ranks, &candidates, &|it| it.address.is_none(), true);
        let adapters = adapters.ok_or_else(|| no_common_family(ranks, &candidates))?;
        assignments.push(Assignment {
            picks: adapters.iter().map(|&(index, _)| index).collect(),
            reason: "a host's ranks take its adapters in turn, each among those nearest it".into(),
        });
    }
    if ranks.iter().all(|rank| rank.interface.is_some()) {
        for assignment in &mut assignments {
            assignment.reason = "it was asked for".into();
        }
    }
    Ok(assignments)
}

fn merit(chosen: &[(usize, &Interface)], routed: bool) -> Merit {
    let interfaces = || chosen.iter().map(|(_, interface)| interface);
    let worst_kind = interfaces().map(|it| it.kind).max();
    Merit {
        worst_kind: worst_kind.unwrap_or(InterfaceKind::Network),
        routed,
        ipv6: interfaces().any(|it| matches!(it.address, Some(IpAddr::V6(_)))),
        slowest_link: Reverse(interfaces().map(|it| it.megabits).min().flatten()),
    }
}

/// Such an address, like a container bridge's, leads each host back to itself.
pub(super) fn addresses_on_several_hosts(ranks: &[RankOffer]) -> HashSet<IpAddr> {
    let mut first_holder = HashMap::new();
    let mut repeated = HashSet::new();
    for rank in ranks {
        for address in rank.survey.interfaces.iter().filter_map(|it| it.address) {
            if *first_holder.entry(address).or_insert(&rank.host) != &rank.host {
                repeated.insert(address);
            }
        }
    }
    repeated
}

pub(super) fn candidates<'a>(
    rank: &'a RankOffer,
    provider: &str,
    extent: JobExtent,
    repeated: &HashSet<IpAddr>,
) -> Result<Candidates<'a>> {
    let host = &rank.host;
    let mut offered: Candidates<'_> = rank.survey.interfaces.iter().enumerate().collect();
    offered.retain(|(_, interface)| interface.offers(provider));

    let is_loopback = |(_, it): &(usize, &Interface)| it.kind == InterfaceKind::Loopback;
    if let Some(selector) = &rank.interface {
        let all = few(offered.iter().map(|(_, interface)| interface));
        offered.retain(|(_, interface)| selector.matches(interface));
        if offered.is_empty() {
            return Err(Error::Network(format!(
                "{host} has no interface {selector} that is up and has an address; it has: {all}. \
                 Name one of those or a subnet, or leave the interface unset"
            )));
        }
    } else if extent == JobExtent::OneHost && offered.iter().any(is_loopback) {
        offered.retain(is_loopback);
    }

    let flaw = |interface: &Interface| match interface.kind {
        // The scope in such an address numbers a device of the host that published it.
        InterfaceKind::LinkLocal => Some("link-local"),
        _ if extent == JobExtent::OneHost => None,
        InterfaceKind::Loopback => Some("loopback"),
        _ if interface.address.is_some_and(|it| repeated.contains(&it)) => {
            Some("another host has the same address")
        }
        // One that is named stays in, so that a job which looks for broken links can report it.
        _ if !interface.carrier && rank.interface.is_none() => Some("no carrier"),
        _ => None,
    };
    let flaws: Vec<_> = offered
        .iter()
        .filter_map(|(_, interface)| Some(format!("{interface} ({})", flaw(interface)?)))
        .collect();
    offered.retain(|(_, interface)| flaw(interface).is_none());
    if offered.is_empty() {
        return Err(Error::Network(format!(
            "other hosts cannot reach {host} on any of: {}. Bring up an interface that leads to \
             them, or name another with --iface or FARSIDE_IFACE",
            few(flaws)
        )));
    }
    offered.sort_by_key(|(_, interface)| (interface.kind, Reverse(interface.megabits)));
    Ok(offered)
}

/// Each rank's best candidate that `fits`, if all have one. If it `spreads`, a rank takes the
/// nearest of those that are equally good, and of those the one that fewest ranks have taken.
fn choose<'a>(
    ranks: &[RankOffer],
    candidates: &[Candidates<'a>],
    fits: &dyn Fn(&Interface) -> bool,
    spreads: bool,
) -> Option<Candidates<'a>> {
    let mut takers = HashMap::<(&str, &str), usize>::new();
    let mut chosen = Vec::new();
    for (rank, candidates) in ranks.iter().zip(candidates) {
        let fitting = candidates.iter().filter(|(_, it)| fits(it));
        let &(index, interface) = fitting.min_by_key(|&&(index, it)| {
            let load = takers.get(&(&*rank.host, &*it.name)).copied();
            (
                it.kind,
                Reverse(it.megabits),
                spreads.then(|| (rank.distances[index], load)),
            )
        })?;
        *takers.entry((&rank.host, &interface.name)).or_default() += 1;
        chosen.push((index, interface));
    }
    Some(chosen)
}

fn no_common_family(ranks: &[RankOffer], candidates: &[Candidates<'_>]) -> Error {
    let offers = ranks.iter().zip(candidates).map(|(rank, usable)| {
        let usable = few(usable.iter().map(|(_, interface)| interface));
        format!("{} has {usable}", rank.host)
    });
    let why = "the hosts have neither IPv4 nor IPv6 in common";
    Error::Network(format!("{why}: {}", few(offers)))
}
