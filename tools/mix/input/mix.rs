//! Mix files: a delimiter, then `wrapper,args,collect,start,end` for each application.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{meaningful_lines, place, read_text, unquoted, without_comment};

const FIELDS: usize = 5;
const MAX_APPLICATIONS: usize = 1024;
const MAX_DELIMITER_BYTES: usize = 8;
/// About 30 years, which keeps every time within what a clock can add.
const MAX_SECONDS: f64 = 1e9;

/// One application of a mix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub wrapper: String,
    pub args: String,
    pub collect: bool,
    pub start_s: f64,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// It is waited for.
    Exit,
    /// `f`: it is stopped once the others are done.
    WithOthers,
    /// It is stopped this many seconds into the run.
    AtS(f64),
}

impl Line {
    /// The last time that the schedule names for it.
    pub fn last_event_s(&self) -> f64 {
        match self.end {
            End::AtS(end) => end,
            _ => self.start_s,
        }
    }
}

/// The applications of a mix, each with the place of its line for messages.
pub fn read(path: &Path, substitutions: &[(String, String)]) -> Result<Vec<(String, Line)>> {
    let mut lines = parse(path, &read_text(path)?)?;
    for (_, line) in &mut lines {
        for (from, to) in substitutions {
            line.args = line.args.replace(from, to);
        }
    }
    Ok(lines)
}

fn parse(path: &Path, text: &str) -> Result<Vec<(String, Line)>> {
    let rows: Vec<_> = meaningful_lines(text).collect();
    let (delimiter, rows) = find_delimiter(text.lines().next().unwrap_or_default(), &rows);
    let mut lines = Vec::new();
    for &(number, row) in rows {
        if !row.split(delimiter).all(|field| field.trim().is_empty()) {
            let place = place(path, number);
            let line = parse_line(row, delimiter).with_context(|| place.clone())?;
            lines.push((place, line));
        }
    }
    let (path, count) = (path.display(), lines.len());
    ensure!(count > 0, "{path} names no application");
    ensure!(
        count <= MAX_APPLICATIONS,
        "{path} is over the limit of {MAX_APPLICATIONS} applications"
    );
    ensure!(
        lines.iter().any(|(_, line)| line.end != End::WithOthers),
        "{path}: every application ends with `f`, so there is none to wait for"
    );
    Ok(lines)
}

