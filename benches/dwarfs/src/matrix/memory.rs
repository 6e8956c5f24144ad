//! Whether a product fits the machine of rank 0.

use std::fs;

use anyhow::{Result, ensure};

use super::file::elements;

/// Each matrix is held for the check, in a segment, and as panels or output.
const COPIES: usize = 3;

/// Refuses a shape that the kernel would otherwise end with a kill, and no word of why.
pub fn require(shape: [u64; 3]) -> Result<()> {
    require_of(available_bytes().unwrap_or(f64::INFINITY), shape)
}

fn available_bytes() -> Option<f64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let line = table
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(1024.0 * line.split_whitespace().next()?.parse::<f64>().ok()?)
}

fn require_of(memory_bytes: f64, [rows, depth, columns]: [u64; 3]) -> Result<()> {
    let all = elements(rows, depth)? + elements(depth, columns)? + elements(rows, columns)?;
    let needed = (COPIES * all * size_of::<f32>()) as f64;
    ensure!(
        needed <= memory_bytes,
        "{rows} × {depth} by {depth} × {columns} needs {:.1} GB on rank 0, and {:.1} GB are free",
        needed / 1e9,
        memory_bytes / 1e9
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_operands_can_have_too_large_a_product() {
        require_of(16e9, [20_000; 3]).unwrap();
        let reason = require_of(16e9, [40_000, 1, 40_000])
            .unwrap_err()
            .to_string();
        assert!(reason.contains("needs 19.2 GB on rank 0, and 16.0 GB are free"));
        assert!(available_bytes().unwrap() > 1e6);
    }
}
