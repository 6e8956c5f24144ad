//! A metric's matrix for the terminal: numbers for a few ranks, a character a pair for many.

use std::collections::BTreeSet;

use clap::builder::styling::{Ansi256Color, Style};
use harness::{
    metric::{Metric, rounded},
    table::printable,
};

use crate::{diagnosis::Evidence, row::Layout};

const MOST_NUMBERS: usize = 10;
/// With more ranks than this, a character stands for a block of pairs.
const MOST_CHARACTERS: usize = 64;
/// With the rank's number, a map then fits in 80 columns.
const HOST_WIDTH: usize = 10;
const RULER_STEP: usize = 8;

/// How a pair compares with what is typical of its kind, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Unmeasured,
    Typical,
    /// Its figure is from smaller windows or sizes than the others', and may not compare.
    CutShort,
    /// It stood out once, but not when it was measured again.
    Cleared,
    Slower,
    Slow,
    VerySlow,
    Failed,
}

impl Grade {
    fn of(slowdown: f64) -> Self {
        match slowdown {
            4.0.. => Self::VerySlow,
            2.0.. => Self::Slow,
            1.4.. => Self::Slower,
            _ => Self::Typical,
        }
    }

    /// The character, the meaning, and the background. The colours run from blue through yellow
    /// to dark red, which colour-blind readers tell apart too.
    fn looks(self) -> (&'static str, &'static str, Option<u8>) {
        match self {
            Self::Unmeasured => (" ", "not measured", None),
            Self::Typical => (".", "typical", Some(153)),
            Self::CutShort => ("~", "cut short", Some(189)),
            Self::Cleared => ("?", "slow only once", Some(252)),
            Self::Slower => ("+", "1.4× slower", Some(229)),
            Self::Slow => ("*", "2× slower", Some(214)),
            Self::VerySlow => ("#", "4× or more", Some(166)),
            Self::Failed => ("X", "failed", Some(88)),
        }
    }

    fn paint(self, text: &str, coloured: bool) -> String {
        let (_, _, Some(background)) = self.looks() else {
            return text.to_owned();
        };
        let ink = Ansi256Color(if self == Self::Failed { 231 } else { 16 });
        let style = match coloured {
            true => ink.on(Ansi256Color(background)),
            false => Style::new(),
        };
        format!("{style}{text}{style:#}")
    }
}

type Cell = (Grade, Option<f64>);

pub fn draw(evidence: &Evidence, metric: Metric, coloured: bool) -> String {
    let layout = &evidence.layout;
    let block = layout.ranks().div_ceil(MOST_CHARACTERS).max(1);
    let grid = grid(evidence, metric, block);
    let mut lines = vec![format!(
        "{} in {}, from each row's rank to each column's",
        metric.title(),
        metric.unit()
    )];
    if layout.ranks() <= MOST_NUMBERS {
        lines.extend(numbers(&grid, layout, coloured));
    } else {
        lines.extend(characters(&grid, layout, block, coloured));
        lines.extend(typical(evidence, metric));
    }
    if block > 1 {
        lines.push(format!(
            "Each character is the worst of {block} × {block} pairs."
        ));
    }
    // Among numbers a typical pair has no mark.
    let least = match layout.ranks() <= MOST_NUMBERS {
        true => Grade::CutShort,
        false => Grade::Typical,
    };
    lines.extend(legend(&grid, least, coloured));
    lines
        .iter()
        .map(|line| line.trim_end())
        .collect::<Vec<_>>()
        .join("\n")
}

/// The marks in the grid, from `least` up.
fn legend(grid: &[Vec<Cell>], least: Grade, coloured: bool) -> Option<String> {
    let grades: BTreeSet<Grade> = grid.iter().flatten().map(|&(grade, _)| grade).collect();
    let entry = |grade: &Grade| {
        let (mark, meaning, _) = grade.looks();
        format!("{} {meaning}", grade.paint(mark, coloured))
    };
    let entries: Vec<String> = grades.range(least..).map(entry).collect();
    (!entries.is_empty()).then(|| entries.join("  "))
}

