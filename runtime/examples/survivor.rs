//! A service that outlives one of its ranks. Each rank holds a part of a table, and answers queries on
//! it. When one is killed the others regroup, allocate the table again and go on.
//!
//! ```text
//! fabric-run -n 4 --keep-going target/release/examples/survivor
//! ```

use farside::{Array, Distribution, Job, Result, Team};
use rustix::process::{Signal, getpid, kill_process};

const ENTRIES: usize = 10_000;
const ROUNDS: usize = 20;
const FATAL_ROUND: usize = 7;

fn load(team: &Team) -> Result<Array<u64>> {
    let table = Array::new(team, ENTRIES, Distribution::Block).wait()?;
    let squares: Vec<_> = table.local_indexes().map(|it| (it * it) as u64).collect();
    table.segment().write(0, &squares)?;
    team.barrier().wait().map(|()| table)
}

/// Serves from `round` on, and counts the rounds that have ended.
fn serve(job: &Job, table: &Array<u64>, round: &mut usize) -> Result<()> {
    let team = table.team();
    // A failure may have reached the members in different rounds.
    *round = team
        .all_reduce(&[*round], farside::Reduction::min())
        .wait()?[0];
    while *round < ROUNDS {
        if *round == FATAL_ROUND && job.rank() == 1 {
            _ = kill_process(getpid(), Signal::KILL);
        }
        let queries: Vec<_> = (*round..ENTRIES).step_by(ROUNDS).collect();
        let answers = table.gather(&queries).wait()?;
        assert!(queries.iter().map(|it| (it * it) as u64).eq(answers));
        team.barrier().wait()?;
        *round += 1;
    }
    Ok(())
}

pub(crate) fn main() -> Result<()> {
    let job = Job::builder().start()?;
    let (mut team, mut round) = (job.world(), 0);
    // After a failure the release fails too, and still frees this rank's part.
    let mut attempt = |team: &Team| {
        let table = load(team)?;
        serve(&job, &table, &mut round).and(table.release().wait())
    };
    while let Err(error) = attempt(&team) {
        error.failed_rank().ok_or_else(|| error.clone())?;
        team = team.shrink().wait()?;
        if team.rank() == 0 {
            println!("{error}; ranks {:?} go on", team.members());
        }
    }
    assert!(
        team.members()
            .iter()
            .copied()
            .eq((0..job.size()).filter(|&it| it != 1))
    );
    // It reports the loss once more, and leaves the job all the same.
    job.finish()
        .wait()
        .or_else(|error| error.failed_rank().map(drop).ok_or(error))
}
