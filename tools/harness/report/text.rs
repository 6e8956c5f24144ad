//! Numbers and lists as a report shows them.

use serde_json::Value;

pub(super) use crate::units::{count, counted};

/// Rounded to three significant digits.
pub(super) fn round(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// Three significant digits, with no exponent and no trailing zeros: `0.0123`, `12.3`, `12,300`.
pub(super) fn figure(value: f64) -> String {
    match round(value) {
        large if (1e3..1e15).contains(&large) => count(large as u64),
        huge if huge.abs() >= 1e15 => format!("{huge:e}"),
        small => small.to_string(),
    }
}

/// Short enough for an axis: `2.5 k`, `250 k`, `2.5 M`.
pub(super) fn brief(value: f64) -> String {
    match round(value) {
        1e6.. => format!("{} M", figure(value / 1e6)),
        1e3.. => format!("{} k", figure(value / 1e3)),
        _ => figure(value),
    }
}

/// A ratio: `1.25 ×`.
pub(super) fn times(ratio: f64) -> String {
    format!("{ratio:.2} ×")
}

/// The first `most` names, and how many more there are.
pub(super) fn some_of(names: &[String], most: usize) -> String {
    let (shown, more) = names.split_at(names.len().min(most));
    match more.len() {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), count(more as u64)),
    }
}

/// A setting's value, if it has one.
pub(super) fn setting(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        // With spaces, a long list breaks between its numbers.
        Value::Array(_) => Some(value.to_string().replace(',', ", ")),
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.0, 0.012_345, 0.3, 26.04, 999.7, 12_345.0, 2.0e6].map(figure);
        assert_eq!(
            shown,
            ["0", "0.0123", "0.3", "26", "1,000", "12,300", "2,000,000"]
        );
        assert_eq!(
            [2500.0, 2.5e5, 999_999.0].map(brief),
            ["2.5 k", "250 k", "1 M"]
        );
    }
}
