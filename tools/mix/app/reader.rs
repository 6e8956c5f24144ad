//! A `[[metric]]` of a TOML wrapper: where its samples are in a program's output.

use std::{fs, num::NonZeroUsize, path::PathBuf, time::SystemTime};

use anyhow::{Context, Error, Result, bail, ensure};
use regex_lite::Regex;
use serde::Deserialize;

use super::AppMetric;
use crate::{input::read_text, process::Output};

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct LinePattern(pub Regex);

impl TryFrom<String> for LinePattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Regex::new(&text).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetricTable {
    name: String,
    unit: String,
    converge: Option<bool>,
    pattern: Option<LinePattern>,
    column: Option<NonZeroUsize>,
    #[serde(default)]
    wall_time: bool,
    from: Option<String>,
    scale: Option<f64>,
}

#[derive(Deserialize)]
#[serde(try_from = "MetricTable")]
pub struct Reader {
    metric: AppMetric,
    method: Extraction,
    origin: Origin,
    scale: f64,
}

enum Extraction {
    LinePattern(Regex),
    Column(usize),
    WallTime,
}

enum Origin {
    Stdout,
    Stderr,
    /// With the time at which it was last written before the run.
    File(PathBuf, Option<SystemTime>),
}

impl TryFrom<MetricTable> for Reader {
    type Error = Error;

    fn try_from(written: MetricTable) -> Result<Self> {
        let MetricTable { name, unit, .. } = written;
        let method = match (written.pattern, written.column, written.wall_time) {
            (Some(LinePattern(pattern)), None, false) if pattern.captures_len() == 2 => {
                Extraction::LinePattern(pattern)
            }
            (Some(_), None, false) => bail!("the pattern of {name} needs one (group), the number"),
            (None, Some(column), false) => Extraction::Column(column.get() - 1),
            (None, None, true) => Extraction::WallTime,
            _ => bail!("{name} needs exactly one of `pattern`, `column` and `wall_time`"),
        };
        let from = written.from.as_deref().unwrap_or("stdout");
        let origin = match from.to_lowercase().as_str() {
            "stdout" => Origin::Stdout,
            "stderr" => Origin::Stderr,
            _ => Origin::File(from.into(), None),
        };
        let goal = written.converge.unwrap_or(true);
        Ok(Self {
            metric: AppMetric { name, unit, goal },
            method,
            origin,
            scale: written.scale.unwrap_or(1.0),
        })
    }
}

fn modified(path: &PathBuf) -> Option<SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}

impl Reader {
    pub fn metric(&self) -> AppMetric {
        self.metric.clone()
    }

    pub fn begin_run(&mut self) {
        if let Origin::File(path, before) = &mut self.origin {
            *before = modified(path);
        }
    }

    pub fn read(&self, output: &Output) -> Result<Vec<f64>> {
        let text = match &self.origin {
            Origin::Stdout => &output.stdout,
            Origin::Stderr => &output.stderr,
            Origin::File(path, before) => {
                ensure!(
                    modified(path) != *before,
                    "this run did not write {}",
                    path.display()
                );
                &read_text(path)?
            }
        };
        let samples: Vec<f64> = match &self.method {
            Extraction::WallTime => vec![output.seconds],
            Extraction::Column(index) => {
                text.lines().filter_map(|line| cell(line, *index)).collect()
            }
            Extraction::LinePattern(pattern) => (text.lines())
                .flat_map(|line| pattern.captures_iter(line))
                .filter_map(|found| Some(found.get(1)?.as_str().trim()))
                .map(|text| {
                    text.parse()
                        .with_context(|| format!("{text:?} is not a number"))
                })
                .collect::<Result<_>>()?,
        };
        ensure!(!samples.is_empty(), "no line of the output holds it");
        Ok(samples
            .into_iter()
            .map(|sample| sample * self.scale)
            .collect())
    }
}

/// A number from a row of a table. Only rows that open with a number count, which passes over
/// titles, comments and prose.
fn cell(line: &str, index: usize) -> Option<f64> {
    let cells: Vec<_> = match [';', ','].into_iter().find(|mark| line.contains(*mark)) {
        Some(separator) => line.split(separator).map(str::trim).collect(),
        None => line.split_whitespace().collect(),
    };
    cells.first()?.parse::<f64>().ok()?;
    cells.get(index)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(method: &str, stdout: &str) -> Result<Vec<f64>, String> {
        let reader: Reader = toml::from_str(&format!("name = 't'\nunit = 's'\n{method}"))
            .map_err(|error| error.to_string())?;
        let (stdout, stderr) = (stdout.into(), "took 7".into());
        let output = Output {
            stdout,
            stderr,
            seconds: 1.5,
            ..Output::default()
        };
        reader.read(&output).map_err(|error| error.to_string())
    }

    #[test]
    fn each_method_finds_its_samples() {
        let table = "# Size Latency\nUsing 4 ranks\n8   1.25\r\n\n16, 2e1, x\n32,,9\n";
        assert_eq!(read("column = 2", table), Ok(vec![1.25, 20.0]));
        let log = "took 2 and took 4\nend";
        assert_eq!(read(r"pattern = 'took (\S+)'", log), Ok(vec![2.0, 4.0]));
        assert_eq!(
            read("pattern = '(\\d)$'\nfrom = 'stderr'\nscale = 2", log),
            Ok(vec![14.0])
        );
        assert_eq!(read("wall_time = true", ""), Ok(vec![1.5]));
    }

    #[test]
    fn what_cannot_be_read_is_an_error() {
        for (method, cause) in [
            ("", "exactly one of"),
            ("column = 1\nwall_time = true", "exactly one of"),
            ("pattern = 'took'", "one (group)"),
            ("pattern = '(took)'", "\"took\" is not a number"),
            ("column = 3", "no line"),
        ] {
            assert!(
                read(method, "took 2").unwrap_err().contains(cause),
                "{method}"
            );
        }
    }
}
