//! Finding out who has not entered a collective that lasts, and watching those members.
//!
//! A waiting member asks the members after it, in a ring, and at least as far as the next one that is
//! waiting too. So every member is watched by some other, without all talking to all.

use std::collections::BTreeMap;

use farside_common::ranks::name_ranks;

use super::{Key, Presence, Unended};
use crate::fault::{Failures, WaitInfo, Watch, name_team};

/// How many members are asked at first.
const FIRST_REACH: usize = 16;
/// They are asked again after this many ticks of the failure detector.
const TICKS_BETWEEN_CALLS: u32 = 4;

#[derive(Default)]
struct Roll {
    ticks: u32,
    /// One for each member that has been asked.
    watches: Vec<Watch>,
    /// By rank in the job.
    answers: BTreeMap<usize, Presence>,
}

/// The members after this one, by rank in the job.
fn successors(of: &Unended) -> impl Iterator<Item = usize> {
    let (before, rest) = of.team.members.split_at(of.team.rank);
    rest[1..].iter().chain(before).copied()
}

#[derive(Default)]
pub(crate) struct RollCalls(BTreeMap<Key, Roll>);

impl RollCalls {
    /// Returns whom to ask about what: those who are due after a tick, or everyone if it `is_urgent`.
    pub fn call(
        &mut self,
        unended: &[Unended],
        failures: &'static Failures,
        is_urgent: bool,
    ) -> Vec<(usize, Key)> {
        let (mut earlier, mut questions) = (std::mem::take(&mut self.0), Vec::new());
        for collective in unended {
            let mut roll = earlier.remove(&collective.key).unwrap_or_default();
            roll.ticks += u32::from(!is_urgent);
            let (asked, is_due) = (
                roll.watches.len(),
                is_urgent || roll.ticks % TICKS_BETWEEN_CALLS == 2,
            );
            let is_relieved = roll.answers.values().any(|it| *it == Presence::Waiting);
            let reach = match asked {
                0 if is_due => FIRST_REACH,
                _ if is_relieved => asked,
                _ => 4 * asked,
            };
            for (nth, rank) in successors(collective).take(reach).enumerate() {
                if nth >= asked {
                    roll.watches.push(failures.watch(Some(rank)));
                }
                questions.extend((is_due || nth >= asked).then_some((rank, collective.key)));
            }
            self.0.insert(collective.key, roll);
        }
        questions
    }

    pub fn has_called(&self, key: Key) -> bool {
        self.0.get(&key).is_some_and(|it| !it.watches.is_empty())
    }

    pub fn hear(&mut self, key: Key, rank: usize, presence: Presence) {
        if let Some(roll) = self.0.get_mut(&key) {
            roll.answers.insert(rank, presence);
        }
    }

    pub fn describe(&self, collective: &Unended) -> WaitInfo {
        let (key, members) = (collective.key, &collective.team.members);
        let (mut absent, mut silent, mut asked) = (Vec::new(), Vec::new(), 0);
        if let Some(roll) = self.0.get(&key) {
            asked = roll.watches.len();
            for rank in successors(collective).take(asked) {
                match roll.answers.get(&rank) {
                    Some(Presence::NotEntered) => absent.push(rank),
                    None => silent.push(rank),
                    Some(_) => {}
                }
            }
        }
        let is_partial = !absent.is_empty() && asked + 1 < members.len();
        let details = [
            say_of(absent, "not entered"),
            is_partial.then(|| "perhaps others too".to_owned()),
            say_of(silent, "not answered"),
        ];
        WaitInfo {
            what: format!("{} on {}", collective.signature, name_team(members)),
            site: collective.signature.site(),
            detail: details.into_iter().flatten().collect::<Vec<_>>().join(", "),
            markers: vec![[key.team, key.sequence, collective.delivered]],
        }
    }
}

/// As in `ranks 1-2 have not entered`.
pub(crate) fn say_of(mut ranks: Vec<usize>, what: &str) -> Option<String> {
    ranks.sort_unstable();
    let verb = if ranks.len() == 1 { "has" } else { "have" };
    (!ranks.is_empty()).then(|| format!("{} {verb} {what}", name_ranks(&ranks)))
}
