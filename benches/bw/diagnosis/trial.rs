//! Measures some pairs of a case again, alone, until their figures settle whether it is real.
//!
//! They take turns with typical pairs, so that a disturbance of the whole machine or network is not
//! held against them. The first figures chose the suspects, and so count for nothing here.

use std::collections::HashSet;

use harness::{
    metric::Metric,
    stats::{mean, median},
};

use super::{
    Case, Evidence, Retest, SAMPLES, Symptom,
    blame::Site,
    norm::{MAD_TO_SIGMA, Norm},
};
use crate::row::{CpuWait, Pair, QUIET_CPU, Row};

/// The standard errors by which suspects must be slower. A single pair needs more, as it was picked
/// from more.
const LINE_SIGMAS: f64 = 4.0;
const PAIR_SIGMAS: f64 = 5.0;
/// They are cleared once they are this many short of the least loss that counts.
const CLEARING_SIGMAS: f64 = 2.2;
/// Noise is never taken to be outside these bounds.
const SPREADS: (f64, f64) = (0.02, 0.3);
const MOST_TURNS: usize = 32;
/// A slowdown that no disturbance makes, for which two turns do.
const GROSS: f64 = 8.0;
/// About the most that a passing disturbance slows a pair.
const DISTURBANCE: f64 = 3.0;
/// In a host's or group's case of so many pairs, those that are measured again stand for the rest.
const MANY_PAIRS: usize = 12;
/// After so many turns that a busy processor explains, it is given up.
const BUSY_TURNS: usize = 3;
/// Both ends may wait, and the runtime's threads too, so a wait costs up to this many times its share.
const WAIT_COST: f64 = 3.0;
/// A pair is confirmed to lose packets, or cleared, by the first so many turns that agree.
const LOSS_TURNS: usize = 3;

pub struct Verdicts {
    pub(super) symptom: Symptom,
    pub(super) retests: Vec<(Pair, Retest)>,
    pub(super) alone: Vec<(Pair, f64)>,
}

pub struct Trial {
    symptom: Symptom,
    norm: Option<Norm>,
    /// Those that are measured again.
    samples: Vec<Pair>,
    /// All that are on trial, with their first excess.
    pairs: Vec<(Pair, f64)>,
    /// Those whose wait for a processor explains their first figure.
    waited: HashSet<Pair>,
    controls: Vec<Pair>,
    /// Whether the first figures are far enough out for one good figure to refute one of them.
    is_distinct: bool,
    /// Whether clearing the samples clears all pairs like them.
    stands_for_rest: bool,
}

impl Trial {
    pub(super) fn new(
        evidence: &Evidence,
        case: &Case,
        (pairs, is_inner): (Vec<Pair>, bool),
        controls: &[Pair],
    ) -> Self {
        let excess = |pair| case.norm.map_or(0.0, |norm| evidence.excess(pair, &norm));
        let level = excess(pairs[pairs.len() / 2]);
        // A pair that is far worse than the rest may have a fault of its own.
        let margin = case.norm.map_or(0.0, |norm| norm.margin);
        let alike = &pairs[pairs.partition_point(|&it| !is_inner && excess(it) > level + margin)..];
        let wanted = SAMPLES.min(alike.len());
        let sample = |index: usize| alike[index * (alike.len() - 1) / (wanted - 1).max(1)];
        let samples = Vec::from_iter((0..wanted).map(sample));
        let is_whole = is_inner || case.whole_hosts().is_some();
        let is_far_out = |norm: Norm| level > norm.least / 2.0 + 2.5 * norm.spread.max(0.1);
        let has_waited = |pair: &Pair| {
            let wait = |norm: Norm| evidence.rows[pair].cpu_wait(norm.metric);
            case.norm
                .is_some_and(|it| explains(wait(it), excess(*pair)))
        };
        Self {
            waited: pairs.iter().copied().filter(has_waited).collect(),
            symptom: case.symptom,
            norm: match case.site {
                Site::Link(..) => case.norm.map(Norm::for_one_link),
                _ => case.norm,
            },
            is_distinct: !is_inner && (case.pairs.len() == 1 || case.norm.is_some_and(is_far_out)),
            pairs: pairs.iter().map(|&pair| (pair, excess(pair))).collect(),
            stands_for_rest: is_whole && pairs.len() >= MANY_PAIRS,
            controls: controls.to_vec(),
            samples,
        }
    }

