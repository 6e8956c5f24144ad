//! The result of `fabric-bw`.

use serde::{Deserialize, Serialize};

use crate::{metric::Metric, status::cause};

/// One ordered pair. A million of them may be in memory, so what is rare is boxed.
#[derive(Serialize, Deserialize)]
pub struct PairRow<'a> {
    pub src: u32,
    pub dst: u32,
    /// Readers have the hosts in `meta.rank_hosts`.
    #[serde(skip_deserializing)]
    pub src_host: &'a str,
    #[serde(skip_deserializing)]
    pub dst_host: &'a str,
    pub latency_us: Option<f64>,
    /// The 99th percentile of half a round trip.
    pub p99_us: Option<f64>,
    /// The share of its packets that the sender's TCP sent again; `None` on other networks.
    pub retransmitted: Option<f64>,
    /// The share of the time that the busier end waited for a processor.
    pub cpu_wait: Option<f64>,
    pub mb_per_s: Option<f64>,
    pub peak_mb_per_s: Option<f64>,
    pub by_size: Box<[SizeFigure]>,
    #[serde(default)]
    pub cut_short: bool,
    pub alone: Option<Box<Alone>>,
    pub fault: Option<Box<Fault>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeFigure {
    pub bytes: usize,
    pub mb_per_s: f64,
    pub msgs_per_s: f64,
    /// Messages in each thread's timed window: fewer than asked for on a slow pair.
    #[serde(default)]
    pub window: usize,
}

/// The best that a suspect pair did when measured again with the network to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alone {
    pub latency_us: Option<f64>,
    pub mb_per_s: Option<f64>,
}

impl Alone {
    pub fn figure(self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Latency => self.latency_us,
            Metric::Bandwidth => self.mb_per_s,
        }
    }

    pub fn keep_best(&mut self, metric: Metric, value: f64) {
        let best = match metric {
            Metric::Latency => &mut self.latency_us,
            Metric::Bandwidth => &mut self.mb_per_s,
        };
        if best.is_none_or(|best| metric.cost(value) < metric.cost(best)) {
            *best = Some(value);
        }
    }
}

/// Why a pair's measurement ended early.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Unreachable(String),
    /// `--verify` found wrong data.
    Corrupt(String),
    /// Small messages passed, and large ones did not.
    Mtu(String),
}

impl From<farside::Error> for Fault {
    fn from(error: farside::Error) -> Self {
        Self::Unreachable(cause(error))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// "link", "unreachable", "node" or "group".
    pub kind: String,
    /// The worst pair on a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst_host: Option<String>,
    /// The node at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<usize>,
    /// Of a group: the smaller side, in the order of the host list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// That group's name in `--groups`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// "send", "receive" or "both".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<String>,
    /// "bandwidth", "latency", "data", "reach", "mtu" or "loss".
    pub metric: String,
    /// False for slowness that was not measured again, or that a busy processor may explain.
    #[serde(default)]
    pub confirmed: bool,
    pub text: String,
    /// Another explanation that fits the figures as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
    /// What to check next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// How many pairs it explains.
    #[serde(default)]
    pub pairs: usize,
}

/// A figure that stood out at first, but not when measured again.
#[derive(Serialize, Deserialize)]
pub struct Cleared {
    pub src: u32,
    pub dst: u32,
    pub metric: String,
}

/// One half of the hosts sending to the other at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bisection {
    pub senders: Vec<String>,
    pub receivers: Vec<String>,
    /// All pairs together.
    pub mb_per_s: f64,
    /// The sum of what the same pairs reach, each with the network to itself.
    pub alone_mb_per_s: f64,
}