fn grid(evidence: &Evidence, metric: Metric, block: usize) -> Vec<Vec<Cell>> {
    let side = evidence.layout.ranks().div_ceil(block);
    let norms = [false, true].map(|across_hosts| evidence.norm(metric, across_hosts));
    let mut grid = vec![vec![(Grade::Unmeasured, None); side]; side];
    let is_usual = evidence
        .rows
        .values()
        .all(|row| row.is_cut_short(metric) || row.figure(metric).is_none());
    for (&pair, row) in &evidence.rows {
        let (figure, norm) = (
            row.figure(metric),
            norms[usize::from(evidence.layout.crosses_hosts(pair))],
        );
        let grade = match figure.zip(norm) {
            _ if row.fault.is_some() => Grade::Failed,
            Some((_, norm)) if evidence.is_cleared(pair, &norm) => Grade::Cleared,
            Some((figure, norm)) if row.is_cut_short(metric) && !is_usual => {
                Grade::of(norm.slowdown(figure)).max(Grade::CutShort)
            }
            Some((figure, norm)) => Grade::of(norm.slowdown(figure)),
            None => Grade::Unmeasured,
        };
        let cell = &mut grid[pair.src / block][pair.dst / block];
        if grade > cell.0 {
            *cell = (grade, figure);
        }
    }
    grid
}

/// Each shown rank's number and host. A long name keeps its end, where hosts differ.
fn labels(layout: &Layout, block: usize) -> Vec<String> {
    let ranks = (0..layout.ranks()).step_by(block);
    let shorten = |rank| {
        let name = printable(layout.name(rank));
        let is_address = name.starts_with(|first: char| first.is_ascii_digit());
        let name = name
            .split('.')
            .next()
            .filter(|_| !is_address)
            .unwrap_or(&name);
        match name.chars().count().checked_sub(HOST_WIDTH + 1) {
            Some(excess) => format!("…{}", String::from_iter(name.chars().skip(excess + 2))),
            None => name.to_owned(),
        }
    };
    let names: Vec<String> = ranks.clone().map(shorten).collect();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    let digits = layout.ranks().saturating_sub(1).to_string().len();
    ranks
        .zip(names)
        .map(|(rank, name)| format!("{name:<width$} {rank:>digits$} "))
        .collect()
}

/// The lines of a matrix: the heading of its columns, and then its labelled rows.
fn labelled(
    labels: Vec<String>,
    heading: String,
    rows: impl Iterator<Item = String>,
) -> Vec<String> {
    let indent = " ".repeat(labels.first().map_or(0, |label| label.chars().count()));
    let rows = labels
        .into_iter()
        .zip(rows)
        .map(|(label, row)| label + &row);
    std::iter::once(indent + &heading).chain(rows).collect()
}

fn numbers(grid: &[Vec<Cell>], layout: &Layout, coloured: bool) -> Vec<String> {
    let text = |figure: Option<f64>| figure.map_or("-".into(), rounded);
    let width = grid
        .iter()
        .flatten()
        .map(|&(_, figure)| text(figure).len() + 1)
        .max()
        .unwrap_or(0);
    let cell = |&(grade, figure): &Cell| {
        let mark = if grade > Grade::Typical {
            grade.looks().0
        } else {
            " "
        };
        grade.paint(&format!("{:>width$}{mark}", text(figure)), coloured)
    };
    let heading = (0..grid.len())
        .map(|rank| format!("{rank:>width$} "))
        .collect();
    labelled(
        labels(layout, 1),
        heading,
        grid.iter().map(|row| row.iter().map(cell).collect()),
    )
}

fn characters(grid: &[Vec<Cell>], layout: &Layout, block: usize, coloured: bool) -> Vec<String> {
    let ruler = (0..grid.len())
        .step_by(RULER_STEP)
        .map(|column| format!("{:<RULER_STEP$}", column * block));
    let row = |row: &Vec<Cell>| {
        let runs = row.chunk_by(|a, b| a.0 == b.0);
        runs.map(|run| {
            run[0]
                .0
                .paint(&run[0].0.looks().0.repeat(run.len()), coloured)
        })
        .collect()
    };
    labelled(labels(layout, block), ruler.collect(), grid.iter().map(row))
}