/// The delimiter, and the rows that follow it. Without a line for it, it is a comma.
fn find_delimiter<'a>(
    first_line: &'a str,
    rows: &'a [(usize, &'a str)],
) -> (&'a str, &'a [(usize, &'a str)]) {
    let splits = |rows: &[(usize, &str)], delimiter: &str| {
        let fields = |&(_, row): &(usize, &str)| row.split(delimiter).count();
        !delimiter.is_empty() && rows.first().map_or(0, fields) >= FIELDS
    };
    let Some((&(number, first_row), rest)) = rows.split_first() else {
        return (",", rows);
    };
    let bare = without_comment(first_row).trim();
    // A spreadsheet pads the line with empty cells, and may quote those or the comma.
    if bare.trim_matches([',', ' ', '"']).is_empty() {
        (",", rest)
    } else if splits(rest, first_row) {
        (first_row, rest)
    } else if bare.len() <= MAX_DELIMITER_BYTES && !splits(rows, ",") {
        (bare, rest)
    } else if number > 1 && !splits(rows, ",") && splits(rows, first_line) {
        // A tab, a space or a `#`, whose line looks blank or like a comment.
        (first_line, rows)
    } else {
        (",", rows)
    }
}

fn parse_line(row: &str, delimiter: &str) -> Result<Line> {
    let mut fields: Vec<_> = row.splitn(FIELDS, delimiter).collect();
    ensure!(
        fields.len() == FIELDS,
        "expected 5 fields (wrapper, args, collect, start, end) separated by {delimiter:?}, \
         found {}",
        fields.len()
    );
    let rest = fields[4].split('#').next().unwrap_or_default();
    let mut rest = rest.split(delimiter).map(str::trim);
    fields[4] = rest.next().unwrap_or_default();
    // A sixth field is a remark, unless it reads like the real end of the line.
    ensure!(
        !rest.any(|extra| !extra.is_empty() && parse_end(extra).is_ok())
            && (row.split(delimiter).count() == FIELDS || fields[2].trim().len() <= 1),
        "there are more than 5 fields; if args holds {delimiter:?}, put another delimiter on line 1"
    );
    let all_quoted = unquoted(fields[0].trim()).is_some();
    let field = |index: usize| {
        let text = fields[index].trim();
        unquoted(text).filter(|_| all_quoted).unwrap_or(text)
    };
    ensure!(!field(0).is_empty(), "the wrapper field is empty");
    let line = Line {
        wrapper: field(0).to_owned(),
        args: field(1).to_owned(),
        collect: parse_collect(field(2))?,
        start_s: match field(3) {
            "" => 0.0,
            start => parse_seconds(start).context("start")?,
        },
        end: parse_end(field(4)).context("end must be empty, `f` or a time")?,
    };
    if let End::AtS(end) = line.end {
        let start = line.start_s;
        ensure!(
            end > start,
            "the end, {end} s, is not after the start, {start} s"
        );
    }
    Ok(line)
}

fn parse_collect(text: &str) -> Result<bool> {
    let reads_as_off = text.parse() == Ok(0.0)
        || ["false", "no", "n", "off"].contains(&text.to_lowercase().as_str());
    if text != "0" && reads_as_off {
        bail!("collect is {text:?}, which Blink takes as on; write 0 or 1");
    }
    Ok(text != "0")
}

fn parse_end(text: &str) -> Result<End> {
    match text {
        "" => Ok(End::Exit),
        "f" | "F" => Ok(End::WithOthers),
        seconds => parse_seconds(seconds).map(End::AtS),
    }
}

/// Reads `2.5`, which is seconds, or a duration with a unit.
pub fn parse_seconds(text: &str) -> Result<f64> {
    let with_unit = || harness::units::parse_duration(text).map(|time| time.as_secs_f64());
    let seconds = text.trim().parse().or_else(|_| with_unit()).ok();
    let seconds = seconds.filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.with_context(|| format!("{text:?} is not a number of seconds from 0 to 10^9"))
}

/// A mix file that holds `lines`.
pub fn to_text(lines: &[&Line]) -> String {
    let is_used = |mark: &str| {
        let mut texts = lines.iter().flat_map(|line| [&line.wrapper, &line.args]);
        texts.any(|text| text.contains(mark))
    };
    let delimiter = [",", ";", "|"].into_iter().find(|mark| !is_used(mark));
    let delimiter = delimiter.unwrap_or("<|>");
    let rows = lines.iter().map(|line| {
        let end = match line.end {
            End::Exit => String::new(),
            End::WithOthers => "f".into(),
            End::AtS(seconds) => seconds.to_string(),
        };
        let (collect, start) = (u8::from(line.collect).to_string(), line.start_s.to_string());
        [&*line.wrapper, &line.args, &collect, &start, &end].join(delimiter) + "\n"
    });
    format!("{delimiter}\n{}", rows.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Result<Vec<Line>, String> {
        let lines = parse(Path::new("m"), text).map_err(|error| format!("{error:#}"))?;
        Ok(lines.into_iter().map(|(_, line)| line).collect())
    }

    #[test]
    fn every_spelling_of_a_mix_reads_the_same() {
        let line = |wrapper: &str, args: &str, collect, start_s, end| Line {
            wrapper: wrapper.into(),
            args: args.into(),
            collect,
            start_s,
            end,
        };
        let expected = vec![
            line("a.py", "-x 1", true, 2.5, End::Exit),
            line("b.py", "", false, 0.0, End::WithOthers),
        ];
        for text in [
            ",\na.py,-x 1,1,2.5,\nb.py,,0,0,f\n",
            "\na.py,-x 1,,2.5,\nb.py,,0,,f",
            "a.py,-x 1,1,2500ms,\nb.py,,0,0,F",
            "# why\n\n , # comma\n a.py , -x 1 , 1 , 2.5 , # one, 2\n\n  # b\nb.py,,0,0,f,remark\n",
            ";\na.py;-x 1;1;2.5;\nb.py;;0;0;f",
            " | \na.py|-x 1|1|2.5|\nb.py||0|0|f",
            "\t\na.py\t-x 1\t1\t2.5\t\nb.py\t\t0\t0\tf",
            "\"\",\"\"\n\"a.py\",\"-x 1\",\"1\",\"2.5\",\"\"\nb.py,,0,0,f",
            "#\na.py#-x 1#1#2.5#\nb.py##0#0#f",
            "\",\",,,,\n\"a.py\",\"-x 1\",1,2.5,\"\"\n,,,,\nb.py,,0,0,f,,",
        ] {
            assert_eq!(lines(text).as_ref(), Ok(&expected), "{text:?}");
        }
        let awkward = line("c.py", "-d a,b;c", true, 1.0, End::AtS(3.5));
        assert_eq!(lines(&to_text(&[&awkward])), Ok(vec![awkward]));
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (row, cause) in [
            ("a.py,,1,0", "expected 5 fields"),
            (",-x,1,0,", "wrapper field is empty"),
            ("a.py,,false,0,", "write 0 or 1"),
            ("a.py,,1,soon,", "start: \"soon\""),
            ("a.py,,1,-1,", "start"),
            ("a.py,,1,0,inf", "end must be"),
            ("a.py,,1,5,2", "not after the start"),
            ("a.py,-d 1,1,0,5,f", "another delimiter"),
            ("a.py,-d a,bc,1,2,", "another delimiter"),
        ] {
            let message = lines(&format!(",\n\n{row}\n")).unwrap_err();
            assert!(
                message.starts_with("m line 3: ") && message.contains(cause),
                "{message}"
            );
        }
        assert!(lines(",\n").unwrap_err().contains("no application"));
        assert!(
            lines(",\na.py,,0,0,f")
                .unwrap_err()
                .contains("none to wait for")
        );
    }
}
