//! The choice of provider and interfaces, on made-up surveys. Nothing here touches a network.

use super::*;
use crate::setup::survey::Interface;
use InterfaceKind::{Container, LinkLocal, Loopback, Network, Tunnel};
use JobExtent::{OneHost, SeveralHosts};

const TCP: [&str; 3] = ["tcp;ofi_rxm", "net", "sockets"];

/// From text such as "eth0 10.0.0.1/24", or a bare name for an adapter.
fn interface(text: &str, kind: InterfaceKind, providers: &[&str]) -> Interface {
    let (name, subnet) = text.split_once(' ').unwrap_or((text, ""));
    let subnet = subnet.split_once('/');
    Interface {
        name: name.into(),
        adapter: None,
        address: subnet.map(|(address, _)| address.parse().unwrap()),
        prefix: subnet.map(|(_, prefix)| prefix.parse().unwrap()),
        kind,
        carrier: true,
        megabits: None,
        mtu: None,
        providers: providers.iter().map(ToString::to_string).collect(),
    }
}

fn tcp(text: &str, kind: InterfaceKind) -> Interface {
    interface(text, kind, &TCP)
}

fn rank(host: &str, mut interfaces: Vec<Interface>) -> RankOffer {
    interfaces.extend([tcp("lo ::1/128", Loopback), tcp("lo 127.0.0.1/8", Loopback)]);
    let survey = Survey {
        libfabric: Some("1.17".into()),
        interfaces,
        ..Survey::default()
    };
    RankOffer {
        host: host.into(),
        distances: vec![0; survey.interfaces.len()],
        survey,
        interface: None,
        may_fall_back: true,
    }
}

/// Hosts h1 and h2, each with the interfaces made from its number.
fn two_hosts(interfaces: impl Fn(u32) -> Vec<Interface>) -> [RankOffer; 2] {
    [1, 2].map(|n| rank(&format!("h{n}"), interfaces(n)))
}

fn ethernet(n: u32) -> Interface {
    tcp(&format!("eth0 10.0.0.{n}/24"), Network)
}

fn asking(mut rank: RankOffer, iface: &str) -> RankOffer {
    rank.interface = Selector::parse_list(iface).unwrap().pop();
    rank
}

/// The provider, then each rank's interface in the best assignment.
fn chosen(ranks: &[RankOffer], wanted: Option<&str>, extent: JobExtent) -> String {
    let plan = plan(ranks, wanted, extent).unwrap();
    let picks = ranks.iter().zip(&plan.assignments[0].picks);
    let picks: Vec<_> = picks
        .map(|(rank, &pick)| rank.survey.interfaces[pick].to_string())
        .collect();
    format!("{}: {}", plan.provider, picks.join(", "))
}

#[track_caller]
fn assert_refused(ranks: &[RankOffer], wanted: Option<&str>, extent: JobExtent, phrases: &[&str]) {
    let error = plan(ranks, wanted, extent).unwrap_err().to_string();
    assert!(
        phrases.iter().all(|phrase| error.contains(phrase)),
        "{error}"
    );
}

#[test]
fn one_host_stays_on_loopback_unless_told_otherwise() {
    let host = rank("a", vec![ethernet(1), interface("cxi0", Network, &["cxi"])]);
    let alone = [host.clone()];
    assert_eq!(chosen(&alone, None, OneHost), "net: lo 127.0.0.1/8");
    assert_eq!(chosen(&alone, Some("tcp"), OneHost), "net: lo 127.0.0.1/8");
    assert_eq!(
        chosen(&alone, Some("tcp;ofi_rxm"), OneHost),
        "tcp;ofi_rxm: lo 127.0.0.1/8"
    );
    assert_eq!(chosen(&alone, Some("cxi"), OneHost), "cxi: cxi0");
    assert_eq!(
        chosen(&[asking(host.clone(), "::1")], None, OneHost),
        "net: lo ::1/128"
    );
    assert_eq!(
        chosen(&[asking(host, "eth0")], None, OneHost),
        "net: eth0 10.0.0.1/24"
    );
}

