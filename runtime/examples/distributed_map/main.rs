//! Uses the library in `map.rs` twice: on all ranks, and with other types on each half of them.

mod map;

use farside::{Group, Job, Result};
use map::DistributedMap;

const WORDS_PER_RANK: usize = 500;

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let job = Job::builder().start()?;
    let half = job.world().split(job.rank() % 2, job.rank()).await?;
    let numbers = DistributedMap::<String, usize>::new(&job.world()).await?;
    let lists = DistributedMap::<usize, Vec<usize>>::new(&half).await?;

    let mine = (job.rank() * WORDS_PER_RANK..).take(WORDS_PER_RANK);
    let inserts: Group<_> = mine
        .map(|n| numbers.insert(format!("word {n}"), n))
        .collect();
    assert!(inserts.await?.iter().all(Option::is_none));
    lists.insert(job.rank(), half.members().to_vec()).await?;
    job.barrier().await?;

    let all = 0..job.size() * WORDS_PER_RANK;
    let gets: Group<_> = all
        .clone()
        .map(|n| numbers.get(&format!("word {n}")))
        .collect();
    assert!(gets.await?.into_iter().eq(all.map(Some)));
    for rank in 0..job.size() {
        let expected = half.rank_of(rank).map(|_| half.members().to_vec());
        assert_eq!(lists.get(&rank).await?, expected);
    }

    numbers.release().await?;
    lists.release().await?;
    job.finish().await
}
