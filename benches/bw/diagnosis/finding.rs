//! A finding, as data and as a sentence.

use harness::{
    metric::Metric,
    schema::bw::{Fault, Finding},
    stats::median,
    table::printable,
};

use super::OutlierGroup;
use super::blame::{Direction, FaultSite, HostOrRank};
use crate::row::{Layout, Pair, Rows};

pub(super) fn slow(group: OutlierGroup, confirmed: bool, rows: &Rows, layout: &Layout) -> Finding {
    let OutlierGroup { site, pairs, norm } = group;
    let (metric, worst) = (norm.metric, pairs[0]);
    let (subject, claim) = match site {
        FaultSite::Link(..) => {
            let ailment = match metric {
                Metric::Bandwidth => "is slow",
                Metric::Latency => "has high latency",
            };
            let claim = format!("The link {} {ailment}", from_to(worst, layout));
            (on_link("link", worst, layout), claim)
        }
        FaultSite::Node(owner, direction) => {
            let ranks = match owner {
                HostOrRank::Host(host) => layout.ranks_on(host),
                HostOrRank::Rank(rank) => vec![rank],
            };
            let ailment = match (metric, direction) {
                (Metric::Latency, _) => "has high latency",
                (_, Direction::Send) => "sends slowly",
                (_, Direction::Receive) => "receives slowly",
                (_, Direction::Both) => "sends and receives slowly",
            };
            let claim = format!("{} {ailment}", name_ranks(&ranks, layout));
            (on_node(ranks, direction, layout), claim)
        }
    };
    let values: Vec<f64> = pairs
        .iter()
        .filter_map(|pair| rows[pair].figure(metric))
        .collect();
    let text = format!(
        "{claim}: {}{}, where {} is typical {}.{}",
        metric.show(median(&values).unwrap_or(f64::NAN)),
        over(&pairs),
        metric.show(norm.typical),
        if layout.crosses_hosts(worst) {
            "between hosts"
        } else {
            "within a host"
        },
        if confirmed {
            ""
        } else {
            " It was not measured again alone."
        },
    );
    Finding {
        metric: metric.name().into(),
        confirmed,
        text,
        pairs: pairs.len(),
        ..subject
    }
}

/// `pairs` share a link and a kind of fault.
pub(super) fn fault(pairs: Vec<Pair>, fault: &Fault, layout: &Layout) -> Finding {
    let link = from_to(pairs[0], layout);
    let (kind, metric, claim, cause) = match fault {
        Fault::Unreachable(cause) => ("unreachable", "reach", "is down", cause),
        Fault::Mtu(cause) => ("link", "mtu", "loses large messages", cause),
        Fault::Corrupt(cause) => ("link", "data", "delivered wrong data", cause),
    };
    let text = format!(
        "The link {link} {claim}{}: {}.",
        over(&pairs),
        printable(cause)
    );
    Finding {
        metric: metric.into(),
        confirmed: true,
        text,
        pairs: pairs.len(),
        ..on_link(kind, pairs[0], layout)
    }
}

/// `ranks` share a host, and `cause` is why the first of them was given up.
pub(super) fn dead(ranks: Vec<usize>, cause: &str, pairs: Vec<Pair>, layout: &Layout) -> Finding {
    let text = format!(
        "{} dropped out of the run: {}.",
        name_ranks(&ranks, layout),
        printable(cause)
    );
    Finding {
        metric: "reach".into(),
        confirmed: true,
        text,
        pairs: pairs.len(),
        ..on_node(ranks, Direction::Both, layout)
    }
}

fn on_link(kind: &str, worst: Pair, layout: &Layout) -> Finding {
    Finding {
        kind: kind.into(),
        src: Some(worst.src as u32),
        dst: Some(worst.dst as u32),
        src_host: Some(layout.name(worst.src).into()),
        dst_host: Some(layout.name(worst.dst).into()),
        ..Finding::default()
    }
}

fn on_node(ranks: Vec<usize>, direction: Direction, layout: &Layout) -> Finding {
    let direction = match direction {
        Direction::Send => "send",
        Direction::Receive => "receive",
        Direction::Both => "both",
    };
    Finding {
        kind: "node".into(),
        host: Some(layout.name(ranks[0]).into()),
        ranks,
        direction: Some(direction.into()),
        ..Finding::default()
    }
}

fn from_to(pair: Pair, layout: &Layout) -> String {
    format!(
        "from {} to {}",
        layout.describe(pair.src),
        layout.describe(pair.dst)
    )
}

fn over(pairs: &[Pair]) -> String {
    match pairs.len() {
        1 => String::new(),
        count => format!(" for {count} pairs"),
    }
}

/// Ranks of one host, at the start of a sentence.
fn name_ranks(ranks: &[usize], layout: &Layout) -> String {
    let host = printable(layout.name(ranks[0]));
    let whole_host = layout.ranks_on(layout.host(ranks[0])) == ranks;
    match ranks {
        [rank] if whole_host => format!("Host {host} (rank {rank})"),
        _ if whole_host => format!("Host {host} ({} ranks)", ranks.len()),
        [rank] => format!("Rank {rank} on {host}"),
        _ => {
            let numbers: Vec<String> = ranks.iter().map(usize::to_string).collect();
            format!("Ranks {} on {host}", numbers.join(", "))
        }
    }
}
