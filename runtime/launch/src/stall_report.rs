//! The stall report: what each rank waits for, with equal lines merged. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use farside_common::ranks::name_ranks;

use super::protocol::ANSWER_WAIT;
use super::supervisor::RankStatus;

/// A report whose answers are coming in.
pub(super) struct StallReport {
    /// Tells its answers from late ones to an earlier report.
    serial: u64,
    deadline: Duration,
    answers: BTreeMap<usize, Vec<String>>,
}

impl StallReport {
    pub(super) fn new(serial: u64, now: Duration) -> Self {
        Self {
            serial,
            deadline: now + ANSWER_WAIT,
            answers: BTreeMap::new(),
        }
    }

    pub(super) fn answer(&mut self, rank: usize, serial: u64, waits: Vec<String>) {
        if serial == self.serial {
            self.answers.insert(rank, waits);
        }
    }

    /// Whether every rank that could answer has, or has had its time. `statuses` is by rank.
    pub(super) fn is_complete(&self, statuses: &[RankStatus], now: Duration) -> bool {
        let is_awaited = |(rank, status): (usize, &RankStatus)| {
            matches!(status, RankStatus::Joined | RankStatus::InBarrier)
                && !self.answers.contains_key(&rank)
        };
        now >= self.deadline || !statuses.iter().enumerate().any(is_awaited)
    }

    /// In the order of the first rank that each is about.
    pub(super) fn lines(mut self, statuses: &[RankStatus]) -> Vec<String> {
        let mut ranks_by_text = BTreeMap::<String, Vec<usize>>::new();
        for (rank, status) in statuses.iter().enumerate() {
            let texts = match self.answers.remove(&rank) {
                Some(waits) if waits.is_empty() => vec!["waiting for nothing in Farside".into()],
                Some(waits) => waits,
                None => vec![explain_silence(status)],
            };
            for text in texts {
                let ranks = ranks_by_text.entry(text).or_default();
                if ranks.last() != Some(&rank) {
                    ranks.push(rank);
                }
            }
        }
        let mut merged = Vec::from_iter(ranks_by_text);
        merged.sort_by_key(|(_, ranks)| ranks[0]);
        let line = |(text, ranks): (_, Vec<_>)| format!("{}: {text}", name_ranks(&ranks));
        merged.into_iter().map(line).collect()
    }
}

fn explain_silence(status: &RankStatus) -> String {
    let why = match status {
        RankStatus::Ended(ending) => return ending.to_string(),
        RankStatus::Finalised => return "past finish(), and still running".into(),
        RankStatus::InBarrier => return "waiting in the launcher's barrier".into(),
        RankStatus::Outside => "before start(), or not a Farside program",
        RankStatus::Paused => "stopped by a signal",
        RankStatus::Joined => "frozen, in start(), or built with an older Farside",
    };
    format!("no answer: {why}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ending;

    #[test]
    fn equal_lines_merge_and_silent_ranks_are_explained() {
        let mut statuses = vec![RankStatus::Joined; 7];
        statuses.extend([RankStatus::Paused, RankStatus::Ended(Ending::Exited(3))]);
        let (start, mut report) = (Duration::ZERO, StallReport::new(2, Duration::ZERO));
        for rank in [5, 0, 2, 1] {
            report.answer(rank, 2, vec!["barrier".into(), "barrier".into()]);
        }
        report.answer(3, 2, Vec::new());
        report.answer(4, 2, vec!["call".into(), "barrier".into()]);
        report.answer(6, 1, vec!["an answer to an earlier report".into()]);
        assert!(!report.is_complete(&statuses, start));
        assert!(report.is_complete(&statuses[..6], start));
        assert!(report.is_complete(&statuses, ANSWER_WAIT));
        assert_eq!(
            report.lines(&statuses),
            [
                "ranks 0-2,4-5: barrier",
                "rank 3: waiting for nothing in Farside",
                "rank 4: call",
                "rank 6: no answer: frozen, in start(), or built with an older Farside",
                "rank 7: no answer: stopped by a signal",
                "rank 8: exited with status 3",
            ]
        );
    }
}
