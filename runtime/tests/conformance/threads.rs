//! Many threads: on as many lanes as the setting allows, and beside threads that compute.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{hint, thread};

use crate::calls::DOUBLE;
use crate::setup::Setup;
use crate::support::Checked;

const MOST: usize = 64;

/// A thread on each lane reaches every rank, of which one has far fewer lanes.
pub fn most_lanes(setup: &Setup) {
    setup.run(setup.ranks_of(3), || {
        let lanes = [MOST, 3, MOST][crate::setup::rank_before_start()];
        let job = crate::start(setup.builder().lanes(lanes))?;
        assert_eq!(job.info().lanes, lanes);
        let (words, all_have_lanes) = (job.alloc::<u64>(4096 * MOST).wait()?, Barrier::new(MOST));
        let work = |thread: usize| -> Checked {
            job.try_poll()?;
            all_have_lanes.wait();
            // Too long for a record, so it needs the key of this lane's peer.
            let (place, data) = (4096 * thread + 1024 * job.rank(), [thread as u64; 1024]);
            for rank in 0..job.size() {
                assert_eq!(
                    job.call(rank, DOUBLE, &(thread as u64)).wait()?,
                    2 * thread as u64
                );
                words.at(rank).put(place, &data).wait()?;
                assert_eq!(words.at(rank).get(place, data.len()).wait()?, data);
            }
            Ok(())
        };
        in_threads(MOST, work);
        Ok(job.finish().wait()?)
    });
}

/// Yields are slow here, so the waits sleep. No wake-up may be lost, whichever thread leaves first.
pub fn beside_computing_threads(setup: &Setup) {
    setup.run(setup.ranks_of(3), || {
        let job = crate::start(setup.builder())?;
        let (counts, is_done) = (job.alloc::<u64>(1).wait()?, AtomicBool::new(false));
        let work = |thread: usize| -> Checked {
            for round in 0..20 * (thread + 1) {
                let rank = (job.rank() + 1 + round % 2) % job.size();
                counts.at(rank).atomic(0).fetch_add(1).wait()?;
                assert_eq!(job.call(rank, DOUBLE, &3).wait()?, 6);
            }
            Ok(())
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    hint::spin_loop()
                }
            });
            in_threads(6, work);
            is_done.store(true, Relaxed);
        });
        job.barrier().wait()?;
        assert_eq!(counts.at(job.rank()).get_one(0).wait()?, 20 * 21);
        Ok(job.finish().wait()?)
    });
}

fn in_threads(count: usize, work: impl Fn(usize) -> Checked + Sync) {
    let work = &work;
    thread::scope(|scope| (0..count).for_each(|it| _ = scope.spawn(move || work(it))));
}
