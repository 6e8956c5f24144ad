//! Runs the agreements of `Team::shrink` on the lanes. Each answers for as long as the job lasts, as a
//! member may ask long after the others have decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use farside_common::locked;
use farside_common::ranks::name_ranks;

use super::Runtime;
use super::control::ControlMessage;
use crate::collective::agreement::{Agreement, AgreementMessage, Decision, Say, View};
use crate::collective::{Abort, Communicator, say_of};
use crate::fault::{Failures, WaitInfo, Watch, name_team};
use crate::lane::{Lanes, Site};
use crate::{Error, Result};

type OnTeam = Box<dyn FnOnce(Result<Communicator>) + Send>;

struct Shrink {
    agreement: Agreement,
    team: Arc<Communicator>,
    site: Site,
    /// Taken once there is a decision.
    done: Option<OnTeam>,
    watches: Vec<Watch>,
    /// Of the failure detector, since this rank entered.
    ticks: u32,
    /// The members that have been told that this rank is waiting.
    told: BTreeSet<usize>,
}

#[derive(Default)]
struct ShrinkTable {
    entered: BTreeMap<u64, Shrink>,
    /// Votes, with their senders, for agreements that this rank has not entered.
    early: BTreeMap<u64, Vec<(usize, AgreementMessage)>>,
    /// It will enter no more.
    abstains: bool,
}

#[derive(Default)]
pub(super) struct Shrinks(Mutex<ShrinkTable>);

impl Shrinks {
    pub fn enter(
        &self,
        runtime: &'static Runtime,
        team: &Arc<Communicator>,
        site: Site,
        done: OnTeam,
    ) {
        let name = team.next_agreement();
        // Before any vote leaves, so that the launcher knows of it should this rank die.
        if let Some(reports) = locked(&runtime.reports).as_mut() {
            reports.vote(name);
        }
        let mut table = locked(&self.0);
        if table.abstains {
            drop(table);
            return done(Err(Error::Finished));
        }
        runtime.failures.join_regrouping(name);
        let view = view(runtime.failures, team, name);
        let mut shrink = Shrink {
            agreement: Agreement::new(team.rank, team.members.len(), view),
            team: team.clone(),
            site,
            done: Some(done),
            watches: Vec::new(),
            ticks: 0,
            told: BTreeSet::new(),
        };
        let early = table.early.remove(&name).into_iter().flatten();
        early.for_each(|vote| shrink.receive(vote));
        table.entered.insert(name, shrink);
        drop(table);
        self.advance(runtime, name, |_| {});
    }

    pub fn deliver(&self, runtime: &'static Runtime, name: u64, vote: (usize, AgreementMessage)) {
        let mut table = locked(&self.0);
        if table.entered.contains_key(&name) {
            drop(table);
            self.advance(runtime, name, |shrink| shrink.receive(vote));
        } else if table.abstains {
            drop(table);
            abstain(runtime, name, vote);
        } else {
            table.early.entry(name).or_default().push(vote);
        }
    }

    /// After any news of a failure.
    pub fn review(&self, runtime: &'static Runtime) {
        for name in self.undecided() {
            let learn =
                |it: &mut Shrink| it.agreement.learn(&view(runtime.failures, &it.team, name));
            self.advance(runtime, name, learn);
        }
    }

    /// A member may be waiting for something that this rank skipped when it met the failure, and so
    /// never enter. Such a member is probing this rank, so only those in contact need to be told.
    pub fn tick(&self, runtime: &Runtime) {
        for name in self.undecided() {
            let contacts = runtime.progress.with(0, |lane| lane.contacts());
            let mut table = locked(&self.0);
            let Some(Shrink {
                team, ticks, told, ..
            }) = table.entered.get_mut(&name)
            else {
                continue;
            };
            *ticks += 1;
            if let Some(error) = (*ticks > 1)
                .then(|| runtime.failures.first_among(&team.members))
                .flatten()
            {
                let is_due = |rank: &usize| contacts.contains(rank) && told.insert(*rank);
                let due: Vec<_> = team.members.iter().copied().filter(is_due).collect();
                drop(table);
                let error = Abort::new(&error, runtime.topology.rank);
                ControlMessage::Regrouping(name, error).send(runtime, due);
            }
        }
    }

    pub fn hear_of_regrouping(&self, runtime: &Runtime, (rank, name): (usize, u64), error: &Error) {
        let table = locked(&self.0);
        if !table.entered.contains_key(&name) {
            runtime.failures.record_regrouping(rank, name, error);
            drop(table);
            runtime.segments.fail_waits(&runtime.progress);
            runtime.progress.wake_all();
        }
    }

    /// This rank's program has ended, so others must not wait for it to enter.
    pub fn abstain(&self, runtime: &Runtime) {
        let mut table = locked(&self.0);
        table.abstains = true;
        let early = std::mem::take(&mut table.early);
        drop(table);
        for (name, votes) in early {
            votes.into_iter().for_each(|it| abstain(runtime, name, it));
        }
    }

