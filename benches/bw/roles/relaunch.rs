//! Starting the ranks, and starting them again without the hosts that failed.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Result, bail};
use farside::launch::{Hosts, Launch, PipeEvent, PipedJob};
use harness::{
    Command,
    document::Meta,
    status::{Status, complain},
};

use super::{
    line::{LAST_WAIT, Line},
    link::LOOK_PERIOD,
};
use crate::{
    control::Halt,
    flags::Flags,
    row::Layout,
    survey::{Survey, Surveys},
};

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
            PipeEvent::Line(rank, text) => match Line::parse_or_print(&text)? {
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

/// The host of each rank that was asked for, and which of them are left out.
pub struct Roster {
    listed: Vec<String>,
    unlaunched: BTreeMap<String, String>,
}

impl Roster {
    pub fn listed(&self) -> &[String] {
        &self.listed
    }

    /// By host, why it is left out.
    pub fn unlaunched(&self) -> &BTreeMap<String, String> {
        &self.unlaunched
    }

    pub fn usable(&self) -> Vec<String> {
        let is_usable = |host: &&String| !self.unlaunched.contains_key(*host);
        self.listed.iter().filter(is_usable).cloned().collect()
    }

    /// Whether the attempt left out a further host.
    fn strike_culprits(&mut self, attempt: &Attempt, hosts: &[String]) -> bool {
        let known = self.unlaunched.len();
        for (rank, how) in attempt.culprits(hosts) {
            self.unlaunched.entry(hosts[rank].clone()).or_insert(how);
        }
        self.unlaunched.len() > known
    }
}

/// A job that has something to report, if only of the hosts that failed.
pub struct Ready {
    pub job: PipedJob,
    pub hosts: Roster,
    pub started: Option<(Meta, Layout)>,
    /// Only if every rank takes orders.
    pub surveys: Option<Surveys>,
    pub halt: Option<Halt>,
}

pub enum Launched {
    Ready(Box<Ready>),
    /// The ranks gave a reason that no host explains. It has been printed.
    Refused(Status),
}

impl Launched {
    pub fn around_bad_hosts(launch: &Launch, limit: Option<Instant>) -> Result<Self> {
        let mut job = launch.spawn_piped()?;
        let mut hosts = Roster {
            listed: job.hosts().to_vec(),
            unlaunched: BTreeMap::new(),
        };
        let mut attempt = Attempt::make(&job, limit);
        while hosts.strike_culprits(&attempt, job.hosts()) {
            let usable = hosts.usable();
            if usable.len() < 2 || attempt.halt.is_some() {
                attempt = Attempt {
                    halt: attempt.halt,
                    ..Attempt::default()
                };
                break;
            }
            drop(job.end()?);
            let rest = launch.clone().hosts(Hosts::parse(&usable.join(","))?);
            job = rest.ranks(usable.len()).spawn_piped()?;
            attempt = Attempt::make(&job, limit);
        }
        Self::from_last(attempt, job, hosts)
    }

    fn from_last(attempt: Attempt, job: PipedJob, hosts: Roster) -> Result<Self> {
        if let (Some((why, is_setting)), None) = (attempt.failures.values().next(), attempt.halt) {
            complain(Flags::NAME, why);
            drop(job.end()?);
            return Ok(Self::Refused(match is_setting {
                true => Status::BadInput,
                false => Status::Failed,
            }));
        }
        let take_orders = attempt.surveys.len() == job.hosts().len() && attempt.started.is_some();
        if !take_orders && attempt.halt.is_none() && hosts.unlaunched.is_empty() {
            drop(job.end()?);
            bail!("the ranks ended before the run began");
        }
        Ok(Self::Ready(Box::new(Ready {
            job,
            hosts,
            started: attempt.started,
            surveys: take_orders.then(|| Surveys(attempt.surveys.into_values().collect())),
            halt: attempt.halt,
        })))
    }
}
