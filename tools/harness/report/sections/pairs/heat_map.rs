//! The data behind the heat maps, which `heat_map.js` paints.
//!
//! A million cells are too many for SVG. They travel as compressed columns with an entry for each
//! row of the result, so that a few pairs out of a very large job cost little too.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use serde::Serialize;
use serde_json::{Value, json};

use super::{METRICS, MetricView, PairsBody, Shown};
use crate::{
    report::{
        plot::shade,
        prose::Statement,
        text::{figure, round},
    },
    schema::bw::{Fault, Finding, PairRow},
};

/// Pairs beyond this many are marked as failed without their own reason.
const MOST_NOTES: usize = 10_000;

/// The colours span at least this ratio, so that noise on a healthy network does not look like a fault.
const LEAST_SPAN: f64 = 3.0;

#[derive(Serialize)]
struct Cells<'a> {
    ranks: usize,
    hosts: &'a [String],
    /// Each row's rank minus that of the row before: nearly constant, so nearly free.
    src_steps: Vec<i64>,
    dst_steps: Vec<i64>,
    values: BTreeMap<&'static str, Vec<Option<f64>>>,
    /// Further figures for the tip. Each is empty if no row has it.
    p99_us: Vec<Option<f64>>,
    retransmitted: Vec<Option<f64>>,
    cpu_wait: Vec<Option<f64>>,
    failed: Vec<u8>,
    cut_short: Vec<u8>,
    /// Whether pairs within a host have a scale of their own.
    has_both_kinds: bool,
    /// For each metric, the indices of the rows that were slow only once.
    cleared: BTreeMap<&'static str, Vec<usize>>,
    /// By the index of the row.
    notes: BTreeMap<usize, String>,
    marks: Vec<Value>,
}

/// Both maps of each result, on colour scales that the results share.
pub(super) fn heat_maps(results: &[Shown<'_, PairsBody>]) -> Result<Markup> {
    let scales = METRICS
        .each_ref()
        .map(|metric| colour_scale(results, metric));
    let results_with_rows = || results.iter().filter(|r| !r.body.rows.is_empty());
    Ok(html! {
        @for result in results_with_rows() {
            div.grid.maps data-cells=(packed(result)?) {
                @for (metric, scale) in METRICS.iter().zip(&scales) {
                    @if is_drawn(result.body, metric) {
                        @let title = result.name(&metric.quantity.title());
                        figure.map data-scale=(scale) {
                            figcaption {
                                (title)
                                button hidden { "Show all ranks" }
                            }
                            canvas role="img" aria-label={ "Heat map: " (title) } {}
                        }
                    }
                }
            }
        }
        @if results_with_rows().next().is_some() {
            noscript { p.notice.warning { "The heat maps need JavaScript." } }
            p.note {
                "Darker is worse. Findings are outlined in red. Red pairs failed, and grey ones "
                "were not measured. Drag to zoom in; where pairs share a dot, it shows the worst."
                @if results.iter().any(|it| it.body.rows.iter().any(|row| row.cut_short)) {
                    " * marks a pair that was cut short."
                }
                @if results.iter().any(Shown::has_both_kinds) {
                    " The scale is that of pairs between hosts. Pairs within a host are shaded "
                    "against each other."
                }
            }
        }
    })
}

/// A metric that was left out gets no map. If every pair failed, the first map shows that.
fn is_drawn(pairs: &PairsBody, metric: &MetricView) -> bool {
    let has_figures =
        |metric: &MetricView| pairs.rows.iter().any(|pair| (metric.of)(pair).is_some());
    has_figures(metric) || (metric.key == METRICS[0].key && !METRICS.iter().any(has_figures))
}

/// The worst and the best end of a scale for these pairs.
fn span<'a>(rows: impl Iterator<Item = &'a PairRow<'a>>, metric: &MetricView) -> [f64; 2] {
    let values = rows.filter_map(metric.of).filter(|&value| value > 0.0);
    let ends = values
        .map(|it| (it, it))
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (low, high) = ends.unwrap_or((1.0, 1.0));
    match metric.more_is_better {
        true => [low.min(high / LEAST_SPAN), high].map(round),
        false => [high.max(low * LEAST_SPAN), low].map(round),
    }
}

