//! Node files: host files whose columns may each hold an application's nodes.

use std::{env, iter, path::Path};

use anyhow::{Context, Result};
use farside::launch::Hosts;
use farside_launch::{
    hosts::{self, ListEntry},
    text_file,
};

pub const MAX_NODES: usize = 1 << 20;
pub const MAX_PPN: usize = 4096;

/// The nodes to share out. A host that is listed twice is two nodes.
#[derive(Debug)]
pub struct Nodes {
    /// Column after column. Never empty.
    entries: Vec<ListEntry>,
    pub from_slurm: bool,
}

impl Nodes {
    /// `source` is a file, `auto` for Slurm's allocation, or `local` for `count` nodes on this host.
    pub fn read(source: &Path, count: Option<usize>) -> Result<Self> {
        let entry = |host: &str, slots| ListEntry {
            host: host.into(),
            slots,
            column: 0,
        };
        let entries = match source.to_str() {
            Some("auto") => {
                let list = env::var("SLURM_JOB_NODELIST")
                    .context("`auto` needs a Slurm allocation; run this under sbatch or salloc")?;
                let hosts = Hosts::parse(&list).context("SLURM_JOB_NODELIST")?;
                hosts.names().map(|host| entry(host, 1)).collect()
            }
            Some("local") if !source.is_file() => {
                let count = count.context("`local` needs -n, the number of nodes to imitate")?;
                vec![entry("localhost", count)]
            }
            _ => return Ok(text_file::read(source, Self::parse)?),
        };
        Ok(Self {
            entries,
            from_slurm: source == Path::new("auto"),
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut entries = hosts::table(text)?;
        entries.sort_by_key(|entry| entry.column);
        Ok(Self {
            entries,
            from_slurm: false,
        })
    }

    /// Each host as often as it is listed. A lone host can only imitate nodes, one for each slot.
    pub fn default_count(&self) -> usize {
        match self.are_one_host() {
            true => self.slots(),
            false => self.entries.len(),
        }
    }

    /// The most nodes that there are to share out.
    pub fn slots(&self) -> usize {
        self.entries.iter().map(|entry| entry.slots).sum()
    }

    /// Every listed host, and then further slots, a host at a time, until there are `count` nodes.
    /// Filling one host first would keep the traffic off the network.
    pub fn pool(&self, count: usize) -> Vec<String> {
        let (mut pool, mut open) = (Vec::new(), Vec::from_iter(&self.entries));
        for used in 1.. {
            pool.extend(open.iter().map(|entry| entry.host.to_string()));
            open.retain(|entry| entry.slots > used);
            if pool.len() >= count || open.is_empty() {
                break;
            }
        }
        pool.truncate(count.max(self.entries.len()));
        pool
    }

    /// Every slot of each column. A column may be empty.
    pub fn columns(&self) -> Vec<Vec<String>> {
        let mut columns = Vec::new();
        for entry in &self.entries {
            columns.resize(entry.column + 1, Vec::new());
            columns[entry.column].extend(iter::repeat_n(entry.host.to_string(), entry.slots));
        }
        columns
    }

    pub fn are_one_host(&self) -> bool {
        (self.entries.iter()).all(|entry| entry.host == self.entries[0].host)
    }

    pub fn are_all_this_host(&self) -> bool {
        let system = rustix::system::uname();
        let own = system.nodename().to_string_lossy();
        let own = ["localhost", "127.0.0.1", "::1", &own];
        let mut hosts = self.entries.iter().map(|entry| &entry.host);
        hosts.all(|host| own.iter().any(|own| own.eq_ignore_ascii_case(host)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns(text: &str) -> Result<Vec<String>, String> {
        let columns = Nodes::parse(text)?.columns();
        Ok(columns.iter().map(|column| column.join(" ")).collect())
    }

    #[test]
    fn columns_read_in_every_spelling() {
        for text in [
            "a1,b\na3,\n,b",
            "# victims, aggressors\n a1 ;\t\"b\" # rack 1\n\na3;b;\n",
            "a1\tb\na3\n\tb\n",
            "a[1,3],b slots=2",
        ] {
            assert_eq!(columns(text).unwrap(), ["a1 a3", "b b"], "{text:?}");
        }
    }

    #[test]
    fn every_host_is_a_node_before_any_is_two() {
        for (text, count, expected) in [
            ("n[1-2],gpu[01-02]", None, "n1 n2 gpu01 gpu02"),
            ("a,c\nb,d", Some(1), "a b c d"),
            ("a slots=4\nb slots=4", None, "a b"),
            ("a slots=4\nb:2\nc", Some(6), "a b c a b a"),
            ("a:2\nb:2", Some(3), "a b a"),
            ("a\na\nb", None, "a a b"),
            ("a slots=3", None, "a a a"),
        ] {
            let nodes = Nodes::parse(text).unwrap();
            let pool = nodes.pool(count.unwrap_or(nodes.default_count()));
            assert_eq!(pool.join(" "), expected, "{text:?}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "a\nRack one",
            "a\n-oOption",
            "a\nb[1-",
            "\nVictims\tOthers\na\tb",
        ] {
            let refusal = columns(text).unwrap_err();
            assert!(refusal.starts_with("line 2: "), "{text:?}: {refusal}");
        }
        assert_eq!(columns("# none\n,\n"), Err("no host is named".into()));
    }
}
