//! Seeded networks with known faults, diagnosed the way a run does it.

use super::*;
use crate::row::{Row, samples};

const SEEDS: u64 = 25;

/// A network in which `slowdown` gives each pair's true latency and bandwidth factors.
struct Network<F> {
    layout: Layout,
    slowdown: F,
    random: fastrand::Rng,
    /// How often a measurement is three times worse than the truth.
    disturbed: f64,
}

impl<F: Fn(Pair) -> (f64, f64)> Network<F> {
    fn measure(&mut self, pair: Pair) -> (f64, f64) {
        let (latency, bandwidth) = if self.layout.crosses_hosts(pair) {
            (12.0, 2000.0)
        } else {
            (0.4, 9000.0)
        };
        let (late, narrow) = (self.slowdown)(pair);
        let mut noise = || {
            (0.93 + 0.14 * self.random.f64())
                * if self.random.f64() < self.disturbed {
                    3.0
                } else {
                    1.0
                }
        };
        (latency * late * noise(), bandwidth / narrow / noise())
    }

    fn diagnose(mut self) -> Vec<Finding> {
        let layout = self.layout.clone();
        let rows = samples::rows(&layout, |pair| self.measure(pair));
        let mut evidence = Evidence {
            layout,
            rows,
            ..Evidence::default()
        };
        while let Some(&suspect) = evidence.suspects().first() {
            let metric = suspect.norm.metric;
            let retest = suspect.retry(|pair| {
                let (latency, bandwidth) = self.measure(pair);
                Some(if metric == Metric::Latency {
                    latency
                } else {
                    bandwidth
                })
            });
            evidence.retests.insert((suspect.pair, metric), retest);
        }
        evidence.findings()
    }
}

fn brief(finding: &Finding) -> String {
    let text = |field: &Option<String>| field.clone().unwrap();
    let subject = match finding.kind.as_str() {
        "link" => format!(
            "link {}>{}",
            text(&finding.src_host),
            text(&finding.dst_host)
        ),
        "node" => {
            let (host, direction) = (text(&finding.host), text(&finding.direction));
            format!("node {host} {:?} {direction}", finding.ranks)
        }
        kind => format!("{kind} {}>{}", finding.src.unwrap(), finding.dst.unwrap()),
    };
    format!("{subject} {}", finding.metric)
}

#[track_caller]
fn expect(hosts: usize, per_host: usize, slowdown: impl Fn(Pair) -> (f64, f64), expected: &[&str]) {
    for seed in 0..SEEDS {
        let (layout, random) = (
            samples::layout(hosts, per_host),
            fastrand::Rng::with_seed(seed),
        );
        let findings = Network {
            layout,
            slowdown: &slowdown,
            random,
            disturbed: 0.0,
        }
        .diagnose();
        assert_eq!(
            findings.iter().map(brief).collect::<Vec<_>>(),
            expected,
            "seed {seed}"
        );
        assert!(findings.iter().all(|finding| finding.confirmed));
    }
}

fn narrow(factor: f64, hit: impl Fn(Pair) -> bool) -> impl Fn(Pair) -> (f64, f64) {
    move |pair| (1.0, if hit(pair) { factor } else { 1.0 })
}

#[test]
fn pairs_within_a_host_set_no_standard_for_pairs_between_hosts() {
    for (hosts, per_host) in [(1, 2), (1, 6), (2, 1), (2, 4), (4, 1), (5, 3)] {
        expect(hosts, per_host, |_| (1.0, 1.0), &[]);
    }
}

#[test]
fn passing_disturbances_are_cleared() {
    for seed in 0..200 {
        let (layout, random) = (samples::layout(4, 1), fastrand::Rng::with_seed(seed));
        let network = Network {
            layout,
            slowdown: |_| (1.0, 1.0),
            random,
            disturbed: 0.05,
        };
        assert_eq!(network.diagnose(), [], "seed {seed}");
    }
}

#[test]
fn a_disturbance_that_also_slows_the_control_pair_is_not_held_against_a_suspect() {
    let layout = samples::layout(4, 1);
    let rows = samples::rows(&layout, |pair| {
        (
            10.0,
            if pair == Pair::new(3, 2) {
                500.0
            } else {
                2000.0
            },
        )
    });
    let evidence = Evidence {
        layout,
        rows,
        ..Evidence::default()
    };
    assert_eq!(
        evidence.suspects()[0].retry(|_| Some(500.0)),
        Retest::Cleared
    );
    assert!(!evidence.findings()[0].confirmed);
}

