//! Members on a network that delivers in any order, with faults at any step.

use super::*;

fn view(cuts: &[(usize, usize)]) -> View {
    let mut view = View::default();
    cuts.iter()
        .for_each(|&(one, other)| view.add_cut(one, other));
    view
}

#[test]
fn the_largest_team_is_the_one_that_trying_every_set_finds() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let size = random.usize(1..9);
        let cuts = (0..random.usize(..12)).map(|_| (random.usize(..size), random.usize(..size)));
        let view = view(&cuts.filter(|(one, other)| one != other).collect::<Vec<_>>());
        let members = |set: usize| {
            (0..size)
                .filter(|it| set >> it & 1 == 1)
                .collect::<Vec<_>>()
        };
        let is_whole = |team: &Vec<usize>| {
            team.iter()
                .all(|&a| team.iter().all(|&b| !view.is_cut(a, b)))
        };
        let teams = (0..1 << size).map(members).filter(is_whole);
        let best = teams.min_by_key(|team| (size - team.len(), team.clone()));
        assert_eq!(Some(view.largest_team(size)), best, "{view:?}");
    }
}

#[test]
fn a_large_partition_leaves_its_larger_side() {
    let cuts: Vec<_> = (0..90)
        .flat_map(|one| (90..200).map(move |other| (one, other)))
        .collect();
    assert_eq!(view(&cuts).largest_team(200), (90..200).collect::<Vec<_>>());
}

#[test]
fn a_quorum_has_most_of_those_who_may_have_voted_and_a_tie_goes_to_the_lowest() {
    let mut view = View::default();
    assert!(view.is_quorum(&[0, 3], 4) && !view.is_quorum(&[1, 2], 4));
    view.add_gone(0, true);
    assert!(!view.is_quorum(&[1, 2], 4) && view.is_quorum(&[1, 2, 3], 4));
    view.add_gone(0, false);
    assert!(view.is_quorum(&[2, 3], 4) && !view.is_quorum(&[1], 4));
    view.add_gone(1, true);
    view.add_gone(2, true);
    assert!(view.is_quorum(&[3], 4));
}

struct Member {
    agreement: Option<Agreement>,
    early: Vec<(usize, AgreementMessage)>,
    known: View,
    is_dead: bool,
}

/// Members hear only of deaths and of their own cuts, which is less than the runtime tells them.
fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let size = random.usize(1..8);
    let member = |_| Member {
        agreement: None,
        early: Vec::new(),
        known: View::default(),
        is_dead: false,
    };
    let mut members: Vec<Member> = (0..size).map(member).collect();
    let (mut broken, mut in_flight) = (
        View::default(),
        Vec::<(usize, usize, AgreementMessage)>::new(),
    );
    let mut faults = random.usize(..5);
    let is_running =
        |it: &Member| !it.is_dead && it.agreement.as_ref().is_none_or(|it| it.decision.is_none());
    for step in 0.. {
        assert!(step < 100_000, "seed {seed}: it hangs");
        if !members.iter().any(is_running) {
            break;
        }
        let (rank, other) = (random.usize(..size), random.usize(..size));
        match random.usize(..40) {
            0 if faults > 0 => {
                faults -= 1;
                match random.usize(..3) {
                    0 => members[rank].is_dead = true,
                    1 => (0..size)
                        .filter(|&it| it != rank)
                        .for_each(|it| broken.add_cut(rank, it)),
                    _ if rank != other => broken.add_cut(rank, other),
                    _ => {}
                }
            }
            1..8 if !members[rank].is_dead => {
                let (is_dead, has_voted) =
                    (members[other].is_dead, members[other].agreement.is_some());
                let Member {
                    agreement,
                    early,
                    known,
                    ..
                } = &mut members[rank];
                let agreement =
                    agreement.get_or_insert_with(|| Agreement::new(rank, size, known.clone()));
                early
                    .drain(..)
                    .for_each(|(from, vote)| agreement.receive(from, vote));
                if is_dead {
                    known.add_gone(other, has_voted);
                } else if broken.is_cut(rank, other) && agreement.watched().contains(&other) {
                    known.add_cut(rank, other);
                }
                agreement.learn(known);
            }
            _ if !in_flight.is_empty() => {
                let (from, to, vote) = in_flight.swap_remove(random.usize(..in_flight.len()));
                let target = &mut members[to];
                match &mut target.agreement {
                    _ if target.is_dead || broken.is_cut(from, to) => {}
                    Some(agreement) => agreement.receive(from, vote),
                    None => target.early.push((from, vote)),
                }
            }
            _ => {}
        }
        for (from, member) in members.iter_mut().enumerate() {
            let sent = member.agreement.iter_mut().flat_map(Agreement::take_outbox);
            in_flight.extend(sent.map(|(to, vote)| (from, to, vote)));
        }
    }
    let live = members.iter().filter(|it| !it.is_dead);
    let decisions: Vec<_> = live
        .map(|it| it.agreement.as_ref().unwrap().decision.clone().unwrap())
        .collect();
    let teams: BTreeSet<_> = (decisions.iter())
        .filter_map(|it| match it {
            Decision::Team(team) => Some(team),
            Decision::NoQuorum => None,
        })
        .collect();
    assert!(teams.len() <= 1, "seed {seed}: {decisions:?}");
    if broken == View::default() {
        let holds = |team: &[usize]| (0..size).all(|it| members[it].is_dead || team.contains(&it));
        let is_whole = |it: &Decision| matches!(it, Decision::Team(team) if holds(team));
        assert!(decisions.iter().all(is_whole), "seed {seed}: {decisions:?}");
    }
}

#[test]
fn survivors_never_decide_on_two_teams_and_without_cuts_all_are_in_it() {
    (0..4000).for_each(run);
}
