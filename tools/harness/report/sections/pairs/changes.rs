//! Which hosts and pairs got better or worse between two results.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    METRICS, MetricView, PairsBody, Shown,
    hosts::{host_name, is_within_host},
    is_measured,
};
use crate::{
    document::{Meta, share_hosts},
    report::{
        comparison::{Comparison, Extent, LEAST_CHANGE, Measure},
        text::counted,
    },
    schema::bw::PairRow,
    stats::median,
};

/// One pair varies more from run to run than the median of a host's.
const LEAST_PAIR_CHANGE: f64 = 1.2;
/// Among many pairs, some have their latency moved this far by the cores that their ranks ran on.
const LEAST_LATENCY_CHANGE_AMONG_MANY: f64 = 2.0;
const MANY_PAIRS: usize = 12;
const BANDWIDTH_SETTINGS: [&str; 5] = ["op", "sizes", "window", "threads", "bidir"];

type Results<'a> = [&'a Shown<'a, PairsBody>; 2];

/// The same pair in both results.
struct Match<'a> {
    rows: [&'a PairRow<'a>; 2],
    /// The sender's host and the receiver's, each as its first rank in the later result.
    hosts: [u32; 2],
}

impl Match<'_> {
    fn name(&self, meta: &Meta) -> String {
        format!("Pair {}", super::pair_name(meta, self.rows[1]))
    }
}

/// A pair's figure in both results.
struct Sample<'a> {
    pair: &'a Match<'a>,
    values: [f64; 2],
    gain: f64,
}

pub(super) fn compare(results: Results, comparison: &mut Comparison) {
    let (matches, meta) = (matches(results, comparison), results[1].meta);
    failures(&matches, meta, comparison);
    for metric in &METRICS {
        let has_figures = |result: &Shown<PairsBody>| {
            (result.body.rows.iter()).any(|row| (metric.of)(row).is_some())
        };
        let title = metric.quantity.name;
        match results.map(has_figures) {
            [true, true] => {}
            has => {
                comparison.only_in(has.map(|it| Vec::from_iter(it.then(|| metric.key.to_owned()))));
                continue;
            }
        }
        if metric.more_is_better && !comparison.requires(title, &BANDWIDTH_SETTINGS) {
            continue;
        }
        figures(
            &samples(results, &matches, metric),
            metric.measure(),
            meta,
            comparison,
        );
    }
    if !comparison.is_empty() {
        comparison.note(
            "A host's figure is the median of its pairs. A pair is listed if it changed beyond \
             the noise, and beyond its hosts.",
        );
    }
}

/// Each rank's host, and its place among the ranks there.
fn seats(meta: &Meta) -> Vec<(String, usize)> {
    let mut taken = HashMap::new();
    let seat = |host: &String| {
        let host = host.to_ascii_lowercase();
        let place = *taken
            .entry(host.clone())
            .and_modify(|it| *it += 1)
            .or_insert(0);
        (host, place)
    };
    meta.rank_hosts.iter().map(seat).collect()
}

fn matches<'a>(results: Results<'a>, comparison: &mut Comparison) -> Vec<Match<'a>> {
    let [before, after] = results;
    let seats = results.map(|result| seats(result.meta));
    let ranks = (seats.each_ref()).map(|seats| HashMap::<_, u32>::from_iter(seats.iter().zip(0..)));
    let by_name = share_hosts(seats.each_ref().map(|it| it.iter().map(|(host, _)| host)));
    let earlier = Vec::from_iter(seats[1].iter().map(|seat| ranks[0].get(seat).copied()));
    let earlier = |rank: u32| match by_name {
        true => *earlier.get(rank as usize)?,
        false => Some(rank),
    };
    let first_ranks = Vec::from_iter(
        seats[1]
            .iter()
            .map(|(host, _)| ranks[1][&(host.clone(), 0)]),
    );
    let host = |rank: u32| first_ranks.get(rank as usize).copied().unwrap_or(rank);

    let find = |row: &'a PairRow| {
        let earlier = &before.body.rows[before.body.find(earlier(row.src)?, earlier(row.dst)?)?];
        let is_alike = is_within_host(before.meta, earlier) == is_within_host(after.meta, row);
        let has_ended = |row: &PairRow| is_measured(row) || row.fault.is_some();
        (is_alike && has_ended(earlier) && has_ended(row)).then(|| Match {
            rows: [earlier, row],
            hosts: [row.src, row.dst].map(host),
        })
    };
    let matches = Vec::from_iter(after.body.rows.iter().filter_map(find));

    if by_name {
        comparison.note("Hosts are matched by name.");
        comparison.only_in([(0, 1), (1, 0)].map(|(own, other)| {
            let hosts = seats[own].iter().zip(&results[own].meta.rank_hosts);
            let lacking = hosts.filter(|(seat, _)| seat.1 == 0 && !ranks[other].contains_key(seat));
            lacking.map(|(_, name)| name.clone()).collect()
        }));
    } else {
        comparison.note(format!(
            "The results have no pair of hosts in common, so hosts are matched by rank, \
             and named as in {}.",
            after.label
        ));
    }
    for result in results {
        let pairs = result.body.rows.len();
        if pairs > matches.len() {
            let lacking = counted(pairs - matches.len(), "pair");
            comparison.gap(format!(
                "{lacking} of {}: not measured in both.",
                result.label
            ));
        }
    }
    matches
}

