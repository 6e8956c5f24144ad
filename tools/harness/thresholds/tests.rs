use std::fs;

use serde_json::json;

use super::*;

const NO_LIMITS: Thresholds = Thresholds {
    min_bandwidth: None,
    max_latency: None,
    max_p99: None,
    baseline: None,
    tolerance: 0.2,
};

fn figures(row: &Value) -> Vec<Figure> {
    let end = |end: &Value| End {
        rank: end[0].as_u64().unwrap() as usize,
        host: end[1].as_str().unwrap().to_owned(),
    };
    let subject = match row["size"].as_str() {
        Some(size) => Subject::Size(size.to_owned()),
        None => Subject::Pair([end(&row["src"]), end(&row["dst"])]),
    };
    let [latency, bandwidth] = Metric::ALL.map(Quantity::Typical);
    let figure = |(field, quantity): (&str, _)| {
        Some(Figure {
            subject: subject.clone(),
            quantity,
            value: row[field].as_f64()?,
        })
    };
    let fields = [("us", latency), ("p99", Quantity::Tail), ("mb", bandwidth)];
    fields.into_iter().filter_map(figure).collect()
}

fn checked() -> CheckedCommand {
    CheckedCommand {
        command: "test",
        figures,
        settings: vec![("window", json!(25))],
    }
}

fn against(baseline: &str) -> Result<LimitCheck> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, baseline)?;
    let limits = Thresholds {
        baseline: Some(file.path().into()),
        ..NO_LIMITS
    };
    LimitCheck::new(&limits, &checked())
}

/// A result with a rank on each of `hosts`, and all pairs. Only what `slow` sends is slow.
fn cluster(hosts: &str, slow: &str) -> Value {
    let ends = Vec::from_iter(hosts.split(' ').enumerate());
    let pairs = ends
        .iter()
        .flat_map(|src| ends.iter().map(move |dst| (src, dst)));
    let rows = pairs.filter(|(src, dst)| src != dst).map(|(src, dst)| {
        json!({"src": src, "dst": dst, "us": 10, "mb": if src.1 == slow { 10 } else { 100 }})
    });
    json!({"format": 1, "command": "test", "rows": Vec::from_iter(rows),
           "meta": {"rank_hosts": Vec::from_iter(hosts.split(' '))}})
}

fn judge(check: &LimitCheck, now: &Value) -> Judgement {
    let rows = Vec::from_iter(now["rows"].as_array().unwrap().iter().map(RawRow::new));
    let hosts: Vec<String> =
        serde_json::from_value(now["meta"]["rank_hosts"].clone()).unwrap_or_default();
    check.judge(&rows, &hosts)
}

fn compare(then: &Value, now: &Value) -> Judgement {
    judge(&against(&then.to_string()).unwrap(), now)
}

#[track_caller]
fn assert_gaps(judgement: &Judgement, expected: &[&str]) {
    let gaps = judgement.not_compared().iter();
    let gaps = gaps.map(|gap| gap.trim_start_matches("--baseline: not compared, "));
    assert_eq!(Vec::from_iter(gaps), expected);
}

#[test]
fn fixed_limits_name_each_miss_and_what_was_not_measured() {
    let limits = Thresholds {
        min_bandwidth: Some(100.0),
        max_latency: Some(Duration::from_micros(30)),
        max_p99: Some(Duration::from_millis(1)),
        ..NO_LIMITS
    };
    let check = LimitCheck::new(&limits, &checked()).unwrap();
    let missed = |row| judge(&check, &json!({"rows": [row]})).lines();
    assert!(missed(json!({"size": "7", "us": 29, "p99": 999, "mb": 100})).is_empty());
    assert_eq!(
        missed(json!({"size": "7", "us": 31, "p99": 1001})),
        [
            "7: latency 31.00 µs misses --max-latency 30.00 µs",
            "7: 99th percentile of latency 1001.00 µs misses --max-p99 1000.00 µs",
            "--min-bandwidth: no bandwidth was measured"
        ]
    );
}

