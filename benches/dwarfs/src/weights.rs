//! Each worker's share of the work: from a rating, from a file, or corrected after a solve.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::{
    executor::Usage,
    input::{InputFile, quoted},
    workers::Worker,
};

/// How far a weight may be from the speed seen in a solve, as a fraction of itself.
const TOLERANCE: f64 = 0.1;
/// Less time than this says more about the scheduler than about the processor.
const TELLING_S: f64 = 0.02;

/// A worker's work per second while it was busy; 0 if it did nothing.
pub fn speed(worker: &Worker, usage: &Usage) -> f64 {
    let speed = usage.work * worker.threads as f64 / usage.busy_s();
    if speed.is_finite() { speed } else { 0.0 }
}

/// Scaled to add up to 1, or equal if all are 0.
pub fn normalised(values: &[f64]) -> Vec<f64> {
    let largest = values.iter().copied().fold(0.0, f64::max);
    let scaled = values
        .iter()
        .map(|value| if largest > 0.0 { value / largest } else { 1.0 });
    let sum: f64 = scaled.clone().sum();
    scaled.map(|value| value / sum).collect()
}

pub fn read(file: &InputFile, workers: usize) -> Result<Vec<f64>> {
    let read_line = |(number, line): (usize, &str)| {
        let weight = line
            .parse()
            .ok()
            .filter(|weight: &f64| weight.is_finite() && *weight >= 0.0);
        let found = quoted(line);
        weight
            .with_context(|| format!("line {number}: {found} is not a weight like 0.25, from 0 up"))
    };
    let weights: Vec<f64> = file.lines()?.map(read_line).collect::<Result<_>>()?;
    ensure!(
        weights.len() == workers,
        "the number of weights is {}, but the number of workers (CPUs and GPUs) is {workers}",
        weights.len()
    );
    ensure!(
        weights.iter().any(|&weight| weight > 0.0),
        "every weight is 0"
    );
    Ok(normalised(&weights))
}

pub fn write(weights: &[f64]) -> String {
    weights.iter().map(|weight| format!("{weight}\n")).collect()
}

/// Better weights, if a solve has proved these wrong. A worker that was hardly busy keeps its own.
pub fn corrected(weights: &[f64], workers: &[Worker], usages: &[Usage]) -> Option<Vec<f64>> {
    let seen = (0..weights.len()).filter_map(|index| {
        let (worker, usage) = (&workers[index], &usages[index]);
        let is_telling = usage.work > 0.0 && usage.busy_s() >= TELLING_S * worker.threads as f64;
        is_telling.then(|| (index, speed(worker, usage)))
    });
    let their_weight: f64 = seen.clone().map(|(index, _)| weights[index]).sum();
    let their_speed: f64 = seen.clone().map(|(_, speed)| speed).sum();
    let mut better = weights.to_vec();
    for (index, speed) in seen {
        better[index] = their_weight * speed / their_speed;
    }
    let is_wrong = |(old, new): (&f64, &f64)| (new - old).abs() > TOLERANCE * old;
    weights.iter().zip(&better).any(is_wrong).then_some(better)
}

/// Cuts `0..units` into one range for each weight, with no gap and no overlap.
pub fn shares(weights: &[f64], units: usize) -> Vec<Range<usize>> {
    let total: f64 = weights.iter().sum();
    let (mut so_far, mut end) = (0.0, 0);
    let share = |weight: &f64| {
        so_far += weight;
        let start = std::mem::replace(&mut end, (so_far / total * units as f64).round() as usize);
        start..end
    };
    weights.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_every_unit_once_and_follow_the_weights() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let raw: Vec<f64> = (0..random.u8(1..20))
                .map(|_| random.u8(..5).into())
                .collect();
            let (weights, units) = (normalised(&raw), random.usize(..300));
            let shares = shares(&weights, units);
            assert!(shares.iter().cloned().flatten().eq(0..units));
            for (share, weight) in shares.iter().zip(weights) {
                assert!((share.len() as f64 - weight * units as f64).abs() < 1.001);
                assert!(weight > 0.0 || share.is_empty());
            }
        }
    }

    #[test]
    fn a_weights_file_is_scaled_or_refused() {
        let parse = |text: &str| read(&InputFile::new(text), 2).map_err(|why| why.to_string());
        assert_eq!(
            parse("\u{feff}# fast\r\n 3 \r\n\r\n1e0"),
            Ok(vec![0.75, 0.25])
        );
        assert_eq!(parse(&write(&[0.125, 0.875])), Ok(vec![0.125, 0.875]));
        assert_eq!(parse("1e308\n1e308"), Ok(vec![0.5, 0.5]));
        for (text, cause) in [
            ("1\n-1", "line 2"),
            ("0,5\n0,5", "line 1"),
            ("nan\n1", "line 1"),
            ("1\n1\n1", "number of weights is 3"),
            ("0\n0", "every weight is 0"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn weights_are_corrected_only_on_clear_evidence() {
        let workers = [1, 2, 1].map(|threads| Worker {
            rank: 0,
            gpu: None,
            threads,
        });
        let after = |seen: [(f64, f64); 3]| {
            let usages = seen.map(|(work, compute_s)| Usage {
                work,
                compute_s,
                communicate_s: 0.0,
            });
            corrected(&[0.25, 0.25, 0.5], &workers, &usages)
        };
        assert_eq!(
            after([(1.0, 1.0), (3.0, 2.0), (0.0, 0.0)]),
            Some(vec![0.125, 0.375, 0.5])
        );
        assert_eq!(after([(1.0, 1.0), (1.05, 2.0), (2.0, 1.0)]), None);
        assert_eq!(after([(1.0, 0.001), (3.0, 0.002), (1.0, 0.001)]), None);
    }
}
