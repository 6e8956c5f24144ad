use serde_json::{Value, json};

use super::{cluster, cluster_of, flat, unreachable};
use crate::{
    document::Document,
    report::{Saved, text},
};

/// What follows the verdicts.
fn compared(before: &Document, after: &Document) -> String {
    let saved = |label, it| Saved::parse(label, &serde_json::to_vec(it).unwrap()).unwrap();
    let text = text(&[saved("before", before), saved("after", after)]);
    flat(text.split_once("== From before to after").unwrap().1)
}

fn listed(text: &str) -> usize {
    text.matches(" - ").count()
}

fn scale(row: &mut Value, field: &str, factor: f64) {
    row[field] = json!(row[field].as_f64().unwrap() * factor);
}

fn healthy(hosts: usize) -> Document {
    cluster(hosts, |_, _, _| ())
}

#[test]
fn one_mended_link_is_the_only_change() {
    let before = cluster(4, |src, dst, row| {
        if (src, dst) == (1, 2) {
            scale(row, "mb_per_s", 1.0 / 54.0);
        }
    });
    let text = compared(&before, &healthy(4));
    let expected = "Better: - Pair h1 → h2: bandwidth 54 times better, 18.5 → 1,000 MB/s Hosts are matched by name.";
    assert!(text.starts_with(expected), "{text}");
}

#[test]
fn hosts_that_got_worse_are_named_and_not_their_partners() {
    for (hosts, bad) in [(3, 1), (4, 1), (4, 2), (9, 3)] {
        let after = cluster(hosts, |src, dst, row| {
            if src.min(dst) < bad {
                scale(row, "mb_per_s", 0.75);
            }
        });
        let text = compared(&healthy(hosts), &after);
        assert!(text.contains("Host h0, sending: bandwidth 25% worse, 1,000 → 750 MB/s"));
        assert_eq!(listed(&text), 2 * bad, "{text}");
    }
}

#[test]
fn hosts_that_still_reach_each_other_do_not_fail_with_the_rest() {
    let after = cluster(5, |src, dst, row| {
        if src.max(dst) > 1 {
            unreachable(row);
        }
    });
    let text = compared(&healthy(5), &after);
    assert!(
        listed(&text) == 3 && !text.contains("Host h0") && !text.contains("Host h1"),
        "{text}"
    );
}

#[test]
fn one_pair_s_latency_among_many_must_double() {
    for (hosts, factor, changes) in [(5, 1.5, 0), (5, 2.5, 1), (2, 1.5, 1)] {
        let after = cluster(hosts, |src, dst, row| {
            if (src, dst) == (1, 0) {
                scale(row, "latency_us", factor);
            }
        });
        assert_eq!(listed(&compared(&healthy(hosts), &after)), changes);
    }
}

#[test]
fn noise_is_no_change_and_hides_none() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noisy = |hosts, bad_host| {
        cluster(hosts, |src, _, row| {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            let fault = if Some(src) == bad_host { 0.75 } else { 1.0 };
            scale(row, "mb_per_s", fault * (0.05 * normal).exp());
        })
    };
    for hosts in [16, 32, 64] {
        let before = noisy(hosts, None);
        let text = compared(&before, &noisy(hosts, None));
        assert!(text.starts_with("Nothing got better or worse."), "{text}");
        let text = compared(&before, &noisy(hosts, Some(5)));
        assert!(
            text.starts_with("Worse: - Host h5, sending") && listed(&text) == 1,
            "{text}"
        );
    }
}

#[test]
fn hosts_are_matched_by_name_or_else_by_rank() {
    let slow_sender = |hosts: &[&str], slow| {
        cluster_of(
            hosts.iter().map(|&it| it.into()).collect(),
            |src, _, row| {
                if src == slow {
                    scale(row, "mb_per_s", 0.1);
                }
            },
        )
    };
    let before = slow_sender(&["a", "b", "c", "d"], 2);
    let text = compared(&before, &slow_sender(&["C", "b", "d"], 0));
    assert!(text.starts_with("Nothing got better or worse."), "{text}");
    assert!(text.contains("Only before has a. - 6 pairs of before: not measured in both."));
    let text = compared(&before, &slow_sender(&["w", "x", "y", "z"], 9));
    assert!(text.starts_with("Better: - Host y, sending: bandwidth 10 times better"));
    assert!(text.contains("matched by rank"), "{text}");
}

#[test]
fn what_stopped_or_began_to_work_is_listed() {
    let broken = cluster(5, |src, dst, row| {
        if src == 4 || dst == 4 || (src, dst) == (0, 1) {
            unreachable(row);
        }
    });
    let text = compared(&healthy(5), &broken);
    let expected = "Worse: - Host h4: worked before, and fails now - Pair h0 → h1: worked before";
    assert!(text.starts_with(expected) && listed(&text) == 2, "{text}");
    assert!(compared(&broken, &healthy(5)).starts_with("Better: - Host h4: failed before"));
}

#[test]
fn a_pair_that_was_slow_only_once_has_not_changed() {
    let mut after = cluster(3, |src, dst, row| {
        if (src, dst) == (0, 1) {
            (row["mb_per_s"], row["alone"]) = (json!(20), json!({"mb_per_s": 990}));
        }
    });
    after.set(
        "cleared",
        [json!({"src": 0, "dst": 1, "metric": "bandwidth"})],
    );
    assert!(compared(&healthy(3), &after).starts_with("Nothing got better or worse."));
}

#[test]
fn other_sizes_stop_the_comparison_of_bandwidth_only() {
    let mut before = healthy(2);
    let mut after = cluster(2, |_, _, row| {
        scale(row, "mb_per_s", 3.0);
        scale(row, "latency_us", 1.5);
    });
    before.meta.settings.insert("sizes".into(), json!([8]));
    after.meta.settings.insert("sizes".into(), json!([4096]));
    let text = compared(&before, &after);
    assert!(text.contains("Bandwidth: before has sizes=[8], and after has sizes=[4096]."));
    assert!(text.contains("Pair h0 → h1: latency 50% worse") && !text.contains("better"));
}