#[test]
fn a_baseline_allows_its_tolerance_and_any_tail() {
    let saved = json!({"format": 1, "command": "test",
                       "rows": [{"size": "1", "us": 10, "p99": 20, "mb": 100}]});
    let check = against(&format!("\u{feff}{saved:#}").replace('\n', "\r\n")).unwrap();
    let lines = |size, us, mb| {
        let row = json!({"size": size, "us": us, "p99": 900, "mb": mb});
        judge(&check, &json!({"rows": [row]})).lines()
    };
    assert_eq!(lines("1", 11.9, 81).len(), 0);
    assert_eq!(lines("1", 1.0, 900).len(), 0);
    assert_eq!(lines("1", 12.1, 79).len(), 2);
    assert!(lines("2", 10.0, 100)[0].contains("none of the figures"));
}

#[test]
fn a_drained_host_shifts_nothing() {
    let then = cluster("a b c d", "b");
    let judgement = compare(&then, &cluster("a c d", "c"));
    assert_eq!(judgement.missed().len(), 2);
    assert!(judgement.missed().iter().all(|miss| miss.contains("(c to")));
    let gap = "6 of the baseline's 12 pairs: this run has no figure for b";
    assert_gaps(&judgement, &[gap]);
    assert!(compare(&then, &cluster("D C B A", "B")).lines().is_empty());
}

#[test]
fn added_hosts_and_ranks_are_named_together() {
    let judgement = compare(&cluster("a b", ""), &cluster("c a d b", "c"));
    assert!(judgement.missed().is_empty());
    let gap = "10 of this run's 12 pairs: the baseline has no figure for c, d";
    assert_gaps(&judgement, &[gap]);

    let judgement = compare(&cluster("a a b", ""), &cluster("b a b a c c", ""));
    let gap = "24 of this run's 30 pairs: the baseline has no figure for rank 2 (b), c";
    assert_gaps(&judgement, &[gap]);
}

#[test]
fn other_hosts_altogether_are_matched_by_rank() {
    let judgement = compare(&cluster("a b", "a"), &cluster("x y z", "y"));
    assert_eq!(judgement.missed().len(), 1);
    assert_gaps(
        &judgement,
        &[
            "--baseline: it has no pair of these hosts, so its pairs are matched by rank",
            "4 of this run's 6 pairs: the baseline has no figure for rank 2 (z)",
        ],
    );
}

#[test]
fn a_reference_host_with_a_new_partner_is_matched_by_rank() {
    let judgement = compare(&cluster("a b", ""), &cluster("a c", "c"));
    assert!(judgement.missed()[0].contains("(c to a)"));
}

#[test]
fn single_pairs_and_metrics_that_one_side_lacks_are_named() {
    let (mut then, mut now) = (cluster("a b c", ""), cluster("a b c", ""));
    then["rows"].as_array_mut().unwrap().remove(0);
    now["rows"][5]["mb"].take();
    assert_gaps(
        &compare(&then, &now),
        &[
            "1 of this run's 6 pairs: the baseline has no figure for rank 0 to rank 1 (a to b)",
            "1 of the baseline's 5 pairs: this run has no bandwidth for rank 2 to rank 1 (c to b)",
        ],
    );
    let mut then = cluster("a b c", "");
    for row in then["rows"].as_array_mut().unwrap() {
        row["us"].take();
    }
    let gap = "6 of this run's 6 pairs: the baseline has no latency for any of them";
    assert_gaps(&compare(&then, &cluster("a b c", "")), &[gap]);
}

#[test]
fn other_files_are_no_baseline() {
    for (text, cause) in [
        ("a,b\n", "not a result"),
        ("{\n,}", "line 2"),
        (
            r#"{"format": 2, "command": "test", "rows": []}"#,
            "format 2",
        ),
        (
            r#"{"format": 1, "command": "x", "rows": []}"#,
            "result of x",
        ),
        (r#"{"format": 1, "command": "test", "rows": []}"#, "no meas"),
        (
            r#"{"format": 1, "command": "test", "meta": {"settings": {"window": 4}}, "rows": []}"#,
            "with window=4 and this run has window=25",
        ),
    ] {
        let reason = format!("{:#}", against(text).err().unwrap());
        assert!(reason.contains(cause), "{reason}");
    }
}
