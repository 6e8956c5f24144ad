//! Appfiles, in the form that Open MPI's `mpirun --app` reads: a command a line, after options
//! that say how many ranks run it, and where.

use super::{AppContext, Hosts, MAX_RANKS, text_file};

pub(super) fn parse(text: &str) -> Result<Vec<AppContext>, String> {
    let (mut parts, mut size) = (Vec::new(), 0);
    for (number, line) in text_file::continued_lines(text) {
        let part = parse_line(&line).map_err(|cause| format!("line {number}: {cause}"))?;
        size += part.ranks.unwrap_or_default();
        if size > MAX_RANKS {
            return Err(format!(
                "line {number}: there are more than {MAX_RANKS} ranks"
            ));
        }
        parts.push(part);
    }
    if parts.is_empty() {
        return Err("no program is named".into());
    }
    Ok(parts)
}

fn parse_line(line: &str) -> Result<AppContext, String> {
    let words = shlex::split(line).ok_or("a quote is not closed")?;
    let mut words = words.into_iter().peekable();
    let mut part = AppContext::default();
    while let Some(word) = words.next_if(|word| word.starts_with('-')) {
        let (option, attached) = match word.split_once('=') {
            Some((option, value)) => (option, Some(value.to_owned())),
            None => (&*word, None),
        };
        let value = || {
            let value = attached.or_else(|| words.next());
            value.ok_or_else(|| format!("{option} needs a value"))
        };
        let repeated = match &*option.trim_start_matches('-').to_lowercase() {
            "np" | "n" | "c" | "ranks" => part.ranks.replace(rank_count(&value()?)?).is_some(),
            "host" | "hosts" | "h" => {
                let hosts = Hosts::parse(&value()?).map_err(|cause| cause.to_string())?;
                part.hosts.replace(hosts).is_some()
            }
            "wdir" | "wd" => part.directory.replace(value()?.into()).is_some(),
            "x" => {
                let variable = value()?;
                part.variables.push(match variable.split_once('=') {
                    Some((name, value)) => (name.into(), Some(value.into())),
                    None => (variable.into(), None),
                });
                false
            }
            _ => {
                return Err(format!(
                    "unknown option `{option:.80}`; a line takes -np, -host, -x and -wdir"
                ));
            }
        };
        if repeated {
            return Err(format!("{option} is given twice"));
        }
    }
    part.program = words.next().ok_or("no program follows the options")?.into();
    part.args = words.map(Into::into).collect();
    let slots = part.hosts.as_ref().map_or(1, Hosts::slots);
    part.ranks.get_or_insert(slots);
    Ok(part)
}

fn rank_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|n| (1..=MAX_RANKS).contains(n));
    count.ok_or_else(|| format!("`{text:.80}` is not a number of ranks from 1 to {MAX_RANKS}"))
}
