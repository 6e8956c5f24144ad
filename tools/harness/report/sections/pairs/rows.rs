//! What the page reads of a `fabric-bw` result.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Pairs {
    /// In order of source, then target.
    pub rows: Vec<Pair>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub cleared: Vec<Cleared>,
}

/// A figure that stood out at first, but not when measured again.
#[derive(Deserialize)]
pub struct Cleared {
    pub src: u32,
    pub dst: u32,
    pub metric: String,
}

#[derive(Deserialize)]
pub struct Pair {
    pub src: u32,
    pub dst: u32,
    pub latency_us: Option<f64>,
    pub mb_per_s: Option<f64>,
    pub by_size: Box<[AtSize]>,
    pub fault: Option<Box<Fault>>,
    #[serde(default)]
    pub cut_short: bool,
    pub alone: Option<Box<Alone>>,
}

#[derive(Deserialize)]
pub struct AtSize {
    pub bytes: usize,
    pub mb_per_s: f64,
    pub msgs_per_s: f64,
}

#[derive(Deserialize)]
pub struct Alone {
    pub latency_us: Option<f64>,
    pub mb_per_s: Option<f64>,
}

#[derive(Deserialize)]
pub struct Finding {
    pub kind: String,
    pub metric: String,
    pub text: String,
    pub src: Option<u32>,
    pub dst: Option<u32>,
    #[serde(default)]
    pub ranks: Vec<u32>,
    pub direction: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Unreachable(String),
    Corrupt(String),
}
