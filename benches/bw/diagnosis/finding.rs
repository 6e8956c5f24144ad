//! A finding, as data and as a sentence.

use harness::stats::median;
use harness::table::printable;
use serde::Serialize;

use super::Suspicion;
use super::blame::{Culprit, Direction, Party};
use crate::row::{Fault, Layout, Metric, Pair, Rows};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Subject {
    Link(Ends),
    Unreachable(Ends),
    Node {
        host: String,
        ranks: Vec<usize>,
        direction: Direction,
    },
}

/// The worst pair on a link.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ends {
    pub src: usize,
    pub dst: usize,
    pub src_host: String,
    pub dst_host: String,
}

impl Ends {
    fn new(Pair { src, dst }: Pair, layout: &Layout) -> Self {
        let [src_host, dst_host] = [src, dst].map(|rank| layout.name(rank).to_owned());
        Self {
            src,
            dst,
            src_host,
            dst_host,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub subject: Subject,
    /// "bandwidth", "latency", "data" or "reach".
    pub metric: &'static str,
    /// False for slowness that there was no time to measure again.
    pub confirmed: bool,
    pub text: String,
    #[serde(serialize_with = "count")]
    pub pairs: Vec<Pair>,
}

fn count<S: serde::Serializer>(pairs: &[Pair], serializer: S) -> Result<S::Ok, S::Error> {
    pairs.len().serialize(serializer)
}

impl Finding {
    pub(super) fn slow(
        suspicion: Suspicion,
        confirmed: bool,
        rows: &Rows,
        layout: &Layout,
    ) -> Self {
        let Suspicion {
            culprit,
            pairs,
            norm,
        } = suspicion;
        let (metric, worst) = (norm.metric, pairs[0]);
        let (subject, claim) = match culprit {
            Culprit::Link(..) => {
                let ailment = match metric {
                    Metric::Bandwidth => "is slow",
                    Metric::Latency => "has high latency",
                };
                let claim = format!("The link {} {ailment}", from_to(worst, layout));
                (Subject::Link(Ends::new(worst, layout)), claim)
            }
            Culprit::Node(party, direction) => {
                let ranks = match party {
                    Party::Host(host) => layout.ranks_on(host),
                    Party::Rank(rank) => vec![rank],
                };
                let ailment = match (metric, direction) {
                    (Metric::Latency, _) => "has high latency",
                    (_, Direction::Send) => "sends slowly",
                    (_, Direction::Receive) => "receives slowly",
                    (_, Direction::Both) => "sends and receives slowly",
                };
                let claim = format!("{} {ailment}", name_ranks(&ranks, layout));
                (node(ranks, direction, layout), claim)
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
        Self {
            subject,
            metric: metric.name(),
            confirmed,
            text,
            pairs,
        }
    }

    /// `pairs` share a link and a kind of fault.
    pub(super) fn fault(pairs: Vec<Pair>, fault: &Fault, layout: &Layout) -> Self {
        let (ends, link) = (Ends::new(pairs[0], layout), from_to(pairs[0], layout));
        let (subject, metric, claim, cause) = match fault {
            Fault::Unreachable(cause) => (Subject::Unreachable(ends), "reach", "is down", cause),
            Fault::Corrupt(cause) => (Subject::Link(ends), "data", "delivered wrong data", cause),
        };
        let text = format!(
            "The link {link} {claim}{}: {}.",
            over(&pairs),
            printable(cause)
        );
        Self {
            subject,
            metric,
            confirmed: true,
            text,
            pairs,
        }
    }

    /// `ranks` share a host, and `cause` is why the first of them was given up.
    pub(super) fn dead(ranks: Vec<usize>, cause: &str, pairs: Vec<Pair>, layout: &Layout) -> Self {
        let text = format!(
            "{} dropped out of the run: {}.",
            name_ranks(&ranks, layout),
            printable(cause)
        );
        Self {
            subject: node(ranks, Direction::Both, layout),
            metric: "reach",
            confirmed: true,
            text,
            pairs,
        }
    }
}

fn node(ranks: Vec<usize>, direction: Direction, layout: &Layout) -> Subject {
    Subject::Node {
        host: layout.name(ranks[0]).to_owned(),
        ranks,
        direction,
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
