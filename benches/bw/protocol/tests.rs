//! The protocol on random reachability graphs, which change in the course of the run.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fastrand::Rng;

use super::{simulated::Network, *};
use crate::{
    schedule::{Pairs, Schedule},
    survey::{Failure, Survey, Surveys},
};

const GRAPHS: u64 = 1500;
/// Of orders to every rank, in a leader's run.
const ROUNDS: usize = 6;

type Cuts = Vec<Vec<bool>>;

/// Cuts more links: at random, around a few ranks, or between parts.
fn cut_more(is_cut: &mut Cuts, random: &mut Rng) {
    let ranks = is_cut.len();
    let (kind, density, parts) = (random.u8(..4), random.f64(), random.usize(2..5));
    let part = Vec::from_iter((0..ranks).map(|_| random.usize(..parts)));
    let victims = [0, random.usize(..ranks)].map(|rank| random.bool().then_some(rank));
    for (a, b) in (0..ranks).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let is_victim = victims.contains(&Some(a)) || victims.contains(&Some(b));
        is_cut[a][b] |= match kind {
            0 => random.f64() < density,
            1 => is_victim && random.f64() < 2.0 * density,
            2 => part[a] != part[b],
            _ => false,
        };
        is_cut[b][a] = is_cut[a][b];
    }
}

/// What the ranks would agree on from their surveys: here, among `ranks` alone.
fn largest_part(is_cut: &Cuts, ranks: &[usize]) -> (Vec<usize>, usize) {
    let survey = |&rank: &usize| {
        let cut = (0..ranks.len()).filter(|&peer| is_cut[rank][ranks[peer]]);
        let mut survey = Survey::default();
        survey.set_failures(cut.map(|peer| (peer, Failure::Ladder(0))).collect());
        survey
    };
    let surveys = Surveys(ranks.iter().map(survey).collect());
    let (part, leader) = surveys.electorate(&Schedule::plain(Pairs::Stride, ranks.len()));
    (
        part.into_iter().map(|it| ranks[it]).collect(),
        ranks[leader],
    )
}

/// Each report's author, and the ranks that it had given up.
type Reports = Vec<(usize, BTreeSet<usize>)>;

/// Runs until every rank has left. `strike` is called once, after so many orders were carried out.
fn run(network: &mut Network, after: usize, strike: impl FnOnce(&mut Network)) -> Reports {
    let (mut reports, mut strike) = (Reports::new(), Some(strike));
    let (mut rounds, mut absent) = (BTreeMap::new(), BTreeMap::<Term, BTreeSet<usize>>::new());
    let (mut carried_out, ranks) = (HashSet::new(), network.members.len());
    while network.members.iter().any(Option::is_some) {
        assert!(
            network.ticks < 20 * TICKS_PER_TIMEOUT,
            "the run does not end"
        );
        for rank in 0..ranks {
            let Some(member) = &mut network.members[rank] else {
                continue;
            };
            let role = member.role();
            let Some(leader) = member.leader() else {
                continue;
            };
            let (term, is_idle) = (leader.term(), leader.is_idle());
            let absent = absent.entry(term).or_default();
            absent.extend(leader.take_absences().into_iter().map(|it| it.0));
            let round = rounds.entry(term).or_insert(0);
            match role {
                Role::Reporter => {
                    reports.push((rank, absent.clone()));
                    leader.dismiss();
                }
                Role::Leader if is_idle && *round == ROUNDS => member.commit(),
                Role::Leader if is_idle => {
                    *round += 1;
                    let name = (term.round as usize * ranks + rank) * (ROUNDS + 1) + *round;
                    (0..ranks).for_each(|rank| leader.order(rank, Order::Recall(name)));
                }
                _ => continue,
            }
            network.flush(rank);
            network.members[rank].take_if(|_| role == Role::Reporter);
        }
        network.step(|rank, order| {
            let is_new = carried_out.insert((rank, format!("{order:?}")));
            assert!(is_new, "an order was carried out twice");
            Answer::Done
        });
        if let Some(strike) = strike.take_if(|_| carried_out.len() >= after) {
            strike(network);
        }
    }
    reports
}

fn random_network(seed: u64) -> (Network, Vec<usize>, Rng) {
    let mut random = Rng::with_seed(seed);
    let ranks = random.usize(2..=if seed.is_multiple_of(50) { 48 } else { 12 });
    let mut is_cut = vec![vec![false; ranks]; ranks];
    cut_more(&mut is_cut, &mut random);
    let start = largest_part(&is_cut, &Vec::from_iter(0..ranks));
    (Network::new(is_cut, start.clone(), seed), start.0, random)
}

#[test]
fn any_network_gives_one_report_that_has_every_rank_of_its_largest_part() {
    for seed in 0..GRAPHS {
        let (mut network, ..) = random_network(seed);
        let reports = run(&mut network, 0, |_| {});
        assert!(
            matches!(&reports[..], [(_, absent)] if absent.is_empty()),
            "{seed}: {reports:?}"
        );
    }
}

#[test]
fn a_majority_that_outlives_cuts_and_deaths_reports_once_and_blames_none_of_its_own() {
    let mut takeovers = 0;
    for seed in 0..GRAPHS {
        let (mut network, electorate, mut random) = random_network(seed);
        let first = electorate
            .iter()
            .find(|&&it| network.role(it) == Some(Role::Leader));
        let (first, mut survivors) = (first.copied(), Vec::new());
        let after = random.usize(1..=electorate.len() * (ROUNDS - 2));
        let reports = run(&mut network, after, |network| {
            cut_more(&mut network.is_cut, &mut random);
            let mut living = electorate.clone();
            if living.len() > 1 && random.bool() {
                let dead = living.remove(random.usize(..living.len().min(3)));
                network.members[dead] = None;
                for member in network
                    .members
                    .iter_mut()
                    .flatten()
                    .filter(|_| seed % 2 == 0)
                {
                    member.note_death(dead, String::new());
                }
            }
            survivors = largest_part(&network.is_cut, &living).0;
        });
        assert!(reports.len() <= 1, "{seed}: {reports:?}");
        if 2 * survivors.len() > electorate.len() {
            let is_whole =
                |absent: &BTreeSet<usize>| !survivors.iter().any(|it| absent.contains(it));
            assert!(
                matches!(&reports[..], [(_, absent)] if is_whole(absent)),
                "{seed}: {reports:?}"
            );
            takeovers += usize::from(Some(reports[0].0) != first);
        }
    }
    assert!(takeovers > 50, "{takeovers}");
}

#[test]
fn lost_and_repeated_packets_never_make_two_reports() {
    for seed in 0..GRAPHS {
        let (mut network, electorate, mut random) = random_network(seed);
        network.unreliability = 0.3 * random.f64();
        let after = random.usize(..=electorate.len() * (ROUNDS + 1));
        let reports = run(&mut network, after, |it| {
            cut_more(&mut it.is_cut, &mut random)
        });
        assert!(reports.len() <= 1, "{seed}: {reports:?}");
    }
}
