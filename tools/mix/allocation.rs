//! Sharing nodes out between applications, as Blink does.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};
use rand_mt::Mt;

use crate::input::nodes::Nodes;

/// Percentages are whole millionths of a percent, so that their sum is exact.
const PERCENT: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AllocationMode {
    Linear,
    Interleaved,
    Random,
    RandomEachRun,
    Columns,
}

const MODES: [(&str, AllocationMode); 5] = [
    ("l", AllocationMode::Linear),
    ("i", AllocationMode::Interleaved),
    ("r", AllocationMode::Random),
    ("+r", AllocationMode::RandomEachRun),
    ("c", AllocationMode::Columns),
];

impl FromStr for AllocationMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut modes = MODES.into_iter();
        let found = modes.find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        Ok(found.context("the modes are l, i, r, +r and c")?.1)
    }
}

impl fmt::Display for AllocationMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = MODES.into_iter().find(|(_, mode)| mode == self);
        f.pad(found.map_or("", |(name, _)| name))
    }
}

/// `e`, or percentages joined by `:`.
#[derive(Clone, Debug)]
pub struct NodeSplit {
    pub text: String,
    shares: Option<Vec<u64>>,
}

impl FromStr for NodeSplit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.replace([' ', '%'], "").to_lowercase();
        if text == "e" {
            return Ok(Self { text, shares: None });
        }
        let share = |share: &str| {
            let share = share
                .parse()
                .ok()
                .filter(|share| (0.0..=100.0).contains(share));
            let share: f64 = share.context("write `e`, or percentages such as 20:80")?;
            Ok((share * PERCENT as f64).round() as u64)
        };
        let shares: Vec<u64> = text.split(':').map(share).collect::<Result<_>>()?;
        let total: u64 = shares.iter().sum();
        ensure!(
            total <= 100 * PERCENT,
            "the percentages add up to more than 100"
        );
        let shares = Some(shares);
        Ok(Self { text, shares })
    }
}

impl NodeSplit {
    /// Shares are rounded up, and the last of several applications takes what is left.
    fn counts(&self, nodes: usize, apps: usize) -> Result<Vec<usize>> {
        let text = &self.text;
        let mut counts = match &self.shares {
            None if nodes.div_ceil(apps) * (apps - 1) < nodes => vec![nodes.div_ceil(apps); apps],
            // Rounding every share up would leave the last application nothing.
            None => (0..apps)
                .map(|app| (nodes + apps - 1 - app) / apps)
                .collect(),
            Some(shares) if shares.len() < apps => {
                bail!("the split {text} has too few shares for {apps} applications")
            }
            Some(shares) => (shares[..apps].iter())
                .map(|share| (nodes as u64 * share).div_ceil(100 * PERCENT) as usize)
                .collect(),
        };
        if apps > 1 {
            counts[apps - 1] = nodes.saturating_sub(counts[..apps - 1].iter().sum());
        }
        if let Some(app) = counts.iter().position(|&count| count == 0) {
            bail!("the split {text} of {nodes} nodes leaves application {app} with no nodes");
        }
        Ok(counts)
    }
}

/// Gives each run its nodes.
#[derive(Clone)]
pub struct Allocator {
    mode: AllocationMode,
    pool: Vec<String>,
    counts: Vec<usize>,
    generator: Box<Mt>,
}

impl Allocator {
    /// Shares out `count` of the nodes. Mode `c` takes the columns as they are.
    pub fn new(
        nodes: &Nodes,
        count: usize,
        apps: usize,
        mode: AllocationMode,
        split: &NodeSplit,
        seed: u64,
    ) -> Result<Self> {
        let (pool, counts) = if mode == AllocationMode::Columns {
            let columns = nodes.columns();
            let counts: Vec<_> = columns.iter().map(Vec::len).collect();
            let filled = counts.iter().filter(|&&count| count > 0).count();
            ensure!(
                filled == apps && counts.len() == apps,
                "mode c needs a column of hosts for each of {apps} applications, and found {filled}"
            );
            (columns.concat(), counts)
        } else {
            (nodes.pool(count), split.counts(count, apps)?)
        };
        // Seeded as Python seeds its generator, so that a seed gives the nodes it gave in Blink.
        let key = [seed as u32, (seed >> 32) as u32];
        let key = key.into_iter().take(if key[1] == 0 { 1 } else { 2 });
        let mut allocator = Self {
            mode,
            pool,
            counts,
            generator: Box::new(Mt::new_with_key(key)),
        };
        if matches!(mode, AllocationMode::Random | AllocationMode::RandomEachRun) {
            allocator.shuffle();
        }
        Ok(allocator)
    }

