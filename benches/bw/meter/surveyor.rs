//! Tries every link of a rank at once, so that all that fail cost one peer timeout together.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::Duration,
};

use farside::{Job, Op, Result, launch};
use harness::status::cause;

use super::{kernel, target::RUNG};
use crate::survey::{Failure, LADDER, Survey};

const POLL_PERIOD: Duration = Duration::from_millis(1);

fn unreachable(job: &Job, peers: &BTreeSet<usize>) -> BTreeMap<usize, Failure> {
    let call = |&peer: &usize| (peer, job.call(peer, RUNG, &Vec::new()));
    let failure =
        |(peer, op): (usize, Op<()>)| Some((peer, Failure::Unreachable(cause(op.wait().err()?))));
    let sent = Vec::from_iter(peers.iter().map(call));
    sent.into_iter().filter_map(failure).collect()
}

/// Which links are down by now.
pub fn survey_again(job: &Job, peers: &BTreeSet<usize>) -> Survey {
    let mut survey = Survey::default();
    survey.set_failures(unreachable(job, peers));
    survey
}

/// Every rank calls it. It needs the launcher, and not the network, to end.
pub fn survey(job: &Job, peers: &BTreeSet<usize>) -> Result<Survey> {
    let mut failures = unreachable(job, peers);
    // A large message that is lost holds up all behind it, so none leaves until the small ones are in.
    job.launcher_all_gather(&[])?;
    let reached = peers.iter().filter(|peer| !failures.contains_key(peer));
    failures.extend(climb_ladder(job, reached.copied().collect()));

    let info = job.info();
    let mut survey = Survey::default();
    survey.machine = job.place(job.rank())?.machine_id;
    survey.cores = launch::cores();
    survey.mtu = info.interface.as_deref().and_then(kernel::mtu);
    survey.interface.clone_from(&info.interface);
    survey.offline =
        (info.offline.clone()).map(|cause| match kernel::without_carrier().join(", ") {
            none if none.is_empty() => cause,
            names => format!("no carrier on {names}; {cause}"),
        });
    survey.set_failures(failures);
    Ok(survey)
}

/// Sends each peer ever larger messages, one at a time.
fn climb_ladder(job: &Job, peers: Vec<usize>) -> Vec<(usize, Failure)> {
    let send = |peer, rung: usize| job.call(peer, RUNG, &vec![0; LADDER[rung].0]);
    let mut open = Vec::from_iter(peers.into_iter().map(|peer| (peer, 0, send(peer, 0))));
    let mut failures = Vec::new();
    while !open.is_empty() {
        thread::sleep(POLL_PERIOD);
        open.retain_mut(|(peer, rung, op)| match op.test() {
            None => true,
            Some(Ok(())) if *rung + 1 == LADDER.len() => false,
            Some(Ok(())) => {
                *rung += 1;
                *op = send(*peer, *rung);
                true
            }
            Some(Err(_)) => {
                failures.push((*peer, Failure::Ladder(*rung)));
                false
            }
        });
    }
    failures
}
