//! Findings, as data and as sentences, and the hosts that they condemn.

mod hosts;
mod wording;

use std::collections::BTreeSet;

use harness::{
    metric::Metric,
    schema::bw::{Fault, Finding},
    stats::median,
    table::printable,
    units::counted,
};

use self::wording::{advice, ailment, from_to, list, name_ranks};
use super::{
    Case, Evidence, Symptom,
    blame::{Direction, End, Site},
};
use crate::{
    row::{Layout, Pair},
    survey::{Failure, LADDER, ladder_cause},
};

#[derive(Debug, Default)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// The hosts to drain: each has a confirmed finding that nothing else explains as well.
    pub bad_hosts: BTreeSet<usize>,
}

impl Diagnosis {
    pub(super) fn new(evidence: &Evidence, cases: &[Case]) -> Self {
        let mut diagnosis = Self::default();
        diagnosis.add_absent_hosts(evidence);
        let (busy, others): (Vec<&Case>, Vec<&Case>) =
            cases.iter().partition(|it| evidence.busy(it).is_some());
        let mut merged = Vec::<(Case, bool)>::new();
        for case in others {
            let confirmed = evidence.is_confirmed(case, cases);
            let stands_out =
                |norm| evidence.excess(case.pairs[case.pairs.len() / 2], &norm) > norm.least;
            if confirmed || case.norm.is_none_or(stands_out) {
                merge(&mut merged, case, confirmed);
            }
        }
        for (case, confirmed) in &merged {
            diagnosis.add(evidence, case, *confirmed);
        }
        diagnosis.add_link_drops(evidence);
        diagnosis.add_busy_hosts(evidence, &busy);
        diagnosis.add_odd_mtus(evidence);
        diagnosis.suggest_common_causes(evidence);
        diagnosis
    }

    fn add(&mut self, evidence: &Evidence, case: &Case, confirmed: bool) {
        let (layout, worst) = (&evidence.layout, case.pairs[0]);
        let names = |hosts: &[usize]| {
            Vec::from_iter(hosts.iter().map(|&it| layout.host_name(it).to_owned()))
        };
        let (claim, mut finding) = match &case.site {
            Site::Network => {
                let hosts = BTreeSet::from_iter(
                    case.pairs
                        .iter()
                        .flat_map(|it| it.ranks())
                        .map(|it| layout.host(it)),
                );
                let claim = format!("Every link {}", ailment(case.symptom, None));
                (
                    claim,
                    on_group(names(&Vec::from_iter(hosts)), Direction::Both),
                )
            }
            Site::Group {
                hosts,
                direction,
                toward,
                is_tie,
            } => {
                let mut finding = on_group(names(hosts), *direction);
                finding.group = name_of_group(evidence, hosts);
                let others = toward
                    .as_deref()
                    .map_or("the rest".into(), |it| list(&names(it)));
                let name = finding
                    .group
                    .as_ref()
                    .map_or(String::new(), |it| format!(" ({})", printable(it)));
                let way = match direction {
                    Direction::Send => format!("from them to {others}"),
                    Direction::Receive => format!("from {others} to them"),
                    Direction::Both => format!("between them and {others}"),
                };
                finding.alternative = is_tie.then(|| {
                    "The other side is as large, and the fault may as well be there.".into()
                });
                let (hosts, ailment) = (list(&finding.hosts), ailment(case.symptom, None));
                (
                    format!(
                        "Hosts {hosts}{name} do well with each other, but the path {way} {ailment}"
                    ),
                    finding,
                )
            }
            &Site::Node {
                owner,
                direction,
                partners,
                of,
            } => {
                let ranks = match owner {
                    End::Host(host) => layout.ranks_on(host),
                    End::Rank(rank) => vec![rank],
                };
                let mut claim = format!(
                    "{} {}",
                    name_ranks(&ranks, layout),
                    ailment(case.symptom, Some(direction))
                );
                let is_host = matches!(owner, End::Host(_)) && layout.crosses_hosts(worst);
                if is_host && partners < of {
                    claim += &format!(", with {partners} of {}", counted(of, "other host"));
                }
                let mut finding = on_node(ranks, direction, layout);
                if 2 * partners <= of {
                    finding.alternative = Some("A path that only those pairs take, such as one link of a bond or between switches, fits as well.".into());
                } else if is_host
                    && partners == 2
                    && layout.hosts() > 3
                    && !evidence.is_isolated(layout.host(finding.ranks[0]))
                {
                    finding.alternative = Some(
                        "Only two hosts show it, so a fault on each of those links fits as well."
                            .into(),
                    );
                } else if confirmed {
                    self.bad_hosts.insert(layout.host(finding.ranks[0]));
                }
                (claim, finding)
            }
            Site::Link(..) => {
                let mut finding = on_link(worst, layout);
                if case.symptom == Symptom::Reach {
                    finding.kind = "unreachable".into();
                }
                finding.alternative = lone_ends(evidence, worst);
                (
                    format!(
                        "The link {} {}",
                        from_to(worst, layout),
                        ailment(case.symptom, None)
                    ),
                    finding,
                )
            }
        };
        let doubt = if confirmed {
            ""
        } else {
            " It was not measured again alone."
        };
        finding.text = format!("{claim}: {}.{doubt}", detail(evidence, case));
        finding.check = Some(advice(case.symptom, &case.site).into());
        finding.metric = case.symptom.name().into();
        (finding.confirmed, finding.pairs) = (confirmed, case.pairs.len());
        self.findings.push(finding);
    }
}

