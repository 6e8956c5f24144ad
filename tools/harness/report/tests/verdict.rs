use serde_json::json;

use super::{cluster, cluster_of, flat, unmeasured, unreachable};
use crate::report::verdict_text;

#[test]
fn a_broken_cluster_gets_what_to_drain_and_what_to_look_at() {
    let mut document = cluster(5, |src, dst, row| match (src, dst) {
        (4, _) | (_, 4) => unreachable(row),
        (3, _) => (row["mb_per_s"], row["cut_short"]) = (json!(25), json!(true)),
        _ => row["p99_us"] = json!(30),
    });
    let findings = json!([
        {"kind": "link", "metric": "latency", "src": 1, "dst": 0, "text": "The link lags."},
        {"kind": "group", "metric": "bandwidth", "hosts": ["h3"], "group": "rack2",
         "confirmed": true, "text": "rack2 is slow.", "alternative": "Or h3 is.",
         "check": "Check its uplink."},
        {"kind": "node", "metric": "reach", "host": "h4", "confirmed": true, "text": "h4 is down."},
    ]);
    document.set("findings", findings);
    let sums = json!({"senders": ["h0", "h1"], "receivers": ["h2", "h3"],
                      "mb_per_s": 500, "alone_mb_per_s": 2000});
    document.set("bisection", [sums]);
    let expected = "\
Drain 1 host: h4
Look at: the group rack2 (h3).
Look at, unconfirmed: the link between h0 and h1.
Measured 12 of 20 pairs. 8 pairs failed.

3 findings:
- h4 is down.
- rack2 is slow.
  Or h3 is.
  Check its uplink.
- Unconfirmed: The link lags.

Bisection: 500 MB/s from h0, h1 to h2, h3, 25% of the 2,000 MB/s that the same
pairs reach alone.

Host  State    Sends  Receives  Latency  p99  Pairs
                MB/s      MB/s       µs   µs
h0    look at  1,000     1,000       10   30    6/8
h1    look at  1,000     1,000       10   30    6/8
h2    ok       1,000     1,000       10   30    6/8
h3    look at    *25     1,000      *10   30    6/8
h4    drain                                     0/8
";
    let text = verdict_text(&document).unwrap();
    assert!(text.starts_with(expected), "{text}");
    assert!(flat(&text).contains("* rests on a pair that was cut short"));
}

#[test]
fn a_miss_comes_first_and_never_beside_no_findings() {
    let mut document = cluster(3, |_, _, _| ());
    let text = verdict_text(&document).unwrap();
    assert!(text.starts_with("No findings in 6 pairs"), "{text}");
    document.set("missed", vec!["too slow\x1b[2J"; 12]);
    document.set("not_compared", ["h2 is not in the baseline."]);
    let text = verdict_text(&document).unwrap();
    assert!(text.starts_with("Missed 12 health checks:\n- too slow\\u{1b}[2J\n"));
    assert!(text.contains("- and 2 more") && !text.contains("No findings"));
    assert!(text.contains("Not compared with the baseline:\n- h2 is not in"));
}

#[test]
fn what_was_not_measured_is_not_called_healthy() {
    for (pairs, opening, healthy) in [
        (0, "Nothing was measured: 0 of 30 pairs.", 0),
        (1, "Measured 1 of 30 pairs. Two ranks alone", 0),
        (2, "No findings in 2 of 30 pairs. The others were not", 3),
    ] {
        let document = cluster(6, |src, dst, row| {
            if src > 0 || dst > pairs {
                unmeasured(row);
            }
        });
        let text = verdict_text(&document).unwrap();
        assert!(text.starts_with(opening), "{text}");
        assert_eq!(text.matches(" ok ").count(), healthy, "{text}");
        assert!(flat(&text).contains("h5 not measured 0/10"), "{text}");
    }
}

#[test]
fn pairs_within_a_host_stay_out_of_its_figures() {
    let hosts = ["a", "a", "a", "a", "b"].map(String::from);
    let document = cluster_of(hosts.into(), |src, dst, row| {
        if src.max(dst) < 4 {
            row["mb_per_s"] = json!(9000);
        }
    });
    assert!(flat(&verdict_text(&document).unwrap()).contains("a ok 1,000 1,000 10 8/8"));
}

#[test]
fn many_hosts_and_findings_fit_a_terminal() {
    let mut document = cluster(100, |_, _, _| ());
    let link = |dst| {
        json!({"kind": "link", "metric": "loss", "src": 1, "dst": dst, "confirmed": true,
               "text": "A long sentence. ".repeat(8)})
    };
    document.set("findings", Vec::from_iter((2..42).map(link)));
    document.set("bad_hosts", ["h77"]);
    let text = verdict_text(&document).unwrap();
    assert!(text.lines().all(|line| line.chars().count() <= 80));
    for part in [
        "- and 10 more, which",
        "µs h77 drain 1,000 1,000 10 198/198 h1 look at",
        "9 more look at",
        "58 hosts ok 1,000 1,000 10 8,178/8,178",
    ] {
        assert!(flat(&text).contains(part), "{part}: {text}");
    }
}
