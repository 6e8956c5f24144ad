//! What the kernel counts beside a measurement. Where it does not, the counts are 0.

use std::{fs, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// How long the calling thread has been ready to run without a processor.
pub fn run_delay() -> Duration {
    let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = text.split(' ').nth(1).and_then(|it| it.parse().ok());
    Duration::from_nanos(nanoseconds.unwrap_or(0))
}

/// The processor time of the calling thread, or of the whole process.
pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The segments that all of a host's TCP connections have sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segments {
    pub sent: u64,
    pub resent: u64,
}

impl Segments {
    pub fn now() -> Self {
        Self::parse(&fs::read_to_string("/proc/net/snmp").unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        let field = |name| {
            let mut lines = text.lines().filter(|line| line.starts_with("Tcp:"));
            let column = lines.next()?.split(' ').position(|it| it == name)?;
            lines.next()?.split(' ').nth(column)?.parse().ok()
        };
        Self {
            sent: field("OutSegs").unwrap_or(0),
            resent: field("RetransSegs").unwrap_or(0),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            sent: self.sent.saturating_sub(earlier.sent),
            resent: self.resent.saturating_sub(earlier.resent),
        }
    }
}

fn attribute(interface: &str, name: &str) -> Option<u32> {
    let text = fs::read_to_string(format!("/sys/class/net/{interface}/{name}")).ok()?;
    text.trim().parse().ok()
}

pub fn mtu(interface: &str) -> Option<u32> {
    attribute(interface, "mtu")
}

/// Counts how often an interface loses its carrier.
pub struct CarrierWatch {
    interface: String,
    drops_before: u32,
}

impl CarrierWatch {
    const COUNT: &str = "carrier_down_count";

    pub fn begin(interface: &str) -> Option<Self> {
        Some(Self {
            drops_before: attribute(interface, Self::COUNT)?,
            interface: interface.to_owned(),
        })
    }

    pub fn drops(&self) -> u32 {
        attribute(&self.interface, Self::COUNT).map_or(0, |it| it.saturating_sub(self.drops_before))
    }
}

/// The interfaces that are switched on, but whose link is down. libfabric does not list those.
pub fn without_carrier() -> Vec<String> {
    let devices = fs::read_dir("/sys/class/net")
        .into_iter()
        .flatten()
        .flatten();
    let is_down =
        |it: &fs::DirEntry| fs::read(it.path().join("carrier")).is_ok_and(|it| it == b"0\n");
    let names = devices
        .filter(is_down)
        .map(|it| it.file_name().display().to_string());
    names.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_found_by_their_columns_names() {
        let text = "Ip: A\nIp: 1\nTcp: InSegs OutSegs RetransSegs\nTcp: 5 700 3\n";
        assert_eq!(
            Segments::parse(text),
            Segments {
                sent: 700,
                resent: 3
            }
        );
    }
}
