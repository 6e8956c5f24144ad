//! Trying a network before the job settles on it: each host sends one packet to the next.

use std::time::{Duration, Instant};

use farside_fabric::{Completion, Endpoint, Options, Peer, Provider};
use serde::{Deserialize, Serialize};

use super::choice::NetworkPlan;
use super::exchange::Exchange;
use super::survey::Inventory;
use super::wireup::WireUp;
use crate::Result;

/// How long a host waits for its packet. An adapter takes several round trips to connect, and a
/// wrong verdict would cost the job its speed.
const SOFTWARE_TIMEOUT: Duration = Duration::from_millis(1200);
const ADAPTER_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_micros(200);

/// What one host, or the whole job, found. The best comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Reach {
    /// A packet came on this assignment, and on none before it.
    Works(usize),
    CannotOpen(String),
    Silent,
}

impl Reach {
    /// The assignment, or else why there is none.
    pub fn assignment(self) -> Result<usize, String> {
        let timeout = humantime::format_duration(ADAPTER_TIMEOUT);
        match self {
            Self::Works(assignment) => Ok(assignment),
            Self::CannotOpen(cause) => Err(cause),
            Self::Silent => Err(format!(
                "no test packet got from any host to the next within {timeout}"
            )),
        }
    }
}

/// An endpoint on one assignment.
struct Trial {
    endpoint: Endpoint,
    /// The next host's, until the packet for it has been sent.
    next: Option<Peer>,
    has_received: bool,
}

impl Trial {
    fn step(&mut self, packet: &[u8]) {
        // An error ends the attempt as well.
        (self.next).take_if(|&mut next| self.endpoint.send(next, packet) != Ok(false));
        let _ = self.endpoint.poll(|event| {
            self.has_received |= matches!(event, Completion::Packet(it) if it == packet);
        });
    }
}

/// Finds the first assignment of `plan` on which any host reaches the next in a ring of all hosts.
///
/// One success is enough: a network with a broken link is still the right one, and moving to
/// another would hide the fault from a job that is looking for it.
pub(super) fn probe(
    exchange: &mut Exchange,
    wireup: &WireUp,
    inventory: &Inventory,
    plan: &NetworkPlan,
) -> Result<Reach> {
    let (layout, rank) = (&wireup.layout, exchange.bootstrap.rank());
    let host = layout.ranks[rank].host;
    let leader = |host| layout.ranks_on(host % layout.hosts.len()).next();
    let next = leader(host + 1).filter(|_| leader(host) == Some(rank));
    let (key, timeout) = match Provider(&plan.provider).is_software() {
        true => ("probe", SOFTWARE_TIMEOUT),
        false => ("adapter-probe", ADAPTER_TIMEOUT),
    };
    let addresses_key = format!("{key}-addresses");

    let options = Options {
        peers: 2,
        strict: false,
    };
    let (mut trials, mut failure) = (Vec::new(), Reach::Silent);
    if next.is_some() {
        for assignment in &plan.assignments {
            let entry = inventory.entry(&plan.provider, assignment.picks[rank]);
            let endpoint = Endpoint::open(entry, options).map_err(|cause| {
                failure = Reach::CannotOpen(format!("{} {cause}", layout.host_of(rank).name));
            });
            trials.push(endpoint.ok().map(|endpoint| Trial {
                endpoint,
                next: None,
                has_received: false,
            }));
        }
        let address = |trial: &Option<Trial>| Some(trial.as_ref()?.endpoint.address().to_vec());
        exchange.put(
            &addresses_key,
            &trials.iter().map(address).collect::<Vec<_>>(),
        )?;
    }
    exchange.bootstrap.fence()?;

    let targets = next.map_or(Ok(Vec::new()), |next| exchange.get(next, &addresses_key));
    let reach = targets.map(|targets: Vec<Option<Vec<u8>>>| {
        for (trial, target) in trials.iter_mut().zip(targets) {
            if let (Some(trial), Some(target)) = (trial, target) {
                trial.next = trial.endpoint.insert(&target).ok();
            }
        }
        run(&mut trials, &wireup.key.to_le_bytes(), timeout).map_or(failure, Reach::Works)
    });
    // The endpoints stay open until every host has reported.
    exchange.agree(key, reach, |_, all| {
        Ok(all.into_iter().min().unwrap_or(Reach::Silent))
    })
}

/// Ends early once the best trial that could be opened has sent and received.
fn run(trials: &mut [Option<Trial>], packet: &[u8], timeout: Duration) -> Option<usize> {
    let (began, is_over) = (Instant::now(), |it: &Trial| {
        it.has_received && it.next.is_none()
    });
    while !trials.iter().flatten().next().is_none_or(is_over) && began.elapsed() < timeout {
        trials.iter_mut().flatten().for_each(|it| it.step(packet));
        std::thread::sleep(POLL_PERIOD);
    }
    (trials.iter()).position(|trial| trial.as_ref().is_some_and(|it| it.has_received))
}
