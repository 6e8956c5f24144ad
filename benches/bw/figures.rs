//! The figures of a row that health checks apply to.

use harness::{metric::Metric, thresholds::Figure};
use serde_json::Value;

/// A baseline's figures are matched by rank, so that one baseline serves all hosts of a type.
pub fn figures(row: &Value) -> Vec<Figure> {
    let fields = [
        ("latency_us", Metric::Latency),
        ("mb_per_s", Metric::Bandwidth),
    ];
    let figure = |(field, metric)| {
        Some(Figure {
            what: format!(
                "rank {} to rank {}",
                row["src"].as_u64()?,
                row["dst"].as_u64()?
            ),
            place: Some(format!(
                "{} to {}",
                row["src_host"].as_str()?,
                row["dst_host"].as_str()?
            )),
            metric,
            value: row.get(field)?.as_f64()?,
        })
    };
    fields.into_iter().filter_map(figure).collect()
}
