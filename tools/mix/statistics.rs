//! Confidence intervals, the convergence rule and slowdowns.

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

/// A mean, and how far it can be trusted.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// `None` for a single value.
    standard_error: Option<f64>,
    count: usize,
    /// The interval ends here: at 0 if no value is negative, as no time or rate is.
    floor: f64,
}

impl Estimate {
    /// From values that are independent of each other; `None` if there are none.
    pub fn of(values: &[f64]) -> Option<Self> {
        let (count, first) = (values.len(), *values.first()?);
        // Measuring from the first value keeps equal values at a variance of exactly zero.
        let offsets = || values.iter().map(|value| value - first);
        Some(Self {
            mean: first + offsets().mean(),
            standard_error: (count > 1).then(|| (offsets().variance() / count as f64).sqrt()),
            count,
            floor: match values.iter().all(|&value| value >= 0.0) {
                true => 0.0,
                false => f64::NEG_INFINITY,
            },
        })
    }

    /// Half the width of Student's interval at confidence 1 - `alpha`.
    fn margin(&self, alpha: f64) -> Option<f64> {
        Some(self.standard_error? * t_quantile(alpha, (self.count - 1) as f64)?)
    }

    pub fn interval(&self, alpha: f64) -> Option<[f64; 2]> {
        self.margin(alpha)
            .map(|margin| [(self.mean - margin).max(self.floor), self.mean + margin])
    }

    fn is_narrow(&self, alpha: f64, beta: f64) -> bool {
        let narrow = |margin: f64| margin == 0.0 || 2.0 * margin < beta * self.mean.abs();
        self.margin(alpha).is_some_and(narrow)
    }
}

fn t_quantile(alpha: f64, freedom: f64) -> Option<f64> {
    // Beyond this the quantile moves by under 0.01%, and the search for it grows unreliable.
    let distribution = StudentsT::new(0.0, 1.0, freedom.min(20_000.0)).ok()?;
    Some(distribution.inverse_cdf(1.0 - alpha / 2.0))
}

/// The samples of one metric, run after run.
#[derive(Clone, Debug, Default)]
pub struct RunSamples {
    pub samples: Vec<f64>,
    /// Of the runs that have samples.
    pub run_means: Vec<f64>,
}

impl RunSamples {
    pub fn add_run(&mut self, samples: &[f64]) {
        self.run_means
            .extend(Estimate::of(samples).map(|run| run.mean));
        self.samples.extend_from_slice(samples);
    }

    /// Blink's rule over all samples, and the same rule over the runs' means: samples of one
    /// launch share its placement and its moment, so only runs are independent.
    pub fn has_converged(&self, alpha: f64, beta: f64) -> bool {
        let is_narrow = |values| Estimate::of(values).is_some_and(|it| it.is_narrow(alpha, beta));
        is_narrow(&self.run_means) && is_narrow(&self.samples)
    }
}

/// The ratio of two means, and its interval: Welch's, on the logarithm of the ratio.
pub fn ratio(above: Estimate, below: Estimate, alpha: f64) -> Option<(f64, Option<[f64; 2]>)> {
    let ratio = above.mean / below.mean;
    let interval = || {
        let variance = |it: Estimate| Some((it.standard_error? / it.mean).powi(2));
        let (a, b) = (variance(above)?, variance(below)?);
        if a + b == 0.0 {
            return Some([ratio; 2]);
        }
        let shares = a * a / (above.count - 1) as f64 + b * b / (below.count - 1) as f64;
        let factor = (t_quantile(alpha, (a + b).powi(2) / shares)? * (a + b).sqrt()).exp();
        Some([ratio / factor, ratio * factor])
    };
    (ratio.is_finite() && ratio > 0.0).then(|| (ratio, interval()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(value: f64, expected: f64) {
        assert!(
            (value / expected - 1.0).abs() < 2e-4,
            "{value} is not {expected}"
        );
    }

    fn series(runs: &[&[f64]]) -> RunSamples {
        let mut series = RunSamples::default();
        runs.iter().for_each(|run| series.add_run(run));
        series
    }

    #[test]
    fn quantiles_match_the_printed_tables() {
        for (alpha, freedom, expected) in [
            (0.05, 1.0, 12.706),
            (0.05, 4.0, 2.7764),
            (0.01, 9.0, 3.2498),
            (0.10, 30.0, 1.6973),
            (0.05, 1000.0, 1.9623),
            (0.05, 1e7, 1.9600),
        ] {
            assert_near(t_quantile(alpha, freedom).unwrap(), expected);
        }
    }

    #[test]
    fn an_interval_worked_by_hand() {
        // s² = 10 / 4, so the standard error is √0.5, and t(0.975, 4) is 2.7764.
        let estimate = Estimate::of(&[8.0, 9.0, 10.0, 11.0, 12.0]).unwrap();
        assert_near(estimate.mean, 10.0);
        assert_near(estimate.margin(0.05).unwrap(), 1.9632);
        // The full width is 39.26% of the mean.
        assert!(estimate.is_narrow(0.05, 0.393) && !estimate.is_narrow(0.05, 0.392));
        assert_eq!(Estimate::of(&[3.0]).unwrap().margin(0.05), None);
    }

    #[test]
    fn an_interval_goes_below_zero_only_if_a_value_does() {
        // The margin is t(0.975, 1) = 12.706.
        let interval = |values: [f64; 2]| Estimate::of(&values).unwrap().interval(0.05).unwrap();
        assert_eq!(interval([1.0, 3.0])[0], 0.0);
        assert_near(interval([1.0, 3.0])[1], 14.706);
        assert_near(interval([-1.0, 1.0])[0], -12.706);
    }

    #[test]
    fn a_slowdown_worked_by_hand() {
        // Both relative variances are 1/300, so there are 4 degrees of freedom, and the interval
        // is 3 times exp(±2.7764 √(2/300)).
        let slow = Estimate::of(&[27.0, 30.0, 33.0]).unwrap();
        let alone = Estimate::of(&[9.0, 10.0, 11.0]).unwrap();
        let (mean, interval) = ratio(slow, alone, 0.05).unwrap();
        assert_near(mean, 3.0);
        assert_near(interval.unwrap()[0], 2.3915);
        assert_near(interval.unwrap()[1], 3.7634);
        assert_eq!(
            ratio(slow, Estimate::of(&[10.0]).unwrap(), 0.05),
            Some((3.0, None))
        );
        assert_eq!(ratio(slow, Estimate::of(&[0.0, 0.0]).unwrap(), 0.05), None);
    }

    #[test]
    fn many_samples_do_not_hide_a_difference_between_runs() {
        let (fast, slow) = ([1.0; 5000], [1.2; 5000]);
        let differing = series(&[&fast, &slow, &fast]);
        assert!(
            Estimate::of(&differing.samples)
                .unwrap()
                .is_narrow(0.05, 0.05)
        );
        assert!(!differing.has_converged(0.05, 0.05));
        assert!(!series(&[&fast]).has_converged(0.05, 0.05));
        assert!(series(&[&slow, &[], &slow]).has_converged(0.05, 0.05));
        assert!(series(&[&[0.0], &[0.0]]).has_converged(0.05, 0.05));
        assert!(!series(&[&[1.0, 9.0], &[9.0, 1.0]]).has_converged(0.05, 0.05));
    }
}
