//! Planning around the ranks that have no usable network, for a job that starts without them.

use std::collections::{BTreeMap, HashMap, HashSet};

use farside_fabric::Provider;

use super::interfaces::{addresses_on_several_hosts, candidates};
use super::{JobExtent, NetworkPlan, RankOffer, has, plan};
use crate::Result;
use crate::setup::survey::{Interface, best_first};

/// Like [`plan`], but leaves out the ranks that would fail the job, and a minority that would move
/// it to another provider or network and so hide their fault.
pub(in crate::setup) fn plan_around_faults(
    ranks: &[RankOffer],
    wanted: Option<&str>,
    extent: JobExtent,
) -> Result<NetworkPlan> {
    let whole = plan(ranks, wanted, extent);
    let offline = faults(ranks, wanted, extent);
    if offline.is_empty() || offline.len() == ranks.len() {
        return whole;
    }
    let online = (0..ranks.len()).filter(|rank| !offline.contains_key(rank));
    let offers = Vec::from_iter(online.clone().map(|rank| ranks[rank].clone()));
    let Ok(mut rest) = plan(&offers, wanted, extent) else {
        return whole;
    };
    for assignment in &mut rest.assignments {
        let mut picks = vec![0; ranks.len()];
        (online.clone().zip(&assignment.picks)).for_each(|(rank, &pick)| picks[rank] = pick);
        assignment.picks = picks;
    }
    let changes_nothing = |whole: &NetworkPlan| {
        let (with, without) = (&whole.assignments[0].picks, &rest.assignments[0].picks);
        whole.provider == rest.provider && online.clone().all(|rank| with[rank] == without[rank])
    };
    let is_minority = 2 * offline.len() < ranks.len();
    match whole {
        Ok(whole) if !is_minority || changes_nothing(&whole) => Ok(whole),
        _ => Ok(NetworkPlan { offline, ..rest }),
    }
}

/// By rank, why it cannot use the provider and the network that most ranks would.
fn faults(ranks: &[RankOffer], wanted: Option<&str>, extent: JobExtent) -> BTreeMap<usize, String> {
    let mut providers = best_first(ranks.iter().flat_map(|rank| rank.survey.providers()));
    providers.retain(|&name| super::is_eligible(name, wanted));
    let is_common = |name: &&&str| {
        let holders = ranks.iter().filter(|rank| has(rank, name)).count();
        2 * holders > ranks.len() || Provider(name).is_software()
    };
    let Some(provider) = providers.iter().find(is_common).or(providers.last()) else {
        return BTreeMap::new();
    };
    let repeated = addresses_on_several_hosts(ranks);
    let usable = Vec::from_iter(ranks.iter().map(|rank| match &rank.survey.problem {
        Some(problem) => Err(problem.clone()),
        None if !has(rank, provider) => Err(format!("it has no interface for provider {provider}")),
        None => match candidates(rank, provider, extent, &repeated) {
            Ok(found) => Ok(Vec::from_iter(found.into_iter().map(|(_, it)| it))),
            Err(error) => Err(error.to_string()),
        },
    }));
    let usual = usual_interface(usable.iter().flatten(), ranks.len());
    let fault = |usable: &Result<Vec<&Interface>, String>| match (usable, usual) {
        (Err(cause), _) => Some(cause.clone()),
        (Ok(found), _) if found.iter().all(|it| !it.carrier) => {
            Some(format!("{} has no carrier", found[0]))
        }
        (Ok(found), Some(usual)) if !found.iter().any(|it| is_alike(it, usual)) => Some(format!(
            "it has no working interface like the {} of most other hosts",
            usual.name
        )),
        _ => None,
    };
    let by_rank = usable.iter().map(fault).enumerate();
    by_rank
        .filter_map(|(rank, cause)| Some((rank, cause?)))
        .collect()
}

/// Racks may have a subnet each, and hosts of two makes different names.
fn is_alike(one: &Interface, other: &Interface) -> bool {
    one.name == other.name || one.subnet().is_some() && one.subnet() == other.subnet()
}

/// The best interface whose name more than half of the ranks have.
fn usual_interface<'a>(
    usable: impl Iterator<Item = &'a Vec<&'a Interface>> + Clone,
    ranks: usize,
) -> Option<&'a Interface> {
    let mut holders = HashMap::<&str, usize>::new();
    for found in usable.clone() {
        for name in HashSet::<&str>::from_iter(found.iter().map(|it| &*it.name)) {
            *holders.entry(name).or_default() += 1;
        }
    }
    let common = usable.flatten().filter(|it| 2 * holders[&*it.name] > ranks);
    let merit = |it: &&&Interface| {
        let speed = std::cmp::Reverse(it.megabits);
        // Of two that are as good, the one that some hosts lack shows a fault.
        (it.kind, speed, holders[&*it.name])
    };
    common.min_by_key(merit).copied()
}