    pub fn close(&self) {
        let mut table = locked(&self.0);
        table.abstains = true;
        let undecided = table.entered.values_mut().filter_map(|it| it.done.take());
        let undecided: Vec<_> = undecided.collect();
        drop(table);
        (undecided.into_iter()).for_each(|done| done(Err(Error::Finished)));
    }

    pub fn waits(&self) -> Vec<WaitInfo> {
        let describe = |(&name, shrink): (&u64, &Shrink)| {
            let members = &shrink.team.members;
            let awaited = shrink.agreement.awaited().into_iter().map(|it| members[it]);
            shrink.done.as_ref().map(|_| WaitInfo {
                what: format!("shrink on {}", name_team(members)),
                site: shrink.site,
                detail: match shrink.agreement.contact() {
                    Some(it) => format!(
                        "rank {} has not entered, or is waiting for others",
                        members[it]
                    ),
                    None => say_of(awaited.collect(), "not entered").unwrap_or_default(),
                },
                markers: vec![[name, 0, 0]],
            })
        };
        locked(&self.0)
            .entered
            .iter()
            .filter_map(describe)
            .collect()
    }

    #[cfg(test)]
    pub fn entered(&self) -> Vec<u64> {
        locked(&self.0).entered.keys().copied().collect()
    }

    fn undecided(&self) -> Vec<u64> {
        let table = locked(&self.0);
        let undecided = table.entered.iter().filter(|(_, it)| it.done.is_some());
        undecided.map(|(name, _)| *name).collect()
    }

    /// Makes a `change`, and then with no lock held sends what follows from it.
    fn advance(&self, runtime: &'static Runtime, name: u64, change: impl FnOnce(&mut Shrink)) {
        let mut table = locked(&self.0);
        let Some(shrink) = table.entered.get_mut(&name) else {
            return;
        };
        change(shrink);
        let (outbox, team) = (shrink.agreement.take_outbox(), shrink.team.clone());
        let decision = shrink.agreement.decision().cloned();
        let watched = decision.is_none().then(|| shrink.agreement.watched());
        let watch = |rank: usize| runtime.failures.watch(Some(team.members[rank]));
        shrink.watches = watched.into_iter().flatten().map(watch).collect();
        let ended = decision.and_then(|decision| Some((decision, shrink.done.take()?)));
        drop(table);
        for (to, vote) in outbox {
            ControlMessage::Vote(name, vote).send(runtime, [team.members[to]]);
        }
        if let Some((decision, done)) = ended {
            done(conclude(runtime.failures, &team, name, &decision));
        }
    }
}

impl Shrink {
    fn receive(&mut self, (from, vote): (usize, AgreementMessage)) {
        if let Some(from) = self.team.members.iter().position(|&rank| rank == from) {
            self.agreement.receive(from, vote);
        }
    }
}

fn abstain(runtime: &Runtime, name: u64, (from, vote): (usize, AgreementMessage)) {
    let (say, view) = (Say::Abstain, View::default());
    ControlMessage::Vote(name, AgreementMessage { say, view })
        .send(runtime, vote.asks().then_some(from));
}

/// What this rank knows by itself and from news of cuts, in the ranks of `team`.
fn view(failures: &Failures, team: &Communicator, name: u64) -> View {
    let (mut view, mut places) = (View::default(), BTreeMap::new());
    for (place, &rank) in team.members.iter().enumerate() {
        places.insert(rank, place);
        match failures.get(rank) {
            Some(Error::Lost { .. }) => view.add_gone(place, failures.may_have_voted(rank, name)),
            Some(_) => view.add_cut(team.rank, place),
            None => {}
        }
    }
    for (one, other) in failures.cuts() {
        if let (Some(&one), Some(&other)) = (places.get(&one), places.get(&other)) {
            view.add_cut(one, other);
        }
    }
    view
}

fn conclude(
    failures: &Failures,
    team: &Communicator,
    name: u64,
    decision: &Decision,
) -> Result<Communicator> {
    let in_job = |ranks: &[usize]| {
        let mut ranks: Vec<_> = ranks.iter().map(|&it| team.members[it]).collect();
        ranks.sort_unstable();
        name_ranks(&ranks)
    };
    let why = match decision {
        Decision::Team(ranks) => match team.decided_by(name, ranks) {
            Some(left) => return Ok(left),
            None => format!("the team goes on with {}", in_job(ranks)),
        },
        Decision::NoQuorum => "it cannot reach a majority of the members".to_owned(),
    };
    let cause = failures
        .first_among(&team.members)
        .map(|it| format!(" ({it})"));
    let (own, cause) = (team.members[team.rank], cause.unwrap_or_default());
    let team = name_team(&team.members);
    Err(Error::LeftOut(format!(
        "rank {own} is left out of {team}: {why}{cause}"
    )))
}
