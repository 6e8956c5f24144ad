//! Findings that come from a host itself, and not from comparing its pairs.

use std::collections::{BTreeMap, BTreeSet};

use harness::{metric::Metric, schema::bw::Finding, table::printable, units::counted};

use super::{Diagnosis, on_node, wording::name_ranks};
use crate::{
    diagnosis::{Case, Evidence, Symptom, blame::Direction},
    row::{CpuWait, Layout},
};

/// A host is busy if it waited for this share of the time, in this share of its pairs.
const BUSY: f32 = 0.25;

/// A host's waits for a processor, and the slowness that they explain.
#[derive(Default)]
struct Waits {
    pairs: usize,
    waits: Vec<CpuWait>,
    slow_pairs: usize,
    metric: Option<Metric>,
}

/// Whether so many hosts with one trouble point to a cause that they share.
fn are_most(hosts: usize, layout: &Layout) -> bool {
    hosts > (layout.hosts() / 2).max(1)
}

impl Diagnosis {
    pub(super) fn add_absent_hosts(&mut self, evidence: &Evidence) {
        let layout = &evidence.layout;
        let offline = evidence.surveys.0.iter().enumerate();
        let offline =
            BTreeMap::from_iter(offline.filter_map(|(rank, it)| Some((rank, it.offline.clone()?))));
        let mut gone = evidence.gone.clone();
        gone.retain(|rank, _| !offline.contains_key(rank));
        let mut missed = vec![0; layout.ranks()];
        for (pair, _) in evidence.rows.iter().filter(|(_, row)| row.fault.is_some()) {
            let out = pair
                .ranks()
                .into_iter()
                .filter(|&rank| evidence.is_out(rank));
            out.take(1 + usize::from(layout.crosses_hosts(*pair)))
                .for_each(|rank| missed[rank] += 1);
        }
        let hosts_gone = BTreeSet::from_iter(gone.keys().map(|&rank| layout.host(rank)));
        let is_mass_loss = evidence.is_cut_off || are_most(hosts_gone.len(), layout);
        let shared_cause =
            "Most hosts were lost, so a switch or the coordinator's own link fits as well.";
        for (causes, what, check, alternative) in [
            (
                &evidence.unlaunched,
                "is missing from the run",
                "Check that it is up, that the launch command reaches it, and that it has this program and the working directory at the same paths.",
                None,
            ),
            (
                &offline,
                "has no usable network",
                "Check its cable, the state of its link, its address and its driver. fabric-info on it shows what it has.",
                None,
            ),
            (
                &gone,
                "dropped out of the run",
                "Check that it is still up and reachable, and its kernel log.",
                is_mass_loss.then_some(shared_cause),
            ),
        ] {
            let mut by_host = BTreeMap::<usize, Vec<usize>>::new();
            causes
                .keys()
                .for_each(|&rank| by_host.entry(layout.host(rank)).or_default().push(rank));
            // If none starts, the launch is more likely wrong than every host.
            let confirmed = evidence.unlaunched.len() < layout.ranks();
            for (host, ranks) in by_host {
                self.bad_hosts
                    .extend((confirmed && alternative.is_none()).then_some(host));
                let cause = printable(&causes[&ranks[0]]);
                self.findings.push(Finding {
                    metric: "reach".into(),
                    confirmed,
                    text: format!(
                        "{} {what}: {}.",
                        name_ranks(&ranks, layout),
                        cause.trim_end_matches('.')
                    ),
                    alternative: alternative.map(Into::into),
                    check: Some(check.into()),
                    pairs: ranks.iter().map(|&rank| missed[rank]).sum(),
                    ..on_node(ranks, Direction::Both, layout)
                });
            }
        }
    }

    /// A link that is back before the peer timeout fails no pair, and its figures may look healthy.
    pub(super) fn add_link_drops(&mut self, evidence: &Evidence) {
        let layout = &evidence.layout;
        let mut by_host = BTreeMap::<usize, (Vec<usize>, u32)>::new();
        for (&rank, &drops) in &evidence.link_drops {
            let (ranks, most) = by_host.entry(layout.host(rank)).or_default();
            ranks.push(rank);
            *most = drops.max(*most);
        }
        let is_common = are_most(by_host.len(), layout);
        let down = self.findings.iter().filter(|it| it.metric == "reach");
        let down =
            BTreeSet::from_iter(down.flat_map(|it| it.host.iter().chain(&it.hosts)).cloned());
        by_host.retain(|&host, _| !down.contains(layout.host_name(host)));
        for (host, (ranks, drops)) in by_host {
            self.bad_hosts.extend((!is_common).then_some(host));
            let (name, drops) = (name_ranks(&ranks, layout), counted(drops as usize, "time"));
            self.findings.push(Finding {
                metric: "reach".into(),
                confirmed: true,
                text: format!("{name} lost its link {drops} during the run."),
                alternative: is_common
                    .then(|| "Most hosts did, so their switch fits as well.".into()),
                check: Some("Check its cable, its optics and the log of its switch port.".into()),
                ..on_node(ranks, Direction::Both, layout)
            });
        }
    }

