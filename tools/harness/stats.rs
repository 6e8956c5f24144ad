//! Summaries of samples. Each is `None` for no samples.

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The arithmetic mean.
pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The middle value, or the mean of the middle two.
pub fn median(values: &[f64]) -> Option<f64> {
    quantile(&sorted(values), 0.5)
}

/// The mean without the best and the worst; the plain mean of fewer than three.
pub fn trimmed_mean(values: &[f64]) -> Option<f64> {
    match sorted(values).as_slice() {
        [_, inner @ .., _] if !inner.is_empty() => mean(inner),
        few => mean(few),
    }
}

/// The value at `fraction` (0 to 1) of ascending samples, interpolated between its two neighbours.
pub fn quantile(sorted: &[f64], fraction: f64) -> Option<f64> {
    let position = sorted.len().checked_sub(1)? as f64 * fraction.clamp(0.0, 1.0);
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    Some(below + (above - below) * position.fract())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_values() {
        assert_eq!(mean(&[1.0, 2.0, 6.0]), Some(3.0));
        assert_eq!(median(&[9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(&[9.0, 1.0, 2.0, 3.0]), Some(2.5));
        assert_eq!(trimmed_mean(&[100.0, 2.0, 4.0, 0.0]), Some(3.0));
        assert_eq!(trimmed_mean(&[1.0, 4.0]), Some(2.5));
        let ramp: Vec<f64> = (0..=1000).map(f64::from).collect();
        assert_eq!(quantile(&ramp, 0.99), Some(990.0));
        assert_eq!(quantile(&ramp, 1.0), Some(1000.0));
    }

    #[test]
    fn no_samples_have_no_summary() {
        assert_eq!([mean(&[]), median(&[]), trimmed_mean(&[])], [None; 3]);
    }
}
