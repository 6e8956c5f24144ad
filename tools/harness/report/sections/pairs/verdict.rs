//! What to drain and what to look at, and the findings behind that.

use std::collections::HashSet;

use super::{PairsBody, Shown, hosts::host_name, is_measured};
use crate::{
    report::{
        prose::{Block, Statement, Tone},
        text::{count, counted, figure, some_of},
    },
    schema::bw::{Bisection, Finding},
};

const FINDINGS_ON_TERMINAL: usize = 30;
const MOST_DRAINED: usize = 64;
const MOST_SUBJECTS: usize = 6;

impl Shown<'_, PairsBody> {
    /// The hosts that a finding is about.
    pub(super) fn hosts_of(&self, finding: &Finding) -> Vec<String> {
        let name = |name: &Option<String>, rank: Option<usize>| {
            (name.clone()).or_else(|| Some(host_name(self.meta, rank?)))
        };
        let end = |host, rank: Option<u32>| name(host, rank.map(|rank| rank as usize));
        match finding.kind.as_str() {
            "node" => Vec::from_iter(name(&finding.host, finding.ranks.first().copied())),
            "group" => finding.hosts.clone(),
            _ => (end(&finding.src_host, finding.src).into_iter())
                .chain(end(&finding.dst_host, finding.dst))
                .collect(),
        }
    }

    /// The hosts to drain. Results from before `bad_hosts` have them in their findings.
    pub(super) fn bad_hosts(&self) -> Vec<String> {
        self.body.bad_hosts.clone().unwrap_or_else(|| {
            let findings = self.body.findings.iter().filter(|it| drains(it));
            let mut named: HashSet<_> = findings.flat_map(|it| self.hosts_of(it)).collect();
            let hosts = self.meta.hosts.iter().filter(|&host| named.remove(host));
            hosts.cloned().collect()
        })
    }

    fn subject(&self, finding: &Finding) -> String {
        let hosts = self.hosts_of(finding);
        match (finding.kind.as_str(), &finding.group, hosts.as_slice()) {
            ("group", Some(name), _) => format!("the group {name} ({})", some_of(&hosts, 8)),
            ("group", None, _) => format!("the group of {}", some_of(&hosts, 8)),
            (_, _, [host]) => format!("host {host}"),
            (_, _, [src, dst]) if src == dst => format!("pairs within {src}"),
            (_, _, [src, dst]) => format!("the link between {} and {}", src.min(dst), src.max(dst)),
            _ => "the network".to_owned(),
        }
    }

    fn subjects(&self, wanted: impl Fn(&Finding) -> bool) -> Option<String> {
        let mut seen = HashSet::new();
        let findings = self.body.findings.iter().filter(|it| wanted(it));
        let mut subjects =
            (findings.map(|it| self.subject(it))).filter(|it| seen.insert(it.clone()));
        let mut named = Vec::from_iter(subjects.by_ref().take(MOST_SUBJECTS));
        match subjects.count() {
            0 => {}
            more => named.push(format!("and {} more", count(more as u64))),
        }
        (!named.is_empty()).then(|| named.join("; ") + ".")
    }
}

impl PairsBody {
    /// A pair of ranks, even both ways, has nothing to stand out from.
    pub(super) fn can_be_judged(&self) -> bool {
        let measured = self.rows.iter().filter(|row| is_measured(row));
        let mut ends = measured.map(|row| (row.src.min(row.dst), row.src.max(row.dst)));
        ends.next().is_some_and(|first| ends.any(|it| it != first))
    }
}

fn drains(finding: &Finding) -> bool {
    finding.kind == "node" && finding.confirmed
}

