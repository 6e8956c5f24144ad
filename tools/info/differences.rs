//! How the hosts of a job differ, a sentence for each way.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use farside::network::{Host, Interface, InterfaceKind};
use harness::units::format_size;

/// How many hosts or values a sentence names before it counts the rest.
const NAMED: usize = 8;

pub fn between(hosts: &[Host]) -> Vec<String> {
    let hosts = &told_apart(hosts);
    let mut sentences = Vec::new();
    sentences.extend(varying(hosts, "libfabric", |host| {
        host.survey
            .libfabric
            .clone()
            .unwrap_or("missing".to_owned())
    }));
    sentences.extend(varying(hosts, "`ulimit -l`", locked_memory));

    // A host without libfabric would otherwise be named again for everything that it lacks.
    let mut working = hosts.to_vec();
    working.retain(|host| host.survey.libfabric.is_some());

    let providers: BTreeSet<_> = working
        .iter()
        .flat_map(|host| host.survey.providers())
        .collect();
    for provider in providers {
        sentences.extend(varying(&working, &format!("provider {provider}"), |host| {
            let present = host.survey.providers().contains(&provider);
            if present { "present" } else { "missing" }.to_owned()
        }));
    }

    sentences.extend(by_name(&working));
    sentences.extend(by_subnet(&working));
    sentences
}

/// Those of a host's interfaces that may lead to other hosts.
fn outward(host: &Host) -> impl Iterator<Item = &Interface> {
    let interfaces = host.survey.interfaces.iter();
    interfaces.filter(|interface| interface.kind <= InterfaceKind::Tunnel)
}

/// Compares the interfaces that have the same name.
fn by_name(hosts: &[Host]) -> Vec<String> {
    let mut kinds = BTreeMap::new();
    for interface in hosts.iter().flat_map(outward) {
        let kind = kinds.entry(&interface.name).or_insert(interface.kind);
        *kind = interface.kind.min(*kind);
    }
    let mut sentences = Vec::new();
    for (name, kind) in kinds {
        let is_it = |interface: &Interface| interface.name == *name;
        // A tunnel on some hosts is no fault.
        let absent = (kind == InterfaceKind::Network).then(|| "missing".to_owned());
        sentences.extend(varying(hosts, &format!("interface {name}"), |host| {
            let mut interfaces = host.survey.interfaces.iter();
            interfaces.find(|it| is_it(it)).map(link).or(absent.clone())
        }));
        let aspects: [(_, Aspect); 3] = [("MTU", mtu), ("subnet", subnet), ("adapter", adapter)];
        for (title, aspect) in aspects {
            let subject = format!("the {title} of {name}");
            sentences.extend(varying(hosts, &subject, |host| all(host, is_it, aspect)));
        }
    }
    sentences
}

/// Compares the interfaces that share a subnet, where their names would hide that.
fn by_subnet(hosts: &[Host]) -> Vec<String> {
    let mut names: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for interface in hosts.iter().flat_map(outward) {
        if let Some(subnet) = subnet(interface) {
            names.entry(subnet).or_default().insert(&interface.name);
        }
    }
    let mut sentences = Vec::new();
    for (shared, _) in names.iter().filter(|(_, names)| names.len() > 1) {
        let is_it = |interface: &Interface| subnet(interface).as_ref() == Some(shared);
        let aspects: [(_, Aspect); 2] = [("link to", |it| Some(link(it))), ("MTU for", mtu)];
        for (title, aspect) in aspects {
            let subject = format!("the {title} {shared}");
            sentences.extend(varying(hosts, &subject, |host| all(host, is_it, aspect)));
        }
    }
    sentences
}

/// One fact about an interface, if it is known.
type Aspect = fn(&Interface) -> Option<String>;

/// An aspect of some of a host's interfaces: a device has an entry for each address and adapter.
fn all(host: &Host, is_wanted: impl Fn(&Interface) -> bool, aspect: Aspect) -> Option<String> {
    let wanted = outward(host).filter(|it| is_wanted(it));
    let values: BTreeSet<_> = wanted.filter_map(aspect).collect();
    (!values.is_empty()).then(|| Vec::from_iter(values).join(" and "))
}

fn mtu(interface: &Interface) -> Option<String> {
    interface.mtu.map(|mtu| mtu.to_string())
}

fn adapter(interface: &Interface) -> Option<String> {
    Some(interface.adapter.clone().unwrap_or("none".into()))
}

/// None for an address that is alone in its subnet, as some clouds give them.
fn subnet(interface: &Interface) -> Option<String> {
    let prefix = interface.prefix?;
    let first: IpAddr = match interface.address? {
        IpAddr::V4(it) => Ipv4Addr::from(it.to_bits() & !u32::MAX.checked_shr(prefix)?).into(),
        IpAddr::V6(it) => Ipv6Addr::from(it.to_bits() & !u128::MAX.checked_shr(prefix)?).into(),
    };
    Some(format!("{first}/{prefix}"))
}

/// Adds a rank to the name of a host whose ranks see different things.
fn told_apart(hosts: &[Host]) -> Vec<Host> {
    let mut hosts = hosts.to_vec();
    for views in hosts.chunk_by_mut(|a, b| a.name == b.name) {
        if views.len() > 1 {
            views
                .iter_mut()
                .for_each(|view| view.name += &format!(" (rank {})", view.ranks[0]));
        }
    }
    hosts
}

/// How much a rank may pin there.
pub fn locked_memory(host: &Host) -> String {
    let limit = host.survey.locked_memory_limit;
    limit.map_or("unlimited".into(), |bytes| format_size(bytes as usize))
}

/// The state of an interface's link.
pub fn link(interface: &Interface) -> String {
    match (interface.carrier, interface.megabits) {
        (false, _) => "without carrier".into(),
        (true, None) => "up".into(),
        (true, Some(megabits)) => format!("up at {megabits} Mbit/s"),
    }
}

/// Says which hosts have which value, the rarest first. None if all that have one have the same.
fn varying<V: Into<Option<String>>>(
    hosts: &[Host],
    subject: &str,
    value: impl Fn(&Host) -> V,
) -> Option<String> {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for host in hosts {
        let Some(value) = value(host).into() else {
            continue;
        };
        match groups.iter_mut().find(|(known, _)| *known == value) {
            Some((_, names)) => names.push(&host.name),
            None => groups.push((value, vec![&host.name])),
        }
    }
    groups.sort_by_key(|(_, names)| names.len());
    let mut clauses: Vec<_> = groups
        .iter()
        .take(NAMED)
        .map(|(value, names)| format!("{value} on {}", few(names)))
        .collect();
    clauses.extend((groups.len() > NAMED).then(|| "otherwise on the rest".into()));
    (clauses.len() > 1).then(|| format!("{subject} is {}", clauses.join("; ")))
}

pub fn few(names: &[&str]) -> String {
    match names.len() {
        ..=NAMED => names.join(", "),
        count => format!("{} and {} more", names[..NAMED].join(", "), count - NAMED),
    }
}
