//! Pausing a thread that drops handles faster than their operations end.

use std::time::{Duration, Instant};

use super::executor::{block_in_place, is_on_executor};
use super::thread::in_handler;
use super::{Progress, TaskState};
use crate::lane::{Bottleneck, Lanes};

/// The thread may hold a lock that a handler wants, so it waits this long at most for any movement.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(5);
/// There is much in the queue, so a late look costs no throughput.
const LOOK_EVERY: Duration = Duration::from_micros(500);

const WARNING: &str = "so many handles have been dropped that a drop pauses every task of this \
    current-thread tokio runtime, async handlers included: await some, or `Job::ready`";

/// Sleeps until there is room. It runs no handlers: the progress thread has the lane meanwhile.
#[cold]
pub(super) fn pause(lanes: &Progress, lane: usize, bottleneck: Bottleneck) {
    if in_handler() || TaskState::is_running() || std::thread::panicking() {
        return;
    }
    match is_on_executor() {
        true => block_in_place((lanes.failures, WARNING), || {
            sleep_until_room(lanes, lane, bottleneck)
        }),
        false => sleep_until_room(lanes, lane, bottleneck),
    }
}

fn sleep_until_room(lanes: &impl Lanes, lane: usize, bottleneck: Bottleneck) {
    let (mut seen, mut moved_at) = (None, Instant::now());
    while let Some(progress) = lanes.with(lane, |lane| lane.drop_progress(bottleneck)) {
        if seen.replace(progress) != Some(progress) {
            moved_at = Instant::now();
        } else if moved_at.elapsed() >= LONGEST_STANDSTILL {
            return lanes.with(lane, |lane| lane.stop_pausing(bottleneck));
        }
        std::thread::sleep(LOOK_EVERY);
    }
}
