//! How often the diagnosis is right. `FARSIDE_TEST_TRIALS` sets the number of clusters.

use std::collections::BTreeSet;

use fastrand::Rng;
use harness::{metric::Metric, schema::bw::Finding};

use super::{
    cluster::{Cluster, Noise, Place, Planted},
    runs::{Control, run},
};
use crate::diagnosis::{Evidence, Symptom};

const BANDWIDTH: Symptom = Symptom::Slow(Metric::Bandwidth);
const LATENCY: Symptom = Symptom::Slow(Metric::Latency);
/// Up to this size, half of the clusters are coordinated over their own network.
const MOST_NETWORKED: usize = 32;

fn log_uniform(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

/// One to three faults on different hosts, which leave more than half of them healthy.
fn plant(hosts: usize, random: &mut Rng) -> Vec<Planted> {
    let mut healthy = Vec::from_iter(0..hosts);
    random.shuffle(&mut healthy);
    let (mut faults, mut links) = (Vec::new(), 0);
    for _ in 0..random.usize(1..=3) {
        let spare = healthy.len() - (hosts / 2 + 1);
        let count = match random.u8(..3) {
            0 if spare >= 2 => log_uniform(random, 2.0, spare as f64 + 1.0) as usize,
            0 | 1 if spare >= 1 => 1,
            _ => {
                links += 1;
                continue;
            }
        };
        let mut taken = healthy.split_off(healthy.len() - count);
        taken.sort_unstable();
        let place = if count == 1 {
            Place::Host(taken[0])
        } else {
            Place::Group(taken)
        };
        faults.push(draw_fault(place, random));
    }
    let mut used = BTreeSet::new();
    for _ in 0..links {
        random.shuffle(&mut healthy);
        let (a, b) = (healthy[0], healthy[1]);
        if used.insert((a.min(b), a.max(b))) {
            faults.push(draw_fault(Place::Link(a, b), random));
        }
    }
    faults
}

/// Hosts and groups lose from 28% of their bandwidth, and a single link from half.
fn draw_fault(place: Place, random: &mut Rng) -> Planted {
    let least = if let Place::Link(..) = place {
        2.0
    } else {
        1.0 / 0.72
    };
    let (symptom, strength) = match random.u8(..9) {
        0 | 1 => (Symptom::Reach, 1.0),
        2 => (Symptom::Mtu, 1.0),
        3 => (Symptom::Data, 1.0),
        4 => (Symptom::Loss, log_uniform(random, 0.005, 0.05)),
        5 => (LATENCY, log_uniform(random, 4.0, 50.0)),
        6 => (BANDWIDTH, least),
        _ => (BANDWIDTH, log_uniform(random, least, 100.0)),
    };
    let mut fault = Planted::new(place, symptom, strength);
    if let BANDWIDTH | Symptom::Data = symptom {
        fault.ways = [[true, true], [true, false], [false, true]][random.usize(..3)];
    }
    if symptom == Symptom::Reach && matches!(fault.place, Place::Host(_)) && random.bool() {
        fault.dies_after = Some(random.usize(..20));
    }
    fault
}

fn host(name: &str) -> usize {
    name[1..].parse().unwrap()
}

fn place_of(finding: &Finding) -> Place {
    let end = |name: &Option<String>| host(name.as_deref().unwrap());
    match finding.kind.as_str() {
        "node" => Place::Host(end(&finding.host)),
        "group" => Place::Group(finding.hosts.iter().map(|it| host(it)).collect()),
        _ => Place::Link(end(&finding.src_host), end(&finding.dst_host)),
    }
}

/// By its place and its metric; a link that is slow one way, by its direction too.
fn names(finding: &Finding, fault: &Planted) -> bool {
    let is_there = match (place_of(finding), &fault.place) {
        (Place::Link(from, to), &Place::Link(a, b)) => {
            fault.ways[0] && (from, to) == (a, b) || fault.ways[1] && (from, to) == (b, a)
        }
        (place, planted) => place == *planted,
    };
    is_there && finding.confirmed && finding.metric == fault.symptom.name()
}

fn unhealthy(faults: &[Planted]) -> BTreeSet<usize> {
    let hosts = |fault: &Planted| match &fault.place {
        Place::Host(host) => vec![*host],
        Place::Group(hosts) => hosts.clone(),
        Place::Link(..) => Vec::new(),
    };
    faults.iter().flat_map(hosts).collect()
}

/// A cluster of 4 to 256 hosts, evenly spread over the logarithm of that.
fn simulate(seed: u64, plant: impl FnOnce(usize, &mut Rng) -> Vec<Planted>) -> (Cluster, Evidence) {
    let mut random = Rng::with_seed(seed);
    let hosts = log_uniform(&mut random, 4.0, 257.0) as usize;
    let per_host = if hosts <= 16 { random.usize(1..=2) } else { 1 };
    let noise = if random.bool() {
        Noise::SHAPED
    } else {
        Noise::UNSHAPED
    };
    let is_networked = hosts <= MOST_NETWORKED && random.bool();
    let mut cluster = Cluster::new((hosts, per_host), plant(hosts, &mut random), noise, seed);
    let control = if is_networked {
        Control::Network
    } else {
        Control::Launcher
    };
    let evidence = run(&mut cluster, "", control, &[]);
    (cluster, evidence)
}

fn clusters() -> u64 {
    std::env::var("FARSIDE_TEST_TRIALS").map_or(500, |count| count.parse().unwrap())
}

#[test]
#[ignore = "it needs an optimised build: make test-diagnosis"]
fn many_faulty_clusters_get_their_faults_named_and_no_healthy_host_blamed() {
    let (mut planted, mut named, mut ambiguous, mut wrong) = (0, 0, 0, Vec::new());
    for seed in 0..clusters() {
        let (cluster, evidence) = simulate(seed, plant);
        let (diagnosis, unhealthy) = (evidence.diagnose(), unhealthy(&cluster.faults));
        let layout = &cluster.layout;
        let story = || {
            let texts = Vec::from_iter(diagnosis.findings.iter().take(6).map(|it| &it.text));
            format!(
                "{seed}: {} hosts, {:?}: {texts:#?}",
                layout.hosts(),
                cluster.faults
            )
        };
        for (&pair, row) in &evidence.rows {
            let is_healthy = pair
                .ranks()
                .iter()
                .all(|&it| !unhealthy.contains(&layout.host(it)));
            let is_broken = |it: &Planted| {
                !it.symptom.needs_retest() && it.hits(pair.ranks().map(|it| layout.host(it)))
            };
            assert!(
                !is_healthy || row.has(&Metric::ALL) || cluster.faults.iter().any(is_broken),
                "{pair:?} of {}",
                story()
            );
        }
        for fault in &cluster.faults {
            planted += 1;
            match diagnosis.findings.iter().any(|it| names(it, fault)) {
                true => named += 1,
                false => println!("missed {:?} in {}", fault.place, story()),
            }
        }
        // Links with one end in common may be put down to it, if the finding says that both fit.
        let is_end = |host: &usize| {
            let links = cluster
                .faults
                .iter()
                .filter(|it| matches!(it.place, Place::Link(a, b) if a == *host || b == *host));
            links.count() > 1
        };
        let mut blamed = diagnosis.bad_hosts.clone();
        for finding in diagnosis.findings.iter().filter(|it| it.confirmed) {
            match place_of(finding) {
                Place::Host(host) if is_end(&host) && finding.alternative.is_some() => {
                    ambiguous += 1
                }
                Place::Host(host) => drop(blamed.insert(host)),
                Place::Group(hosts)
                    if finding.alternative.is_some() && hosts.iter().any(is_end) =>
                {
                    ambiguous += 1
                }
                Place::Group(hosts) => blamed.extend(hosts),
                Place::Link(..) => {}
            }
        }
        wrong.extend((!blamed.is_subset(&unhealthy)).then(story));
    }
    println!(
        "{named} of {planted} faults were named; {ambiguous} findings offered two explanations"
    );
    assert!(
        wrong.is_empty(),
        "healthy hosts were blamed:\n{}",
        wrong.join("\n")
    );
    assert!(100 * named >= 95 * planted);
}

#[test]
#[ignore = "it needs an optimised build: make test-diagnosis"]
fn many_healthy_clusters_get_no_confirmed_finding() {
    let (mut pairs, mut retested) = (0, 0);
    for seed in 0..clusters() {
        let (cluster, evidence) = simulate(1 << 32 | seed, |_, _| Vec::new());
        assert!(evidence.rows.values().all(|row| row.has(&Metric::ALL)));
        let findings = evidence.diagnose().findings;
        assert!(
            !findings.iter().any(|it| it.confirmed),
            "{seed}: {findings:#?}"
        );
        pairs += evidence.rows.len();
        retested += cluster.measurements.saturating_sub(3 * evidence.rows.len());
    }
    println!("{pairs} pairs, and {retested} more measurements of suspects");
}

#[track_caller]
fn expect(
    size: (usize, usize),
    faults: &[Planted],
    (flags, noise): (&str, Noise),
    expected: &[&str],
) -> Vec<Finding> {
    let racks = [("rack".to_owned(), vec![2, 3, 4, 5])];
    let groups = &racks[..usize::from(flags.contains("random"))];
    let mut findings = Vec::new();
    for (seed, control) in (0..10).zip([Control::Launcher, Control::Network].into_iter().cycle()) {
        let mut cluster = Cluster::new(size, faults.to_vec(), noise, seed);
        findings = run(&mut cluster, flags, control, groups)
            .diagnose()
            .findings;
        let brief = |it: &Finding| {
            format!(
                "{:?} {} {}",
                place_of(it),
                it.direction.as_deref().unwrap_or("-"),
                it.metric
            )
        };
        assert_eq!(
            Vec::from_iter(findings.iter().map(brief)),
            expected,
            "seed {seed}: {findings:#?}"
        );
        assert!(findings.iter().all(|it| it.confirmed && it.check.is_some()));
    }
    findings
}

const SHAPED: (&str, Noise) = ("", Noise::SHAPED);

fn one_way(place: Place, strength: f64) -> Planted {
    Planted {
        ways: [true, false],
        ..Planted::new(place, BANDWIDTH, strength)
    }
}

#[test]
fn healthy_clusters_of_any_shape_have_no_finding() {
    for size in [(1, 2), (1, 6), (2, 1), (2, 4), (4, 1), (5, 3), (12, 1)] {
        expect(size, &[], ("--pairs stride", Noise::UNSHAPED), &[]);
    }
}

#[test]
fn a_slow_direction_is_one_link_and_explains_its_opposite_and_their_latency() {
    for (size, strength) in [
        ((3, 1), 2.0),
        ((4, 1), 900.0),
        ((12, 1), 1.4),
        ((4, 3), 5.0),
    ] {
        let found = expect(
            size,
            &[one_way(Place::Link(1, 0), strength)],
            SHAPED,
            &["Link(1, 0) - bandwidth"],
        );
        assert_eq!(found[0].alternative, None);
    }
    let found = expect(
        (2, 1),
        &[one_way(Place::Link(1, 0), 3.0)],
        ("--pairs stride", Noise::NONE),
        &["Link(1, 0) - bandwidth"],
    );
    assert!(
        found[0]
            .alternative
            .as_ref()
            .unwrap()
            .contains("h1 or of h0")
    );
}

#[test]
fn a_row_that_agrees_is_a_host_down_to_the_sensitivity() {
    let host = Planted::new(Place::Host(2), BANDWIDTH, 1.0 / 0.72);
    for size in [(3, 1), (4, 1), (4, 2), (9, 1)] {
        expect(
            size,
            std::slice::from_ref(&host),
            SHAPED,
            &["Host(2) both bandwidth"],
        );
        expect(
            size,
            &[one_way(Place::Host(0), 2.0)],
            SHAPED,
            &["Host(0) send bandwidth"],
        );
        expect(
            size,
            std::slice::from_ref(&host),
            ("--sensitivity 35%", Noise::SHAPED),
            &[],
        );
    }
    let slight = Planted::new(Place::Host(2), BANDWIDTH, 1.0 / 0.85);
    expect(
        (9, 1),
        &[slight],
        ("--sensitivity 8%", Noise::SHAPED),
        &["Host(2) both bandwidth"],
    );
}

#[test]
fn each_symptom_behind_an_uplink_is_one_group() {
    for (symptom, strength) in [
        (Symptom::Reach, 1.0),
        (Symptom::Mtu, 1.0),
        (Symptom::Loss, 0.01),
        (BANDWIDTH, 10.0),
        (LATENCY, 5.0),
    ] {
        let fault = Planted::new(Place::Group(vec![0, 3, 5]), symptom, strength);
        expect(
            (8, 1),
            &[fault],
            SHAPED,
            &[&format!("Group([0, 3, 5]) both {}", symptom.name())],
        );
    }
    let half = Planted::new(Place::Group(vec![0, 1]), BANDWIDTH, 10.0);
    let found = expect((4, 1), &[half], SHAPED, &["Group([2, 3]) both bandwidth"]);
    assert!(found[0].alternative.is_some());
}

#[test]
fn a_named_group_is_found_from_few_pairs() {
    let fault = Planted::new(Place::Group(vec![2, 3, 4, 5]), BANDWIDTH, 10.0);
    let found = expect(
        (40, 1),
        &[fault],
        ("--pairs random --pairings 3", Noise::SHAPED),
        &["Group([2, 3, 4, 5]) both bandwidth"],
    );
    assert_eq!(found[0].group.as_deref(), Some("rack"));
}

#[test]
fn a_dead_host_is_named_although_few_pairs_or_none_have_it() {
    for flags in [
        "--pairs bisection",
        "--pairs random --pairings 1",
        "--pairs one",
    ] {
        for (hosts, dead) in [(5, 0), (5, 4), (6, 1), (33, 32)] {
            let fault = Planted::new(Place::Host(dead), Symptom::Reach, 1.0);
            let found = expect(
                (hosts, 1),
                &[fault],
                (flags, Noise::NONE),
                &[&format!("Host({dead}) both reach")],
            );
            assert_eq!(found[0].alternative, None);
        }
    }
}

#[test]
fn links_with_a_common_cause_make_one_finding() {
    let cut = |a, b| Planted::new(Place::Link(a, b), Symptom::Reach, 1.0);
    let found = expect(
        (8, 1),
        &[0, 2, 3, 4, 5].map(|it| cut(1, it)),
        SHAPED,
        &["Host(1) both reach"],
    );
    assert_eq!(found[0].alternative, None);
    let found = expect(
        (16, 1),
        &[0, 2, 3, 4].map(|it| cut(1, it)),
        SHAPED,
        &["Host(1) both reach"],
    );
    assert!(found[0].alternative.is_some());
    let block = Vec::from_iter(
        [1, 2]
            .into_iter()
            .flat_map(|a| [7, 8, 9].map(|b| cut(a, b))),
    );
    let found = expect((12, 1), &block, SHAPED, &["Group([1, 2]) both reach"]);
    assert!(found[0].text.contains("h7, h8, h9"));
    expect(
        (3, 1),
        &[cut(0, 1), cut(0, 2), cut(1, 2)],
        SHAPED,
        &["Group([0, 1, 2]) both reach"],
    );
}

fn cut_off(hosts: impl IntoIterator<Item = usize>, begins_after: usize) -> Vec<Planted> {
    let fault = |host| Planted {
        begins_after,
        ..Planted::new(Place::Host(host), Symptom::Reach, 1.0)
    };
    hosts.into_iter().map(fault).collect()
}

#[test]
fn links_that_fail_during_the_run_are_judged_as_they_are_then() {
    for flags in ["", "--pairs serial", "--pairs random --pairings 3"] {
        for after in 1..40 {
            let diagnose = |faults| {
                let mut cluster = Cluster::new((7, 1), faults, Noise::NONE, 0);
                (
                    run(&mut cluster, flags, Control::Launcher, &[]).diagnose(),
                    cluster.measurements,
                )
            };
            let (switch, measurements) = diagnose(cut_off(0..7, after));
            let [finding] = &switch.findings[..] else {
                panic!("{flags} {after}: {switch:#?}");
            };
            assert!(finding.text.starts_with("Every link is down") && switch.bad_hosts.is_empty());
            // Each measurement on a dead link costs a peer timeout, unless they overlap.
            assert!(measurements <= after + 6, "{flags} {after}: {measurements}");
            if after < 20 {
                let (host, _) = diagnose(cut_off([3], after));
                assert_eq!(
                    (host.findings.len(), Vec::from_iter(host.bad_hosts)),
                    (1, vec![3])
                );
            }
        }
    }
}

#[test]
fn the_only_rack_that_works_is_not_blamed_and_dead_hosts_are_treated_alike() {
    let racks = [("r1".into(), vec![0, 1]), ("r2".into(), vec![2, 3, 4])];
    for groups in [&racks[..], &[]] {
        let mut cluster = Cluster::new((5, 1), cut_off(2..5, 0), Noise::NONE, 0);
        let diagnosis = run(&mut cluster, "", Control::Launcher, groups).diagnose();
        let names = Vec::from_iter(diagnosis.findings.iter().map(|it| it.group.as_deref()));
        assert_eq!(names, [groups.last().map(|_| "r2"); 3]);
        assert_eq!(Vec::from_iter(diagnosis.bad_hosts), [2, 3, 4]);
    }
}

#[test]
fn stalls_are_pointed_out_and_condemn_nothing() {
    for (seconds, places) in [(1.0, vec![]), (3.0, vec![Place::Host(2)])] {
        let fault = Planted::new(Place::Host(2), Symptom::Stall, seconds);
        let mut cluster = Cluster::new((5, 1), vec![fault], Noise::NONE, 0);
        let diagnosis = run(&mut cluster, "", Control::Launcher, &[]).diagnose();
        assert_eq!(
            Vec::from_iter(diagnosis.findings.iter().map(place_of)),
            places
        );
        assert!(
            diagnosis.bad_hosts.is_empty() && !diagnosis.findings.iter().any(|it| it.confirmed)
        );
    }
}

#[test]
fn a_busy_processor_is_named_and_condemns_nothing() {
    for seed in 0..20 {
        let mut cluster = Cluster::new(
            (6, 1),
            vec![one_way(Place::Link(0, 1), 10.0)],
            Noise::SHAPED,
            seed,
        );
        cluster.busy = vec![4];
        let diagnosis = run(&mut cluster, "", Control::Launcher, &[]).diagnose();
        let [link, busy] = &diagnosis.findings[..] else {
            panic!("{seed}: {diagnosis:#?}");
        };
        assert!(link.confirmed && place_of(link) == Place::Link(0, 1));
        assert!(
            !busy.confirmed
                && busy
                    .text
                    .starts_with("Host h4 (rank 4) waited for a busy CPU")
        );
        assert!(diagnosis.bad_hosts.is_empty());
    }
}

#[test]
fn a_busy_processor_does_not_hide_a_far_slower_link_of_its_host() {
    for seed in 0..60 {
        let fault = one_way(Place::Link(1, 2), 50.0);
        let hosts = 4 + seed as usize % 3;
        let mut cluster = Cluster::new((hosts, 1), vec![fault], Noise::SHAPED, seed);
        (cluster.busy, cluster.waits) = (vec![1 + seed as usize % 2], 0.2..0.3);
        let diagnosis = run(&mut cluster, "", Control::Launcher, &[]).diagnose();
        let confirmed = diagnosis.findings.iter().filter(|it| it.confirmed);
        let places = Vec::from_iter(confirmed.map(place_of));
        assert_eq!(places, [Place::Link(1, 2)], "{seed}: {diagnosis:#?}");
    }
}

#[test]
fn a_later_coordinator_measures_only_what_is_left() {
    let dies = Planted {
        dies_after: Some(200),
        ..Planted::new(Place::Host(0), Symptom::Reach, 1.0)
    };
    let mut cluster = Cluster::new((10, 1), vec![dies], Noise::NONE, 0);
    let evidence = run(&mut cluster, "", Control::Network, &[]);
    assert_eq!(Vec::from_iter(evidence.diagnose().bad_hosts), [0]);
    assert!(
        cluster.measurements < 3 * 90 + 15,
        "{}",
        cluster.measurements
    );
}
