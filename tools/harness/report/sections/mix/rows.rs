//! What the page reads of a `fabric-mix` result, and the names that it gives to cases.

use std::ops::Deref;

use serde::Deserialize;

use crate::{
    report::text::counted,
    schema::mix::{AppRow, FailedCase},
    units::format_size,
};

#[derive(Deserialize)]
pub struct MixBody {
    pub rows: Vec<NamedRow>,
    #[serde(default)]
    pub failures: Vec<FailedCase>,
}

/// A row, as the page names it.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct NamedRow {
    row: AppRow,
    /// What tells this case from others with the same aggressor, victim, nodes and placement.
    #[serde(skip)]
    pub distinctions: Vec<String>,
}

impl Deref for NamedRow {
    type Target = AppRow;

    fn deref(&self) -> &AppRow {
        &self.row
    }
}

/// A confidence interval, if both its ends are known.
pub fn interval(low: Option<f64>, high: Option<f64>) -> Option<[f64; 2]> {
    Some([low?, high?])
}

impl NamedRow {
    /// `all-reduce of 128 KiB`.
    pub fn sized_victim(&self) -> String {
        match self.bytes {
            Some(bytes) => format!("{} of {}", self.victim, format_size(bytes)),
            None => self.victim.clone(),
        }
    }

    /// `8 nodes, 2 per node`.
    pub fn machine(&self) -> String {
        format!("{}{}", counted(self.nodes, "node"), self.density())
    }

    pub fn density(&self) -> String {
        match self.ppn {
            1 => String::new(),
            ppn => format!(", {ppn} per node"),
        }
    }

    /// `all-reduce of 128 KiB, 8 nodes`.
    pub fn subject(&self) -> String {
        format!("{}, {}", self.sized_victim(), self.machine())
    }

    /// `all-reduce of 128 KiB, 8 nodes, beside incast, linear 50:50`.
    pub fn name(&self) -> String {
        let beside = if self.aggressor.is_some() {
            "beside "
        } else {
            ""
        };
        format!(
            "{}, {beside}{}, {}",
            self.subject(),
            self.corunners(),
            self.placement()
        )
    }

    /// What ran beside the victim.
    pub fn corunners(&self) -> String {
        let aggressor = self.aggressor.as_deref().unwrap_or("alone");
        match self.distinctions.as_slice() {
            [] => aggressor.to_owned(),
            some => format!("{aggressor} ({})", some.join(", ")),
        }
    }

    /// `linear 50:50`.
    pub fn placement(&self) -> String {
        placement(&self.allocation, &self.split)
    }

    /// The unit of the metric in seconds, if it is a time.
    pub fn unit_in_seconds(&self) -> Option<f64> {
        match self.unit.as_str() {
            "s" => Some(1.0),
            "ms" => Some(1e-3),
            "us" | "µs" => Some(1e-6),
            "ns" => Some(1e-9),
            _ => None,
        }
    }
}

pub fn placement(allocation: &str, split: &str) -> String {
    let allocation = match allocation {
        "l" => "linear",
        "i" => "interleaved",
        "r" => "random",
        "+r" => "random each run",
        "c" => return "as in the node file".to_owned(),
        other => other,
    };
    format!(
        "{allocation} {}",
        if split == "e" { "equal" } else { split }
    )
}