    /// `cases` are those that a wait for a processor explains.
    pub(super) fn add_busy_hosts(&mut self, evidence: &Evidence, cases: &[&Case]) {
        let layout = &evidence.layout;
        let mut hosts = Vec::from_iter((0..layout.hosts()).map(|_| Waits::default()));
        for (pair, row) in evidence.rows.iter().filter(|(_, row)| row.fault.is_none()) {
            pair.ranks()
                .iter()
                .for_each(|&rank| hosts[layout.host(rank)].pairs += 1);
            let worst = row
                .cpu_waits
                .into_iter()
                .max_by(|a, b| a.share.total_cmp(&b.share));
            if let Some(wait) = worst.filter(|wait| wait.share >= BUSY) {
                hosts[layout.host(wait.rank as usize)].waits.push(wait);
            }
        }
        for case in cases {
            if let (Some(wait), Symptom::Slow(metric)) = (evidence.busy(case), case.symptom) {
                let host = &mut hosts[layout.host(wait.rank as usize)];
                host.waits.push(wait);
                host.slow_pairs += case.pairs.len();
                host.metric.get_or_insert(metric);
            }
        }
        let is_busy = |it: &Waits| {
            it.slow_pairs > 0 || it.waits.len() as f32 > (BUSY * it.pairs as f32).max(1.0)
        };
        for host in hosts.iter().filter(|it| is_busy(it)) {
            let ranks = Vec::from_iter(BTreeSet::from_iter(
                host.waits.iter().map(|it| it.rank as usize),
            ));
            let cpus = BTreeSet::from_iter(host.waits.iter().map(|it| it.cpu));
            let cpus = Vec::from_iter(cpus.iter().map(u32::to_string)).join(", ");
            let share = 100.0 * host.waits.iter().map(|it| it.share).fold(0.0, f32::max);
            let effect = match host.slow_pairs {
                0 => "so its figures may be worse than the network's".into(),
                count => format!("which can explain {}", counted(count, "slow figure")),
            };
            let name = name_ranks(&ranks, layout);
            self.findings.push(Finding {
                metric: host.metric.unwrap_or(Metric::Latency).name().into(),
                text: format!("{name} waited for a busy CPU ({cpus}) for up to {share:.0}% of the time, {effect}."),
                check: Some("Stop what else runs there, or give each rank a core of its own, and measure again.".into()),
                pairs: host.slow_pairs,
                ..on_node(ranks, Direction::Both, layout)
            });
        }
    }

    /// TCP agrees on the smaller MTU, so nothing is lost; other protocols may not.
    pub(super) fn add_odd_mtus(&mut self, evidence: &Evidence) {
        let (layout, surveys) = (&evidence.layout, &evidence.surveys.0);
        let mut ranks = BTreeMap::<u32, Vec<usize>>::new();
        for (rank, survey) in surveys.iter().enumerate() {
            survey
                .mtu
                .inspect(|&mtu| ranks.entry(mtu).or_default().push(rank));
        }
        let Some((&usual, _)) = ranks.iter().find(|(_, it)| 2 * it.len() > surveys.len()) else {
            return;
        };
        for (mtu, ranks) in ranks.iter().filter(|&(&mtu, _)| mtu != usual) {
            for ranks in ranks.chunk_by(|&a, &b| layout.host(a) == layout.host(b)) {
                let name = name_ranks(ranks, layout);
                let interface =
                    printable(surveys[ranks[0]].interface.as_deref().unwrap_or_default());
                self.findings.push(Finding {
                    metric: "mtu".into(),
                    text: format!(
                        "{name} has an MTU of {mtu} on {interface}, where most have {usual}."
                    ),
                    check: Some(
                        "Give its interface the MTU of the others, unless the difference is meant."
                            .into(),
                    ),
                    ..on_node(ranks.to_vec(), Direction::Both, layout)
                });
            }
        }
    }

    /// Where every host of a named group has the same trouble, their switch or power may be the cause.
    pub(super) fn suggest_common_causes(&mut self, evidence: &Evidence) {
        let host_of = |finding: &Finding| Some(evidence.layout.host(*finding.ranks.first()?));
        let troubles = self.findings.iter().filter(|it| it.confirmed);
        let troubles =
            BTreeSet::from_iter(troubles.filter_map(|it| Some((host_of(it)?, it.metric.clone()))));
        for finding in &mut self.findings {
            let shares_it = |hosts: &[usize]| {
                hosts.len() > 1
                    && host_of(finding).is_some_and(|host| hosts.contains(&host))
                    && hosts
                        .iter()
                        .all(|&host| troubles.contains(&(host, finding.metric.clone())))
            };
            let groups = evidence.groups.iter().filter(|(_, hosts)| shares_it(hosts));
            if let Some((name, _)) = groups.max_by_key(|(_, hosts)| hosts.len()) {
                let text = format!(
                    "Every host of {} has this, so their switch or power fits as well.",
                    printable(name)
                );
                (finding.group, finding.alternative) = (Some(name.clone()), Some(text));
            }
        }
    }
}
