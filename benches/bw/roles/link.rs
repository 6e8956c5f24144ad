//! Runs a leader against the clock, for a coordinator.

use std::time::{Duration, Instant};

use crate::{
    control::{Halt, Ranks},
    order::{Answer, Order},
    protocol::{Absence, Leader, TICKS_PER_TIMEOUT},
};

/// How often a wait looks for a signal and at the time limit.
pub const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// The peer timeouts by which work may overrun. The runtime ends a wait for a failed rank in one.
const STUCK_AFTER: u32 = 10;

pub struct Clock {
    peer_timeout: Duration,
    next_tick: Instant,
    limit: Option<Instant>,
    ticks: u32,
}

impl Clock {
    pub fn new(peer_timeout: Duration, limit: Option<Instant>) -> Self {
        Self {
            peer_timeout,
            next_tick: Instant::now() + peer_timeout / TICKS_PER_TIMEOUT,
            limit,
            ticks: 0,
        }
    }

    /// Whether a tick is due. Time for which this process was stopped makes only one.
    pub fn take_tick(&mut self) -> bool {
        let is_due = Instant::now() >= self.next_tick;
        if is_due {
            self.next_tick = Instant::now() + self.peer_timeout / TICKS_PER_TIMEOUT;
            self.ticks += 1;
        }
        is_due
    }

    pub fn is_over(&self) -> bool {
        self.limit.is_some_and(|limit| Instant::now() >= limit)
    }

    /// The tick by which work that should take this long is stuck.
    fn stuck_at(&self, takes: Duration) -> u32 {
        let timeouts = (takes.div_duration_f32(self.peer_timeout) as u32).saturating_add(1);
        let ticks = timeouts.saturating_mul(STUCK_AFTER * TICKS_PER_TIMEOUT);
        self.ticks.saturating_add(ticks)
    }
}

/// A leader, and what carries its packets.
pub trait Link {
    const IS_RANK: bool;

    fn leader(&mut self) -> Result<&mut Leader, Halt>;

    fn clock(&self) -> &Clock;

    /// Sends what is due, and handles what comes within [`LOOK_PERIOD`].
    fn exchange(&mut self) -> Result<(), Halt>;
}

fn await_answers(link: &mut impl Link, takes: Duration) -> Result<(), Halt> {
    let stuck_at = link.clock().stuck_at(takes);
    while !link.leader()?.is_idle() {
        link.exchange()?;
        if link.clock().is_over() {
            return Err(Halt::TimeLimit);
        }
        if link.clock().ticks > stuck_at {
            return Err(Halt::Stuck);
        }
    }
    Ok(())
}

impl<L: Link> Ranks for L {
    fn ask(
        &mut self,
        orders: Vec<(usize, Order)>,
        takes: Duration,
    ) -> Result<Vec<Option<Answer>>, Halt> {
        let ranks = Vec::from_iter(orders.iter().map(|&(rank, _)| rank));
        let leader = self.leader()?;
        orders
            .into_iter()
            .for_each(|(rank, order)| leader.order(rank, order));
        await_answers(self, takes)?;
        let leader = self.leader()?;
        Ok(ranks
            .into_iter()
            .map(|rank| leader.take_answer(rank))
            .collect())
    }

    fn call_roll(&mut self) -> Result<(), Halt> {
        self.leader()?.call_roll();
        await_answers(self, Duration::ZERO)
    }

    fn take_absences(&mut self) -> Vec<(usize, Absence)> {
        self.leader().map_or(Vec::new(), Leader::take_absences)
    }

    fn is_among_them(&self) -> bool {
        L::IS_RANK
    }
}