#[test]
fn bridges_tunnels_and_dead_links_lose_to_the_real_network() {
    let hosts = two_hosts(|n| {
        vec![
            tcp("bridge0 172.17.0.1/16", Network),
            tcp(&format!("docker1 172.18.0.{n}/16"), Container),
            tcp(&format!("wg0 10.8.0.{n}/24"), Tunnel),
            Interface {
                carrier: n == 1,
                ..tcp(&format!("eth9 10.9.0.{n}/24"), Network)
            },
            tcp(&format!("eth0 fe80::{n}/64"), LinkLocal),
            tcp(&format!("eth0 fd00::{n}/64"), Network),
            ethernet(n),
        ]
    });
    assert_eq!(
        chosen(&hosts, None, SeveralHosts),
        "net: eth0 10.0.0.1/24, eth0 10.0.0.2/24"
    );
}

#[test]
fn the_fastest_shared_subnet_wins_whatever_its_names() {
    let hosts = two_hosts(|n| {
        let at = |megabits, text: String| Interface {
            megabits: Some(megabits),
            ..tcp(&text, Network)
        };
        vec![
            at(1000, format!("eth0 10.0.0.{n}/24")),
            at(400_000, format!("store 10.7.{n}.1/24")),
            at(100_000, format!("ens{n} 10.5.0.{n}/16")),
        ]
    });
    assert_eq!(
        chosen(&hosts, None, SeveralHosts),
        "net: ens1 10.5.0.1/16, ens2 10.5.0.2/16"
    );
}

#[test]
fn routed_subnets_come_before_a_shared_tunnel_which_stays_in_reserve() {
    let hosts = two_hosts(|n| {
        vec![
            tcp(&format!("wg0 10.8.0.{n}/24"), Tunnel),
            tcp(&format!("eth0 10.0.{n}.1/24"), Network),
        ]
    });
    let assignments = plan(&hosts, None, SeveralHosts).unwrap().assignments;
    let picks: Vec<_> = assignments
        .into_iter()
        .map(|assignment| assignment.picks)
        .collect();
    assert_eq!(picks, [[1, 1], [0, 0]]);
}

#[test]
fn an_interface_is_named_by_device_adapter_or_subnet() {
    let hosts = two_hosts(|n| {
        let verbs = interface(&format!("ib0 10.3.0.{n}/16"), Network, &["verbs;ofi_rxm"]);
        vec![
            ethernet(n),
            Interface {
                adapter: Some("mlx5_0".into()),
                ..verbs
            },
        ]
    });
    let with = |iface| {
        chosen(
            &hosts.clone().map(|host| asking(host, iface)),
            None,
            SeveralHosts,
        )
    };
    for iface in ["ib0", "mlx5_0", "10.3.9.9/16", "0.0.0.0/0"] {
        assert_eq!(
            with(iface),
            "verbs;ofi_rxm: ib0 10.3.0.1/16, ib0 10.3.0.2/16"
        );
    }
    assert_eq!(with("eth0"), "net: eth0 10.0.0.1/24, eth0 10.0.0.2/24");
}

#[test]
fn adapters_are_dealt_to_a_hosts_ranks() {
    let adapters = || {
        ["cxi0", "cxi1"]
            .map(|name| interface(name, Network, &["cxi"]))
            .to_vec()
    };
    let ranks = ["a", "b", "a", "a", "b"].map(|host| rank(host, adapters()));
    assert_eq!(
        chosen(&ranks, None, SeveralHosts),
        "cxi: cxi0, cxi0, cxi1, cxi0, cxi1"
    );
}

#[test]
fn hosts_that_lack_the_best_provider_are_named() {
    let mut hosts = two_hosts(|n| vec![ethernet(n)]);
    hosts[0]
        .survey
        .interfaces
        .push(interface("rdmap0", Network, &["efa"]));
    let notices = plan(&hosts, None, SeveralHosts).unwrap().notices;
    assert_eq!(
        notices,
        ["provider efa is missing on h2, so the job uses net"]
    );
    assert_refused(&hosts, Some("efa"), SeveralHosts, &["efa is missing on h2"]);
}

