//! Takes a simulated cluster through a run, from the launcher or over its own network.

use std::time::Duration;

use clap::Parser;
use harness::{console::Console, document::Meta, groups::Groups};

use super::cluster::Cluster;
use crate::{
    control::{Coordinator, Halt, Ranks},
    diagnosis::Evidence,
    flags::Flags,
    order::{Answer, Order},
    output::Measurements,
    protocol::{Absence, Leader, Role, simulated::Network},
    row::{Pair, Row},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    Launcher,
    Network,
}

/// The launcher's channel loses nothing, and tells of deaths.
struct Launcher<'a> {
    cluster: &'a mut Cluster,
    is_known_dead: Vec<bool>,
}

impl Ranks for Launcher<'_> {
    fn ask(
        &mut self,
        orders: Vec<(usize, Order)>,
        _: Duration,
    ) -> Result<Vec<Option<Answer>>, Halt> {
        let answer = |(rank, order)| match order {
            Order::Measure(parts) if !self.cluster.is_dead(rank) => {
                Some(Answer::Readings(self.cluster.read(rank, &parts)))
            }
            Order::Survey if !self.cluster.is_dead(rank) => {
                Some(Answer::Survey(self.cluster.survey(rank)))
            }
            _ => None,
        };
        Ok(orders.into_iter().map(answer).collect())
    }

    fn call_roll(&mut self) -> Result<(), Halt> {
        Ok(())
    }

    fn take_absences(&mut self) -> Vec<(usize, Absence)> {
        let may_die = self.cluster.faults.iter().any(|it| it.dies_after.is_some());
        let ranks = 0..if may_die { self.is_known_dead.len() } else { 0 };
        let is_news = |&rank: &usize| {
            self.cluster.is_dead(rank) && !std::mem::replace(&mut self.is_known_dead[rank], true)
        };
        ranks
            .filter(is_news)
            .map(|rank| (rank, Absence::Dead("it was killed".into())))
            .collect()
    }

    fn is_among_them(&self) -> bool {
        false
    }
}

struct Members<'a> {
    cluster: &'a mut Cluster,
    network: Network,
    kept: Vec<Vec<(Pair, Row)>>,
    leader: usize,
}

impl Members<'_> {
    fn leader(&mut self) -> Result<&mut Leader, Halt> {
        let member = self.network.members[self.leader].as_mut();
        member.and_then(|it| it.leader()).ok_or(Halt::Deposed)
    }

    fn step(&mut self) {
        let before = self.cluster.measurements;
        self.network.step(|rank, order| match order {
            Order::Measure(parts) => Answer::Readings(self.cluster.read(rank, &parts)),
            Order::Survey => Answer::Survey(self.cluster.survey(rank)),
            Order::Keep(rows) => {
                self.kept[rank].extend(rows);
                Answer::Done
            }
            Order::Recall(given) => Answer::Rows(self.kept[rank][given..].to_vec()),
        });
        if self
            .cluster
            .faults
            .iter()
            .any(|it| it.dies_after == Some(before))
        {
            for (rank, member) in self.network.members.iter_mut().enumerate() {
                member.take_if(|_| self.cluster.is_dead(rank));
            }
        }
        assert!(self.network.ticks < 1000, "the run does not end");
    }

    fn await_answers(&mut self) -> Result<(), Halt> {
        self.network.flush(self.leader);
        while !self.leader()?.is_idle() {
            self.step();
        }
        Ok(())
    }
}

impl Ranks for Members<'_> {
    fn ask(
        &mut self,
        orders: Vec<(usize, Order)>,
        _: Duration,
    ) -> Result<Vec<Option<Answer>>, Halt> {
        for (rank, order) in &orders {
            self.leader()?.order(*rank, order.clone());
        }
        self.await_answers()?;
        orders
            .iter()
            .map(|(rank, _)| Ok(self.leader()?.take_answer(*rank)))
            .collect()
    }

    fn call_roll(&mut self) -> Result<(), Halt> {
        self.leader()?.call_roll();
        self.await_answers()
    }

    fn take_absences(&mut self) -> Vec<(usize, Absence)> {
        self.leader().map_or(Vec::new(), Leader::take_absences)
    }

    fn is_among_them(&self) -> bool {
        true
    }
}

/// `groups` are as `--groups` would name them.
pub fn run(
    cluster: &mut Cluster,
    flags: &str,
    control: Control,
    groups: &[(String, Vec<usize>)],
) -> Evidence {
    let flags = Flags::parse_from(
        ["fabric-bw", "--quick"]
            .into_iter()
            .chain(flags.split_whitespace()),
    );
    let (layout, surveys) = (cluster.layout.clone(), cluster.surveys());
    let (ranks, console) = (layout.ranks(), Console::new(false, || false));
    let schedule = flags.schedule(flags.pairs(ranks), &layout);
    let begin = || {
        let known = (&schedule, layout.clone(), surveys.clone());
        let measurements =
            Measurements::new(&flags, Meta::new(Vec::new()), known, &Groups::default());
        Evidence {
            groups: groups.to_vec(),
            ..measurements.evidence
        }
    };
    if control == Control::Launcher {
        let (mut evidence, is_known_dead) = (begin(), vec![false; ranks]);
        let mut launcher = Launcher {
            cluster,
            is_known_dead,
        };
        let coordinator =
            Coordinator::new((&flags, &schedule), &mut evidence, &mut launcher, &console);
        assert_eq!(coordinator.coordinate(), Ok(()));
        return evidence;
    }

    let cuts_of =
        |src| Vec::from_iter((0..ranks).map(|dst| surveys.failure(Pair::new(src, dst)).is_some()));
    let network = Network::new(
        (0..ranks).map(cuts_of).collect(),
        surveys.electorate(&schedule),
        0,
    );
    let mut members = Members {
        cluster,
        network,
        kept: vec![Vec::new(); ranks],
        leader: 0,
    };
    loop {
        let Some(leader) = (0..ranks).find(|&it| members.network.role(it) == Some(Role::Leader))
        else {
            members.step();
            continue;
        };
        let mut evidence = begin();
        members.leader = leader;
        if Coordinator::new((&flags, &schedule), &mut evidence, &mut members, &console)
            .coordinate()
            .is_ok()
        {
            return evidence;
        }
    }
}
