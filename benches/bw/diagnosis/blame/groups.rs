//! Finds sets of hosts that do well with each other, and badly with others.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    Direction, MANY_PARTNERS, Site, State,
    graph::{Graph, Tally},
};

const WAYS: [Direction; 2] = [Direction::Send, Direction::Receive];

fn membership(graph: &Graph, hosts: &[usize]) -> Vec<bool> {
    let mut is_member = vec![false; graph.size()];
    (hosts.iter().filter(|&&host| host < graph.size())).for_each(|&host| is_member[host] = true);
    is_member
}

/// The other end and the state of the hosts' open edges with those that `counts`.
fn edges(
    graph: &Graph,
    hosts: &[usize],
    direction: Direction,
    counts: impl Fn(usize) -> bool,
) -> impl Iterator<Item = (usize, State)> {
    let edges = hosts
        .iter()
        .flat_map(move |&host| graph.line(host, direction));
    edges.filter(move |&(partner, _)| counts(partner))
}

fn are_well_together(graph: &Graph, hosts: &[usize]) -> bool {
    let inside = membership(graph, hosts);
    let among = edges(graph, hosts, Direction::Both, |host| inside[host]);
    Tally::from_iter(among.map(|it| it.1)).is_mostly_not_bad()
}

/// Whether the hosts do badly with nearly all that `counts`. If only one of those shows it, that one
/// is the smaller explanation.
fn is_apart(
    graph: &Graph,
    hosts: &[usize],
    direction: Direction,
    counts: impl Fn(usize) -> bool,
) -> bool {
    let (mut tally, mut witnesses) = (Tally::default(), BTreeSet::new());
    for (partner, state) in edges(graph, hosts, direction, counts) {
        tally.add(state);
        witnesses.extend((state != State::Good).then_some(partner));
    }
    witnesses.len() > 1 && tally.is_nearly_all_bad()
}

fn blame_group(
    graph: &mut Graph,
    hosts: &[usize],
    direction: Direction,
    toward: Option<Vec<usize>>,
    is_tie: bool,
) {
    let inside = membership(graph, hosts);
    let facing = toward.as_deref().map(|hosts| membership(graph, hosts));
    let is_facing = |host: usize| facing.as_ref().map_or(!inside[host], |it| it[host]);
    let site = Site::Group {
        hosts: hosts.to_vec(),
        direction,
        toward,
        is_tie,
    };
    graph.blame(site, hosts, |[from, to]| {
        direction != Direction::Receive && inside[from] && is_facing(to)
            || direction != Direction::Send && inside[to] && is_facing(from)
    });
}

/// A rack or switch that the user has named needs no pair inside it to have been measured.
pub fn blame_named(graph: &mut Graph, groups: &[(String, Vec<usize>)], directions: &[Direction]) {
    let is_present = membership(graph, &Vec::from_iter(graph.ends()));
    let present = |hosts: &[usize]| {
        Vec::from_iter(
            hosts
                .iter()
                .copied()
                .filter(|&it| is_present.get(it) == Some(&true)),
        )
    };
    let mut groups = Vec::from_iter(groups.iter().map(|(_, hosts)| present(hosts)));
    let all = graph.ends().count();
    groups.retain(|hosts| hosts.len() > 1 && 2 * hosts.len() <= all);
    groups.sort_by_key(|hosts| Reverse(hosts.len()));
    for (hosts, &direction) in groups
        .iter()
        .flat_map(|it| directions.iter().map(move |way| (it, way)))
    {
        let inside = membership(graph, hosts);
        let is_cut_off = |&host: &usize| {
            let outer = graph.tally(host, direction, |host| !inside[host]);
            outer.all == 0 || 2 * outer.not_good() > outer.all
        };
        let others = || Vec::from_iter(graph.ends().filter(|&host| !inside[host]));
        if are_well_together(graph, hosts)
            && hosts.iter().all(is_cut_off)
            && is_apart(graph, hosts, direction, |host| !inside[host])
            // Or else this is the one rack that works.
            && are_well_together(graph, &others())
        {
            blame_group(graph, hosts, direction, None, 2 * hosts.len() == all);
        }
    }
}

