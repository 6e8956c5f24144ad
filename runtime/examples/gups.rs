//! Random updates: each rank xors random values into random words of a table spread over all ranks.
//! The argument is the number of words per rank, and each rank makes four times as many updates.
//!
//! ```text
//! FARSIDE_RANKS=4 cargo run --release -p farside --example gups 1000000
//! ```

use std::error::Error;
use std::num::NonZero;
use std::time::Instant;

use farside::{Group, Job};

/// How many updates a rank keeps in flight.
const WINDOW: usize = 1024;

/// The updates that `rank` makes, as owner, index and value.
fn updates(rank: usize, size: usize, words: usize) -> impl Iterator<Item = (usize, usize, u64)> {
    let mut random = fastrand::Rng::with_seed(rank as u64);
    (0..4 * words).map(move |_| (random.usize(..size), random.usize(..words), random.u64(..)))
}

pub(crate) fn run(words: usize) -> farside::Result<()> {
    let job = Job::builder().start()?;
    let table = job.alloc::<u64>(words).wait()?;

    let began = Instant::now();
    let mut mine = updates(job.rank(), job.size(), words).peekable();
    while mine.peek().is_some() {
        let window = mine.by_ref().take(WINDOW);
        window
            .map(|(owner, index, value)| table.at(owner).atomic(index).fetch_xor(value))
            .collect::<Group<_>>()
            .wait()?;
    }
    job.barrier().wait()?;
    let seconds = began.elapsed().as_secs_f64();

    // Replaying every rank's updates must bring this rank's part back to zero.
    let mut part = vec![0; words];
    table.read(0, &mut part)?;
    let all = (0..job.size()).flat_map(|rank| updates(rank, job.size(), words));
    for (_, index, value) in all.filter(|&(owner, ..)| owner == job.rank()) {
        part[index] ^= value;
    }
    assert!(part.iter().all(|&word| word == 0), "an update went astray");

    if job.rank() == 0 {
        let total = 4 * words * job.size();
        let gups = total as f64 / seconds / 1e9;
        println!("{total} updates in {seconds:.3} s: {gups:.5} GUPS, none lost");
    }
    job.finish().wait()
}

fn main() -> Result<(), Box<dyn Error>> {
    let words = std::env::args().nth(1).unwrap_or("250000".into());
    let words: NonZero<usize> = words.parse().map_err(|_| "usage: gups [WORDS_PER_RANK]")?;
    Ok(run(words.get())?)
}
