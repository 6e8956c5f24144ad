//! The table of hosts.

use std::collections::{HashMap, HashSet};

use super::{PairsBody, Shown, is_measured};
use crate::{
    document::Meta,
    report::{
        prose::{Block, Table, Tone},
        text::{count, figure},
    },
    schema::bw::PairRow,
};

/// With more hosts than this, only those in trouble get a line each, and only as many of a state.
const MOST_LINES: usize = 32;

const HEADINGS: [&str; 7] = [
    "Host",
    "State",
    "Sends (MB/s)",
    "Receives (MB/s)",
    "Latency (µs)",
    "p99 (µs)",
    "Pairs",
];

/// A rank whose host the result does not name stands for a host of its own.
pub(super) fn host_name(meta: &Meta, rank: usize) -> String {
    (meta.rank_hosts.get(rank).cloned()).unwrap_or_else(|| format!("rank {rank}"))
}

pub(super) fn is_within_host(meta: &Meta, row: &PairRow) -> bool {
    let host = |rank: u32| meta.rank_hosts.get(rank as usize);
    host(row.src).is_some() && host(row.src) == host(row.dst)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Drain,
    LookAt,
    NotMeasured,
    NoVerdict,
    Ok,
}

impl State {
    fn shown(self) -> (&'static str, Tone) {
        match self {
            Self::Drain => ("drain", Tone::Alarm),
            Self::LookAt => ("look at", Tone::Warning),
            Self::NotMeasured => ("not measured", Tone::Plain),
            Self::NoVerdict => ("no verdict", Tone::Plain),
            Self::Ok => ("ok", Tone::Plain),
        }
    }
}

/// A host, or several summed up.
struct Line<'a> {
    name: String,
    state: State,
    sent: Vec<&'a PairRow<'a>>,
    received: Vec<&'a PairRow<'a>>,
}

impl<'a> Line<'a> {
    fn sum(name: String, hosts: &[&Self]) -> Self {
        Self {
            name,
            state: hosts[0].state,
            sent: hosts.iter().flat_map(|it| &it.sent).copied().collect(),
            received: hosts.iter().flat_map(|it| &it.received).copied().collect(),
        }
    }

    /// Each of its pairs once, even if both ends are here.
    fn pairs(&self) -> Vec<&'a PairRow<'a>> {
        let mut pairs = [&self.sent[..], &self.received].concat();
        pairs.sort_unstable_by_key(|&row| std::ptr::from_ref(row));
        pairs.dedup_by_key(|row| std::ptr::from_ref(*row));
        pairs
    }

    fn row(&self) -> (Tone, Vec<String>) {
        let (pairs, (state, tone)) = (self.pairs(), self.state.shown());
        let measured = pairs.iter().filter(|row| is_measured(row)).count();
        let cells = vec![
            self.name.clone(),
            state.to_owned(),
            median_cell(&self.sent, |row| row.mb_per_s),
            median_cell(&self.received, |row| row.mb_per_s),
            median_cell(&pairs, |row| row.latency_us),
            median_cell(&pairs, |row| row.p99_us),
            format!("{}/{}", count(measured as u64), count(pairs.len() as u64)),
        ];
        (tone, cells)
    }
}

/// The median, marked if it comes from a pair that was cut short.
fn median_cell(rows: &[&PairRow], of: fn(&PairRow) -> Option<f64>) -> String {
    let mut values = Vec::from_iter(
        rows.iter()
            .filter_map(|row| Some((of(row)?, row.cut_short))),
    );
    let Some(last) = values.len().checked_sub(1) else {
        return String::new();
    };
    let [(low, low_is_cut), (high, high_is_cut)] = [last / 2, last.div_ceil(2)].map(|nth| {
        *values
            .select_nth_unstable_by(nth, |a, b| a.0.total_cmp(&b.0))
            .1
    });
    let mark = if low_is_cut || high_is_cut { "*" } else { "" };
    format!("{mark}{}", figure(low.midpoint(high)))
}

