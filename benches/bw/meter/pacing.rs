//! How much to send, and when to stop, so that a pair of any speed keeps to its time.
//!
//! A transfer cannot be called back, so nothing is started that is not expected to fit.

use std::time::Duration;

use harness::stats::median;

/// The first window holds no more than this.
const FIRST_BYTES: usize = 16 << 10;
/// Each unmeasured window is at most this many times the one before.
const GROWTH: f64 = 4.0;
/// A window may take this share of its size's time, which leaves room for the ramp and three more.
const WINDOW_SHARE: f64 = 1.0 / 6.0;
/// One transfer, which cannot be made smaller without changing the size, may take this share.
const LONE_SHARE: f64 = 1.0 / 3.0;
/// Full windows are repeated for this long, so that both ranks are awake and their caches filled.
const WARM_FOR: Duration = Duration::from_millis(5);

const STEADY_WINDOWS: usize = 3;
const STEADY_SPREAD: f64 = 1.05;
const MOST_WINDOWS: usize = 10;

/// One thread's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub bytes: usize,
    pub count: usize,
}

impl Window {
    fn volume(self) -> usize {
        self.bytes * self.count
    }

    /// The largest part of this window that holds at most `volume` bytes.
    fn within(self, volume: usize) -> Self {
        Self {
            bytes: self.bytes.min(volume),
            count: (volume / self.bytes).clamp(1, self.count),
        }
    }
}

/// Runs ever larger unmeasured windows, and gives the largest part of `full` that fits the
/// allowance. `run` says how long one took.
pub fn warm_up<E>(
    full: Window,
    allowance: Duration,
    mut run: impl FnMut(Window) -> Result<Duration, E>,
) -> Result<Window, E> {
    let mut shape = full.within(FIRST_BYTES.min(full.bytes.saturating_mul(256)));
    let (mut warm, mut doubted) = (Duration::ZERO, false);
    loop {
        let took = run(shape)?;
        let fits = |share: f64| {
            let growth = share * allowance.as_secs_f64() / took.as_secs_f64();
            full.within((shape.volume() as f64 * growth.clamp(1.0, GROWTH)) as usize)
        };
        let lone = Window {
            count: 1,
            ..fits(LONE_SHARE)
        };
        let next = match shape.bytes < full.bytes && lone.bytes == full.bytes {
            true => std::cmp::max_by_key(lone, fits(WINDOW_SHARE), |shape| shape.volume()),
            false => fits(WINDOW_SHARE),
        };
        if shape == full {
            warm += took;
            if warm >= WARM_FOR.min(allowance.mul_f64(WINDOW_SHARE)) {
                return Ok(full);
            }
        } else if next.bytes == full.bytes && shape.bytes < full.bytes
            || next == full
            || next.volume() >= shape.volume() * 2
        {
            shape = next;
        } else if std::mem::replace(&mut doubted, true) {
            // Twice is the link. Once could have been a pause of this process.
            return Ok(shape);
        }
    }
}

/// The seconds that timed windows took.
#[derive(Default)]
pub struct Timings(Vec<f64>);

impl Timings {
    pub fn push(&mut self, took: Duration) {
        self.0.push(took.as_secs_f64());
    }

    /// Whether the last three agree, or there are ten.
    pub fn suffice(&self) -> bool {
        let steady = |last: &[f64; STEADY_WINDOWS]| {
            last.iter()
                .all(|a| last.iter().all(|b| *a <= b * STEADY_SPREAD))
        };
        self.0.len() >= MOST_WINDOWS || self.0.last_chunk().is_some_and(steady)
    }

    pub fn are_few(&self) -> bool {
        self.0.len() < STEADY_WINDOWS
    }

    pub fn median(&self) -> Option<f64> {
        median(&self.0)
    }
}

/// When each window of a stream ended. The first entry is when the first began.
#[derive(Default)]
pub struct Deliveries(Vec<f64>);

impl Deliveries {
    pub fn push(&mut self, at: Duration) {
        self.0.push(at.as_secs_f64());
    }

    /// Whether there is a window, and they last until `end`.
    pub fn span(&self, end: Duration) -> bool {
        matches!(self.0[..], [_, .., last] if last >= end.as_secs_f64())
    }

    /// Over the middle of the stream, where a window that lies partly outside counts in part.
    pub fn seconds_for_each(&self) -> f64 {
        let (first, last) = (self.0[0], self.0[self.0.len() - 1]);
        let (from, to) = (first + 0.1 * (last - first), first + 0.8 * (last - first));
        let inside =
            |ends: &[f64]| (ends[1].min(to) - ends[0].max(from)).max(0.0) / (ends[1] - ends[0]);
        (to - from) / self.0.windows(2).map(inside).sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Window = Window {
        bytes: 4 << 20,
        count: 25,
    };
    const ALLOWANCE: Duration = Duration::from_secs(1);

    /// The window chosen on a link of this speed, and the seconds that choosing took.
    fn ramp(full: Window, bytes_per_s: f64, mut pause: impl FnMut() -> f64) -> (Window, f64) {
        let mut spent = 0.0;
        let shape = warm_up(full, ALLOWANCE, |shape| {
            let took = 30e-6 + shape.volume() as f64 / bytes_per_s + pause();
            spent += took;
            Ok::<_, ()>(Duration::from_secs_f64(took))
        });
        (shape.unwrap(), spent)
    }

    #[test]
    fn a_fast_link_gets_the_full_window_even_after_a_pause() {
        for full in [
            FULL,
            Window {
                bytes: 8,
                count: 4096,
            },
            Window { bytes: 1, count: 1 },
        ] {
            for paused in 0..8 {
                let mut pauses = (0..).map(|step| if step == paused { 2.0 } else { 0.0 });
                assert_eq!(ramp(full, 2e9, || pauses.next().unwrap()).0, full);
            }
        }
    }

    #[test]
    fn a_link_of_any_speed_keeps_to_its_time() {
        for step in 0..100 {
            let rate = 1e5 * 1.1f64.powi(step);
            let (shape, spent) = ramp(FULL, rate, || 0.0);
            let window = shape.volume() as f64 / rate;
            assert!(spent + window < 1.2, "{rate}: {spent} s, then {shape:?}");
            assert!(shape == FULL || window > 0.05, "{rate}: {shape:?}");
        }
        assert_eq!(ramp(FULL, 25e6, || 0.0).0, Window { count: 1, ..FULL });
        assert!(ramp(FULL, 1e6, || 0.0).0.bytes < 1 << 20);
    }

    #[test]
    fn a_streams_burst_and_its_lone_end_do_not_count() {
        let mut deliveries = Deliveries::default();
        let steady = (1..=9).map(|window| 10 + window * 100);
        for at in (0..=10).chain(steady).chain(911..=1000) {
            deliveries.push(Duration::from_millis(at));
        }
        assert!((deliveries.seconds_for_each() - 0.1).abs() < 1e-9);
    }

    #[test]
    fn windows_stop_at_three_that_agree_or_at_ten() {
        let needed = |milliseconds: &[u64]| {
            let mut timings = Timings::default();
            1 + (milliseconds.iter().cycle())
                .position(|&took| {
                    timings.push(Duration::from_millis(took));
                    timings.suffice()
                })
                .unwrap()
        };
        assert_eq!(needed(&[100, 104, 102]), 3);
        assert_eq!(needed(&[150, 100, 104, 102]), 4);
        assert_eq!(needed(&[100, 106]), 10);
    }
}
