//! Naming sets of ranks in messages.

/// As in `rank 3` or `ranks 0-2,5`. `ranks` must be in order.
pub fn name_ranks(ranks: &[usize]) -> String {
    let name = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|a, b| a + 1 == *b).map(name).collect();
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.join(","))
}
