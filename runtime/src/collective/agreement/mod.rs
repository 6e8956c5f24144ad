//! Agreeing on the team that is left after failures: single-decree Paxos, without I/O.
//!
//! Each member works out the [largest team](View::largest_team) from its view, and sends that view to
//! the team's lowest rank, its leader. The leader asks all of that team, so that is its quorum, and a
//! member that fails meanwhile changes the view and so starts a new ballot. Every message carries its
//! sender's view, so two leaders that share a member come to the same view, and one of them stops.
//!
//! Two quorums must overlap although dead members count for neither. So a dead member is left out of
//! the count only if the launcher knows that it never entered.

#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub(crate) use view::View;

/// A member that does not lead watches this many of those after it, besides its leader.
const WATCHED: usize = 32;

/// A round, and the rank that leads it.
type Ballot = (u64, usize);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Say {
    /// The sender wants to hear the decision.
    Join,
    Prepare(Ballot),
    /// With what the sender last accepted.
    Promise(Ballot, Option<(Ballot, Vec<usize>)>),
    Accept(Ballot, Vec<usize>),
    Accepted(Ballot),
    /// The sender has promised this higher ballot.
    Reject(Ballot),
    Decide(Vec<usize>),
    /// The sender has ended with an error.
    Withdraw,
    /// The sender will never enter, as its program has ended.
    Abstain,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AgreementMessage {
    pub say: Say,
    pub view: View,
}

impl AgreementMessage {
    /// Whether a member that takes no part must answer it.
    pub fn asks(&self) -> bool {
        matches!(self.say, Say::Join | Say::Prepare(_) | Say::Accept(..))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Decision {
    /// In order. It need not hold this member.
    Team(Vec<usize>),
    /// This member can reach no quorum.
    NoQuorum,
}

/// The ballot that this member leads.
struct Lead {
    ballot: Ballot,
    quorum: Vec<usize>,
    awaited: BTreeSet<usize>,
    /// The latest that any of the quorum has accepted.
    earlier: Option<(Ballot, Vec<usize>)>,
    /// Set once all have promised.
    proposal: Option<Vec<usize>>,
}

/// One member's part. Its ranks are the team's.
pub(crate) struct Agreement {
    rank: usize,
    size: usize,
    view: View,
    /// The largest team of that view.
    team: Vec<usize>,
    promised: Ballot,
    accepted: Option<(Ballot, Vec<usize>)>,
    highest_round: u64,
    lead: Option<Lead>,
    /// The member that this one expects the decision from.
    contact: Option<usize>,
    joiners: BTreeSet<usize>,
    decision: Option<Decision>,
    outbox: Vec<(usize, Say)>,
}

impl Agreement {
    pub fn new(rank: usize, size: usize, view: View) -> Self {
        let mut agreement = Self {
            rank,
            size,
            view,
            team: Vec::new(),
            promised: (0, 0),
            accepted: None,
            highest_round: 0,
            lead: None,
            contact: None,
            joiners: BTreeSet::new(),
            decision: None,
            outbox: Vec::new(),
        };
        agreement.choose_role();
        agreement
    }

    /// This rank has learnt of failures by itself.
    pub fn learn(&mut self, view: &View) {
        if self.view.merge(view) && self.decision.is_none() {
            self.choose_role();
        }
    }

    pub fn receive(&mut self, from: usize, mut vote: AgreementMessage) {
        match &self.decision {
            Some(decision) if vote.asks() => return self.outbox.push((from, last_word(decision))),
            Some(_) => return,
            None => {}
        }
        match vote.say {
            Say::Decide(team) if self.is_team(&team) => return self.conclude(Decision::Team(team)),
            Say::Withdraw => vote.view.add_withdrawn(from),
            Say::Abstain => vote.view.add_gone(from, false),
            _ => {}
        }
        self.joiners.extend(vote.asks().then_some(from));
        self.learn(&vote.view);
        if self.decision.is_none() {
            self.follow(from, vote.say);
        }
    }

    /// The messages to send. Those to this member itself have been taken already.
    pub fn take_outbox(&mut self) -> Vec<(usize, AgreementMessage)> {
        while let Some(place) = self.outbox.iter().position(|(to, _)| *to == self.rank) {
            let (own, say) = self.outbox.swap_remove(place);
            if self.decision.is_none() {
                self.follow(own, say);
            }
        }
        let view = &self.view;
        let with_view = |(to, say)| {
            (
                to,
                AgreementMessage {
                    say,
                    view: view.clone(),
                },
            )
        };
        self.outbox.drain(..).map(with_view).collect()
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.decision.as_ref()
    }

    /// The members whose silence must be noticed.
    pub fn watched(&self) -> Vec<usize> {
        let after = (1..self.size).map(|step| (self.rank + step) % self.size);
        let live = after.filter(|&rank| !self.view.is_out(rank));
        let reach = if self.lead.is_some() {
            self.size
        } else {
            WATCHED
        };
        live.take(reach).chain(self.contact).collect()
    }

    /// If it leads: the members that it is waiting to hear from.
    pub fn awaited(&self) -> Vec<usize> {
        self.lead
            .iter()
            .flat_map(|it| &it.awaited)
            .copied()
            .collect()
    }

    /// If it does not: the member that it expects the decision from.
    pub fn contact(&self) -> Option<usize> {
        self.contact
    }

    fn is_team(&self, team: &[usize]) -> bool {
        team.is_sorted_by(|one, other| one < other) && team.last().is_some_and(|&it| it < self.size)
    }

    /// After any change of the view.
    fn choose_role(&mut self) {
        self.team = self.view.largest_team(self.size);
        let reachable = |rank: &usize| !self.view.is_cut(self.rank, *rank);
        let contact = self.team.iter().copied().find(reachable);
        match contact.filter(|_| self.view.is_quorum(&self.team, self.size)) {
            None => self.conclude(Decision::NoQuorum),
            Some(leader) if leader == self.rank => {
                self.contact = None;
                if self.lead.as_ref().is_none_or(|it| it.quorum != self.team) {
                    self.open_ballot();
                }
            }
            Some(contact) => {
                (self.lead, self.contact) = (None, Some(contact));
                self.outbox.push((contact, Say::Join));
            }
        }
    }

    fn open_ballot(&mut self) {
        self.highest_round = self.highest_round.saturating_add(1);
        let ballot = (self.highest_round, self.rank);
        (self.outbox).extend(self.team.iter().map(|&to| (to, Say::Prepare(ballot))));
        self.lead = Some(Lead {
            ballot,
            quorum: self.team.clone(),
            awaited: self.team.iter().copied().collect(),
            earlier: None,
            proposal: None,
        });
    }

    fn follow(&mut self, from: usize, say: Say) {
        if let Say::Prepare(ballot) | Say::Accept(ballot, _) | Say::Reject(ballot) = say {
            self.highest_round = self.highest_round.max(ballot.0);
        }
        let answer = match say {
            Say::Prepare(ballot) | Say::Accept(ballot, _) if ballot < self.promised => {
                Say::Reject(self.promised)
            }
            Say::Prepare(ballot) => {
                self.promised = ballot;
                Say::Promise(ballot, self.accepted.clone())
            }
            Say::Accept(ballot, team) if self.is_team(&team) => {
                (self.promised, self.accepted) = (ballot, Some((ballot, team)));
                Say::Accepted(ballot)
            }
            Say::Reject(higher) if self.lead.as_ref().is_some_and(|it| it.ballot < higher) => {
                return self.open_ballot();
            }
            Say::Promise(ballot, accepted) => return self.count_promise(from, ballot, accepted),
            Say::Accepted(ballot) => return self.count_acceptance(from, ballot),
            _ => return,
        };
        self.outbox.push((from, answer));
    }

    fn count_promise(
        &mut self,
        from: usize,
        ballot: Ballot,
        accepted: Option<(Ballot, Vec<usize>)>,
    ) {
        let is_current = |it: &&mut Lead| it.ballot == ballot && it.proposal.is_none();
        let Some(lead) = self.lead.as_mut().filter(is_current) else {
            return;
        };
        lead.earlier = lead.earlier.take().max(accepted);
        lead.awaited.remove(&from);
        if lead.awaited.is_empty() {
            // A team that any member has accepted may have been decided on.
            let team = (lead.earlier.take()).map_or_else(|| lead.quorum.clone(), |(_, team)| team);
            let accept = |&to: &usize| (to, Say::Accept(ballot, team.clone()));
            self.outbox.extend(lead.quorum.iter().map(accept));
            (lead.awaited, lead.proposal) = (lead.quorum.iter().copied().collect(), Some(team));
        }
    }

    fn count_acceptance(&mut self, from: usize, ballot: Ballot) {
        if let Some(lead) = self.lead.as_mut().filter(|it| it.ballot == ballot)
            && let Some(team) = lead.proposal.clone()
            && lead.awaited.remove(&from)
            && lead.awaited.is_empty()
        {
            self.joiners.extend(0..self.size);
            self.conclude(Decision::Team(team));
        }
    }

    fn conclude(&mut self, decision: Decision) {
        let told = std::mem::take(&mut self.joiners).into_iter();
        self.outbox = told.map(|to| (to, last_word(&decision))).collect();
        (self.decision, self.lead, self.contact) = (Some(decision), None, None);
    }
}

fn last_word(decision: &Decision) -> Say {
    match decision {
        Decision::Team(team) => Say::Decide(team.clone()),
        Decision::NoQuorum => Say::Withdraw,
    }
}