#[test]
fn tcp_falls_back_to_rxm_with_a_notice() {
    let mut alone = [rank("a", Vec::new())];
    alone[0]
        .survey
        .interfaces
        .iter_mut()
        .for_each(|interface| interface.providers.truncate(1));
    for (wanted, notices) in [(None, 1), (Some("tcp"), 1), (Some("tcp;ofi_rxm"), 0)] {
        let plan = plan(&alone, wanted, OneHost).unwrap();
        assert_eq!(
            (plan.provider.as_str(), plan.notices.len()),
            ("tcp;ofi_rxm", notices)
        );
    }
}

#[test]
fn a_refusal_says_what_exists() {
    let hosts = two_hosts(|n| vec![ethernet(n)]);
    let with = |iface| hosts.clone().map(|host| asking(host, iface));
    assert_refused(
        &hosts,
        Some("verbs"),
        SeveralHosts,
        &["no provider verbs", "net, tcp;ofi_rxm, sockets"],
    );
    assert_refused(
        &with("eth7"),
        None,
        SeveralHosts,
        &["h1 has no interface eth7", "eth0 10.0.0.1/24"],
    );
    assert_refused(
        &with("lo"),
        None,
        SeveralHosts,
        &["cannot reach h1", "(loopback)"],
    );
    assert_refused(
        &two_hosts(|_| vec![ethernet(1)]),
        None,
        SeveralHosts,
        &["the same address"],
    );

    let families = [
        rank("a", vec![ethernet(1)]),
        rank("b", vec![tcp("eth0 fd00::2/64", Network)]),
    ];
    assert_refused(
        &families,
        None,
        SeveralHosts,
        &["neither IPv4 nor IPv6", "b has eth0 fd00::2/64"],
    );

    let mut broken = hosts.clone();
    broken[1].survey = Survey {
        problem: Some("cannot load libfabric".into()),
        ..Survey::default()
    };
    assert_refused(
        &broken,
        None,
        SeveralHosts,
        &["on h2: cannot load libfabric"],
    );
}

/// Eight ranks on each of two hosts, two on each node, with these adapters and their subnets.
fn adapters_taken(provider: &str, adapters: &[(&str, &str, Option<u32>)]) -> String {
    let places: Vec<_> = (adapters.iter())
        .map(|(name, node, _)| (format!("infiniband/{name}"), *node))
        .collect();
    let places: Vec<_> = places
        .iter()
        .map(|(name, node)| (&**name, *node, ""))
        .collect();
    let sysfs = crate::os::numa::tests::made_up_sysfs(&places);
    let offer = |n: usize| {
        let describe = |(nth, (name, _, subnet)): (usize, &(&str, &str, Option<u32>))| {
            let address = subnet.map(|it| format!(" 10.{it}.{nth}.{}/16", 1 + n / 8));
            interface(
                &format!("{name}{}", address.unwrap_or_default()),
                Network,
                &[provider],
            )
        };
        let mut offer = rank(
            &format!("h{}", n / 8),
            adapters.iter().enumerate().map(describe).collect(),
        );
        let cores = [2 * (n % 8), 2 * (n % 8) + 1];
        offer.distances = (offer.survey.interfaces.iter())
            .map(|it| it.distance(sysfs.path(), &cores))
            .collect();
        offer
    };
    let ranks: Vec<_> = (0..16).map(offer).collect();
    let picks = plan(&ranks, None, SeveralHosts)
        .unwrap()
        .assignments
        .remove(0)
        .picks;
    assert_eq!(picks[..8], picks[8..]);
    picks[..8].iter().map(|&it| adapters[it].0).collect()
}

#[test]
fn ranks_take_the_nearest_adapter_and_spread_over_equally_near_ones() {
    const VERBS: &str = "verbs;ofi_rxm";
    let one_a_socket = [("a", "4", Some(1)), ("b", "0", Some(1))];
    assert_eq!(adapters_taken(VERBS, &one_a_socket), "bbbbaaaa");
    let two_on_one_node = [("a", "0", None), ("b", "0", None), ("c", "5", None)];
    assert_eq!(adapters_taken("cxi", &two_on_one_node), "ababcccc");
    let unplaced = [("a", "-1", None), ("b", "-1", None), ("c", "-1", None)];
    assert_eq!(adapters_taken("efa", &unplaced), "abcabcab");
    // Separate subnets may be separate fabrics, and TCP goes by its routes.
    let two_rails = [("a", "0", Some(1)), ("b", "4", Some(2))];
    assert_eq!(adapters_taken(VERBS, &two_rails), "aaaaaaaa");
    assert_eq!(adapters_taken("tcp", &one_a_socket), "aaaaaaaa");
}

