//! The launcher as coordinator: it starts the job on the hosts that allow it, and writes the report.

use std::{
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use anyhow::Result;
use farside::launch::{Hosts, Launch, PipeEvent, PipedJob};
use harness::{
    Command,
    document::Meta,
    status::{Status, complain},
};

use super::{
    line::{Line, PAIRS_VARIABLE},
    link::{Clock, LOOK_PERIOD, Link},
};
use crate::{
    control::{Coordinator, Halt},
    flags::Flags,
    output::Measurements,
    protocol::{Absence, Leader},
    row::Layout,
    survey::{Survey, Surveys},
};

const START_TIMEOUT: &str = "FARSIDE_START_TIMEOUT";
/// As the launcher's own for a host: a login's channel is slower than the network.
const LEAST_TIMEOUT: Duration = Duration::from_secs(4);
/// For the ranks to exit by themselves, and for lines that follow a rank's end.
const LAST_WAIT: Duration = Duration::from_millis(500);

/// One launch, up to where every rank takes orders or has ended.
#[derive(Default)]
struct Attempt {
    started: Option<(Meta, Layout)>,
    surveys: BTreeMap<usize, Survey>,
    failures: BTreeMap<usize, (String, bool)>,
    endings: BTreeMap<usize, String>,
    halt: Option<Halt>,
}

impl Attempt {
    fn make(job: &PipedJob, limit: Option<Instant>) -> Self {
        let (mut attempt, ranks) = (Self::default(), job.hosts().len());
        let (mut is_settled, mut unsettled) = (vec![false; ranks], ranks);
        while attempt.halt.is_none() && (unsettled > 0 || !attempt.endings.is_empty()) {
            let rank = match job.next_event(if unsettled > 0 {
                LOOK_PERIOD
            } else {
                LAST_WAIT
            }) {
                Some(PipeEvent::Done) => break,
                None if unsettled == 0 => break,
                event => event.and_then(|event| attempt.take(event)),
            };
            if rank.is_some_and(|rank| !std::mem::replace(&mut is_settled[rank], true)) {
                unsettled -= 1;
            }
            if limit.is_some_and(|limit| Instant::now() >= limit) {
                attempt.halt.get_or_insert(Halt::TimeLimit);
            }
        }
        attempt
    }

    /// Gives the rank whose outcome the event settles.
    fn take(&mut self, event: PipeEvent) -> Option<usize> {
        match event {
            PipeEvent::Ended(rank, how) => {
                self.endings.insert(rank, format!("it {how}"));
                return Some(rank);
            }
            PipeEvent::Line(rank, text) => match parse_or_pass_on(&text)? {
                Line::Started(meta, layout) => self.started = Some((*meta, layout)),
                Line::Surveyed(survey) => {
                    self.surveys.insert(rank, survey);
                    return Some(rank);
                }
                Line::Failed(why, is_setting) => {
                    drop(self.failures.insert(rank, (why, is_setting)))
                }
                Line::Interrupted => self.halt = Some(Halt::Interrupted),
                Line::Packet(_) => {}
            },
            PipeEvent::Interrupted => self.halt = Some(Halt::Interrupted),
            _ => {}
        }
        None
    }

    /// The ranks that ended without a word, as the others only say that those have; or else the one
    /// whose error they all give.
    fn culprits(&self, hosts: &[String]) -> Vec<(usize, String)> {
        if self.halt == Some(Halt::Interrupted) {
            return Vec::new();
        }
        let silent = self
            .endings
            .iter()
            .filter(|(rank, _)| !self.failures.contains_key(rank));
        let mut culprits = Vec::from_iter(silent.map(|(&rank, how)| (rank, how.clone())));
        if let (Some((why, _)), []) = (self.failures.values().next(), &culprits[..]) {
            let cause = |(rank, host): (usize, &String)| {
                let (before, after) = why.split_once(&format!("rank {rank} on {host}"))?;
                let alone = after.strip_prefix(" cannot start: ");
                let first = after
                    .strip_prefix(": ")
                    .filter(|_| before.ends_with("the first being "));
                Some((rank, alone.or(first)?.to_owned()))
            };
            culprits.extend(hosts.iter().enumerate().find_map(cause));
        }
        culprits
    }
}

fn parse_or_pass_on(text: &str) -> Option<Line> {
    let line = Line::parse(text);
    if line.is_none() {
        complain(Flags::NAME, text);
    }
    line
}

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
            Some(PipeEvent::Line(_, text)) => match parse_or_pass_on(&text) {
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

pub fn coordinate_from_launcher(flags: &Flags, mut launch: Launch) -> Result<Status> {
    let limit = (flags.common.time_limit).and_then(|it| Instant::now().checked_add(it));
    let ranks = flags.common.launch.ranks(flags.default_ranks())?;
    let (pairs, groups) = (flags.pairs(ranks), flags.read_groups()?);
    launch = launch
        .keep_going(true)
        .env(PAIRS_VARIABLE, serde_json::to_string(&pairs)?);
    if let Some(timeout) = flags
        .shortened_timeout()
        .filter(|_| env::var_os(START_TIMEOUT).is_none())
    {
        launch = launch.env(START_TIMEOUT, format!("{}s", 2 * timeout.as_secs()));
    }
    let mut job = launch.spawn_piped()?;
    let listed = job.hosts().to_vec();
    // By host, why it is left out.
    let mut unlaunched = BTreeMap::<String, String>::new();
    let (attempt, hosts) = loop {
        let (attempt, known) = (Attempt::make(&job, limit), unlaunched.len());
        for (rank, how) in attempt.culprits(job.hosts()) {
            unlaunched.entry(job.hosts()[rank].clone()).or_insert(how);
        }
        let hosts = Vec::from_iter(
            listed
                .iter()
                .filter(|it| !unlaunched.contains_key(*it))
                .cloned(),
        );
        if unlaunched.len() == known {
            break (attempt, hosts);
        }
        if hosts.len() < 2 || attempt.halt.is_some() {
            let halt = attempt.halt;
            break (
                Attempt {
                    halt,
                    ..Attempt::default()
                },
                hosts,
            );
        }
        drop(job.end()?);
        let rest = launch.clone().hosts(Hosts::parse(&hosts.join(","))?);
        job = rest.ranks(hosts.len()).spawn_piped()?;
    };
    if let Some((why, is_setting)) = attempt
        .failures
        .values()
        .next()
        .filter(|_| attempt.halt.is_none())
    {
        complain(Flags::NAME, why);
        drop(job.end()?);
        return Ok(if *is_setting {
            Status::BadInput
        } else {
            Status::Failed
        });
    }
    let is_ready = attempt.surveys.len() == job.hosts().len() && attempt.started.is_some();
    if !is_ready && attempt.halt.is_none() && unlaunched.is_empty() {
        drop(job.end()?);
        anyhow::bail!("the ranks ended before the run began");
    }

    let (meta, layout) = attempt.started.unwrap_or_else(|| {
        let (mut meta, mut layout) = (Meta::new(hosts.clone()), Layout::default());
        meta.settings = flags
            .settings_for(pairs)
            .as_object()
            .cloned()
            .unwrap_or_default();
        hosts.iter().for_each(|host| layout.push(host));
        (meta, layout)
    });
    let schedule = flags.schedule(pairs, &layout);
    let surveys = Surveys(Vec::from_iter(
        attempt.surveys.into_values().filter(|_| is_ready),
    ));
    let timeout = meta
        .settings
        .get("peer_timeout_s")
        .and_then(|it| it.as_f64());
    let timeout = Duration::from_secs_f64(timeout.unwrap_or(0.0)).max(LEAST_TIMEOUT);
    let mut measurements = Measurements::new(flags, meta, (&schedule, layout, surveys), &groups);
    measurements.add_unlaunched(&listed, &unlaunched);

    let writer = flags.writer(ranks, || true);
    writer.console().say(measurements.opening());
    let mut link = PipedLink {
        job: &job,
        leader: Leader::of_launcher(&Vec::from_iter(0..job.hosts().len())),
        clock: Clock::new(timeout, limit),
    };
    let halt = attempt.halt.or_else(|| {
        let (evidence, console) = (&mut measurements.evidence, writer.console());
        let coordinator = Coordinator::new((flags, &schedule), evidence, &mut link, console);
        is_ready.then(|| coordinator.coordinate().err())?
    });
    let status = measurements.write(&writer, halt);
    link.dismiss();
    drop(job.end()?);
    Ok(if hosts.is_empty() {
        Status::Failed
    } else {
        status
    })
}
