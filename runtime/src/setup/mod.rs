//! From a launched process to a rank with open endpoints.
//!
//! The ranks wire up, select a network if they need one, then open it and publish their addresses.
//! Each step ends in one outcome for all, so a fault on any rank is an error on every rank.

mod choice;
mod exchange;
mod launcher;
mod layout;
mod memory_share;
pub mod network;
mod probe;
mod runs;
mod selection;
mod selector;
mod settings;
mod sharing;
mod survey;
#[cfg(test)]
mod tests;
mod topology;
mod wireup;
mod words;

use std::collections::BTreeMap;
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
use selection::Selection;
use settings::Settings;
use survey::Inventory;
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
/// It is given the number of such ranks with this one, this one's place among them, and the lane
/// with the most that any rank has.
pub(crate) fn join(
    overrides: Overrides,
    handlers: &[String],
    open_local: impl FnMut(usize, usize, (usize, usize)) -> Result<Vec<u8>>,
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
    mut open_local: impl FnMut(usize, usize, (usize, usize)) -> Result<Vec<u8>>,
) -> Result<(Topology, Vec<Address>, Vec<Endpoint>)> {
    let (settings, layout) = (&wireup.settings, &wireup.layout);
    let (rank, size) = (exchange.bootstrap.rank(), exchange.bootstrap.size());
    let local_peers = layout.local_peers(rank);
    let mut info = Info {
        provider: None,
        libfabric: None,
        interface: None,
        address: None,
        shm: settings.shm && !layout.is_isolated(rank),
        wait: settings.wait,
        lanes: wireup.lanes(rank),
        coalesce: settings.coalesce,
        peer_timeout: settings.peer_timeout,
        credits: settings.credits(local_peers.len() < size),
        offline: None,
    };
    let endpoints = match local_peers.len() < size {
        true => open_network(exchange, &wireup, &mut info)?,
        false => Ok(Vec::new()),
    };
    let endpoints = match endpoints {
        Err(Error::Network(cause)) if settings.allow_offline => {
            info.offline = Some(cause);
            Ok(Vec::new())
        }
        opened => opened,
    };
    let (place, lanes) = (local_peers.partition_point(|&it| it < rank), info.lanes);
    let open_lane = |lane: usize| {
        let mut address = Address {
            description: info.describe_address(),
            ..Address::default()
        };
        if local_peers.len() > 1 {
            address.local = open_local(local_peers.len(), place, (lane, wireup.lane_limit))?;
        }
        if let Some(endpoint) = endpoints.as_ref().map_err(Clone::clone)?.get(lane) {
            address.remote = endpoint.address().to_vec();
        }
        Ok(address)
    };
    let addresses: Result<Vec<_>> = (0..lanes).map(open_lane).collect();
    let published = (addresses.clone()).and_then(|all| exchange.put(ADDRESSES, &all));
    let mine = published.map(|()| (lanes as u8, info.offline.clone()));
    let (counts, offline) = exchange.agree("open", mine, |_, parts| {
        let (counts, causes): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let offline = (0..).zip(causes).filter_map(|(rank, it)| Some((rank, it?)));
        match BTreeMap::<usize, String>::from_iter(offline) {
            all if all.len() == size => Err(Error::Network(all[&0].clone())),
            offline => Ok((LaneCounts(counts), offline)),
        }
    })?;
    let stall_warning = settings.stall_warning;
    let mut topology = Topology::new(rank, wireup.key, info, wireup.layout, counts);
    (topology.stall_warning, topology.offline) = (stall_warning, offline);
    Ok((topology, addresses?, endpoints?))
}

/// Selects a network with the other ranks, opens this rank's lanes on it, and records that in
/// `info`. The inner error is one that only this rank knows of yet.
fn open_network(
    exchange: &mut Exchange,
    wireup: &WireUp,
    info: &mut Info,
) -> Result<Result<Vec<Endpoint>>> {
    let (rank, inventory) = (
        exchange.bootstrap.rank(),
        Inventory::take(wireup.job_facts()),
    );
    let mut selection = Selection::agree(exchange, wireup, &inventory, |_| {})?;
    let pick = |it: &Selection| it.plan.assignments[0].picks[rank];
    let entry = |it: &Selection| inventory.entry(&it.plan.provider, pick(it));
    let lanes = info.lanes;
    let open = |it: &Selection| match it.plan.offline.get(&rank) {
        Some(cause) => Err(Error::Network(cause.clone())),
        None => open_endpoints(entry(it), wireup, lanes),
    };
    let mut endpoints = open(&selection);
    let is_left_out = |it: &Selection| it.plan.offline.contains_key(&rank);
    if selection.can_fall_back() {
        let mine = endpoints.as_ref().map(drop).map_err(Clone::clone);
        match exchange.agree("adapter", mine, |_, _| Ok(())) {
            Err(Error::Network(cause)) => {
                drop(endpoints);
                selection.fall_back((exchange, wireup), &inventory, &cause)?;
                endpoints = open(&selection);
            }
            agreed => agreed?,
        }
    } else if !Provider(&selection.plan.provider).is_software() && !is_left_out(&selection) {
        let advise = |cause| format!("{cause}. FARSIDE_PROVIDER=tcp runs without this adapter");
        endpoints = endpoints.map_err(|cause| Error::Network(advise(cause)));
    }
    for notice in selection.plan.notices.iter().filter(|_| rank == 0) {
        // Few programs subscribe to `tracing`, and this explains a slowness that they will see.
        let _ = writeln!(std::io::stderr(), "farside: {notice}");
    }
    info.libfabric = inventory.survey().libfabric.clone();
    if !is_left_out(&selection) {
        let (interfaces, entry) = (&inventory.survey().interfaces, entry(&selection));
        info.interface = Some(interfaces[pick(&selection)].name.clone());
        let address = entry.address.map(|address| address.to_string());
        info.address = Some(address.unwrap_or_else(|| entry.domain.clone()));
    }
    info.provider = Some(selection.plan.provider);
    info.lanes = endpoints.as_ref().map_or(info.lanes, Vec::len);
    Ok(endpoints)
}

/// An adapter may have contexts for fewer than `lanes`. That is enough, unless they were asked for.
fn open_endpoints(entry: &ProviderEntry, wireup: &WireUp, lanes: usize) -> Result<Vec<Endpoint>> {
    let options = Options {
        peers: wireup.layout.ranks.len(),
        strict: wireup.settings.strict,
    };
    let may_have_fewer =
        wireup.settings.lanes.is_none() && !Provider(&entry.provider).is_software();
    let mut endpoints = Vec::new();
    for lane in 0..lanes {
        match Endpoint::open(entry, options) {
            Ok(endpoint) => endpoints.push(endpoint),
            Err(cause) if lane > 0 && may_have_fewer => {
                tracing::warn!(%cause, "only {lane} of {lanes} lanes could be opened");
                break;
            }
            Err(cause) => return Err(Error::Network(cause.to_string())),
        }
    }
    Ok(endpoints)
}
