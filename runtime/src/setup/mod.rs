//! From a launched process to a rank with open endpoints.
//!
//! The ranks meet, settle on a network if they need one, then open it and publish their cards.
//! Each step ends in one outcome for all, so a fault on any rank is an error on every rank.

mod choice;
mod directory;
mod exchange;
mod layout;
pub mod network;
mod runs;
mod selection;
mod selector;
mod settings;
mod survey;
#[cfg(test)]
mod tests;
mod wireup;
mod words;

use std::io::Write;
use std::sync::{Mutex, OnceLock};

use farside_fabric::{Endpoint, Options, Provider, ProviderEntry};

pub use directory::Info;
pub(crate) use directory::{Card, Directory};
pub use layout::Place;
pub use settings::WaitMode;
pub(crate) use settings::{MAX_LANES, Overrides};

use crate::bootstrap::Bootstrap;
use crate::{Error, Result};
use exchange::Exchange;
use settings::Settings;
use survey::Survey;
use wireup::{WireUp, wire_up};

/// Joins the job. Returns an endpoint for each lane, or none if no rank needs libfabric.
///
/// `handlers` must be the same on every rank. `prepare` is given the number of lanes and the
/// neighbours, and returns what they need in order to share memory with this rank.
pub(crate) fn join(
    overrides: Overrides,
    handlers: &[String],
    prepare: impl FnOnce(usize, &[usize]) -> Result<Vec<u8>>,
) -> Result<(Directory, Vec<Endpoint>)> {
    let mut exchange = connect()?;
    let started = wire_up(
        &mut exchange,
        Settings::from_environment(overrides),
        handlers,
    )
    .and_then(|wireup| Ok((open(&mut exchange, &wireup, prepare)?, wireup)));
    let (opened, WireUp { layout, key, .. }) = started.inspect_err(|_| {
        // Every rank has the error, so this one's exit is not a death for others to hear of.
        let _ = exchange.bootstrap.finalize();
    })?;

    let (rank, size) = (exchange.bootstrap.rank(), exchange.bootstrap.size());
    let mut cards: Vec<_> = (0..size).map(|_| OnceLock::new()).collect();
    cards[rank] = Box::new(opened.card).into();
    tracing::info!(rank, size, info = ?opened.info, "joined the job");
    let directory = Directory {
        rank,
        size,
        key,
        info: opened.info,
        crowded: layout.host_of(rank).is_oversubscribed,
        neighbours: opened.neighbours,
        layout,
        cards,
        exchange: Mutex::new(exchange),
    };
    Ok((directory, opened.endpoints))
}

fn connect() -> Result<Exchange> {
    let bootstrap = Bootstrap::connect()?;
    let host = bootstrap
        .host_name()
        .unwrap_or_else(farside_common::host::name);
    Ok(Exchange { bootstrap, host })
}

struct Opened {
    info: Info,
    neighbours: Vec<usize>,
    card: Card,
    endpoints: Vec<Endpoint>,
}

fn open(
    exchange: &mut Exchange,
    wireup: &WireUp,
    prepare: impl FnOnce(usize, &[usize]) -> Result<Vec<u8>>,
) -> Result<Opened> {
    let WireUp {
        settings, layout, ..
    } = wireup;
    let (rank, size) = (exchange.bootstrap.rank(), exchange.bootstrap.size());
    let neighbours = layout.local_peers(rank);
    // A container's CPU quota may be smaller than its set of cores.
    let quota = std::thread::available_parallelism().map_or(MAX_LANES, usize::from);
    let lanes = settings
        .lanes
        .unwrap_or(layout.ranks[rank].lanes.min(quota));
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
    let needs_network = neighbours.len() < size;
    let offer = needs_network
        .then(|| find_offer(exchange, wireup, &mut info))
        .transpose()?;

    let opened = prepare(lanes, &neighbours).and_then(|shm| {
        let options = Options {
            peers: size,
            strict: settings.strict,
        };
        let per_lane = offer.iter().cycle().take(lanes);
        let endpoints: Vec<_> = per_lane
            .map(|offer| open_endpoint(offer, options))
            .collect::<Result<_>>()?;
        let card = Card {
            addresses: endpoints
                .iter()
                .map(|endpoint| endpoint.address().to_vec())
                .collect(),
            lanes,
            address_text: address_text(&info),
            shm,
        };
        exchange.put("card", &card)?;
        Ok(Opened {
            info,
            neighbours,
            card,
            endpoints,
        })
    });
    let outcome = opened.as_ref().map(drop).map_err(Clone::clone);
    exchange.agree("open", outcome, |_, _| Ok(()))?;
    opened
}

/// Settles on a network with the other ranks, and records this rank's part of it in `info`.
fn find_offer(exchange: &mut Exchange, wireup: &WireUp, info: &mut Info) -> Result<ProviderEntry> {
    let rank = exchange.bootstrap.rank();
    let (survey, offers) = Survey::take();
    let plan = selection::select(exchange, wireup, &survey, |_| {})?;
    for notice in plan.notices.iter().filter(|_| rank == 0) {
        // Few programs subscribe to `tracing`, and this explains a slowness that they will see.
        let _ = writeln!(std::io::stderr(), "farside: {notice}");
    }
    let interface = &survey.interfaces[plan.assignments[0].picks[rank]];
    let is_chosen = |offer: &ProviderEntry| offer.provider == plan.provider && interface.is(offer);
    let offer = offers
        .into_iter()
        .find(is_chosen)
        .expect("the plan picks from this rank's survey");
    info.provider = Some(plan.provider);
    info.libfabric = survey.libfabric.clone();
    info.interface = Some(interface.name.clone());
    info.address = Some(
        offer
            .address
            .map_or(offer.domain.clone(), |address| address.to_string()),
    );
    Ok(offer)
}

fn open_endpoint(offer: &ProviderEntry, options: Options) -> Result<Endpoint> {
    Endpoint::open(offer, options).map_err(|cause| match Provider(&offer.provider).is_software() {
        true => Error::Network(cause.to_string()),
        false => Error::Network(format!(
            "{cause}. FARSIDE_PROVIDER=tcp runs without this adapter"
        )),
    })
}

fn address_text(info: &Info) -> String {
    match (&info.address, &info.interface) {
        (Some(address), Some(interface)) if address != interface => {
            format!("{address} ({interface})")
        }
        (Some(address), _) => address.clone(),
        (None, _) => "shared memory".into(),
    }
}