    pub fn metric(&self) -> Metric {
        self.norm.map_or(Metric::Latency, |norm| norm.metric)
    }

    /// At least one pair gets a verdict.
    pub fn run<E>(&self, mut measure: impl FnMut(Pair) -> Result<Row, E>) -> Result<Verdicts, E> {
        let mut alone = Vec::new();
        let retests = match &self.norm {
            Some(norm) => self.try_slowness(norm, &mut measure, &mut alone)?,
            None => self.try_loss(&mut measure)?,
        };
        let symptom = self.symptom;
        Ok(Verdicts {
            symptom,
            retests,
            alone,
        })
    }

    fn try_loss<E>(
        &self,
        measure: &mut impl FnMut(Pair) -> Result<Row, E>,
    ) -> Result<Vec<(Pair, Retest)>, E> {
        let mut retests = Vec::new();
        for &pair in &self.samples {
            if retests.iter().any(|&(done, _)| done == pair) {
                continue;
            }
            let (mut lossy, mut clean) = (0, 0);
            let retest = loop {
                let row = measure(pair)?;
                *(if row.is_lossy { &mut lossy } else { &mut clean }) += 1;
                match (row.latency_us, lossy, clean) {
                    (None, ..) => break Retest::Unknown,
                    (_, LOSS_TURNS, _) => break Retest::Confirmed,
                    (_, _, LOSS_TURNS) => break Retest::Cleared,
                    _ => {}
                }
            };
            retests.extend([(pair, retest), (pair.reversed(), retest)]);
        }
        Ok(retests)
    }

    fn try_slowness<E>(
        &self,
        norm: &Norm,
        measure: &mut impl FnMut(Pair) -> Result<Row, E>,
        alone: &mut Vec<(Pair, f64)>,
    ) -> Result<Vec<(Pair, Retest)>, E> {
        let (mut suspects, mut controls, mut busy_turns) = (Vec::new(), Vec::new(), 0);
        let mut refuted = Vec::new();
        let all = |pairs: &[Pair], retest| Vec::from_iter(pairs.iter().map(|&pair| (pair, retest)));
        loop {
            let pair = self.samples[(suspects.len() + refuted.len()) % self.samples.len()];
            let row = measure(pair)?;
            let Some(figure) = row.figure(norm.metric) else {
                return Ok(vec![(pair, Retest::Unknown)]);
            };
            alone.push((pair, figure));
            let (excess, wait) = (norm.excess(figure), row.cpu_wait(norm.metric));
            let is_good = excess < norm.least / 2.0;
            refuted.extend((self.is_distinct && is_good).then_some(pair));
            if !refuted.is_empty() {
                if refuted.len() == self.samples.len() && self.stands_for_rest {
                    return Ok(self.clear_up_to(self.pairs[self.pairs.len() / 2].1 + norm.margin));
                }
                if !is_good || !suspects.is_empty() || refuted.len() == self.samples.len() {
                    return Ok(all(&refuted, Retest::Cleared));
                }
                continue;
            }
            if !is_good && explains(wait, excess) {
                busy_turns += 1;
                if busy_turns >= BUSY_TURNS.max(suspects.len()) {
                    return Ok(all(&self.busy_like(pair, excess), Retest::Busy(wait)));
                }
                continue;
            }
            let control = self
                .controls
                .get(suspects.len() % self.controls.len().max(1));
            let control = control.map(|&pair| measure(pair)).transpose()?;
            let control = control.and_then(|row| row.figure(norm.metric));
            suspects.push(excess);
            controls.push(control.map_or(0.0, |figure| norm.excess(figure)));
            match self.judge(norm, &suspects, &controls) {
                Some(true) => return Ok(all(&self.samples, Retest::Confirmed)),
                Some(false) => break,
                None => {}
            }
        }
        // One pair that is far out may be a link's fault, and gets a trial of its own.
        let mildest = self.pairs.iter().map(|it| it.1).fold(f64::MAX, f64::min);
        let median = self.pairs[self.pairs.len() / 2].1;
        Ok(self.clear_up_to(match self.stands_for_rest {
            true => median + DISTURBANCE.ln(),
            false => mildest.max(norm.margin),
        }))
    }