pub(super) fn conclusion(result: &Shown<'_, PairsBody>) -> Vec<Statement> {
    let (body, bad_hosts) = (result.body, result.bad_hosts());
    let mut statements = Vec::new();
    let mut say = |tone, lead: &str, rest: &str| statements.push(Statement::new(tone, lead, rest));
    if !bad_hosts.is_empty() {
        let lead = format!("Drain {}:", counted(bad_hosts.len(), "host"));
        say(Tone::Alarm, &lead, &some_of(&bad_hosts, MOST_DRAINED));
    }
    let is_drained = |finding: &Finding| {
        finding.kind == "node"
            && result
                .hosts_of(finding)
                .iter()
                .any(|it| bad_hosts.contains(it))
    };
    if let Some(subjects) = result.subjects(|it| it.confirmed && !is_drained(it)) {
        say(Tone::Warning, "Look at:", &subjects);
    }
    if let Some(subjects) = result.subjects(|it| !it.confirmed && !is_drained(it)) {
        say(Tone::Warning, "Look at, unconfirmed:", &subjects);
    }

    let measured = body.measured();
    let failed = body.rows.iter().filter(|row| row.fault.is_some()).count();
    let is_whole = measured == body.rows.len();
    let pairs = match is_whole {
        true => counted(measured, "pair"),
        false => format!(
            "{} of {}",
            count(measured as u64),
            counted(body.rows.len(), "pair")
        ),
    };
    let has_trouble =
        failed + body.findings.len() + bad_hosts.len() + result.checks.missed.len() > 0;
    let tone = if is_whole { Tone::Plain } else { Tone::Warning };
    let failures = match failed {
        0 => String::new(),
        _ => format!("{} failed.", counted(failed, "pair")),
    };
    if measured == 0 {
        say(
            Tone::Warning,
            &format!("Nothing was measured: {pairs}."),
            &failures,
        );
    } else if has_trouble {
        say(tone, &format!("Measured {pairs}."), &failures);
    } else if !body.can_be_judged() {
        let rest = "Two ranks alone have nothing to be compared with, so there is no verdict.";
        say(tone, &format!("Measured {pairs}."), rest);
    } else if is_whole {
        say(
            Tone::Good,
            &format!("No findings in {pairs}:"),
            "no host or link stands out.",
        );
    } else {
        say(
            tone,
            &format!("No findings in {pairs}."),
            "The others were not measured.",
        );
    }
    statements
}

pub(super) fn sentence(finding: &Finding) -> String {
    let doubt = if finding.confirmed {
        ""
    } else {
        "Unconfirmed: "
    };
    format!("{doubt}{}", finding.text)
}

/// The findings, gravest first, and what else the run showed.
pub(super) fn evidence(body: &PairsBody) -> Vec<Block> {
    let mut findings = Vec::from_iter(&body.findings);
    findings.sort_by_key(|it| (!drains(it), !it.confirmed));
    let sentences = |finding: &&Finding| {
        let further = finding.alternative.iter().chain(&finding.check).cloned();
        Vec::from_iter(std::iter::once(sentence(finding)).chain(further))
    };
    let mut blocks = Vec::new();
    if !findings.is_empty() {
        let lead = format!("{}:", counted(findings.len(), "finding"));
        let list = Statement::new(Tone::Plain, lead, "");
        let list = list
            .listing(FINDINGS_ON_TERMINAL, findings.iter().map(sentences))
            .saved();
        blocks.push(Block::Notice(vec![list]));
    }
    if !body.cleared.is_empty() {
        blocks.push(Block::Note(format!(
            "{} stood out at first, but not when measured again alone (marked ? on the maps).",
            counted(body.cleared.len(), "figure")
        )));
    }
    if !body.bisection.is_empty() {
        blocks.push(Block::Notice(
            body.bisection.iter().map(bisection).collect(),
        ));
    }
    blocks
}

fn bisection(sums: &Bisection) -> Statement {
    let share = match sums.alone_mb_per_s {
        alone if alone > 0.0 => format!(
            ", {:.0}% of the {} MB/s that the same pairs reach alone",
            100.0 * sums.mb_per_s / alone,
            figure(alone)
        ),
        _ => String::new(),
    };
    let [senders, receivers] = [&sums.senders, &sums.receivers].map(|hosts| some_of(hosts, 4));
    Statement::new(
        Tone::Plain,
        format!("Bisection: {} MB/s", figure(sums.mb_per_s)),
        format!("from {senders} to {receivers}{share}."),
    )
}
