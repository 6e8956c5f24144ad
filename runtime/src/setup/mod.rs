//! From a launched process to a rank with open endpoints.
//!
//! The ranks wire up, select a network if they need one, then open it and publish their addresses.
//! Each step ends in one outcome for all, so a fault on any rank is an error on every rank.

mod choice;
mod exchange;
mod launcher;
mod layout;
pub mod network;
mod runs;
mod selection;
mod selector;
mod settings;
mod survey;
#[cfg(test)]
mod tests;
mod topology;
mod wireup;
mod words;

use std::io::Write;

use farside_fabric::{Endpoint, Options, Provider, ProviderEntry};

pub(crate) use launcher::{Address, LauncherClient, LauncherRequest, OnAnswer};
pub use layout::Place;
pub use settings::WaitMode;
pub(crate) use settings::{MAX_LANES, Overrides};
pub use topology::Info;
pub(crate) use topology::{Scope, Topology};

use crate::{Error, Result};
use exchange::Exchange;
use settings::Settings;
use survey::Survey;
use topology::LaneCounts;
use wireup::{WireUp, wire_up};

/// The key under which a rank publishes its lanes' addresses.
const ADDRESSES: &str = "addresses";

pub(crate) struct Joined {
    pub topology: Topology,
    pub launcher: LauncherClient,
    /// By lane.
    pub addresses: Vec<Address>,
    /// By lane. Empty if this rank needs no libfabric.
    pub endpoints: Vec<Endpoint>,
}

/// Joins the job. `handlers` must be the same on every rank.
///
/// If other ranks share memory with this one, `open_local` makes the address of each lane for them.
/// It is given the number of such ranks with this one, this one's place among them, and the lane.
pub(crate) fn join(
    overrides: Overrides,
    handlers: &[String],
    open_local: impl FnMut(usize, usize, usize) -> Result<Vec<u8>>,
) -> Result<Joined> {
    let (mut exchange, settings) = (Exchange::connect()?, Settings::from_environment(overrides));
    let opened = wire_up(&mut exchange, settings, handlers)
        .and_then(|wireup| open(&mut exchange, wireup, open_local));
    let (topology, addresses, endpoints) = opened.inspect_err(|_| {
        // Every rank has the error, so this one's exit is not a death for others to hear of.
        let _ = exchange.bootstrap.finalize();
    })?;
    tracing::info!(topology.rank, topology.size, info = ?topology.info, "joined the job");
    Ok(Joined {
        topology,
        launcher: LauncherClient(exchange),
        addresses,
        endpoints,
    })
}

fn open(
    exchange: &mut Exchange,
    wireup: WireUp,
    mut open_local: impl FnMut(usize, usize, usize) -> Result<Vec<u8>>,
) -> Result<(Topology, Vec<Address>, Vec<Endpoint>)> {
    let (settings, layout) = (&wireup.settings, &wireup.layout);
    let (rank, size) = (exchange.bootstrap.rank(), exchange.bootstrap.size());
    let local_peers = layout.local_peers(rank);
    // A container's CPU quota may be smaller than its set of cores.
    let quota = std::thread::available_parallelism().map_or(MAX_LANES, usize::from);
    let share = layout.ranks[rank].lanes.min(quota);
    let lanes = settings.lanes.unwrap_or(share);
    let mut info = Info {
        provider: None,
        libfabric: None,
        interface: None,
        address: None,
        shm: settings.shm,
        wait: settings.wait,
        lanes,
        coalesce: settings.coalesce,
        peer_timeout: settings.peer_timeout,
        credits: settings.credits,
    };
    let entry = (local_peers.len() < size)
        .then(|| select_network(exchange, &wireup, &mut info))
        .transpose()?;

    let options = Options {
        peers: size,
        strict: settings.strict,
    };
    let (place, mut endpoints) = (local_peers.partition_point(|&it| it < rank), Vec::new());
    let open_lane = |lane| {
        let mut address = Address {
            description: info.describe_address(),
            ..Address::default()
        };
        if local_peers.len() > 1 {
            address.local = open_local(local_peers.len(), place, lane)?;
        }
        if let Some(entry) = &entry {
            let endpoint = open_endpoint(entry, options)?;
            address.remote = endpoint.address().to_vec();
            endpoints.push(endpoint);
        }
        Ok(address)
    };
    let addresses: Result<Vec<_>> = (0..lanes).map(open_lane).collect();
    let published = (addresses.clone()).and_then(|all| exchange.put(ADDRESSES, &all));
    let mine = published.map(|()| lanes as u8);
    let counts = exchange.agree("open", mine, |_, counts| Ok(LaneCounts(counts)))?;
    let topology = Topology::new(rank, wireup.key, info, wireup.layout, counts);
    Ok((topology, addresses?, endpoints))
}

/// Selects a network with the other ranks, and records this rank's part of it in `info`.
fn select_network(
    exchange: &mut Exchange,
    wireup: &WireUp,
    info: &mut Info,
) -> Result<ProviderEntry> {
    let rank = exchange.bootstrap.rank();
    let (survey, entries) = Survey::take();
    let plan = selection::select(exchange, wireup, &survey, |_| {})?;
    for notice in plan.notices.iter().filter(|_| rank == 0) {
        // Few programs subscribe to `tracing`, and this explains a slowness that they will see.
        let _ = writeln!(std::io::stderr(), "farside: {notice}");
    }
    let interface = &survey.interfaces[plan.assignments[0].picks[rank]];
    let is_chosen = |entry: &ProviderEntry| entry.provider == plan.provider && interface.is(entry);
    let entry = entries.into_iter().find(is_chosen);
    let entry = entry.expect("the plan picks from this rank's survey");
    info.provider = Some(plan.provider);
    info.libfabric = survey.libfabric.clone();
    info.interface = Some(interface.name.clone());
    let address = entry.address.map(|address| address.to_string());
    info.address = Some(address.unwrap_or_else(|| entry.domain.clone()));
    Ok(entry)
}

fn open_endpoint(entry: &ProviderEntry, options: Options) -> Result<Endpoint> {
    let advice = match Provider(&entry.provider).is_software() {
        true => "",
        false => ". FARSIDE_PROVIDER=tcp runs without this adapter",
    };
    Endpoint::open(entry, options).map_err(|cause| Error::Network(format!("{cause}{advice}")))
}
