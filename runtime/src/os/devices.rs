//! What Linux says of a network device.

use std::fs;
use std::path::Path;

const DEVICES: &str = "/sys/class/net";
const ADAPTERS: &str = "/sys/class/infiniband";

/// Whether it is a TUN or TAP device.
pub(crate) fn is_tun(device: &str) -> bool {
    Path::new(DEVICES).join(device).join("tun_flags").exists()
}

/// The link's speed in Mbit/s, if the device reports one.
pub(crate) fn megabits(device: &str) -> Option<u32> {
    number(device, "speed")
}

/// The largest packet that it sends, in bytes.
pub(crate) fn mtu(device: &str) -> Option<u32> {
    number(device, "mtu")
}

fn number(device: &str, attribute: &str) -> Option<u32> {
    let text = fs::read_to_string(Path::new(DEVICES).join(device).join(attribute));
    text.ok()?.trim().parse().ok()
}

/// Whether an RDMA adapter's first port is on Ethernet, where it reaches nothing without an IP
/// address.
pub(crate) fn is_on_ethernet(adapter: &str) -> bool {
    let layer = fs::read_to_string(Path::new(ADAPTERS).join(adapter).join("ports/1/link_layer"));
    layer.is_ok_and(|layer| layer.trim() == "Ethernet")
}