    /// The pairs that a wait explains, as it does the `excess` of `sample`. One that is far slower
    /// may have a fault of its own.
    fn busy_like(&self, sample: Pair, excess: f64) -> Vec<Pair> {
        let is_like = |&&(pair, first): &&(Pair, f64)| {
            pair == sample || first <= excess + DISTURBANCE.ln() || self.waited.contains(&pair)
        };
        self.pairs.iter().filter(is_like).map(|it| it.0).collect()
    }

    fn clear_up_to(&self, limit: f64) -> Vec<(Pair, Retest)> {
        let cleared = self.pairs.iter().filter(|(_, excess)| *excess <= limit);
        cleared.map(|&(pair, _)| (pair, Retest::Cleared)).collect()
    }

    /// Whether the suspects are slow, once that is plain.
    fn judge(&self, norm: &Norm, suspects: &[f64], controls: &[f64]) -> Option<bool> {
        let turns = suspects.len();
        let loss = undisturbed(suspects)? - undisturbed(controls)?;
        let of_sample = |index: usize| {
            let own = suspects.iter().skip(index).step_by(self.samples.len());
            undisturbed(&Vec::from_iter(own.copied()))
        };
        let slow = (0..self.samples.len()).filter_map(of_sample);
        let do_most_agree =
            2 * slow.filter(|&it| it > norm.least / 2.0).count() > self.samples.len();
        let deviations = [suspects, controls].into_iter().flat_map(|values| {
            let centre = median(values).unwrap_or_default();
            values.iter().map(move |value| (value - centre).abs())
        });
        let spread = MAD_TO_SIGMA * median(&Vec::from_iter(deviations))?;
        let spread = spread.max(norm.spread).clamp(SPREADS.0, SPREADS.1);
        let error = 1.15 * spread * (2.0 / turns as f64).sqrt();
        let sigmas = if self.samples.len() > 1 {
            LINE_SIGMAS
        } else {
            PAIR_SIGMAS
        };
        // Few turns also know little about their spread.
        let needed = norm.least.max(sigmas * error * (1.0 + 2.0 / turns as f64));
        let mut beside = suspects.iter().zip(controls);
        let is_gross = beside.all(|(suspect, control)| suspect - control > GROSS.ln())
            && turns >= self.samples.len().max(2);
        if is_gross || turns >= norm.fewest_turns && do_most_agree && loss > needed {
            return Some(true);
        }
        if turns >= MOST_TURNS {
            return Some(do_most_agree && loss > (sigmas * error).max(norm.least - error));
        }
        let is_refuted =
            turns > self.samples.len().min(2) && loss + CLEARING_SIGMAS * error < norm.least;
        is_refuted.then_some(false)
    }
}

/// The mean without the slowest third or more, since a disturbance only ever slows a pair, and one of
/// three samples may have a fault of its own.
fn undisturbed(excesses: &[f64]) -> Option<f64> {
    let mut sorted = excesses.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    mean(sorted.get(..(2 * sorted.len() / 3).max(1))?)
}

/// Whether a pair may be this slow only for having waited for a processor.
fn explains(wait: CpuWait, excess: f64) -> bool {
    let working = 1.0 - WAIT_COST * f64::from(wait.share);
    wait.share >= QUIET_CPU && working < (-excess).exp()
}
