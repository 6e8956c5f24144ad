//! `fabric-bw`: the verdict, the hosts, and maps and curves of the pairs.

mod changes;
mod figures;
mod heat_map;
mod hosts;
mod verdict;

use anyhow::{Result, bail};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{Body, Shown};
use crate::{
    document::{Document, Meta},
    report::{
        comparison::{Comparison, Measure},
        plot::Quantity,
        prose::{Block, Statement},
        saved::Checks,
    },
    schema::bw::{Alone, Bisection, Cleared, Finding, PairRow},
};
use heat_map::heat_maps;

#[derive(Deserialize)]
pub(super) struct PairsBody {
    /// In order of source, then target.
    rows: Vec<PairRow<'static>>,
    #[serde(default)]
    findings: Vec<Finding>,
    #[serde(default)]
    cleared: Vec<Cleared>,
    bad_hosts: Option<Vec<String>>,
    #[serde(default, deserialize_with = "null_as_empty")]
    bisection: Vec<Bisection>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<Bisection>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

impl PairsBody {
    /// The index of a pair's row.
    fn find(&self, src: u32, dst: u32) -> Option<usize> {
        let found = self
            .rows
            .binary_search_by_key(&(src, dst), |row| (row.src, row.dst));
        found.ok()
    }

    fn measured(&self) -> usize {
        self.rows.iter().filter(|row| is_measured(row)).count()
    }
}

fn is_measured(row: &PairRow) -> bool {
    row.fault.is_none() && row.mb_per_s.or(row.latency_us).is_some()
}

/// `a → b`, with the ranks unless each is alone on its host.
fn pair_name(meta: &Meta, row: &PairRow) -> String {
    let [src, dst] = [row.src, row.dst].map(|rank| hosts::host_name(meta, rank as usize));
    match meta.hosts.len() < meta.rank_hosts.len() {
        true => format!("{src} → {dst} (rank {} → {})", row.src, row.dst),
        false => format!("{src} → {dst}"),
    }
}

impl<'a> Shown<'a, PairsBody> {
    /// The pairs within a host, or those between hosts. Their figures are not of a kind.
    fn pairs(&self, within: bool) -> impl Iterator<Item = &'a PairRow<'a>> + Clone + use<'a> {
        let (meta, rows): (_, &'a [PairRow<'a>]) = (self.meta, &self.body.rows);
        rows.iter()
            .filter(move |row| hosts::is_within_host(meta, row) == within)
    }

    fn crosses_hosts(&self) -> bool {
        self.pairs(false).next().is_some()
    }

    fn has_both_kinds(&self) -> bool {
        self.crosses_hosts() && self.pairs(true).next().is_some()
    }

    /// The pairs between hosts, if there are any.
    fn main_pairs(&self) -> impl Iterator<Item = &'a PairRow<'a>> + Clone + use<'a> {
        self.pairs(!self.crosses_hosts())
    }
}

/// The verdict and its details, straight from the run's own result.
pub fn opening(document: &Document) -> Result<Vec<Block>> {
    let mut fields = document.extra.clone();
    let checks = ["missed", "not_compared"].map(|name| fields.remove(name).unwrap_or_default());
    fields.insert("rows".to_owned(), json!([]));
    let mut body: PairsBody = serde_json::from_value(fields.into())?;
    body.rows.reserve_exact(document.rows.len());
    for row in &document.rows {
        // The sizes are most of a row's memory, and only the plots need them.
        let by_size = Box::default();
        body.rows.push(PairRow {
            by_size,
            ..row.parse()?
        });
    }
    let result = Shown {
        label: &document.command,
        index: 0,
        among_others: false,
        meta: &document.meta,
        checks: &Checks::read(checks)?,
        body: &body,
    };
    let mut blocks = vec![super::verdict(&result)];
    blocks.extend(PairsBody::details(&result));
    Ok(blocks)
}

/// One of the two things measured for each pair.
struct MetricView {
    /// Its name in findings.
    key: &'static str,
    quantity: Quantity<'static>,
    more_is_better: bool,
    of: fn(&PairRow) -> Option<f64>,
    alone: fn(&Alone) -> Option<f64>,
}

const METRICS: [MetricView; 2] = [
    MetricView {
        key: "bandwidth",
        quantity: Quantity::BANDWIDTH,
        more_is_better: true,
        of: |pair| pair.mb_per_s,
        alone: |alone| alone.mb_per_s,
    },
    MetricView {
        key: "latency",
        quantity: Quantity::amount("One-way latency", "µs"),
        more_is_better: false,
        of: |pair| pair.latency_us,
        alone: |alone| alone.latency_us,
    },
];

impl MetricView {
    fn measure(&self) -> Measure {
        Measure {
            name: self.key,
            unit: self.quantity.unit,
            more_is_better: self.more_is_better,
        }
    }
}

impl Body for PairsBody {
    const TITLE: &str = "Between pairs of ranks";

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn prepare(&mut self, meta: &Meta) -> Result<()> {
        let highest = self.rows.iter().map(|row| row.src.max(row.dst)).max();
        if let Some(rank) = highest.filter(|&rank| rank as usize >= meta.ranks) {
            bail!("a row names rank {rank} in a job of {} ranks", meta.ranks);
        }
        self.rows.sort_by_key(|row| (row.src, row.dst));
        Ok(())
    }

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        verdict::conclusion(result)
    }

    fn details(result: &Shown<'_, Self>) -> Vec<Block> {
        let mut blocks = verdict::evidence(result.body);
        blocks.extend(hosts::table(result));
        blocks
    }

    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison) {
        changes::compare(results, comparison);
    }

    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup> {
        Ok(html! {
            (heat_maps(results)?)
            (figures::summary(results))
            div.grid { @for plot in figures::plots(results)? { (plot) } }
            @if results.iter().any(Shown::has_both_kinds) {
                p.note { "The curves leave out pairs within a host." }
            }
        })
    }
}
