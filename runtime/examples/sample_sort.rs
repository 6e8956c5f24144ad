//! Sorts keys that are spread over all ranks. Samples of the keys choose each rank's range, and one
//! all-to-all of uneven blocks takes every key there.

use farside::{Job, Reduction, Result, Team};

const KEYS_PER_RANK: usize = 50_000;
const SAMPLES_PER_RANK: usize = 64;

/// Gives this member's part of the sorted whole. `sort` orders keys that are on one rank.
pub(crate) fn sample_sort(team: &Team, keys: &[u64], sort: fn(&mut [u64])) -> Result<Vec<u64>> {
    let step = (keys.len() / SAMPLES_PER_RANK).max(1);
    let mine: Vec<_> = keys.iter().copied().step_by(step).collect();
    let (mut samples, _) = team.all_gather_v(mine).wait()?;
    sort(&mut samples);
    let splitter = |rank| samples.get(rank * samples.len() / team.size()).copied();
    let splitters: Vec<_> = (1..team.size()).filter_map(splitter).collect();
    let owner = |key| splitters.partition_point(|&splitter| splitter <= key);

    let mut counts = vec![0; team.size()];
    keys.iter().for_each(|&key| counts[owner(key)] += 1);
    let mut next: Vec<usize> = (0..team.size())
        .map(|rank| counts[..rank].iter().sum())
        .collect();
    let mut by_owner = vec![0; keys.len()];
    for &key in keys {
        let place = &mut next[owner(key)];
        by_owner[*place] = key;
        *place += 1;
    }

    let (mut received, _) = team.all_to_all_v(by_owner, &counts).wait()?;
    sort(&mut received);
    Ok(received)
}

/// Each key is another, as an odd factor and a shift only reorder the numbers.
pub(crate) fn keys_of(rank: usize, count: usize) -> Vec<u64> {
    let scatter = |number: u64| (number ^ number >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (rank * count..)
        .take(count)
        .map(|number| scatter(scatter(number as u64)))
        .collect()
}

pub(crate) fn check(team: &Team, before: &[u64], after: &[u64]) -> Result<()> {
    let last = after.last().copied().unwrap_or(0);
    let highest_before = team.exclusive_scan(&[last], Reduction::max()).wait()?;
    assert!(
        after.is_sorted()
            && highest_before
                .iter()
                .flatten()
                .chain(after.first())
                .is_sorted()
    );

    let summary = |keys: &[u64]| {
        [
            keys.len() as u64,
            keys.iter().fold(0, |a, b| b.wrapping_add(a)),
        ]
    };
    let sums = team.all_reduce(
        &[summary(before), summary(after)].concat(),
        Reduction::sum(),
    );
    let sums = sums.wait()?;
    assert_eq!(sums[..2], sums[2..], "keys were lost or made up");
    Ok(())
}

pub(crate) fn main() -> Result<()> {
    let job = Job::builder().start()?;
    let keys = keys_of(job.rank(), KEYS_PER_RANK);
    let sorted = sample_sort(&job.world(), &keys, <[u64]>::sort_unstable)?;
    check(&job.world(), &keys, &sorted)?;
    println!("rank {} holds {} sorted keys", job.rank(), sorted.len());
    job.finish().wait()
}
