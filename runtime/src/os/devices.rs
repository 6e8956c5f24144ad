//! What Linux says of a network device.

use std::fs;
use std::path::Path;

const DEVICES: &str = "/sys/class/net";

/// Whether it is a TUN or TAP device.
pub(crate) fn is_tun(device: &str) -> bool {
    Path::new(DEVICES).join(device).join("tun_flags").exists()
}

/// The link's speed in Mbit/s, if the device reports one.
pub(crate) fn megabits(device: &str) -> Option<u32> {
    let speed = fs::read_to_string(Path::new(DEVICES).join(device).join("speed"));
    speed.ok()?.trim().parse().ok()
}
