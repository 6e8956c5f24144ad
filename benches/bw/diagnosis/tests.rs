//! Single points of the diagnosis. `simulation` has whole runs.

use std::convert::Infallible;

use harness::schema::bw::Fault;

use super::*;
use crate::row::{Row, samples};

/// Pairs have 2000 MB/s, or a quarter of that.
fn evidence(hosts: usize, per_host: usize, is_slow: impl Fn(Pair) -> bool) -> Evidence {
    let layout = samples::layout(hosts, per_host);
    Evidence {
        rows: samples::rows(&layout, |pair| {
            (10.0, if is_slow(pair) { 500.0 } else { 2000.0 })
        }),
        layout,
        sensitivity: 0.2,
        ..Evidence::default()
    }
}

fn retest(evidence: &mut Evidence, again: impl Fn(&Evidence, Pair) -> Row) {
    while let Some(trial) = evidence.trials().pop() {
        let Ok(verdicts) = trial.run(|pair| Ok::<_, Infallible>(again(evidence, pair)));
        evidence.accept(verdicts);
    }
}

fn texts(mut evidence: Evidence) -> Vec<String> {
    retest(&mut evidence, |evidence, pair| evidence.rows[&pair].clone());
    let findings = evidence.diagnose().findings.into_iter();
    findings
        .map(|it| it.text.split(':').next().unwrap().to_owned())
        .collect()
}

#[test]
fn a_suspect_is_unconfirmed_until_it_is_slower_than_a_typical_pair_beside_it() {
    let mut evidence = evidence(4, 1, |pair| pair == Pair::new(3, 2));
    assert!(!evidence.diagnose().findings[0].confirmed);
    retest(&mut evidence, |evidence, _| {
        evidence.rows[&Pair::new(3, 2)].clone()
    });
    assert_eq!(evidence.diagnose().findings, []);
}

#[test]
fn one_link_needs_a_greater_loss_where_healthy_ones_differ() {
    for (scatter, findings) in [(0.0, 1), (0.04, 0)] {
        let mut evidence = evidence(8, 1, |_| false);
        for (pair, row) in &mut evidence.rows {
            let step = ((3 * pair.src + pair.dst) % 5) as f64 - 2.0;
            let share = if pair.ranks() == [1, 2] {
                0.72
            } else {
                1.0 + scatter * step
            };
            row.mb_per_s = Some(2000.0 * share);
        }
        assert_eq!(texts(evidence).len(), findings);
    }
}

#[test]
fn congestion_that_is_gone_alone_is_cleared_by_a_few_pairs() {
    let mut evidence = evidence(30, 1, |pair| (pair.src < 10) != (pair.dst < 10));
    retest(&mut evidence, |evidence, _| {
        evidence.rows[&Pair::new(0, 1)].clone()
    });
    assert_eq!(evidence.diagnose().findings, []);
    assert!(
        evidence
            .rows
            .values()
            .filter(|row| row.alone.is_some())
            .count()
            < 12
    );
}

#[test]
fn ranks_and_the_inside_of_a_host_are_told_from_the_host() {
    let of = |hosts, per_host, is_slow: fn(Pair) -> bool| texts(evidence(hosts, per_host, is_slow));
    assert_eq!(
        of(4, 2, |it| it.src == 3 && it.dst != 2),
        ["Rank 3 on h1 sends slowly"]
    );
    assert_eq!(of(1, 5, |it| it.dst == 3), ["Rank 3 on h0 receives slowly"]);
    assert_eq!(
        of(1, 4, |it| it.ranks() == [1, 2]),
        ["The link from rank 1 on h0 to rank 2 on h0 is slow"]
    );
    assert_eq!(
        of(4, 3, |it| it.src / 3 == 1 && it.dst / 3 == 1),
        ["Host h1 (3 ranks) sends and receives slowly"]
    );
    assert_eq!(
        of(6, 1, |it| it.src == 0 || it.ranks() == [4, 2]),
        [
            "Host h0 (rank 0) sends slowly",
            "The link from rank 4 on h4 to rank 2 on h2 is slow"
        ]
    );
}

#[test]
fn a_dead_rank_is_one_finding_and_a_cut_link_one_for_each_direction() {
    let mut evidence = evidence(4, 1, |_| false);
    for (pair, row) in &mut evidence.rows {
        if pair.ranks().contains(&3) || pair.src + pair.dst == 1 {
            *row = Row::default();
            row.fault = Some(Fault::Unreachable("no answer".into()));
        }
    }
    evidence.gone.insert(3, "killed by signal 9".into());
    let Diagnosis {
        findings,
        bad_hosts,
    } = evidence.diagnose();
    assert_eq!((findings.len(), Vec::from_iter(bad_hosts)), (3, vec![3]));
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
            "check": findings[1].check.as_ref().unwrap(),
        })
    );
}

#[test]
fn trouble_that_most_hosts_share_drains_none() {
    let drained = |change: &dyn Fn(&mut Evidence)| {
        let mut evidence = evidence(5, 1, |_| false);
        change(&mut evidence);
        let diagnosis = evidence.diagnose();
        (diagnosis.findings.len(), diagnosis.bad_hosts.len())
    };
    for (hosts, expected) in [(2, 2), (3, 0)] {
        let gone = |it: &mut Evidence| {
            it.gone
                .extend((0..hosts).map(|rank| (rank, "silent".into())))
        };
        assert_eq!(drained(&gone), (hosts, expected));
        let flapped = |it: &mut Evidence| it.link_drops.extend((0..hosts).map(|rank| (rank, 1)));
        assert_eq!(drained(&flapped), (hosts, expected));
        let cut_off = |it: &mut Evidence| (gone(it), it.is_cut_off = true).0;
        assert_eq!(drained(&cut_off), (hosts, 0));
    }
}

#[test]
fn one_slow_sender_is_not_taken_for_a_group_of_its_receivers() {
    let mut evidence = evidence(5, 1, |pair| pair.src == 1);
    evidence.rows.retain(|pair, _| {
        matches!((5 + pair.dst - pair.src) % 5, 1 | 2)
            && pair.ranks() != [0, 2]
            && pair.ranks() != [4, 1]
    });
    assert_eq!(texts(evidence), ["Host h1 (rank 1) sends slowly"]);
}