/// The items between hosts, by the host at each of these ends. A host with one partner is left
/// out: nothing tells it from that partner.
fn by_host<'a, T>(
    items: &'a [T],
    hosts: impl Fn(&T) -> [u32; 2],
    ends: &[usize],
) -> BTreeMap<u32, Vec<&'a T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items.iter().filter(|it| hosts(it)[0] != hosts(it)[1]) {
        for &end in ends {
            groups.entry(hosts(item)[end]).or_default().push(item);
        }
    }
    groups.retain(|&host, items| {
        let partner = |item: &T| hosts(item).into_iter().find(|&it| it != host);
        items.iter().any(|item| partner(item) != partner(items[0]))
    });
    groups
}

/// Enough of a host's pairs to blame the host, and not some of its partners.
fn is_most(some: usize, all: usize) -> bool {
    4 * some >= 3 * all
}

fn failures(matches: &[Match], meta: &Meta, comparison: &mut Comparison) {
    let hosts = by_host(matches, |pair| pair.hosts, &[0, 1]);
    for works in [false, true] {
        let has_turned = |pair: &Match| pair.rows.map(|row| row.fault.is_none()) == [!works, works];
        let wholly = hosts
            .iter()
            .filter(|(_, pairs)| pairs.iter().all(|it| has_turned(it)));
        let wholly = BTreeSet::from_iter(wholly.map(|(&host, _)| host));
        let mut listed = BTreeSet::new();
        for (&host, pairs) in &hosts {
            // A pair with such a host says nothing about its other end.
            let telling = || {
                pairs
                    .iter()
                    .filter(|it| !it.hosts.iter().any(|end| wholly.contains(end)))
            };
            let turned = telling().filter(|it| has_turned(it)).count();
            if wholly.contains(&host) || turned > 0 && is_most(turned, telling().count()) {
                let name = format!("Host {}", host_name(meta, host as usize));
                comparison.turned(Extent::Wide, works, name);
                listed.insert(host);
            }
        }
        for pair in matches.iter().filter(|it| has_turned(it)) {
            if !pair.hosts.iter().any(|host| listed.contains(host)) {
                comparison.turned(Extent::Single, works, pair.name(meta));
            }
        }
    }
}

fn samples<'a>(results: Results, matches: &'a [Match], metric: &MetricView) -> Vec<Sample<'a>> {
    let cleared = results.map(|result| {
        let own = result
            .body
            .cleared
            .iter()
            .filter(|it| it.metric == metric.key);
        HashSet::<_>::from_iter(own.map(|it| (it.src, it.dst)))
    });
    // A figure that was slow only once is no change in the network.
    let value = |row: &PairRow, cleared: &HashSet<_>| {
        let again = row
            .alone
            .as_deref()
            .filter(|_| cleared.contains(&(row.src, row.dst)));
        again.and_then(metric.alone).or((metric.of)(row))
    };
    let sample = |pair: &'a Match| {
        let values = [
            value(pair.rows[0], &cleared[0])?,
            value(pair.rows[1], &cleared[1])?,
        ];
        let gain = metric.measure().gain(values);
        gain.is_finite().then_some(Sample { pair, values, gain })
    };
    matches.iter().filter_map(sample).collect()
}