    /// Each application's nodes for the next run.
    pub fn allocate(&mut self) -> Vec<Vec<String>> {
        if self.mode == AllocationMode::RandomEachRun {
            self.shuffle();
        }
        let mut pool = self.pool.iter().cloned();
        if self.mode != AllocationMode::Interleaved {
            let block = |&count| pool.by_ref().take(count).collect();
            return self.counts.iter().map(block).collect();
        }
        let mut shares = vec![Vec::new(); self.counts.len()];
        for round in 0..self.counts.iter().copied().max().unwrap_or(0) {
            for (share, &count) in shares.iter_mut().zip(&self.counts) {
                if round < count {
                    share.extend(pool.next());
                }
            }
        }
        shares
    }

    /// Fisher-Yates from the top, drawing as Python does: the fewest bits, again if too large.
    fn shuffle(&mut self) {
        for last in (1..self.pool.len()).rev() {
            let choices = last as u32 + 1;
            let other = loop {
                let drawn = self.generator.next_u32() >> choices.leading_zeros();
                if drawn < choices {
                    break drawn;
                }
            };
            self.pool.swap(last, other as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(split: &str, nodes: usize, apps: usize) -> Result<Vec<usize>, String> {
        let counts = split
            .parse::<NodeSplit>()
            .and_then(|split| split.counts(nodes, apps));
        counts.map_err(|error| error.to_string())
    }

    /// The allocations of `runs` runs from the hosts `a` to `j`, as in `ab/cde`.
    fn allocations(mode: &str, split: &str, count: usize, seed: u64, runs: usize) -> Vec<String> {
        let nodes = Nodes::parse("a,b,c,d,e,f,g,h,i,j").unwrap();
        let (apps, split) = (split.split(':').count(), split.parse().unwrap());
        let mut allocator =
            Allocator::new(&nodes, count, apps, mode.parse().unwrap(), &split, seed).unwrap();
        let mut next = || {
            allocator
                .allocate()
                .iter()
                .map(|share| share.concat())
                .collect::<Vec<_>>()
        };
        (0..runs).map(|_| next().join("/")).collect()
    }

    #[test]
    fn shares_round_up_and_the_last_takes_the_rest() {
        assert_eq!(counts("20:80", 8, 2), Ok(vec![2, 6]));
        assert_eq!(counts("80:20", 8, 2), Ok(vec![7, 1]));
        assert_eq!(counts("10:10", 10, 2), Ok(vec![1, 9]));
        assert_eq!(counts("20:80", 8, 1), Ok(vec![2]));
        assert_eq!(counts("7:93", 100, 2), Ok(vec![7, 93]));
        assert_eq!(counts("33.3:33.3:33.4", 9, 3), Ok(vec![3, 3, 3]));
        assert_eq!(counts("e", 7, 3), Ok(vec![3, 3, 1]));
        assert_eq!(counts("e", 4, 3), Ok(vec![2, 1, 1]));
    }

    #[test]
    fn an_equal_split_serves_any_number_of_applications() {
        for apps in 1..=20 {
            assert_eq!(counts("e", 3 * apps, apps), Ok(vec![3; apps]));
            for nodes in apps..=60 {
                assert_eq!(
                    counts("e", nodes, apps).unwrap().iter().sum::<usize>(),
                    nodes
                );
            }
        }
    }

    #[test]
    fn impossible_splits_are_refused() {
        for (split, nodes, apps, cause) in [
            ("80:20", 4, 2, "application 1 with no nodes"),
            ("0:100", 4, 2, "application 0 with no nodes"),
            ("e", 2, 3, "application 2 with no nodes"),
            ("50:50", 9, 3, "too few shares"),
            ("60:40:1", 9, 2, "more than 100"),
            ("half", 9, 2, "percentages such as"),
        ] {
            assert!(
                counts(split, nodes, apps).unwrap_err().contains(cause),
                "{split}"
            );
        }
    }

    #[test]
    fn blocks_and_turns() {
        assert_eq!(allocations("l", "20:80", 8, 1, 2), ["ab/cdefgh"; 2]);
        assert_eq!(allocations("i", "20:80", 8, 1, 1), ["ac/bdefgh"]);
        assert_eq!(allocations("i", "50:10:40", 10, 1, 1), ["adfhj/b/cegi"]);
    }

    /// From CPython: `random.seed(s); random.shuffle(hosts)`, repeated on the same list.
    #[test]
    fn shuffles_match_pythons() {
        assert_eq!(allocations("r", "50:50", 6, 1, 2), ["gij/hfd"; 2]);
        assert_eq!(allocations("r", "50:50", 6, (1 << 40) + 7, 1), ["afc/dgb"]);
        assert_eq!(allocations("+r", "50:50", 6, 1, 2), ["fbj/adc", "eig/hcf"]);
    }
}
