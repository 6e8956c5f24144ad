//! The launcher as coordinator: it gives the ranks their orders, and writes the report.

use std::{
    env,
    time::{Duration, Instant},
};

use anyhow::Result;
use farside::launch::{Launch, PipeEvent, PipedJob};
use harness::{Command, document::Meta, status::Status};

use super::{
    line::{LAST_WAIT, Line, PAIRS_VARIABLE},
    link::{Clock, LOOK_PERIOD, Link},
    relaunch::{Launched, Ready},
};
use crate::{
    control::{Coordinator, Halt},
    flags::Flags,
    output::Measurements,
    protocol::{Absence, Leader},
    row::Layout,
    schedule::Pairs,
};

const START_TIMEOUT: &str = "FARSIDE_START_TIMEOUT";
/// As the launcher's own for a host: a login's channel is slower than the network.
const LEAST_TIMEOUT: Duration = Duration::from_secs(4);

struct PipedLink<'a> {
    job: &'a PipedJob,
    leader: Leader,
    clock: Clock,
}

impl PipedLink<'_> {
    fn send(&mut self) {
        for packet in self.leader.take_packets() {
            (self.job).write_line(packet.next_hop(), &Line::Packet(packet).text());
        }
    }

    fn dismiss(mut self) {
        self.leader.dismiss();
        self.send();
        let deadline = Instant::now() + LAST_WAIT;
        while Instant::now() < deadline && self.job.next_event(LOOK_PERIOD) != Some(PipeEvent::Done)
        {
        }
    }
}

impl Link for PipedLink<'_> {
    const IS_RANK: bool = false;

    fn leader(&mut self) -> Result<&mut Leader, Halt> {
        Ok(&mut self.leader)
    }

    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn exchange(&mut self) -> Result<(), Halt> {
        if self.clock.take_tick() {
            self.leader.tick();
        }
        self.send();
        match self.job.next_event(LOOK_PERIOD) {
            Some(PipeEvent::Line(_, text)) => match Line::parse_or_print(&text) {
                Some(Line::Packet(packet)) => self.leader.receive(packet),
                Some(Line::Interrupted) => return Err(Halt::Interrupted),
                _ => {}
            },
            Some(PipeEvent::Ended(rank, how)) => self
                .leader
                .give_up(rank, Absence::Dead(format!("it {how}"))),
            Some(PipeEvent::Interrupted | PipeEvent::Done) => return Err(Halt::Interrupted),
            _ => {}
        }
        Ok(())
    }
}

/// Makes the ranks take orders from here, and outlive each other.
fn prepare(flags: &Flags, pairs: Pairs, launch: Launch) -> Result<Launch> {
    let launch = (launch.keep_going(true)).env(PAIRS_VARIABLE, serde_json::to_string(&pairs)?);
    let shortened = (flags.shortened_timeout()).filter(|_| env::var_os(START_TIMEOUT).is_none());
    Ok(match shortened {
        Some(timeout) => launch.env(START_TIMEOUT, format!("{}s", 2 * timeout.as_secs())),
        None => launch,
    })
}

/// What rank 0 would have told of a job that never got so far.
fn describe_unstarted(flags: &Flags, pairs: Pairs, hosts: &[String]) -> (Meta, Layout) {
    let (mut meta, mut layout) = (Meta::new(hosts.to_vec()), Layout::default());
    meta.settings = (flags.settings_for(pairs).as_object().cloned()).unwrap_or_default();
    hosts.iter().for_each(|host| layout.push(host));
    (meta, layout)
}

fn peer_timeout(meta: &Meta) -> Duration {
    let seconds = (meta.settings.get("peer_timeout_s")).and_then(|it| it.as_f64());
    Duration::from_secs_f64(seconds.unwrap_or(0.0)).max(LEAST_TIMEOUT)
}

pub fn coordinate_from_launcher(flags: &Flags, launch: Launch) -> Result<Status> {
    let limit = (flags.common.time_limit).and_then(|it| Instant::now().checked_add(it));
    let ranks = flags.common.launch.ranks(flags.default_ranks())?;
    let pairs = flags.pairs(ranks);
    let launched = Launched::around_bad_hosts(&prepare(flags, pairs, launch)?, limit)?;
    let Ready {
        job,
        hosts,
        started,
        surveys,
        halt,
    } = match launched {
        Launched::Ready(ready) => *ready,
        Launched::Refused(status) => return Ok(status),
    };

    let usable = hosts.usable();
    let (meta, layout) = started.unwrap_or_else(|| describe_unstarted(flags, pairs, &usable));
    let (schedule, timeout) = (flags.schedule(pairs, &layout), peer_timeout(&meta));
    let can_measure = halt.is_none() && surveys.is_some();
    let known = (&schedule, layout, surveys.unwrap_or_default());
    let mut measurements = Measurements::new(flags, meta, known, flags.groups()?);
    measurements.add_unlaunched(hosts.listed(), hosts.unlaunched());

    let writer = flags.writer(ranks, || true);
    writer.console().say(measurements.opening());
    let mut link = PipedLink {
        job: &job,
        leader: Leader::of_launcher(&Vec::from_iter(0..job.hosts().len())),
        clock: Clock::new(timeout, limit),
    };
    let halt = match can_measure {
        true => {
            let (evidence, console) = (&mut measurements.evidence, writer.console());
            let coordinator = Coordinator::new((flags, &schedule), evidence, &mut link, console);
            coordinator.coordinate().err()
        }
        false => halt,
    };
    let status = measurements.write(&writer, halt);
    link.dismiss();
    drop(job.end()?);
    Ok(match usable.is_empty() {
        true => Status::Failed,
        false => status,
    })
}