/// The two directions of one host or group make one finding.
fn merge(merged: &mut Vec<(Case, bool)>, case: &Case, confirmed: bool) {
    let is_twin = |(other, is_confirmed): &&mut (Case, bool)| {
        let is_same = match (&other.site, &case.site) {
            (
                Site::Node {
                    owner, direction, ..
                },
                Site::Node {
                    owner: it,
                    direction: way,
                    ..
                },
            ) => owner == it && direction != way,
            (
                Site::Group { hosts, toward, .. },
                Site::Group {
                    hosts: it,
                    toward: facing,
                    ..
                },
            ) => hosts == it && toward == facing,
            _ => false,
        };
        is_same
            && other.symptom == case.symptom
            && other.norm == case.norm
            && *is_confirmed == confirmed
    };
    let is_link = matches!(case.site, Site::Link(..));
    let Some((twin, _)) = merged.iter_mut().take_while(|_| !is_link).find(is_twin) else {
        return merged.push((case.clone(), confirmed));
    };
    twin.pairs.extend(&case.pairs);
    if let Site::Node { direction, .. } | Site::Group { direction, .. } = &mut twin.site {
        *direction = Direction::Both;
    }
}

/// The figures or the cause.
fn detail(evidence: &Evidence, case: &Case) -> String {
    let rows = || case.pairs.iter().map(|pair| &evidence.rows[pair]);
    let middle = |values: Vec<f64>| median(&values).unwrap_or(f64::NAN);
    let over = match case.pairs.len() {
        1 => String::new(),
        count => format!(" for {count} pairs"),
    };
    if let Some(norm) = case.norm {
        let metric = norm.metric;
        let kind = if evidence.layout.crosses_hosts(case.pairs[0]) {
            "between hosts"
        } else {
            "within a host"
        };
        let figure = middle(rows().filter_map(|row| row.figure(metric)).collect());
        return format!(
            "{}{over}, where {} is typical {kind}",
            metric.show(figure),
            metric.show(norm.typical)
        );
    }
    if case.symptom == Symptom::Reach {
        return reach_detail(evidence, case);
    }
    if case.symptom == Symptom::Stall {
        let longest = rows().map(|row| row.overrun_s).fold(0.0, f32::max);
        return format!("a measurement took up to {longest:.1} s longer than it was given{over}");
    }
    if case.symptom == Symptom::Loss {
        let tail = rows().filter_map(|row| row.p99_us).fold(0.0, f64::max);
        let tail = format!(
            "the 99th percentile of latency is up to {}{over}",
            Metric::Latency.show(tail)
        );
        let resent =
            harness::stats::mean(&Vec::from_iter(rows().filter_map(|row| row.retransmitted)));
        return resent.map_or(tail.clone(), |it| {
            format!(
                "{:.2}% of small packets were sent again, and {tail}",
                it * 100.0
            )
        });
    }
    let rungs = case
        .pairs
        .iter()
        .filter_map(|&pair| match evidence.surveys.failure(pair)? {
            Failure::Ladder(rungs) => Some(rungs as f64),
            Failure::Unreachable(_) => None,
        });
    match (
        &evidence.rows[&case.pairs[0]].fault,
        median(&Vec::from_iter(rungs)),
    ) {
        (Some(Fault::Mtu(_)), Some(rungs)) => mtu_detail(evidence, case, rungs.ceil() as usize),
        (Some(Fault::Unreachable(cause) | Fault::Corrupt(cause) | Fault::Mtu(cause)), _) => {
            printable(cause)
        }
        (None, _) => String::new(),
    }
}

