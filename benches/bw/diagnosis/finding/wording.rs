//! The words of findings.

use harness::{metric::Metric, table::printable};

use crate::{
    diagnosis::{
        Symptom,
        blame::{Direction, Site},
    },
    row::{Layout, Pair},
};

/// How many hosts a sentence names. The finding's `hosts` has them all.
const NAMED: usize = 8;

pub fn direction(direction: Direction) -> &'static str {
    match direction {
        Direction::Send => "send",
        Direction::Receive => "receive",
        Direction::Both => "both",
    }
}

/// Of a host in this direction, or without one of a link or path.
pub fn ailment(symptom: Symptom, direction: Option<Direction>) -> &'static str {
    match (symptom, direction) {
        (Symptom::Reach, None) => "is down",
        (Symptom::Reach, Some(_)) => "cannot be reached",
        (Symptom::Mtu, _) => "loses large messages",
        (Symptom::Data, None) => "delivered wrong data",
        (Symptom::Data, Some(Direction::Send)) => "sent wrong data",
        (Symptom::Data, Some(Direction::Receive)) => "received wrong data",
        (Symptom::Data, Some(Direction::Both)) => "sent and received wrong data",
        (Symptom::Loss, _) => "loses packets",
        (Symptom::Stall, _) => "stalls at times",
        (Symptom::Slow(Metric::Latency), _) => "has high latency",
        (Symptom::Slow(Metric::Bandwidth), None) => "is slow",
        (Symptom::Slow(Metric::Bandwidth), Some(Direction::Send)) => "sends slowly",
        (Symptom::Slow(Metric::Bandwidth), Some(Direction::Receive)) => "receives slowly",
        (Symptom::Slow(Metric::Bandwidth), Some(Direction::Both)) => "sends and receives slowly",
    }
}

/// What to check next.
pub fn advice(symptom: Symptom, site: &Site) -> &'static str {
    use Symptom::{Data, Loss, Mtu, Reach, Slow, Stall};
    match (symptom, site) {
        (Reach, Site::Network) => {
            "Check the switch, the hosts' firewalls, and that --iface names the right network."
        }
        (Reach, Site::Group { .. }) => {
            "Check the uplink of their switch, its VLANs, and the routes between the two sides."
        }
        (Reach, Site::Node { .. }) => {
            "Check its cable, its switch port and VLAN, its routes and its firewall."
        }
        (Reach, Site::Link(..)) => {
            "Check the firewalls and routes of both hosts, and the switches between them."
        }
        (Mtu, Site::Node { .. }) => {
            "Give its switch port the MTU of its interface. ping -M do -s SIZE shows what passes."
        }
        (Mtu, _) => {
            "Give every switch port on that path the MTU of the hosts. ping -M do -s SIZE shows what passes."
        }
        (Data, Site::Node { .. }) => {
            "Check its adapter's firmware and checksum offload, and its memory."
        }
        (Data, _) => {
            "Check the adapters' checksum offload, and the switches and cables on that path."
        }
        (Loss, Site::Node { .. }) => {
            "Check the error and drop counters of its adapter and switch port, then its cable and optics."
        }
        (Loss, _) => {
            "Check the error and drop counters of the switch ports on that path, then their cables and optics."
        }
        (Stall, _) => {
            "Check the switches' logs for ports that go down and up, and the hosts for pauses."
        }
        (Slow(Metric::Latency), Site::Node { .. }) => {
            "Check its power saving and interrupt coalescing, and what else uses its port."
        }
        (Slow(Metric::Latency), _) => "Check the route, and the queues of the switches on it.",
        (Slow(_), Site::Node { .. }) => {
            "Check the speed of its link, its adapter's PCIe width and NUMA node, and its cable."
        }
        (Slow(_), Site::Link(..)) => {
            "Check the links between the switches on that path, and for traffic shaping on either host."
        }
        (Slow(_), _) => {
            "Check the speed of the uplink of their switch, and that all its links are up."
        }
    }
}

pub fn list(names: &[String]) -> String {
    let shown = printable(&names[..names.len().min(NAMED)].join(", "));
    match names.len().checked_sub(NAMED) {
        None | Some(0) => shown,
        Some(more) => format!("{shown} and {more} more"),
    }
}

pub fn from_to(pair: Pair, layout: &Layout) -> String {
    format!(
        "from {} to {}",
        layout.describe(pair.src),
        layout.describe(pair.dst)
    )
}

/// Ranks of one host, at the start of a sentence.
pub fn name_ranks(ranks: &[usize], layout: &Layout) -> String {
    let host = printable(layout.name(ranks[0]));
    let whole_host = layout.ranks_on(layout.host(ranks[0])) == ranks;
    match ranks {
        [rank] if whole_host => format!("Host {host} (rank {rank})"),
        _ if whole_host => format!("Host {host} ({} ranks)", ranks.len()),
        [rank] => format!("Rank {rank} on {host}"),
        _ => format!(
            "Ranks {} on {host}",
            list(&Vec::from_iter(ranks.iter().map(usize::to_string)))
        ),
    }
}
