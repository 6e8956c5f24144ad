//! The host's network devices.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::IpAddr;
use std::path::Path;
use std::{fs, io, ptr};

use farside_common::socket::ip_address;

/// One address of one network device.
pub(crate) struct DeviceAddress {
    pub device: String,
    pub address: IpAddr,
    pub prefix: u32,
    pub carrier: bool,
    pub tunnel: bool,
    pub megabits: Option<u32>,
}

pub(crate) fn device_addresses() -> io::Result<Vec<DeviceAddress>> {
    let mut found = Vec::new();
    let mut head = ptr::null_mut();
    // SAFETY: on success `head` starts a list whose names and addresses are valid until it is freed.
    unsafe {
        if libc::getifaddrs(&mut head) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(head.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let ip = |address| ip_address(address, usize::MAX);
            if let (Some(address), Some(mask)) = (ip(entry.ifa_addr), ip(entry.ifa_netmask)) {
                let device = CStr::from_ptr(entry.ifa_name)
                    .to_string_lossy()
                    .into_owned();
                found.push(describe(device, address, mask, entry.ifa_flags));
            }
        }
        libc::freeifaddrs(head);
    }
    Ok(found)
}

fn describe(device: String, address: IpAddr, mask: IpAddr, flags: u32) -> DeviceAddress {
    let has = |flag: libc::c_int| flags & flag as u32 != 0;
    let facts = Path::new("/sys/class/net").join(&device);
    let speed = fs::read_to_string(facts.join("speed")).unwrap_or_default();
    DeviceAddress {
        prefix: match mask {
            IpAddr::V4(mask) => mask.to_bits().count_ones(),
            IpAddr::V6(mask) => mask.to_bits().count_ones(),
        },
        carrier: has(libc::IFF_RUNNING),
        tunnel: has(libc::IFF_POINTOPOINT) || facts.join("tun_flags").exists(),
        megabits: speed.trim().parse().ok(),
        device,
        address,
    }
}
