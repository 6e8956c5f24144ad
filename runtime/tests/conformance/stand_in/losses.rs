//! A packet or a write that is lost while the link goes on working.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use farside::{Error, Group, Job, Segment};

use super::counter;
use crate::calls::DOUBLE;
use crate::messages::NOTE;
use crate::setup::Setup;
use crate::support::{A_WHILE, Checked, assert_fails, noise, without_polling_until};

const PEER_TIMEOUT: Duration = Duration::from_secs(2);
/// The second rank may start its timeout only when the first has given up.
const LATEST: Duration = PEER_TIMEOUT.saturating_mul(3);

const SILENT: &str = "no answer within 2s";
const DROPPED: [&str; 2] = [SILENT, "the link lost 1 of its packets"];
const LOST_WRITE: [&str; 2] = ["the connection was closed", SILENT];

/// Each rank must give the other up, for its cause. `work` gets the error on rank 0, and a barrier on rank 1.
fn fail_the_link(
    setup: &Setup,
    causes: [&str; 2],
    work: impl FnOnce(&Job, &Segment<u8>) -> farside::Result<()>,
) {
    setup.run(setup.ranks_of(2).keep_going(true), || -> Checked {
        let job = crate::start(setup.builder().peer_timeout(PEER_TIMEOUT))?;
        let data = job.alloc::<u8>(1 << 20).wait()?;
        job.quiesce().wait()?;
        let (began, other) = (Instant::now(), 1 - job.rank());
        let outcome = match job.rank() {
            0 => {
                // The last packets of the quiesce are not the ones to lose.
                thread::sleep(A_WHILE);
                work(&job, &data)
            }
            _ => job.barrier().wait(),
        };
        let error = outcome.expect_err("the loss went unnoticed");
        assert!(began.elapsed() < LATEST, "after {:?}", began.elapsed());
        let facts = ["rank 0", "rank 1", causes[job.rank()]];
        let has_facts = facts.iter().all(|fact| error.to_string().contains(fact));
        assert!(has_facts, "{error}");
        assert_fails!(Err::<(), _>(error), Error::Unreachable { rank, .. } if rank == other);
        assert!(job.finish().wait().is_err());
        Ok(())
    });
}

fn drop_next_packet() {
    counter("drop_packets").store(1, SeqCst);
}

pub fn a_dropped_last_packet_fails_the_link(setup: &Setup) {
    fail_the_link(setup, DROPPED, |job, _| {
        drop_next_packet();
        job.call(1, DOUBLE, &1).wait().map(drop)
    });
}

pub fn later_packets_do_not_hide_a_dropped_one(setup: &Setup) {
    fail_the_link(setup, DROPPED, |job, _| {
        drop_next_packet();
        job.request_short(1, NOTE, &[]).wait()?;
        loop {
            assert_eq!(job.call(1, DOUBLE, &1).wait()?, 2);
            thread::sleep(A_WHILE);
        }
    });
}

pub fn errors_on_the_event_queue_are_read(setup: &Setup) {
    fail_the_link(setup, LOST_WRITE, |_, data| {
        counter("lose_writes").store(1, SeqCst);
        let (outcome, events) = (data.at(1).put(0, &[1]).wait(), counter("events"));
        without_polling_until(|| events.load(SeqCst) == 1);
        outcome
    });
}

pub fn a_lost_write_never_reports_success(setup: &Setup) {
    for (puts, len) in [(10, 8), (1, 1 << 20)] {
        fail_the_link(setup, LOST_WRITE, |_, data| {
            counter("lose_writes").store(1, SeqCst);
            let lost = data.at(1).put(0, noise(0, len));
            let _behind = Group::from_iter((1..puts).map(|nth| data.at(1).put(8 * nth, &[1])));
            lost.wait()
        });
    }
}
