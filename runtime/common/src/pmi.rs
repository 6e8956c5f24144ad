//! The lines of PMI-1, which both the client and the launcher's server read.

use std::io::{self, BufRead, Read};

/// No PMI-1 peer that we know sends more than about 1 KiB in a line.
const MAX_LINE: u64 = 8192;

/// A request or an answer: `key=value` words in any order.
#[derive(Clone, Copy, Debug)]
pub struct PmiLine<'a>(pub &'a str);

impl<'a> PmiLine<'a> {
    /// The value of the first word with this key.
    pub fn field(self, name: &str) -> Option<&'a str> {
        let mut words = self.0.split_ascii_whitespace();
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// A [`field`](Self::field) that is a whole number.
    pub fn number(self, name: &str) -> Option<usize> {
        self.field(name)?.parse().ok()
    }

    /// A missing `rc` means success.
    pub fn succeeded(self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }
}

/// Reads one line of bounded length, without its newline.
pub fn read_line(from: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    let count = from.take(MAX_LINE).read_line(&mut line)?;
    match line.pop() {
        Some('\n') => Ok(line),
        _ if count as u64 == MAX_LINE => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a line is longer than {MAX_LINE} bytes"),
        )),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
