//! What one rank finds: its libfabric, and the interfaces that each provider offers.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use farside_common::host;
use farside_fabric::{JobFacts, Libfabric, Provider, ProviderEntry};
use if_addrs::IfAddr;
use serde::{Deserialize, Serialize};

use super::selector::Subnet;
use crate::os::{devices, numa};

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
    /// How many bytes a rank may pin, as `ulimit -l` says. `None` if there is no limit.
    pub locked_memory_limit: Option<u64>,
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
    /// The device's MTU in bytes, if it has an IP address.
    pub mtu: Option<u32>,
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

/// This rank's survey, and the entries that it was made from.
pub(super) struct Inventory {
    survey: Survey,
    entries: Vec<ProviderEntry>,
}

impl Inventory {
    /// Loads libfabric for `job`, and asks it.
    pub fn take(job: JobFacts) -> Self {
        farside_fabric::configure(job);
        let mut survey = Survey {
            locked_memory_limit: host::locked_memory_limit(),
            ..Survey::default()
        };
        let entries = Libfabric::get().and_then(|library| {
            survey.libfabric = Some(library.version().to_string());
            survey.file = library.path().map(|path| path.display().to_string());
            library.entries()
        });
        survey.problem = match &entries {
            Ok(entries) => entries.is_empty().then(nothing_offered),
            Err(cause) => Some(cause.to_string()),
        };
        let mut entries = entries.unwrap_or_default();
        // verbs lists an InfiniBand address for every device, whatever its link.
        entries.retain(|it| {
            let is_native = Provider(&it.provider).core() == "verbs" && it.address.is_none();
            !(is_native && devices::is_on_ethernet(&it.domain))
        });
        let devices = if_addrs::get_if_addrs().unwrap_or_default();
        for entry in &entries {
            match survey.interfaces.iter_mut().find(|known| known.is(entry)) {
                Some(known) if known.offers(&entry.provider) => {}
                Some(known) => known.providers.push(entry.provider.clone()),
                None => survey.interfaces.push(Interface::new(entry, &devices)),
            }
        }
        Self { survey, entries }
    }

    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    /// The entry for `provider` on the interface at `index`, which must offer it.
    pub fn entry(&self, provider: &str, index: usize) -> &ProviderEntry {
        let is_it =
            |it: &&ProviderEntry| it.provider == provider && self.survey.interfaces[index].is(it);
        let entry = self.entries.iter().find(is_it);
        entry.expect("a plan picks from this rank's survey")
    }

    /// By interface, how far it is from this rank's cores.
    pub fn distances(&self) -> Vec<u32> {
        let (interfaces, cores) = (self.survey.interfaces.iter(), host::allowed_cores());
        interfaces
            .map(|it| it.distance(Path::new("/sys"), &cores))
            .collect()
    }
}

impl Survey {
    /// The providers on any of its interfaces, best first.
    pub fn providers(&self) -> Vec<&str> {
        let names = self.interfaces.iter().flat_map(|it| &it.providers);
        best_first(names.map(String::as_str))
    }
}

/// Sorts providers by preference, and drops repeats.
pub(super) fn best_first<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let place = |name| Provider(name).preference().unwrap_or(usize::MAX);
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
    fn new(entry: &ProviderEntry, devices: &[if_addrs::Interface]) -> Self {
        let holders = || devices.iter().filter(|it| Some(it.ip()) == entry.address);
        let named = holders().find(|device| device.name == entry.domain);
        let device = named.or_else(|| holders().next());
        let name = device.map_or(&entry.domain, |it| &it.name).clone();
        let is_tunnel = device.is_some_and(|it| it.is_p2p() || devices::is_tun(&it.name));
        let is_named = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let kind = match entry.address {
            Some(address) if address.is_loopback() => InterfaceKind::Loopback,
            Some(IpAddr::V6(v6)) if v6.is_unicast_link_local() => InterfaceKind::LinkLocal,
            _ if is_named(&CONTAINER_NAMES) => InterfaceKind::Container,
            _ if is_named(&TUNNEL_NAMES) || is_tunnel => InterfaceKind::Tunnel,
            _ => InterfaceKind::Network,
        };
        Self {
            adapter: (entry.domain != name).then(|| entry.domain.clone()),
            name,
            address: entry.address,
            prefix: device.map(|device| match &device.addr {
                IfAddr::V4(v4) => v4.prefixlen.into(),
                IfAddr::V6(v6) => v6.prefixlen.into(),
            }),
            kind,
            carrier: device.is_none_or(|device| device.is_oper_up()),
            megabits: device.and_then(|device| devices::megabits(&device.name)),
            mtu: device.and_then(|device| devices::mtu(&device.name)),
            providers: vec![entry.provider.clone()],
        }
    }

    /// Whether `entry` is some provider on this interface.
    fn is(&self, entry: &ProviderEntry) -> bool {
        self.address == entry.address
            && *self.adapter.as_ref().unwrap_or(&self.name) == entry.domain
    }

    /// It is 0 where only TCP runs, as routes and not ranks decide which device that uses.
    pub(super) fn distance(&self, sysfs: &Path, cores: &[usize]) -> u32 {
        if self.providers.iter().all(|it| Provider(it).is_software()) {
            return 0;
        }
        let adapter = self.adapter.as_ref().unwrap_or(&self.name);
        numa::distance(sysfs, &[adapter, &self.name], cores)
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
        self.serialize(f)
    }
}
