//! An axis fitted to its data, with ticks at round values.

use std::ops::Range;

use plotters::coord::{
    ranged1d::{DefaultFormatting, KeyPointHint, Ranged},
    types::RangedCoordf64,
};

use crate::{
    report::text::{brief, figure, round},
    units::format_size,
};

/// How values are spaced and named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// Linear from zero, or logarithmic if that would flatten the small values.
    Amount,
    /// Bytes, with a step for each doubling.
    Size,
    /// A number of things, with a step for each doubling.
    Doubling,
    /// A number of things, evenly spaced.
    Count,
    /// A share, from 0 to 100.
    Percent,
    /// A percentile, with each further nine given the same room.
    Tail,
}

/// The 100th percentile would lie infinitely far out.
const LAST_PERCENTILE: f64 = 99.999_999;

#[derive(Clone, Debug)]
pub(super) struct Axis {
    scale: Scale,
    logarithmic: bool,
    bounds: Range<f64>,
}

impl Axis {
    /// An axis that holds all the values, of which there is at least one.
    pub fn fit(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = values.fold((f64::MAX, 0.0_f64), |(low, high), value| {
            (low.min(value), high.max(value))
        });
        // Nothing measurable lies outside these limits, and they keep the arithmetic finite.
        let (low, high) = (low.clamp(0.0, 1e15), high.clamp(1e-9, 1e15));
        let logarithmic = scale == Scale::Amount && low > 1e-9 && high > 20.0 * low;
        let bounds = match scale {
            Scale::Amount if logarithmic => low / 1.3..high * 1.3,
            Scale::Amount => 0.0..high * 1.1,
            Scale::Size | Scale::Doubling if high <= low.max(1.0) => {
                (low / 2.0).floor()..high.max(1.0) * 2.0
            }
            Scale::Size | Scale::Doubling => low..high,
            Scale::Count => 1.0..high.max(2.0),
            Scale::Percent => 0.0..100.0,
            Scale::Tail => 0.0..high.clamp(90.0, LAST_PERCENTILE),
        };
        Self {
            scale,
            logarithmic,
            bounds,
        }
    }

    /// The title, with a warning where the spacing is not what a reader would assume.
    pub fn title(&self, name: &str) -> String {
        let spacing = if self.logarithmic { ", log scale" } else { "" };
        format!("{name}{spacing}")
    }

    pub fn tick_label(&self, value: f64) -> String {
        match self.scale {
            Scale::Amount if self.bounds.end >= 1e4 => brief(value),
            _ => self.label(value),
        }
    }

    pub fn label(&self, value: f64) -> String {
        match self.scale {
            Scale::Amount => figure(value),
            Scale::Size => format_size(value as usize),
            Scale::Count | Scale::Doubling => format!("{value:.0}"),
            Scale::Percent => format!("{}%", (value * 10.0).round() / 10.0),
            Scale::Tail => format!("{}%", (1e8 - round(100.0 - value) * 1e6).round() / 1e6),
        }
    }

    fn stretch(&self, value: f64) -> f64 {
        match self.scale {
            // Zero bytes sit one step before one byte.
            Scale::Size | Scale::Doubling => value.max(0.5).ln(),
            Scale::Tail => -(100.0 - value).ln(),
            _ if self.logarithmic => value.ln(),
            _ => value,
        }
    }

    fn ticks(&self) -> Vec<f64> {
        let within = |ticks: &mut dyn Iterator<Item = f64>| -> Vec<f64> {
            let bounds = self.bounds.start..=self.bounds.end * (1.0 + 1e-12);
            ticks.filter(|tick| bounds.contains(tick)).collect()
        };
        let even = |range: Range<f64>, most: usize| RangedCoordf64::from(range).key_points(most);
        match self.scale {
            Scale::Amount if self.logarithmic => {
                let wide = self.bounds.end > 500.0 * self.bounds.start;
                let steps: &[f64] = if wide { &[1.0] } else { &[1.0, 2.0, 5.0] };
                let decade = |power| steps.iter().map(move |step| step * 10_f64.powi(power));
                within(&mut (-9..=15).flat_map(decade))
            }
            Scale::Amount | Scale::Percent => even(self.bounds.clone(), 8),
            Scale::Size | Scale::Doubling => {
                let powers = within(&mut (0..50).map(|power| 2_f64.powi(power)));
                let ticks = match powers.len() {
                    0 | 1 => vec![self.bounds.start, self.bounds.end],
                    _ => powers,
                };
                let step = ticks.len().div_ceil(6);
                ticks.into_iter().step_by(step).collect()
            }
            Scale::Count => {
                let step = ((self.bounds.end / 8.0).ceil() as u64).next_power_of_two() as f64;
                let multiples = (1..=8).map(|i| f64::from(i) * step).filter(|&t| t > 1.0);
                within(&mut std::iter::once(1.0).chain(multiples))
            }
            Scale::Tail => within(&mut [0.0, 50.0, 90.0, 99.0, 99.9, 99.99, 99.999].into_iter()),
        }
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.bounds;
        let [start, value, end] = [start, value.clamp(start, end), end].map(|v| self.stretch(v));
        from + ((value - start) / (end - start) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks()
    }

    fn range(&self) -> Range<f64> {
        self.bounds.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, values: &[f64]) -> String {
        let axis = Axis::fit(scale, values.iter().copied());
        let labels: Vec<_> = axis.ticks().iter().map(|&t| axis.tick_label(t)).collect();
        labels.join("|")
    }

    #[test]
    fn ticks_fall_on_round_values() {
        assert_eq!(labels(Scale::Amount, &[21.0, 26.0]), "0|5|10|15|20|25");
        assert_eq!(
            labels(Scale::Amount, &[20.0, 900.0]),
            "20|50|100|200|500|1,000"
        );
        assert_eq!(labels(Scale::Size, &[4096.0]), "2 KiB|4 KiB|8 KiB");
        assert_eq!(labels(Scale::Count, &[1.0, 16.0]), "1|2|4|6|8|10|12|14|16");
        assert_eq!(labels(Scale::Tail, &[0.0, 99.9]), "0%|50%|90%|99%|99.9%");
    }

    #[test]
    fn any_value_lands_on_the_axis() {
        let values = [-1.0, 0.0, 1e-300, 0.5, 1.0, 100.0, 1e300];
        for scale in [
            Scale::Amount,
            Scale::Size,
            Scale::Doubling,
            Scale::Count,
            Scale::Percent,
            Scale::Tail,
        ] {
            for (a, b) in values.iter().flat_map(|&a| values.map(|b| (a, b))) {
                let axis = Axis::fit(scale, [a, b].into_iter());
                assert!((0..=100).contains(&axis.map(&a, (0, 100))), "{axis:?}");
                assert!(axis.ticks().len() < 30, "{axis:?}");
            }
        }
    }
}
