//! How the hosts of a job differ, a sentence for each way.

use std::collections::BTreeSet;

use farside::network::{Host, Interface, InterfaceKind};
use harness::units::format_size;

/// How many hosts a sentence names before it counts the rest.
const NAMED: usize = 8;

pub fn between(hosts: &[Host]) -> Vec<String> {
    let hosts = &told_apart(hosts);
    let mut sentences = Vec::new();
    sentences.extend(varying(hosts, "libfabric", |host| {
        host.survey.libfabric.clone().unwrap_or("missing".into())
    }));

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
            if present { "present" } else { "missing" }.into()
        }));
    }

    let interfaces = working.iter().flat_map(|host| &host.survey.interfaces);
    let networks = interfaces.filter(|interface| interface.kind == InterfaceKind::Network);
    let names: BTreeSet<_> = networks.map(|interface| interface.name.as_str()).collect();
    for name in names {
        let subject = format!("interface {name}");
        sentences.extend(varying(&working, &subject, |host| {
            let mut interfaces = host.survey.interfaces.iter();
            interfaces
                .find(|interface| interface.name == name)
                .map_or("missing".into(), link)
        }));
    }
    sentences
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

/// Says which hosts have which value, the rarest first. None if all have the same.
fn varying(hosts: &[Host], subject: &str, value: impl Fn(&Host) -> String) -> Option<String> {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for host in hosts {
        let value = value(host);
        match groups.iter_mut().find(|(known, _)| *known == value) {
            Some((_, names)) => names.push(&host.name),
            None => groups.push((value, vec![&host.name])),
        }
    }
    groups.sort_by_key(|(_, names)| names.len());
    let clauses: Vec<_> = groups
        .iter()
        .map(|(value, names)| format!("{value} on {}", few(names)))
        .collect();
    (clauses.len() > 1).then(|| format!("{subject} is {}", clauses.join("; ")))
}

pub fn few(names: &[&str]) -> String {
    match names.len() {
        ..=NAMED => names.join(", "),
        count => format!("{} and {} more", names[..NAMED].join(", "), count - NAMED),
    }
}