/// Splits the hosts into clusters that do well within. The largest is the healthy one.
pub fn blame_clusters(graph: &mut Graph, directions: &[Direction]) {
    let badness = |host| {
        let shares = WAYS
            .map(|way| graph.tally(host, way, |_| true))
            .map(|it| 1000 * it.bad / it.all.max(1));
        shares[0].max(shares[1])
    };
    let mut pivots = Vec::from_iter(graph.ends().map(|host| (badness(host), host)));
    // A member of a smaller side does badly with most hosts.
    if pivots.iter().filter(|it| it.0 >= 500).count() < 2 {
        return;
    }
    pivots.sort_unstable();
    let (mut is_taken, mut clusters) = (vec![false; graph.size()], Vec::new());
    for (_, pivot) in pivots {
        if !is_taken[pivot] {
            clusters.push(grow(graph, pivot, &mut is_taken));
        }
    }
    let (mut clusters, singles): (Vec<_>, Vec<_>) =
        clusters.into_iter().partition(|it| it.len() > 1);
    // A bad link may have kept a healthy host out of a small cluster.
    let weight = |hosts: &[usize]| {
        let inside = membership(graph, hosts);
        let tallies = singles
            .iter()
            .map(|it| graph.tally(it[0], Direction::Both, |host| inside[host]));
        (
            hosts.len(),
            tallies.filter(|it| 2 * it.bad <= it.all).count(),
        )
    };
    clusters.sort_by_cached_key(|hosts| (Reverse(weight(hosts)), hosts[0]));
    let Some((largest, others)) = clusters.split_first() else {
        return;
    };
    let is_healthy = membership(graph, largest);
    for (hosts, &direction) in others
        .iter()
        .flat_map(|it| directions.iter().map(move |way| (it, way)))
    {
        if is_apart(graph, hosts, direction, |host| is_healthy[host]) {
            blame_group(graph, hosts, direction, None, hosts.len() == largest.len());
        }
    }
}

/// Hosts join while most of their edges with the members, each way, are not bad. Those that joined
/// early on too few edges then leave again.
fn grow(graph: &Graph, pivot: usize, is_taken: &mut [bool]) -> Vec<usize> {
    let mut votes = vec![[Tally::default(); 2]; graph.size()];
    let (mut members, mut joiners) = (Vec::new(), vec![pivot]);
    while !joiners.is_empty() {
        joiners.iter().for_each(|&host| is_taken[host] = true);
        let mut met = Vec::new();
        for (way, &direction) in WAYS.iter().enumerate() {
            for (partner, state) in joiners.iter().flat_map(|&host| graph.line(host, direction)) {
                votes[partner][way].add(state);
                met.extend((!is_taken[partner] && state != State::Bad).then_some(partner));
            }
        }
        members.append(&mut joiners);
        met.sort_unstable();
        met.dedup();
        met.retain(|&host| votes[host].iter().all(|it| it.is_mostly_not_bad()));
        joiners = met;
    }
    let stays = |host: &usize| *host == pivot || votes[*host].iter().all(|it| 2 * it.bad <= it.all);
    members
        .iter()
        .filter(|host| !stays(host))
        .for_each(|&host| is_taken[host] = false);
    members.retain(stays);
    members.sort_unstable();
    members
}

/// Two sets of hosts that do badly with each other only, as when one link between switches is bad.
pub fn blame_blocks(graph: &mut Graph, directions: &[Direction]) {
    for host in Vec::from_iter(graph.ends()) {
        let bad = graph
            .line(host, directions[0])
            .filter(|it| it.1 == State::Bad);
        let mut far = Vec::from_iter(bad.map(|it| it.0));
        far.sort_unstable();
        far.dedup();
        if far.len() < 2 {
            continue;
        }
        let is_far = membership(graph, &far);
        let back = directions[directions.len() - 1];
        let candidates = graph
            .line(far[0], back)
            .filter(|it| it.1 == State::Bad && !is_far[it.0]);
        let is_alike = |&it: &usize| {
            graph
                .tally(it, directions[0], |it| is_far[it])
                .is_nearly_all_bad()
        };
        let mut near = Vec::from_iter(candidates.map(|it| it.0).filter(is_alike));
        near.sort_unstable();
        near.dedup();
        if near.len() > 1 && near.len() * far.len() > MANY_PARTNERS {
            // The side that has other trouble too, or else the smaller.
            let doubt =
                |hosts: &[usize]| (!hosts.iter().all(|&it| graph.is_blamed(it)), hosts.len());
            let is_tie = doubt(&near) == doubt(&far);
            match (doubt(&near), near[0]) < (doubt(&far), far[0]) {
                true => blame_group(graph, &near, directions[0], Some(far), is_tie),
                false => blame_group(graph, &far, back, Some(near), is_tie),
            }
        }
    }
}