fn typical(evidence: &Evidence, metric: Metric) -> Option<String> {
    let kinds = [(true, "between hosts"), (false, "within a host")].into_iter();
    let describe = |(across_hosts, kind)| {
        Some(format!(
            "{} {kind}",
            metric.show(evidence.norm(metric, across_hosts)?.typical)
        ))
    };
    let figures: Vec<String> = kinds.filter_map(describe).collect();
    (!figures.is_empty()).then(|| format!("Typical is {}.", figures.join(", and ")))
}

#[cfg(test)]
mod tests {
    use harness::schema::bw::Fault;

    use super::*;
    use crate::{
        diagnosis::{Retest, Symptom},
        row::{Pair, samples},
    };

    /// Rank 1 sends slowly to rank 2, and the last rank does not reach rank 0.
    fn drawn(hosts: usize, per_host: usize, coloured: bool) -> String {
        let layout = samples::layout(hosts, per_host);
        let mut rows = samples::rows(&layout, |pair| match pair.ranks() {
            [1, 2] => (1.0, 25.0),
            _ if layout.crosses_hosts(pair) => (1.0, 2000.0),
            _ => (1.0, 9000.0),
        });
        let cut = rows.entry(Pair::new(layout.ranks() - 1, 0)).or_default();
        (cut.mb_per_s, cut.fault) = (None, Some(Fault::Unreachable(String::new())));
        draw(
            &Evidence {
                layout,
                rows,
                ..Evidence::default()
            },
            Metric::Bandwidth,
            coloured,
        )
    }

    #[test]
    fn a_few_ranks_get_numbers() {
        let plain = drawn(3, 1, false);
        let expected = [
            "         0     1     2",
            "h0 0     -  2000  2000",
            "h1 1  2000     -  25.0#",
            "h2 2     -X 2000     -",
        ];
        assert_eq!(plain.lines().collect::<Vec<_>>()[1..5], expected);
        assert!(drawn(3, 1, true).contains("\x1b[48;5;166m 25.0#\x1b[0m"));
    }

    #[test]
    fn a_pair_that_was_cleared_is_not_shown_as_slow() {
        let layout = samples::layout(3, 1);
        let slow = Pair::new(0, 1);
        let rows = samples::rows(&layout, |pair| (1.0, if pair == slow { 25.0 } else { 2e3 }));
        let evidence = Evidence {
            layout,
            rows,
            retests: [((slow, Symptom::Slow(Metric::Bandwidth)), Retest::Cleared)].into(),
            ..Evidence::default()
        };
        let plain = draw(&evidence, Metric::Bandwidth, false);
        assert!(
            plain.contains("25.0?") && plain.ends_with("\n? slow only once"),
            "{plain}"
        );
    }

    #[test]
    fn a_figure_that_was_cut_short_is_marked_however_good() {
        let layout = samples::layout(3, 1);
        let mut rows = samples::rows(&layout, |_| (1.0, 125.0));
        let row = rows.entry(Pair::new(0, 1)).or_default();
        (row.mb_per_s, row.is_reduced) = (Some(445.0), true);
        let evidence = Evidence {
            layout,
            rows,
            ..Evidence::default()
        };
        let plain = draw(&evidence, Metric::Bandwidth, false);
        assert!(
            plain.contains("445~") && plain.ends_with("\n~ cut short"),
            "{plain}"
        );
    }

    #[test]
    fn many_ranks_fit_the_screen_and_hide_no_bad_pair() {
        for (hosts, per_host) in [(11, 1), (64, 1), (8, 8), (65, 1), (50, 4)] {
            let map = drawn(hosts, per_host, false);
            let rows: Vec<&str> = map.lines().filter(|line| line.starts_with('h')).collect();
            assert!(rows.len() <= 64 && map.lines().all(|line| line.chars().count() <= 80));
            let marks: String = rows.concat().matches(['+', '*', '#', 'X']).collect();
            assert_eq!(marks, "#X", "{map}");
        }
    }
}