fn colour_scale(results: &[Shown<'_, PairsBody>], metric: &MetricView) -> Value {
    let colours = (0..=127).map(|step| shade(f64::from(step) / 127.0));
    json!({
        "metric": metric.key,
        "unit": metric.quantity.unit,
        "span": span(results.iter().flat_map(Shown::main_pairs), metric),
        "span_within": span(results.iter().flat_map(|it| it.pairs(true)), metric),
        "colours": colours.collect::<Vec<_>>(),
    })
}

fn packed(result: &Shown<'_, PairsBody>) -> Result<String> {
    let PairsBody {
        rows,
        findings,
        cleared,
        ..
    } = result.body;
    let steps = |rank: fn(&PairRow) -> u32| {
        let ranks = rows.iter().map(|pair| i64::from(rank(pair)));
        let step = |before: &mut i64, rank| Some(rank - std::mem::replace(before, rank));
        ranks.scan(0, step).collect()
    };
    let column = |metric: &MetricView| {
        rows.iter()
            .map(|pair| (metric.of)(pair).map(round))
            .collect()
    };
    let cleared_rows = |metric: &MetricView| {
        let own = cleared.iter().filter(|it| it.metric == metric.key);
        own.filter_map(|it| result.body.find(it.src, it.dst))
            .collect()
    };
    let notes = rows
        .iter()
        .enumerate()
        .filter_map(|(index, pair)| Some((index, note(pair)?)));
    let extra = |of: fn(&PairRow) -> Option<f64>| match rows.iter().any(|it| of(it).is_some()) {
        true => rows.iter().map(|pair| of(pair).map(round)).collect(),
        false => Vec::new(),
    };
    let cells = Cells {
        ranks: result.meta.ranks,
        hosts: &result.meta.rank_hosts,
        src_steps: steps(|pair| pair.src),
        dst_steps: steps(|pair| pair.dst),
        values: METRICS.iter().map(|m| (m.key, column(m))).collect(),
        p99_us: extra(|pair| pair.p99_us),
        retransmitted: extra(|pair| pair.retransmitted),
        cpu_wait: extra(|pair| pair.cpu_wait.map(|share| (share * 100.0).round() / 100.0)),
        cut_short: rows.iter().map(|pair| pair.cut_short.into()).collect(),
        has_both_kinds: result.has_both_kinds(),
        failed: rows
            .iter()
            .map(|pair| pair.fault.is_some().into())
            .collect(),
        cleared: METRICS.iter().map(|m| (m.key, cleared_rows(m))).collect(),
        notes: notes.take(MOST_NOTES).collect(),
        marks: findings
            .iter()
            .take(Statement::MOST_ITEMS)
            .map(|finding| mark(result, finding))
            .collect(),
    };
    let deflated = miniz_oxide::deflate::compress_to_vec_zlib(&serde_json::to_vec(&cells)?, 4);
    Ok(BASE64_STANDARD.encode(deflated))
}

fn note(pair: &PairRow) -> Option<String> {
    let mut lines = Vec::from_iter(pair.fault.as_deref().map(|fault| match fault {
        Fault::Unreachable(reason) => format!("Unreachable: {reason}"),
        Fault::Mtu(reason) => format!("Large messages are lost: {reason}"),
        Fault::Corrupt(reason) => format!("Wrong data: {reason}"),
    }));
    if let Some(alone) = &pair.alone {
        let again = |value, unit| format!("Measured again, alone: {} {unit}", figure(value));
        lines.extend(alone.mb_per_s.map(|value| again(value, "MB/s")));
        lines.extend(alone.latency_us.map(|value| again(value, "µs")));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// The blocks of cells that a finding is about, each as its senders and receivers; `null` is all.
fn mark(result: &Shown<'_, PairsBody>, finding: &Finding) -> Value {
    let ranks = |inside: bool| {
        let hosts: HashSet<_> = result.hosts_of(finding).into_iter().collect();
        let ranks = result.meta.rank_hosts.iter().zip(0_usize..);
        let wanted = ranks.filter(|(host, _)| hosts.contains(*host) == inside);
        json!(Vec::from_iter(wanted.map(|(_, rank)| rank)))
    };
    let sides = match finding.kind.as_str() {
        "group" => Some((ranks(true), ranks(false))),
        "node" if finding.ranks.is_empty() => Some((ranks(true), Value::Null)),
        "node" => Some((json!(finding.ranks), Value::Null)),
        _ => None,
    };
    let mut blocks = Vec::new();
    if let Some((own, others)) = sides {
        let direction = finding.direction.as_deref();
        blocks.extend((direction != Some("receive")).then(|| json!([own, others])));
        blocks.extend((direction != Some("send")).then(|| json!([others, own])));
    } else if let (Some(src), Some(dst)) = (finding.src, finding.dst) {
        blocks.push(json!([[src], [dst]]));
    }
    json!({ "metric": finding.metric, "text": super::verdict::sentence(finding), "blocks": blocks })
}