/// Each host with its pairs to other hosts; or with those within it, if `within`.
fn lines<'a>(result: &Shown<'a, PairsBody>, within: bool) -> Vec<Line<'a>> {
    let (meta, body) = (result.meta, result.body);
    let (mut lines, mut by_name, mut by_rank) = (Vec::new(), HashMap::new(), HashMap::new());
    let mut place = |rank: usize, lines: &mut Vec<Line>| {
        *by_rank.entry(rank).or_insert_with(|| {
            *by_name
                .entry(host_name(meta, rank))
                .or_insert_with_key(|name| {
                    lines.push(Line {
                        name: name.clone(),
                        state: State::NotMeasured,
                        sent: Vec::new(),
                        received: Vec::new(),
                    });
                    lines.len() - 1
                })
        })
    };
    for rank in 0..meta.rank_hosts.len() {
        place(rank, &mut lines);
    }
    for row in result.pairs(within) {
        let [src, dst] = [row.src, row.dst].map(|rank| place(rank as usize, &mut lines));
        lines[src].sent.push(row);
        lines[dst].received.push(row);
    }

    let bad: HashSet<_> = result.bad_hosts().into_iter().collect();
    let named: HashSet<_> = (body.findings.iter().flat_map(|it| result.hosts_of(it))).collect();
    let can_be_judged = body.can_be_judged();
    for line in &mut lines {
        line.state = if bad.contains(&line.name) {
            State::Drain
        } else if named.contains(&line.name) {
            State::LookAt
        } else if !line
            .sent
            .iter()
            .chain(&line.received)
            .any(|row| is_measured(row))
        {
            State::NotMeasured
        } else if can_be_judged {
            State::Ok
        } else {
            State::NoVerdict
        };
    }
    lines
}

/// The hosts in trouble first, and a line for all others of each state.
fn abridged(lines: &[Line]) -> Vec<(Tone, Vec<String>)> {
    let mut sorted = Vec::from_iter(lines);
    sorted.sort_by_key(|line| line.state);
    let mut rows = Vec::new();
    for alike in sorted.chunk_by(|a, b| a.state == b.state) {
        let named = match alike[0].state {
            State::Drain | State::LookAt if alike.len() > MOST_LINES + 1 => MOST_LINES,
            State::Drain | State::LookAt => alike.len(),
            _ if alike.len() <= 4 => alike.len(),
            _ => 0,
        };
        let (named, others) = alike.split_at(named);
        rows.extend(named.iter().map(|line| line.row()));
        if !others.is_empty() {
            let noun = if named.is_empty() { "hosts" } else { "more" };
            let name = format!("{} {noun}", count(others.len() as u64));
            rows.push(Line::sum(name, others).row());
        }
    }
    rows
}

pub(super) fn table(result: &Shown<'_, PairsBody>) -> Vec<Block> {
    let within = !result.crosses_hosts();
    let lines = lines(result, within);
    let all = Vec::from_iter(lines.iter().map(Line::row));

    let mut note = format!(
        "Figures are medians over a host's pairs {}. Pairs are measured/scheduled.",
        if within {
            "among its own ranks"
        } else {
            "with other hosts"
        }
    );
    if (all.iter().flat_map(|(_, cells)| &cells[2..])).any(|cell| cell.starts_with('*')) {
        note += " * rests on a pair that was cut short to fit --pair-time, and may not compare \
                 with the others.";
    }
    if !result.checks.missed.is_empty() && lines.iter().any(|line| line.state == State::Ok) {
        note += " \"ok\" means that a host does not stand out; it may still miss a limit.";
    }
    let (all, note) = (Table::toned(&HEADINGS, 2, all), Block::Note(note));
    match lines.len() {
        0 => Vec::new(),
        1..=MOST_LINES => vec![Block::Table(all), note],
        _ => vec![
            Block::Table(Table::toned(&HEADINGS, 2, abridged(&lines))),
            note,
            Block::Folded("Every host".to_owned(), all),
        ],
    }
}
