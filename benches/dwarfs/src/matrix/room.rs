//! Whether a product fits the machine of rank 0.

use anyhow::{Result, ensure};

use super::file::elements;

/// Each matrix is held for the check, in a segment, and as panels or output.
const COPIES: usize = 3;

/// Refuses a shape that the kernel would otherwise end with a kill, and no word of why.
pub fn require(shape: [u64; 3]) -> Result<()> {
    let machine = rustix::system::sysinfo();
    let units = machine.totalram as f64 + machine.totalswap as f64;
    require_of(units * f64::from(machine.mem_unit), shape)
}

fn require_of(memory_bytes: f64, [rows, depth, columns]: [u64; 3]) -> Result<()> {
    let all = elements(rows, depth)? + elements(depth, columns)? + elements(rows, columns)?;
    let needed = (COPIES * all * size_of::<f32>()) as f64;
    ensure!(
        needed <= memory_bytes,
        "{rows} × {depth} by {depth} × {columns} needs {:.1} GB on rank 0, whose machine has {:.1} GB",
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
        assert!(reason.contains("needs 19.2 GB on rank 0, whose machine has 16.0 GB"));
    }
}
