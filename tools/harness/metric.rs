//! The two things that are measured of a network.

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// Half a round trip, in microseconds.
    Latency,
    /// In 10^6 bytes a second.
    Bandwidth,
}

impl Metric {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Latency, Self::Bandwidth];

    /// As results and sentences spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
            Self::Bandwidth => "bandwidth",
        }
    }

    /// For a heading.
    pub fn title(self) -> &'static str {
        match self {
            Self::Latency => "Latency",
            Self::Bandwidth => "Bandwidth",
        }
    }

    /// The symbol of its unit.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency => "µs",
            Self::Bandwidth => "MB/s",
        }
    }

    /// A figure as time, so that more is worse for both metrics. It is its own inverse.
    pub fn cost(self, value: f64) -> f64 {
        match self {
            Self::Latency => value,
            Self::Bandwidth => value.recip(),
        }
    }

    /// A figure with its unit, for a sentence.
    pub fn show(self, value: f64) -> String {
        format!("{} {}", rounded(value), self.unit())
    }
}

/// At least three significant digits, for figures from 1 up.
pub fn rounded(value: f64) -> String {
    match value {
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
