//! Calls on sockets that the standard library lacks.
#![allow(unsafe_code)]

use std::net::IpAddr;
use std::os::fd::AsFd;

use libc::{AF_INET, AF_INET6, c_int, sa_family_t, sockaddr, sockaddr_in, sockaddr_in6};
use rustix::net::SendFlags;

/// Sends what fits in the socket's buffer now, and returns how much that was.
pub fn send_now(socket: impl AsFd, bytes: &[u8]) -> usize {
    rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).unwrap_or(0)
}

/// The IP address in a C socket address of at most `len` bytes, if it has one.
///
/// # Safety
/// `address` must be null, or readable for `len` bytes or as many as its family says, if fewer.
pub unsafe fn ip_address(address: *const sockaddr, len: usize) -> Option<IpAddr> {
    if address.is_null() || len < size_of::<sockaddr_in>() {
        return None;
    }
    // SAFETY: each read is checked against both the family and `len`.
    unsafe {
        match c_int::from(address.cast::<sa_family_t>().read_unaligned()) {
            AF_INET => {
                let v4 = address.cast::<sockaddr_in>().read_unaligned();
                Some(v4.sin_addr.s_addr.to_ne_bytes().into())
            }
            AF_INET6 if len >= size_of::<sockaddr_in6>() => {
                let v6 = address.cast::<sockaddr_in6>().read_unaligned();
                Some(v6.sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
