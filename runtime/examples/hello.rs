//! Each rank has its neighbour count some words, and puts the answer into rank 0's memory.
//!
//! ```text
//! FARSIDE_RANKS=4 cargo run -p farside --example hello
//! ```

use farside::{Job, Rpc};

const WORD_COUNT: Rpc<String, u64> = Rpc::new("word_count");

pub(crate) fn main() -> farside::Result<()> {
    let job = Job::builder()
        .on(WORD_COUNT, |_, text| text.split_whitespace().count() as u64)
        .start()?;
    let (rank, size) = (job.rank(), job.size());
    let totals = job.alloc::<u64>(size).wait()?;

    let next = (rank + 1) % size;
    let text = format!("hello {}side", "far ".repeat(rank));
    let words = job.call(next, WORD_COUNT, &text).wait()?;
    println!("rank {rank} of {size}: rank {next} finds {words} words in {text:?}");

    totals.at(0).put(rank, &[words]).wait()?;
    job.barrier().wait()?;
    if rank == 0 {
        let mut counts = vec![0; size];
        totals.read(0, &mut counts)?;
        assert_eq!(counts, (2..).take(size).collect::<Vec<_>>());
    }
    job.finish().wait()
}
