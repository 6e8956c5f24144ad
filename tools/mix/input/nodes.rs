//! Node files: a host a line, or a column of hosts for each application.

use std::{env, path::Path};

use anyhow::{Context, Result, bail, ensure};
use farside::launch::Hosts;

use super::{meaningful_lines, place, read_text};

pub const MAX_NODES: usize = 1 << 20;

/// The nodes to share out. A host that is listed twice is two nodes.
#[derive(Debug, PartialEq)]
pub struct Nodes {
    /// Never empty, though a column may be.
    pub columns: Vec<Vec<String>>,
    pub from_slurm: bool,
}

impl Nodes {
    /// `source` is a file, `auto` for Slurm's allocation, or `local` for `count` nodes on this host.
    pub fn read(source: &Path, count: Option<usize>) -> Result<Self> {
        let column = match source.to_str() {
            Some("auto") => {
                let list = env::var("SLURM_JOB_NODELIST")
                    .context("`auto` needs a Slurm allocation; run this under sbatch or salloc")?;
                expand(&list).context("SLURM_JOB_NODELIST")?
            }
            Some("local") if !source.is_file() => {
                let count = count.context("`local` needs -n, the number of nodes to imitate")?;
                vec!["localhost".to_owned(); count]
            }
            _ => return Self::parse(source, &read_text(source)?),
        };
        Ok(Self {
            columns: vec![column],
            from_slurm: source == Path::new("auto"),
        })
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut columns: Vec<Vec<String>> = Vec::new();
        let mut total = 0;
        for (number, line) in meaningful_lines(text) {
            for (index, cell) in cells(line).enumerate().filter(|(_, cell)| !cell.is_empty()) {
                let hosts = expand(cell).with_context(|| place(path, number))?;
                total += hosts.len();
                let fits = total <= MAX_NODES;
                ensure!(
                    fits,
                    "{} is over the limit of {MAX_NODES} nodes",
                    path.display()
                );
                columns.resize(columns.len().max(index + 1), Vec::new());
                columns[index].extend(hosts);
            }
        }
        ensure!(total > 0, "{} names no host", path.display());
        Ok(Self {
            columns,
            from_slurm: false,
        })
    }

    pub fn are_all_this_host(&self) -> bool {
        let system = rustix::system::uname();
        let own = system.nodename().to_string_lossy();
        let own = ["localhost", "127.0.0.1", "::1", &own];
        let mut hosts = self.columns.iter().flatten();
        hosts.all(|host| own.iter().any(|own| own.eq_ignore_ascii_case(host)))
    }
}

/// Splits at commas, semicolons or tabs, but not within `node[1,3]`.
fn cells(line: &str) -> impl Iterator<Item = &str> {
    let line = line.split('#').next().unwrap_or_default();
    // Beside another separator, or before `slots=`, a tab is only padding.
    let tabs_separate = !line.contains([',', ';', '=']);
    let mut in_brackets = false;
    let cells = line.split(move |letter| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        !in_brackets && (matches!(letter, ',' | ';') || (letter == '\t' && tabs_separate))
    });
    cells.map(|cell| cell.trim().trim_matches('"').trim())
}

fn expand(cell: &str) -> Result<Vec<String>> {
    if cell.contains(char::is_whitespace) && !cell.contains(['=', ':', '[']) {
        bail!("{cell:?} is not one host; write a host a line, with commas between columns");
    }
    Ok(Hosts::parse(cell)?.names().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns(text: &str) -> Result<Vec<String>, String> {
        let nodes = Nodes::parse(Path::new("n"), text).map_err(|error| format!("{error:#}"))?;
        Ok(nodes
            .columns
            .iter()
            .map(|column| column.join(" "))
            .collect())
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
    fn what_is_not_a_host_is_refused() {
        for text in ["a\nRack one", "a\n-oOption", "a\nb[1-"] {
            assert!(
                columns(text).unwrap_err().starts_with("n line 2: "),
                "{text:?}"
            );
        }
        assert_eq!(columns("# none\n,\n"), Err("n names no host".into()));
    }
}
