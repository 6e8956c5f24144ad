//! Starts a job, passes a word round a ring, and finishes. Rank 0 prints what the start cost:
//! times on the slowest rank, and memory and TCP connections on the median one.

use std::{collections::HashSet, env, fs, time::Instant};

use anyhow::{Context, Result, ensure};
use farside::{Group, Job};
use serde_json::json;

fn main() -> Result<()> {
    let began = Instant::now();
    let job = Job::builder().start()?;
    let start_s = began.elapsed().as_secs_f64();
    let (rank, size) = (job.rank(), job.size());
    let words = job.alloc::<u64>(size).wait()?;
    job.barrier().wait()?;
    let first_barrier_s = began.elapsed().as_secs_f64();

    // With `--all`, each rank connects to every other, which shows what a peer costs.
    let has_flag = |flag| env::args().any(|argument| argument == flag);
    let steps = if has_flag("--all") { 1..size } else { 1..2 };
    let put = |step| words.at((rank + step) % size).put(rank, &[rank as u64 + 1]);
    steps.map(put).collect::<Group>().wait()?;
    job.barrier().wait()?;
    let (before, mut word) = ((rank + size - 1) % size, [0]);
    words.read(before, &mut word)?;
    ensure!(word == [before as u64 + 1], "rank {rank} got {word:?}");

    // Counting reads the host's whole table of connections, which can take longer than the job.
    let connections = has_flag("--connections").then(connections).transpose()?;
    let mine = [
        start_s,
        first_barrier_s,
        megabytes("VmRSS:")?,
        megabytes("RssAnon:")?,
        connections.unwrap_or_default() as f64,
    ];
    if let Some(figures) = job.world().gather(0, &[mine]).wait()? {
        let nth = |column: usize, place: usize| {
            let mut values: Vec<_> = figures.iter().map(|row| row[column]).collect();
            values.sort_by(f64::total_cmp);
            (values[place] * 1e3).round() / 1e3
        };
        let costs = json!({
            "ranks": size,
            "provider": job.info().provider,
            "lanes": job.info().lanes,
            "start_s": nth(0, size - 1),
            "first_barrier_s": nth(1, size - 1),
            "resident_mb": nth(2, size / 2),
            "private_mb": nth(3, size / 2),
            "connections": connections.map(|_| nth(4, size / 2)),
        });
        println!("{costs}");
    }
    Ok(job.finish().wait()?)
}

fn megabytes(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let value = value.with_context(|| format!("the kernel reports no {field}"))?;
    Ok(value.trim_end_matches("kB").trim().parse::<f64>()? * 1024e-6)
}

fn connections() -> Result<usize> {
    const ESTABLISHED: &str = "01";
    let open: HashSet<_> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| {
            Some(
                fs::read_link(entry.ok()?.path())
                    .ok()?
                    .display()
                    .to_string(),
            )
        })
        .collect();
    let is_ours = |line: &&str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, _, _, ESTABLISHED, _, _, _, _, _, inode, ..]
            if open.contains(&format!("socket:[{inode}]")))
    };
    let table = fs::read_to_string("/proc/self/net/tcp")?;
    Ok(table.lines().filter(is_ours).count())
}
