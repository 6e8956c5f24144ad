//! The `SHMEM_*` variables, each of which may also be spelled `SMA_*`.

use std::env;

pub const NAME: &str = concat!("Farside ", env!("CARGO_PKG_VERSION"));
pub const VERSION: [i32; 2] = [1, 5];

const DEFAULT_HEAP_SIZE: usize = 512 << 20;

pub struct Environment {
    pub heap_size: usize,
    pub is_debugging: bool,
    prints_version: bool,
    prints_info: bool,
}

impl Environment {
    pub fn read() -> Result<Self, String> {
        let heap_size = variable("SYMMETRIC_SIZE").map(|(name, text)| {
            parse_size(&text).ok_or(format!(
                "{name} is {text:?}, and must be a size such as 500M or 1.5G"
            ))
        });
        Ok(Self {
            heap_size: heap_size.transpose()?.unwrap_or(DEFAULT_HEAP_SIZE),
            is_debugging: variable("DEBUG").is_some(),
            prints_version: variable("VERSION").is_some(),
            prints_info: variable("INFO").is_some(),
        })
    }

    /// What PE 0 prints at the start.
    pub fn banner(&self) -> String {
        let (mut text, [major, minor]) = (String::new(), VERSION);
        if self.prints_version || self.prints_info {
            text += &format!("{NAME}, OpenSHMEM {major}.{minor}\n");
        }
        if self.prints_info {
            text += &format!(
                "SHMEM_SYMMETRIC_SIZE  The bytes in each PE's heap, with K, M, G or T; now {}\n\
                 SHMEM_VERSION         If set, print the library's version at the start\n\
                 SHMEM_INFO            If set, print this text at the start\n\
                 SHMEM_DEBUG           If set, print where symmetric memory lies, and each allocation\n\
                 The FARSIDE_* variables apply too. fabric-info shows the network that a job would use.\n",
                self.heap_size
            );
        }
        text
    }
}

/// Its name as it was spelled, and its value.
fn variable(suffix: &str) -> Option<(String, String)> {
    ["SHMEM", "SMA"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}_{suffix}");
        let value = env::var_os(&name)?.to_string_lossy().into_owned();
        Some((name, value))
    })
}

/// As the specification has it: a number, perhaps a multiplier, and after that anything.
fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let multipliers = ['k', 'm', 'g', 't'];
    let end = text.find(multipliers).unwrap_or(text.len());
    let power = multipliers
        .iter()
        .position(|&it| text[end..].starts_with(it))
        .map_or(0, |place| place + 1);
    let bytes = text[..end].trim_end().parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    (0.0..2_f64.powi(62))
        .contains(&bytes)
        .then(|| bytes.ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let good = [
            ("20m", 20 << 20),
            ("3.1M", 3_250_586),
            ("20kk", 20 << 10),
            (".5m", 1 << 19),
            (" 2 GiB\r\n", 2 << 30),
            ("1e6", 1_000_000),
            ("1T", 1 << 40),
            ("0", 0),
        ];
        for (text, size) in good {
            assert_eq!(parse_size(text), Some(size), "{text}");
        }
        for text in ["", "M", "-1", "1,5G", "12x", "nan", "inf", "1e30", "big"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
