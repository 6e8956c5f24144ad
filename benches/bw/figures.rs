//! The figures of a row that health checks apply to.

use harness::{
    metric::Metric,
    thresholds::{End, Figure, Quantity, Subject},
};
use serde_json::Value;

pub fn figures(row: &Value) -> Vec<Figure> {
    let end = |rank: &str, host: &str| {
        Some(End {
            rank: row[rank].as_u64()?.try_into().ok()?,
            host: row[host].as_str()?.to_owned(),
        })
    };
    let fields = [
        ("latency_us", Quantity::Typical(Metric::Latency)),
        ("p99_us", Quantity::Tail),
        ("mb_per_s", Quantity::Typical(Metric::Bandwidth)),
    ];
    let figure = |(field, quantity)| {
        Some(Figure {
            value: row.get(field)?.as_f64()?,
            subject: Subject::Pair([end("src", "src_host")?, end("dst", "dst_host")?]),
            quantity,
        })
    };
    fields.into_iter().filter_map(figure).collect()
}
