//! Subnets, and how users name an interface.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::survey::Interface;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Subnet {
    first: IpAddr,
    prefix: u32,
}

impl Subnet {
    /// The subnet that `address` lies in. None if the prefix is longer than the address.
    pub(super) fn around(address: IpAddr, prefix: u32) -> Option<Self> {
        let first = match address {
            IpAddr::V4(address) => {
                let mask = u32::MAX.unbounded_shl(32_u32.checked_sub(prefix)?);
                Ipv4Addr::from_bits(address.to_bits() & mask).into()
            }
            IpAddr::V6(address) => {
                let mask = u128::MAX.unbounded_shl(128_u32.checked_sub(prefix)?);
                Ipv6Addr::from_bits(address.to_bits() & mask).into()
            }
        };
        Some(Self { first, prefix })
    }

    fn contains(self, address: IpAddr) -> bool {
        Self::around(address, self.prefix) == Some(self)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

/// One item of the `iface` setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Selector {
    Name(String),
    Address(IpAddr),
    Subnet(Subnet),
}

impl Selector {
    /// Reads items separated by commas, semicolons or spaces, none of which a device's name has.
    pub(super) fn parse_list(list: &str) -> Result<Vec<Self>, String> {
        list.split(|c: char| c == ',' || c == ';' || c.is_whitespace())
            .filter(|item| !item.is_empty())
            .map(Self::parse)
            .collect()
    }

    fn parse(item: &str) -> Result<Self, String> {
        let Some((address, prefix)) = item.split_once('/') else {
            let address = item.parse().map(Self::Address);
            return Ok(address.unwrap_or_else(|_| Self::Name(item.into())));
        };
        let subnet = || Subnet::around(address.parse().ok()?, prefix.parse().ok()?);
        let refusal = || format!("{item} is not a subnet such as 10.1.0.0/16");
        subnet().map(Self::Subnet).ok_or_else(refusal)
    }

    pub(super) fn matches(&self, interface: &Interface) -> bool {
        match self {
            Self::Name(name) => interface.name == *name || interface.adapter.as_ref() == Some(name),
            Self::Address(address) => interface.address == Some(*address),
            Self::Subnet(subnet) => interface.address.is_some_and(|it| subnet.contains(it)),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
            Self::Subnet(subnet) => subnet.fmt(f),
        }
    }
}
