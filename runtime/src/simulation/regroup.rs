//! What simulated ranks do after a failure: they shrink their team, and work on with the scoped calls.

use super::ledger::Ledger;
use crate::{Error, Job, Reduction, Result, Team};

/// Returns once a round of work has succeeded, or this rank is left out.
pub(super) async fn regroup(job: &Job, ledger: &Ledger) -> Result<()> {
    let (mut team, mut lineage) = (job.world(), Vec::new());
    let is_given_up = |&rank: &usize| job.failure(rank).is_some();
    loop {
        let known: Vec<_> = (0..job.size()).filter(is_given_up).collect();
        let left = ledger.timed(team.shrink()).await?;
        assert!(
            !left.members().iter().any(|it| known.contains(it)),
            "{left:?} has one of {known:?}"
        );
        ledger.shrunk(job.rank(), &lineage, left.members());
        lineage.push(left.members().to_vec());
        team = left;
        match work(job, &team, ledger).await {
            Err(Error::Lost { .. } | Error::Unreachable { .. }) => {}
            outcome => return outcome.map(|()| ledger.worked()),
        }
    }
}

async fn work(job: &Job, team: &Team, ledger: &Ledger) -> Result<()> {
    let (members, own) = (team.members(), job.rank());
    let after = |steps: usize| members[(team.rank() + steps) % team.size()];
    let (next, previous) = (after(1), after(team.size() - 1));
    let words = ledger.timed(team.alloc::<u64>(3)).await?;
    drop(words.at(next).atomic(2).fetch_add(own as u64 + 1));
    ledger
        .timed(words.at(next).put_signal(1, &[own as u64], &words, 0))
        .await?;
    ledger.timed(words.signalled_by(previous, 0, 1)).await?;
    // A team in which nothing may have failed, and which some members may then never enter.
    let pair = ledger.timed(team.split(team.rank() / 2, 0)).await?;
    ledger.timed(team.quiesce()).await?;
    ledger.timed(pair.barrier()).await?;
    let mut found = [0; 3];
    words.read(0, &mut found)?;
    assert_eq!(found, [1, previous as u64, previous as u64 + 1]);
    ledger.timed(team.release(words)).await?;
    let sum = ledger
        .timed(team.all_reduce(&[own], Reduction::sum()))
        .await?;
    assert_eq!(sum, [members.iter().sum()]);
    Ok(())
}
