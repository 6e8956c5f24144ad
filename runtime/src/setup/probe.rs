//! Trying a network before the job settles on it: each host sends one packet to the next, which
//! answers with one as long.

use std::time::{Duration, Instant};

use farside_fabric::{Completion, Endpoint, Options, Peer, Provider};
use serde::{Deserialize, Serialize};

use super::choice::NetworkPlan;
use super::exchange::Exchange;
use super::survey::Inventory;
use super::wireup::WireUp;
use crate::Result;

/// How long a host waits for its packet.
const SOFTWARE_WAITS: [Duration; 1] = [Duration::from_millis(1200)];
/// A wrong verdict on an adapter would cost the job its speed. The hosts meet between these waits,
/// so one that was paused during the first does not make the adapter look dead.
const ADAPTER_WAITS: [Duration; 2] = [Duration::from_secs(3); 2];
const POLL_PERIOD: Duration = Duration::from_micros(200);

/// What one host, or the whole job, found. The best comes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Reach {
    /// An answer came on this assignment, and on none before it.
    Works(usize),
    CannotOpen(String),
    Silent,
}

impl Reach {
    /// The assignment, or else why there is none.
    pub fn assignment(self) -> Result<usize, String> {
        let timeout = humantime::format_duration(ADAPTER_WAITS.iter().sum());
        match self {
            Self::Works(assignment) => Ok(assignment),
            Self::CannotOpen(cause) => Err(cause),
            Self::Silent => Err(format!(
                "no test packet got from any host to the next and back within {timeout}"
            )),
        }
    }
}

/// An endpoint on one assignment.
struct Trial {
    endpoint: Endpoint,
    /// The next host and the one before, each until its packet has been sent.
    unsent: [Option<Peer>; 2],
    /// The request of the host before, and the next one's answer.
    has_received: [bool; 2],
}

impl Trial {
    /// `packets` are the request and the answer.
    fn step(&mut self, packets: &[Vec<u8>; 2]) {
        // A full packet also finds an MTU on which the two ends disagree.
        let len = packets[0]
            .len()
            .min(self.endpoint.capabilities().packet_size);
        let packets = packets.each_ref().map(|it| &it[..len]);
        let due = 1 + usize::from(self.has_received[0]);
        for (peer, packet) in self.unsent.iter_mut().zip(packets).take(due) {
            // An error ends the attempt as well.
            peer.take_if(|&mut peer| self.endpoint.send(peer, packet) != Ok(false));
        }
        let _ = self.endpoint.poll(|event| {
            for (has_received, packet) in self.has_received.iter_mut().zip(packets) {
                *has_received |= matches!(event, Completion::Packet(it) if it == packet);
            }
        });
    }

    fn is_answered(&self) -> bool {
        self.has_received[1]
    }

    fn is_over(&self) -> bool {
        self.is_answered() && self.unsent == [None; 2]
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
    let is_leader = leader(host) == Some(rank);
    let neighbours = [1, layout.hosts.len() - 1].map(|step| leader(host + step));
    let (key, waits, words) = match Provider(&plan.provider).is_software() {
        true => ("probe", &SOFTWARE_WAITS[..], 1),
        false => ("adapter-probe", &ADAPTER_WAITS[..], 8 << 10),
    };
    let packets = [wireup.key, !wireup.key].map(|word| word.to_le_bytes().repeat(words));
    let addresses_key = format!("{key}-addresses");

    let options = Options {
        peers: 3,
        strict: false,
    };
    let (mut trials, mut failure) = (Vec::new(), Reach::Silent);
    if is_leader {
        let is_online = !plan.offline.contains_key(&rank);
        for assignment in plan.assignments.iter().filter(|_| is_online) {
            let entry = inventory.entry(&plan.provider, assignment.picks[rank]);
            let endpoint = Endpoint::open(entry, options).map_err(|cause| {
                failure = Reach::CannotOpen(format!("{} {cause}", layout.host_of(rank).name));
            });
            trials.push(endpoint.ok().map(|endpoint| Trial {
                endpoint,
                unsent: [None; 2],
                has_received: [false; 2],
            }));
        }
        let address = |trial: &Option<Trial>| Some(trial.as_ref()?.endpoint.address().to_vec());
        exchange.put(
            &addresses_key,
            &trials.iter().map(address).collect::<Vec<_>>(),
        )?;
    }
    exchange.bootstrap.fence()?;

    let mut neighbours = neighbours
        .into_iter()
        .flatten()
        .filter(|_| is_leader)
        .enumerate();
    let inserted: Result<()> = neighbours.try_for_each(|(side, neighbour)| {
        let targets: Vec<Option<Vec<u8>>> = exchange.get(neighbour, &addresses_key)?;
        for (trial, target) in trials.iter_mut().zip(targets) {
            if let (Some(trial), Some(target)) = (trial, target) {
                trial.unsent[side] = trial.endpoint.insert(&target).ok();
            }
        }
        Ok(())
    });
    for (round, &wait) in waits.iter().enumerate() {
        let mine = (inserted.clone())
            .map(|()| run(&mut trials, &packets, wait).map_or(failure.clone(), Reach::Works));
        // The endpoints stay open until every host has reported.
        let reach = exchange.agree(&format!("{key}-{round}"), mine, |_, all| {
            Ok(all.into_iter().min().unwrap_or(Reach::Silent))
        })?;
        if reach != Reach::Silent {
            return Ok(reach);
        }
    }
    Ok(Reach::Silent)
}

/// Ends early once the best trial that could be opened is over.
fn run(trials: &mut [Option<Trial>], packets: &[Vec<u8>; 2], timeout: Duration) -> Option<usize> {
    let began = Instant::now();
    let mut open: Vec<_> = trials.iter_mut().flatten().collect();
    while !open.first().is_none_or(|it| it.is_over()) && began.elapsed() < timeout {
        open.iter_mut().for_each(|it| it.step(packets));
        std::thread::sleep(POLL_PERIOD);
    }
    (trials.iter()).position(|trial| trial.as_ref().is_some_and(Trial::is_answered))
}
