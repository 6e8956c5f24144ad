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
}

impl From<farside::Error> for Fault {
    fn from(error: farside::Error) -> Self {
        Self::Unreachable(cause(error))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// "link", "unreachable" or "node".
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
    /// "send", "receive" or "both".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<String>,
    /// "bandwidth", "latency", "data" or "reach".
    pub metric: String,
    /// False for slowness that there was no time to measure again.
    #[serde(default)]
    pub confirmed: bool,
    pub text: String,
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
