//! The matrices of `--out`, as tab-separated text.

use std::path::Path;

use anyhow::Result;
use harness::{
    metric::Metric,
    output::{all_of, prepare_dir, spreadsheet_text, write_atomically},
    table::printable,
};

use super::summary::Overall;
use crate::{diagnosis::Evidence, row::Pair};

pub fn write(dir: &Path, evidence: &Evidence, metrics: &[Metric]) -> Result<()> {
    // A rank that coordinates may be on a host where nobody has made the directory.
    prepare_dir(dir)?;
    let write = |&metric: &Metric| {
        let name = format!("result.{}.{}", metric.name(), evidence.layout.ranks());
        write_atomically(&dir.join(name), text(evidence, metric).as_bytes())
    };
    all_of(metrics.iter().map(write))
}

fn text(Evidence { layout, rows, .. }: &Evidence, metric: Metric) -> String {
    let host = |rank| spreadsheet_text(&printable(layout.name(rank))).into_owned();
    let line = |first: String, cell: &dyn Fn(usize) -> String| {
        let cells = std::iter::once(first).chain((0..layout.ranks()).map(cell));
        cells.collect::<Vec<_>>().join("\t") + "\n"
    };
    let mut text = line("number:".into(), &host);
    for src in 0..layout.ranks() {
        text += &line(host(src), &|dst| {
            let figure = rows
                .get(&Pair::new(src, dst))
                .and_then(|row| row.figure(metric));
            format!(
                "{:.2}",
                if src == dst {
                    0.0
                } else {
                    figure.unwrap_or(f64::NAN)
                }
            )
        });
    }
    if let Some(Overall { mean, worst }) = Overall::of(rows, metric) {
        let Pair { src, dst } = worst.pair;
        text += &format!("\n\naverage:\t{mean:.2}\n");
        text += &format!(
            "worst:\t{:.2}\t{}\t{}\t{src}\t{dst}\n",
            worst.value,
            host(src),
            host(dst)
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::samples;

    #[test]
    fn the_average_leaves_out_the_diagonal_and_what_was_not_measured() {
        let layout = samples::layout(3, 1);
        let mut rows = samples::rows(&layout, |pair| ((10 * pair.src + pair.dst) as f64, 1.0));
        rows.remove(&Pair::new(2, 0));
        assert_eq!(
            text(
                &Evidence {
                    layout,
                    rows,
                    ..Evidence::default()
                },
                Metric::Latency
            ),
            "number:\th0\th1\th2\n\
             h0\t0.00\t1.00\t2.00\n\
             h1\t10.00\t0.00\t12.00\n\
             h2\tNaN\t21.00\t0.00\n\n\n\
             average:\t9.20\n\
             worst:\t21.00\th2\th1\t2\t1\n"
        );
    }
}