#[test]
fn one_slow_direction_is_a_link() {
    for (hosts, factor) in [(2, 2.0), (3, 2.0), (4, 2.0), (4, 80.0), (12, 1.7)] {
        expect(
            hosts,
            1,
            narrow(factor, |pair| pair == Pair::new(1, 0)),
            &["link h1>h0 bandwidth"],
        );
    }
    expect(
        4,
        3,
        narrow(5.0, |pair| pair.src / 3 == 1 && pair.dst / 3 == 2),
        &["link h1>h2 bandwidth"],
    );
    expect(
        1,
        4,
        narrow(5.0, |pair| pair == Pair::new(1, 2)),
        &["link h0>h0 bandwidth"],
    );
}

#[test]
fn a_choked_direction_explains_its_opposite_and_the_latency_of_both() {
    let choked = |pair: Pair| match pair.ranks() {
        [1, 2] => (9.0, 900.0),
        [2, 1] => (9.0, 3.0),
        _ => (1.0, 1.0),
    };
    expect(4, 1, choked, &["link h1>h2 bandwidth"]);
}

#[test]
fn a_slow_row_or_column_is_a_host() {
    for hosts in [3, 4, 9] {
        expect(
            hosts,
            1,
            narrow(2.0, |pair| pair.src == 2),
            &["node h2 [2] send bandwidth"],
        );
        expect(
            hosts,
            1,
            narrow(2.0, |pair| pair.dst == 0),
            &["node h0 [0] receive bandwidth"],
        );
        expect(
            hosts,
            1,
            narrow(2.0, |pair| pair.ranks().contains(&1)),
            &["node h1 [1] both bandwidth"],
        );
        let late = |pair: Pair| (if pair.ranks().contains(&1) { 6.0 } else { 1.0 }, 1.0);
        expect(hosts, 1, late, &["node h1 [1] both latency"]);
    }
    expect(
        4,
        2,
        narrow(4.0, |pair| pair.src / 2 == 1 && pair.dst / 2 != 1),
        &["node h1 [2, 3] send bandwidth"],
    );
    expect(
        4,
        3,
        narrow(4.0, |pair| pair.src / 3 == 1 && pair.dst / 3 == 1),
        &["node h1 [3, 4, 5] both bandwidth"],
    );
}

#[test]
fn one_slow_rank_does_not_condemn_its_host() {
    expect(
        4,
        2,
        narrow(4.0, |pair| pair.src == 3 && pair.dst != 2),
        &["node h1 [3] send bandwidth"],
    );
    expect(
        1,
        5,
        narrow(4.0, |pair| pair.dst == 3),
        &["node h0 [3] receive bandwidth"],
    );
}

#[test]
fn a_host_and_a_link_are_told_apart() {
    let both = narrow(6.0, |pair| pair.src == 0 || pair == Pair::new(4, 2));
    expect(
        6,
        1,
        both,
        &["node h0 [0] send bandwidth", "link h4>h2 bandwidth"],
    );
}

#[test]
fn a_dead_rank_is_one_finding_and_a_cut_link_one_for_each_direction() {
    let layout = samples::layout(4, 1);
    let mut rows = samples::rows(&layout, |_| (10.0, 2000.0));
    for (pair, row) in &mut rows {
        if pair.ranks().contains(&3) || pair.src + pair.dst == 1 {
            *row = Row::default();
            row.fault = Some(Fault::Unreachable("no answer".into()));
        }
    }
    let gone = BTreeMap::from([(3, "killed by signal 9".to_owned())]);
    let findings = Evidence {
        layout,
        rows,
        gone,
        ..Evidence::default()
    }
    .findings();
    let briefs: Vec<String> = findings.iter().map(brief).collect();
    assert_eq!(
        briefs,
        [
            "node h3 [3] both reach",
            "unreachable 0>1 reach",
            "unreachable 1>0 reach"
        ]
    );
    assert_eq!(
        findings[0].text,
        "Host h3 (rank 3) dropped out of the run: killed by signal 9."
    );
    assert_eq!(
        serde_json::to_value(&findings[2]).unwrap(),
        serde_json::json!({
            "kind": "unreachable", "src": 1, "dst": 0, "src_host": "h1", "dst_host": "h0",
            "metric": "reach", "confirmed": true, "pairs": 1,
            "text": "The link from rank 1 on h1 to rank 0 on h0 is down: no answer.",
        })
    );
}