fn mtu_detail(evidence: &Evidence, case: &Case, rungs: usize) -> String {
    let rank = match case.site {
        Site::Node {
            owner: End::Host(host),
            ..
        } => evidence.layout.ranks_on(host)[0],
        _ => case.pairs[0].src,
    };
    let survey = &evidence.surveys.0[rank];
    // The first rung only tells tiny MTUs apart.
    let common = LADDER[1..].get(rungs.wrapping_sub(2)).map(|rung| rung.1);
    let mut text = ladder_cause(rungs);
    text += &match common.filter(|&common| survey.mtu.is_none_or(|own| common < own)) {
        Some(common) => format!(", as with an MTU of {common} on the way"),
        None => ", as with too small an MTU on the way".into(),
    };
    if let (Some(interface), Some(mtu)) = (&survey.interface, survey.mtu) {
        let (interface, host) = (printable(interface), printable(evidence.layout.name(rank)));
        text += &format!("; {interface} on {host} has {mtu}");
    }
    text
}

/// The end that gave up first knows what it tried. The other has only been told.
fn reach_detail(evidence: &Evidence, case: &Case) -> String {
    let causes = case
        .pairs
        .iter()
        .filter_map(|pair| match &evidence.rows[pair].fault {
            Some(Fault::Unreachable(cause)) => Some(cause),
            _ => None,
        });
    let cause = causes.min_by_key(|cause| cause.contains("has given rank"));
    let was_sound = evidence.surveys.0.iter().any(|it| it.interface.is_some())
        && case
            .pairs
            .iter()
            .all(|&pair| evidence.surveys.failure(pair).is_none());
    let since = if was_sound {
        ". It worked at the start, so it has failed since, or fails under load as with too small an MTU"
    } else {
        ""
    };
    printable(cause.map_or("", String::as_str)) + since
}

/// An end that works with no other host may be the fault itself.
fn lone_ends(evidence: &Evidence, link: Pair) -> Option<String> {
    let layout = &evidence.layout;
    let ends = link.ranks().map(|rank| layout.host(rank));
    let has_witness = |rank: usize| {
        let others = (0..layout.ranks()).filter(|&it| !ends.contains(&layout.host(it)));
        let mut rows = others
            .flat_map(|it| [Pair::new(rank, it), Pair::new(it, rank)])
            .filter_map(|it| evidence.rows.get(&it));
        rows.any(|row| row.fault.is_none())
    };
    let lone = link
        .ranks()
        .into_iter()
        .filter(|&rank| ends[0] != ends[1] && !has_witness(rank));
    let lone = Vec::from_iter(lone.map(|rank| printable(layout.name(rank))));
    (!lone.is_empty()).then(|| {
        format!(
            "A fault of {} fits as well, as no third host was measured against it.",
            lone.join(" or of ")
        )
    })
}

/// The smallest named group that has all these hosts, if they are most of it.
fn name_of_group(evidence: &Evidence, hosts: &[usize]) -> Option<String> {
    let fits = |all: &[usize]| {
        2 * hosts.len() > all.len() && hosts.iter().all(|it| all.binary_search(it).is_ok())
    };
    let groups = evidence.groups.iter().filter(|(_, all)| fits(all));
    groups
        .min_by_key(|(_, all)| all.len())
        .map(|(name, _)| name.clone())
}

fn on_link(worst: Pair, layout: &Layout) -> Finding {
    Finding {
        kind: "link".into(),
        src: Some(worst.src as u32),
        dst: Some(worst.dst as u32),
        src_host: Some(layout.name(worst.src).into()),
        dst_host: Some(layout.name(worst.dst).into()),
        ..Finding::default()
    }
}

fn on_node(ranks: Vec<usize>, direction: Direction, layout: &Layout) -> Finding {
    Finding {
        kind: "node".into(),
        host: Some(layout.name(ranks[0]).into()),
        ranks,
        direction: Some(wording::direction(direction).into()),
        ..Finding::default()
    }
}

fn on_group(hosts: Vec<String>, direction: Direction) -> Finding {
    Finding {
        kind: "group".into(),
        hosts,
        direction: Some(wording::direction(direction).into()),
        ..Finding::default()
    }
}
