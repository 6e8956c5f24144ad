//! What one rank finds: its libfabric, and the interfaces that each provider offers.

use std::fmt;
use std::net::IpAddr;

use farside_fabric::{Libfabric, ProviderEntry};
use serde::{Deserialize, Serialize};

use super::selector::Subnet;
use crate::os::devices::{DeviceAddress, device_addresses};

/// How container and virtual-machine tools name the devices that they make.
const CONTAINER_NAMES: [&str; 11] = [
    "docker", "br-", "podman", "cni", "flannel", "cali", "cilium", "kube", "lxcbr", "lxdbr",
    "virbr",
];
/// How VPNs name theirs, for those that the kernel does not mark.
const TUNNEL_NAMES: [&str; 6] = ["tun", "tap", "wg", "tailscale", "zt", "vpn"];

/// What a host has to offer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Survey {
    /// The release of libfabric, if it could be loaded.
    pub libfabric: Option<String>,
    /// The file that it was loaded from.
    pub file: Option<String>,
    /// Why libfabric offers nothing, if so.
    pub problem: Option<String>,
    /// The interfaces and adapters on which some provider can carry a job.
    pub interfaces: Vec<Interface>,
}

/// One address of a network device, or an adapter that has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interface {
    /// The name of the device, such as `eth0`.
    pub name: String,
    /// libfabric's name for it, such as `mlx5_0`, where that differs.
    pub adapter: Option<String>,
    /// Its IP address.
    pub address: Option<IpAddr>,
    /// The length of its subnet's prefix.
    pub prefix: Option<u32>,
    /// What it leads to.
    pub kind: InterfaceKind,
    /// Whether its link is up.
    pub carrier: bool,
    /// The link's speed in Mbit/s, if the device reports one.
    pub megabits: Option<u32>,
    /// The providers that can use it, by libfabric's names.
    pub providers: Vec<String>,
}

/// What an interface leads to, from the most promising for a job across hosts to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum InterfaceKind {
    /// A network, as far as can be told.
    Network,
    /// A VPN or another tunnel.
    Tunnel,
    /// The containers or virtual machines of this host.
    Container,
    /// An IPv6 address that means nothing beyond its own link.
    LinkLocal,
    /// This host only.
    Loopback,
}

impl Survey {
    /// Loads libfabric and asks it. The offers are what the survey was made from.
    pub(super) fn take() -> (Self, Vec<ProviderEntry>) {
        let mut survey = Self::default();
        let offers = Libfabric::get().and_then(|library| {
            survey.libfabric = Some(library.version().to_string());
            survey.file = library.path().map(|path| path.display().to_string());
            library.entries()
        });
        let offers = offers.unwrap_or_else(|cause| {
            survey.problem = Some(cause.to_string());
            Vec::new()
        });
        if offers.is_empty() && survey.problem.is_none() {
            survey.problem = Some(nothing_offered());
        }
        let devices = device_addresses().unwrap_or_default();
        for offer in &offers {
            match survey.interfaces.iter_mut().find(|known| known.is(offer)) {
                Some(known) if known.offers(&offer.provider) => {}
                Some(known) => known.providers.push(offer.provider.clone()),
                None => survey.interfaces.push(Interface::new(offer, &devices)),
            }
        }
        (survey, offers)
    }

    /// The providers on any of its interfaces, best first.
    pub fn providers(&self) -> Vec<&str> {
        let names = self
            .interfaces
            .iter()
            .flat_map(|interface| &interface.providers);
        best_first(names.map(String::as_str))
    }
}

/// Sorts providers by preference, and drops repeats.
pub(super) fn best_first<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let place = |name| {
        farside_fabric::Provider(name)
            .preference()
            .unwrap_or(usize::MAX)
    };
    let sorted: std::collections::BTreeSet<_> = names.map(|name| (place(name), name)).collect();
    sorted.into_iter().map(|(_, name)| name).collect()
}

fn nothing_offered() -> String {
    let advice = match std::env::var("FI_PROVIDER") {
        Ok(filter) => format!("FI_PROVIDER={filter} hides all others, so unset it"),
        Err(_) => "check that an interface is up, and see what `fi_info -t FI_EP_RDM` lists".into(),
    };
    format!("libfabric has no provider with reliable messages and RMA: {advice}")
}

impl Interface {
    fn new(offer: &ProviderEntry, devices: &[DeviceAddress]) -> Self {
        let holders = || {
            devices
                .iter()
                .filter(|device| Some(device.address) == offer.address)
        };
        let device = holders()
            .find(|device| device.device == offer.domain)
            .or_else(|| holders().next());
        let name = device
            .map_or(&offer.domain, |device| &device.device)
            .clone();
        let is_named = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let kind = match offer.address {
            Some(address) if address.is_loopback() => InterfaceKind::Loopback,
            Some(IpAddr::V6(address)) if address.is_unicast_link_local() => {
                InterfaceKind::LinkLocal
            }
            _ if is_named(&CONTAINER_NAMES) => InterfaceKind::Container,
            _ if is_named(&TUNNEL_NAMES) || device.is_some_and(|device| device.tunnel) => {
                InterfaceKind::Tunnel
            }
            _ => InterfaceKind::Network,
        };
        Self {
            adapter: (offer.domain != name).then(|| offer.domain.clone()),
            name,
            address: offer.address,
            prefix: device.map(|device| device.prefix),
            kind,
            carrier: device.is_none_or(|device| device.carrier),
            megabits: device.and_then(|device| device.megabits),
            providers: vec![offer.provider.clone()],
        }
    }

    /// Whether `offer` is some provider on this interface.
    pub(super) fn is(&self, offer: &ProviderEntry) -> bool {
        self.address == offer.address
            && *self.adapter.as_ref().unwrap_or(&self.name) == offer.domain
    }

    pub(super) fn offers(&self, provider: &str) -> bool {
        self.providers.iter().any(|name| name == provider)
    }

    pub(super) fn subnet(&self) -> Option<Subnet> {
        Subnet::around(self.address?, self.prefix?)
    }
}

/// The name and the address, as in `eth0 10.1.0.7/16`.
impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.address
            .map_or(Ok(()), |address| write!(f, " {address}"))?;
        self.prefix.map_or(Ok(()), |prefix| write!(f, "/{prefix}"))
    }
}

impl fmt::Display for InterfaceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Network => "network",
            Self::Tunnel => "tunnel",
            Self::Container => "container",
            Self::LinkLocal => "link-local",
            Self::Loopback => "loopback",
        })
    }
}