fn median_of<T>(items: &[T], value: impl Fn(&T) -> f64) -> f64 {
    median(&Vec::from_iter(items.iter().map(value))).unwrap_or(0.0)
}

/// The standard deviation of a pair's gain, once its sender's and its receiver's are taken out.
/// Medians keep the real changes from inflating it. With few pairs it cannot be told, and is 0.
fn noise(samples: &[Sample]) -> f64 {
    if samples.len() < MANY_PAIRS {
        return 0.0;
    }
    let mut rest = Vec::from_iter(samples.iter().map(|it| (it.pair.hosts, it.gain)));
    for end in [0, 1] {
        rest.sort_unstable_by_key(|(hosts, _)| hosts[end]);
        for alike in rest.chunk_by_mut(|a, b| a.0[end] == b.0[end]) {
            let shift = median_of(alike, |it| it.1);
            alike.iter_mut().for_each(|it| it.1 -= shift);
        }
    }
    1.48 * median_of(&rest, |it| it.1.abs())
}

/// How many standard deviations the largest of so many draws stays under, with room to spare.
fn reach(draws: usize) -> f64 {
    (2.0 * (draws.max(1) as f64).ln()).sqrt() + 2.0
}

fn figures(samples: &[Sample], measure: Measure, meta: &Meta, comparison: &mut Comparison) {
    let noise = noise(samples);
    // Lists the median of a group of pairs if most of them agree, and gives their gain.
    let mut weigh_group = |group: &[&Sample], groups: usize, subject: &dyn Fn() -> String| {
        let error = 1.25 * noise / (group.len() as f64).sqrt();
        let least = LEAST_CHANGE.max((reach(groups) * error).exp());
        let gain = median_of(group, |it| it.gain);
        let agrees = |it: &&&Sample| it.gain * gain.signum() > gain.abs() / 4.0;
        let values = [0, 1].map(|side| median_of(group, |it| it.values[side]));
        (gain.abs() >= least.ln()
            && is_most(group.iter().filter(agrees).count(), group.len())
            && comparison.weigh(Extent::Wide, measure, values, LEAST_CHANGE, subject))
        .then_some(gain)
    };

    let mut shifts = [HashMap::new(), HashMap::new()];
    // A round trip has no direction.
    let roles: &[(&str, &[usize])] = match measure.more_is_better {
        true => &[(", sending", &[0]), (", receiving", &[1])],
        false => &[("", &[0, 1])],
    };
    for &(role, ends) in roles {
        let hosts = by_host(samples, |it| it.pair.hosts, ends);
        for (&host, group) in &hosts {
            let subject = || format!("Host {}{role}", host_name(meta, host as usize));
            if let Some(gain) = weigh_group(group, hosts.len(), &subject) {
                ends.iter()
                    .for_each(|&end| _ = shifts[end].insert(host, gain));
            }
        }
    }
    let mut within = BTreeMap::<_, Vec<_>>::new();
    for sample in samples
        .iter()
        .filter(|it| it.pair.hosts[0] == it.pair.hosts[1])
    {
        within.entry(sample.pair.hosts[0]).or_default().push(sample);
    }
    let mut shifts_within = HashMap::new();
    for (&host, group) in within.iter().filter(|(_, group)| group.len() > 2) {
        let subject = || format!("Within host {}", host_name(meta, host as usize));
        shifts_within.extend(weigh_group(group, within.len(), &subject).map(|gain| (host, gain)));
    }

    let least = match measure.more_is_better || samples.len() < MANY_PAIRS {
        true => LEAST_PAIR_CHANGE,
        false => LEAST_LATENCY_CHANGE_AMONG_MANY,
    };
    let least = least.max((reach(samples.len()) * noise).exp());
    for sample in samples {
        let shift = |shifts: &HashMap<u32, f64>, host| shifts.get(&host).copied().unwrap_or(0.0);
        let explained = match sample.pair.hosts {
            [src, dst] if src == dst => [shift(&shifts_within, src); 3],
            [src, dst] => {
                let (sender, receiver) = (shift(&shifts[0], src), shift(&shifts[1], dst));
                [sender, receiver, sender + receiver]
            }
        };
        if explained
            .iter()
            .all(|&it| it == 0.0 || (sample.gain - it).abs() >= least.ln())
        {
            comparison.weigh(Extent::Single, measure, sample.values, least, || {
                sample.pair.name(meta)
            });
        }
    }
}
