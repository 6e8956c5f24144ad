//! The thread that serves a lane when the program does not.
//!
//! While the program polls, it only looks in once a tick. A lane that went a whole tick without a
//! pass becomes its own. Once all are, it stops ticking and sleeps until traffic or the program
//! rouses it, so an idle rank costs nothing.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::lane::Lane;
use super::seat::Me;
use super::{Core, locked};
use crate::os::sleep::{self, Bell, now};

/// Nanoseconds. Also about the longest that a record waits for others to share its packet.
const TICK: u64 = 1_000_000;

type Chore = Box<dyn FnOnce() + Send>;

pub(super) struct Background {
    is_dormant: AtomicBool,
    bell: Bell,
    chores: Mutex<Vec<Chore>>,
}

impl Background {
    pub fn new(bell: Bell) -> Self {
        Self {
            is_dormant: AtomicBool::new(false),
            bell,
            chores: Mutex::default(),
        }
    }

    /// The program is using the lanes again, so the ticks must resume.
    #[inline]
    pub fn rouse(&self) {
        if self.is_dormant.load(SeqCst) && self.is_dormant.swap(false, SeqCst) {
            self.bell.ring();
        }
    }

    /// Has it look at once for lanes that need it.
    pub fn summon(&self) {
        self.bell.ring();
    }

    /// Runs `chore` at the next tick.
    pub fn defer(&self, chore: impl FnOnce() + Send + 'static) {
        locked(&self.chores).push(Box::new(chore));
        self.rouse();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    /// The program is polling.
    None,
    Serve,
    /// One of the program's threads, or its reactor, is asleep on the lane and should be the one to wake.
    StandBy,
}

struct Post {
    lane: &'static Lane,
    passes: u64,
    duty: Duty,
}

impl Post {
    fn reassess(&mut self, is_tick: bool) {
        let passes = self.lane.passes.load(Relaxed);
        if self.lane.needs_background.swap(false, SeqCst) {
            (self.passes, self.duty) = (passes, Duty::Serve);
        } else if passes != self.passes {
            self.duty = Duty::None;
            self.passes = if is_tick { passes } else { self.passes };
        } else if is_tick && self.duty == Duty::None {
            self.duty = Duty::Serve;
        }
    }

    fn stand_down(&mut self) {
        (self.passes, self.duty) = (self.lane.passes.load(Relaxed), Duty::None);
    }

    fn has_sleeper(&self) -> bool {
        self.lane.sleepers.load(SeqCst) > 0
    }

    /// Returns how long the lane can be left.
    fn attend(&mut self, core: &'static Core, me: &Me) -> Duration {
        let lane = self.lane;
        let is_watched = self.has_sleeper() || lane.has_reactor.load(SeqCst);
        let state = lane.lock();
        if self.duty == Duty::StandBy && is_watched && !state.has_work() {
            return Duration::MAX;
        }
        core.pass(me, lane, state, false);
        let rest = lane.lock().rest();
        self.duty = if is_watched && rest == Duration::MAX {
            Duty::StandBy
        } else {
            Duty::Serve
        };
        rest
    }
}

impl Core {
    pub(super) fn run_background(&'static self) {
        let background = &self.background;
        let post = |lane| Post {
            lane,
            passes: 0,
            duty: Duty::None,
        };
        let mut posts: Vec<_> = self.lanes.iter().map(post).collect();
        let mut next_tick = now() + TICK;
        while !self.is_finished() {
            let is_tick = now() >= next_tick;
            if is_tick {
                next_tick = now() + TICK;
                let chores = std::mem::take(&mut *locked(&background.chores));
                chores.into_iter().for_each(|chore| chore());
            }
            posts.iter_mut().for_each(|post| post.reassess(is_tick));

            // Set before looking at the lanes: whoever leaves work after that look sees it.
            let is_dormant = posts.iter().all(|post| post.duty != Duty::None);
            if is_dormant {
                background.is_dormant.store(true, SeqCst);
            }
            let mut longest = Duration::MAX;
            for post in posts.iter_mut().filter(|post| post.duty != Duty::None) {
                if !post.has_sleeper() && post.lane.desk.is_deserted(now()) {
                    post.lane.desk.evict();
                }
                longest = longest.min(Me::with(|me| post.attend(self, me)));
            }
            if !is_dormant || !locked(&background.chores).is_empty() {
                longest = longest.min(Duration::from_nanos(next_tick.saturating_sub(now())));
            }

            let watched = posts
                .iter()
                .filter(|post| post.duty != Duty::None && !post.has_sleeper());
            let descriptors = watched.flat_map(|post| post.lane.descriptors());
            let woken = !longest.is_zero()
                && sleep::until_readable(descriptors.chain([background.bell.as_fd()]), longest);
            if woken {
                background.bell.silence();
            }
            let is_roused = is_dormant && !background.is_dormant.swap(false, SeqCst);
            for post in &mut posts {
                // A reactor gets one tick to act on the news, as its thread may be busy computing.
                if is_roused
                    || woken
                        && post.duty == Duty::StandBy
                        && post.lane.has_reactor.swap(false, SeqCst)
                {
                    post.stand_down();
                    next_tick = now() + TICK;
                }
            }
        }
        // Each is a wave of counting, which can only fail now. Its handle must still hear that.
        let chores = std::mem::take(&mut *locked(&background.chores));
        chores.into_iter().for_each(|chore| chore());
    }
}