#[test]
fn only_an_adapter_that_no_rank_insists_on_has_a_fallback() {
    let with_roce = |n| {
        let mut roce = interface(&format!("eth0 10.0.0.{n}/24"), Network, &["verbs;ofi_rxm"]);
        roce.adapter = Some("mlx5_0".into());
        vec![roce, ethernet(n)]
    };
    let second = |ranks: &[RankOffer]| {
        let first = plan(ranks, None, SeveralHosts).unwrap();
        fallback(ranks, &first, SeveralHosts).map(|it| it.provider)
    };
    assert_eq!(second(&two_hosts(with_roce)).as_deref(), Some("net"));
    assert_eq!(
        second(&two_hosts(with_roce).map(|it| asking(it, "eth0"))).as_deref(),
        Some("net")
    );
    assert_eq!(
        second(&two_hosts(with_roce).map(|it| asking(it, "mlx5_0"))),
        None
    );
    assert_eq!(second(&two_hosts(|n| vec![ethernet(n)])), None);
    let mut one_insists = two_hosts(with_roce);
    one_insists[1].may_fall_back = false;
    assert_eq!(second(&one_insists), None);
}

#[test]
fn a_job_that_allows_it_leaves_out_the_ranks_without_a_network() {
    let management = |n| Interface {
        megabits: Some(1000),
        ..tcp(&format!("eth1 10.9.0.{n}/24"), Network)
    };
    let fast = |n| Interface {
        megabits: Some(25_000),
        ..ethernet(n)
    };
    let unplugged = |n| Interface {
        carrier: false,
        ..fast(n)
    };
    let adapter = |n| interface(&format!("ib0 10.5.0.{n}/24"), Network, &["verbs;ofi_rxm"]);
    let routed = |n| tcp(&format!("eth0 10.1.0.{n}/24"), Network);
    let outcome = |usual: &dyn Fn(u32) -> Vec<Interface>, odd: Vec<Interface>, hosts: u32| {
        let others = (2..=hosts).map(|n| rank(&format!("h{n}"), usual(n)));
        let ranks = Vec::from_iter([rank("h1", odd)].into_iter().chain(others));
        let plan = plan_around_faults(&ranks, None, SeveralHosts).unwrap();
        let picked = &ranks[1].survey.interfaces[plan.assignments[0].picks[1]];
        (picked.name.clone(), Vec::from_iter(plan.offline))
    };
    let left_out = |(name, offline): (String, Vec<(usize, String)>), on: &str, cause: &str| {
        assert!(name == on && offline.len() == 1, "{name} {offline:?}");
        assert!(
            offline[0].0 == 0 && offline[0].1.contains(cause),
            "{offline:?}"
        );
    };
    for hosts in [2, 4] {
        let one = |n| vec![fast(n)];
        left_out(
            outcome(&one, vec![unplugged(1)], hosts),
            "eth0",
            "no carrier",
        );
        left_out(outcome(&one, vec![], hosts), "eth0", "loopback");
    }
    let two = |n| vec![fast(n), management(n)];
    left_out(
        outcome(&two, vec![management(1)], 4),
        "eth0",
        "like the eth0",
    );
    let rdma = |n| vec![fast(n), adapter(n)];
    left_out(outcome(&rdma, vec![fast(1)], 4), "ib0", "provider verbs");

    let whole = ("eth0".to_owned(), vec![]);
    assert_eq!(outcome(&two, vec![fast(1)], 4), whole);
    assert_eq!(outcome(&|n| vec![ethernet(n)], vec![routed(1)], 4), whole);
    assert_eq!(outcome(&|n| vec![fast(n)], rdma(1), 4), whole);
    assert_eq!(outcome(&rdma, vec![fast(1)], 2), whole);
}
