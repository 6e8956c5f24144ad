//! What this process can find out about the host that it runs on.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io, ptr};

use rustix::thread::{CpuSet, sched_getaffinity};

pub(crate) fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// The same for all processes under one running kernel, whatever their containers.
pub(crate) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| name())
}

/// Identifies this thread's namespace of a `kind` such as "net". 0 on a kernel that has none.
pub(crate) fn namespace(kind: &str) -> u64 {
    fs::metadata(format!("/proc/thread-self/ns/{kind}")).map_or(0, |link| link.ino())
}

pub(crate) fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The cores that this thread may run on. Empty if the kernel will not say.
pub(crate) fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .collect()
}

pub(crate) fn random_key() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

/// A port on which the kernel completes connections, which nobody reads, until it is dropped.
pub(crate) struct Beacon(TcpListener);

impl Beacon {
    pub(crate) fn open(address: IpAddr) -> Option<Self> {
        TcpListener::bind((address, 0)).ok().map(Self)
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.0.local_addr().ok()
    }

    pub(crate) fn answers(address: SocketAddr, within: Duration) -> bool {
        TcpStream::connect_timeout(&address, within).is_ok()
    }
}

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
            if let (Some(address), Some(mask)) = (ip_of(entry.ifa_addr), ip_of(entry.ifa_netmask)) {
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

/// # Safety
/// `address` must be null, or a socket address as long as its family says.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: as the caller promises.
    unsafe {
        match libc::c_int::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()).into())
            }
            libc::AF_INET6 => {
                let v6 = address.cast::<libc::sockaddr_in6>().read_unaligned();
                Some(Ipv6Addr::from(v6.sin6_addr.s6_addr).into())
            }
            _ => None,
        }
    }
}
