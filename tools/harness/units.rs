//! Sizes, durations, rates and percentages as users type them.

use std::{str::FromStr, time::Duration};

use serde::Serialize;

/// The largest transfer that a command measures.
pub const MAX_SIZE: usize = 1 << 30;

/// Splits `1.5 MiB` into the number and the unit.
fn split_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let number = text[..end].parse().ok().filter(|n: &f64| n.is_finite())?;
    Some((number, text[end..].trim_start()))
}

/// Reads `4096`, `4K` or `4KiB` (powers of 1,024) and `4kB` (powers of 1,000), in any letter case.
pub fn parse_size(text: &str) -> Result<usize, String> {
    parse_size_up_to(text, MAX_SIZE)
}

/// [`parse_size`] with another limit than [`MAX_SIZE`].
fn parse_size_up_to(text: &str, limit: usize) -> Result<usize, String> {
    let unreadable = || format!("{text:?} is not a size; write it like 4096, 4K or 1MiB");
    let (number, unit) = split_unit(text).ok_or_else(unreadable)?;
    let scale: u32 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => return Err(unreadable()),
    };
    let bytes = number * f64::from(scale);
    if bytes > limit as f64 {
        let limit = format_size(limit);
        return Err(format!("{} is over the limit of {limit}", text.trim()));
    }
    if (bytes - bytes.round()).abs() > 1e-6 {
        return Err(format!("{} is not a whole number of bytes", text.trim()));
    }
    Ok(bytes.round() as usize)
}

/// A size in the largest binary unit that divides it, such as `4 KiB`.
pub fn format_size(bytes: usize) -> String {
    [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|&(bits, _)| bytes > 0 && bytes.trailing_zeros() >= bits)
        .map_or_else(
            || format!("{bytes} B"),
            |(bits, unit)| format!("{} {unit}", bytes >> bits),
        )
}

/// Reads `500us`, `1.5ms`, `2s` or `5m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|_| format!("{text:?} is not a duration; write it like 500us, 20ms, 2s or 5m"))
}

/// Reads a rate as MB/s (10^6 bytes): `200`, `200MB/s`, `1.5GB/s`, `100MiB/s` or `200Mbit/s`.
pub fn parse_bandwidth(text: &str) -> Result<f64, String> {
    let unreadable =
        || format!("{text:?} is not a bandwidth; write it like 200MB/s, 1.5GB/s or 10Gbit/s");
    let (number, unit) = split_unit(text).ok_or_else(unreadable)?;
    let unit = unit.trim_end_matches("/s").trim_end_matches("ps");
    // A small b means bits to some and bytes to others: a factor of eight in a health check.
    if unit.len() == 2 && unit.ends_with('b') {
        return Err(format!(
            "{text:?} could mean bits or bytes; write it like 10Gbit/s or 10GB/s"
        ));
    }
    let bytes = match unit.to_ascii_lowercase().as_str() {
        "kb" => 1e3,
        "" | "mb" => 1e6,
        "gb" => 1e9,
        "kib" => f64::from(1 << 10),
        "mib" => f64::from(1 << 20),
        "gib" => f64::from(1 << 30),
        "kbit" => 1e3 / 8.0,
        "mbit" => 1e6 / 8.0,
        "gbit" => 1e9 / 8.0,
        _ => return Err(unreadable()),
    };
    Ok(number * bytes / 1e6)
}

/// Reads `20%` or `20` as the fraction 0.2.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    match split_unit(text) {
        Some((number, "")) if number > 0.0 && number < 1.0 => Err(format!(
            "{text:?} could be a fraction or a percentage; write it like 20%"
        )),
        Some((number, "" | "%")) => Ok(number / 100.0),
        _ => Err(format!("{text:?} is not a percentage; write it like 20%")),
    }
}

/// Sizes to measure, in the order given and without repeats: `1..64K` doubles, `8,1K,4K..1M` lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse_up_to(text, MAX_SIZE)
    }
}

impl Sizes {
    /// Reads sizes with another limit than [`MAX_SIZE`].
    pub fn parse_up_to(text: &str, limit: usize) -> Result<Self, String> {
        let is_thousands = |item: &str| matches!(item.as_bytes(), [b'0', b'0'..=b'9', ..]);
        if text.split(',').skip(1).any(is_thousands) {
            return Err("a comma separates sizes, so write each without one, like 1024".into());
        }
        let mut sizes = Vec::new();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let (first, last) = (
                parse_size_up_to(first, limit)?,
                parse_size_up_to(last.trim_start_matches('='), limit)?,
            );
            if first > last {
                return Err(format!("the range {} runs backwards", item.trim()));
            }
            let doubling = std::iter::successors(Some(first), |&size| Some((size * 2).max(1)));
            for size in doubling.take_while(|&size| size < last).chain([last]) {
                if !sizes.contains(&size) {
                    sizes.push(size);
                }
            }
        }
        if sizes.is_empty() {
            return Err("no size is given; write a range like 1..64K or a list like 8,4K".into());
        }
        Ok(Self(sizes))
    }
}

/// A whole number in groups of three digits.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// `1 rank`, `1,024 ranks`.
pub fn counted(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(number as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_spelling() {
        for text in ["4096", "4K", "4k", "4KiB", " 4 kib ", "4096B", "4.096kB"] {
            assert_eq!(parse_size(text), Ok(4096), "{text}");
        }
        assert_eq!(parse_size("1MB"), Ok(1_000_000));
        assert_eq!(parse_size("1.5M"), Ok(3 << 19));
        for text in ["", "K", "-1", "1.5", "4X", "2G", "1e3", "1.2.3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_formatted_size_reads_back() {
        for bytes in [0, 1, 1000, 1024, 1536, 3 << 20, MAX_SIZE] {
            assert_eq!(parse_size(&format_size(bytes)), Ok(bytes));
        }
        assert_eq!(format_size(4096), "4 KiB");
    }

    #[test]
    fn ranges_double_and_include_both_ends() {
        let sizes = |text: &str| text.parse::<Sizes>().map(|sizes| sizes.0);
        assert_eq!(sizes("1..8"), Ok(vec![1, 2, 4, 8]));
        assert_eq!(sizes("0..5"), Ok(vec![0, 1, 2, 4, 5]));
        assert_eq!(sizes("8, 1K .. 2k,8,"), Ok(vec![8, 1024, 2048]));
        for text in ["", "8..1", "1..", "..4", "1,024", "1,000,000"] {
            assert!(sizes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("500us"), Ok(Duration::from_micros(500)));
        assert_eq!(parse_duration("1.5ms"), Ok(Duration::from_micros(1500)));
        assert_eq!(parse_duration(" 2 s"), Ok(Duration::from_secs(2)));
        assert!(parse_duration("500").is_err());
    }

    #[test]
    fn ambiguous_rates_and_percentages_are_refused() {
        assert_eq!(parse_bandwidth("200"), Ok(200.0));
        assert_eq!(parse_bandwidth("1.5 GB/s"), Ok(1500.0));
        assert_eq!(parse_bandwidth("200Mbit/s"), Ok(25.0));
        assert_eq!(parse_percentage("20%"), Ok(0.2));
        assert_eq!(parse_percentage("0.5%"), Ok(0.005));
        for text in ["10Gb/s", "10Gbps", "10G", "fast"] {
            assert!(parse_bandwidth(text).is_err(), "{text}");
        }
        assert!(parse_percentage("0.2").is_err());
    }
}
