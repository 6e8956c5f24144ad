//! Cases that Blink ran. All that is known of one is its row of `description.csv`, its folder, and
//! its mix as that file is today.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Context, Result, ensure};
use chrono::{Local, NaiveDateTime};
use harness::units::parse_size;

use super::{
    CASE_FILE, CaseStatus, FOLDER_TIME, NetworkUsed, Record, SAMPLES_FILE, Stored, description,
    samples,
};
use crate::{
    app::{About, AppKind, AppMetric, bytes_per_sample, size_after},
    input::{
        file_stem,
        mix::{self, End, Line},
        split_words,
    },
    setup::{App, Limits, Setup},
    statistics::RunSamples,
};

/// The cases in `description.csv` that have no record of ours.
pub fn cases(data: &Path) -> impl Iterator<Item = Result<Stored>> {
    let case = move |row: description::Row| {
        // The data folder may have moved since, so only `SYSTEM/TIME` still holds.
        let time = Path::new(&row.path).file_name().unwrap_or_default();
        let folder = data.join(&row.system).join(time);
        let context = || format!("cannot read the case in {}", folder.display());
        let is_ours = folder.join(CASE_FILE).exists();
        let case = (!is_ours).then(|| load(data, &folder, row).with_context(context));
        case.transpose()
    };
    let rows = description::read(data).into_iter();
    rows.filter_map(move |row| row.and_then(case).transpose())
}

fn load(data: &Path, folder: &Path, row: description::Row) -> Result<Stored> {
    let columns = samples::read(&folder.join(SAMPLES_FILE)).context(SAMPLES_FILE)?;
    let mut metrics = Vec::new();
    for (title, samples) in columns {
        let (app, metric) = metric_of(&title)
            .with_context(|| format!("the column {title:?} is not named APP_METRIC_UNIT"))?;
        let mut series = RunSamples::default();
        // Blink does not save where one run ends and the next begins.
        series.add_run(&samples);
        metrics.push((app, metric, series));
    }
    metrics.sort_by_key(|&(app, ..)| app);
    let hosts =
        (0..).map_while(|id| fs::read_to_string(folder.join(format!("hostnames_{id}"))).ok());
    let hosts = Vec::from_iter(hosts);
    let count = (metrics.last().map_or(0, |(app, ..)| usize::from(*app) + 1)).max(hosts.len());
    let is_collected = |id| metrics.iter().any(|(app, ..)| usize::from(*app) == id);

    let lines = lines_of(data, &row.mix, count, is_collected);
    let app = |(id, line): (usize, Line)| {
        let hosts = hosts
            .get(id)
            .into_iter()
            .flat_map(|it| it.split_whitespace());
        let hosts = Vec::from_iter(hosts.map(str::to_owned));
        let own = metrics.iter().filter(|(app, ..)| usize::from(*app) == id);
        let own = own.map(|(_, metric, _)| metric.clone()).collect();
        let about = about(&line, &row.mix, hosts.len().saturating_mul(row.ppn), own);
        App { line, about, hosts }
    };
    let apps = lines.into_iter().enumerate().map(app).collect();
    let series = Vec::from_iter(metrics.into_iter().map(|(.., series)| series));
    ensure!(
        series.iter().any(|series| !series.samples.is_empty()),
        "{SAMPLES_FILE} has no sample"
    );
    let setup = Setup {
        mix: row.mix,
        is_baseline: false,
        system: row.system,
        nodes: row.nodes,
        ppn: row.ppn,
        allocation: row.allocation,
        split: row.split,
        seed: 0,
        extra: row.extra,
        limits: Limits::default(),
        apps,
    };
    let record = Record {
        setup,
        started: humantime::format_rfc3339_millis(started(folder)?).to_string(),
        status: CaseStatus::Imported,
        error: None,
        network: NetworkUsed::default(),
        runs: Vec::new(),
    };
    Ok(Stored {
        folder: folder.into(),
        record,
        series,
    })
}

/// Reads a column's title, such as `0_Avg-Duration_s`.
fn metric_of(title: &str) -> Option<(u16, AppMetric)> {
    let (app, rest) = title.split_once('_')?;
    let (name, unit) = rest.rsplit_once('_')?;
    let metric = AppMetric {
        name: name.into(),
        unit: unit.into(),
        goal: false,
    };
    Some((app.parse().ok()?, metric))
}

/// The mix's lines, if it is still there and fits the case. Otherwise lines that only name the mix.
fn lines_of(
    data: &Path,
    mix: &str,
    count: usize,
    is_collected: impl Fn(usize) -> bool,
) -> Vec<Line> {
    // Blink runs from its root, which is usually the folder above its data.
    let paths = [data.join("..").join(mix), mix.into()];
    let fits = |lines: &Vec<(String, Line)>| {
        let is_listed = |id: usize| lines[id].1.collect || !is_collected(id);
        lines.len() >= count && (0..count).all(is_listed)
    };
    let mut found = paths.iter().filter_map(|path| mix::read(path, &[]).ok());
    if let Some(lines) = found.find(fits) {
        return lines.into_iter().map(|(_, line)| line).collect();
    }
    let stand_in = |id| Line {
        wrapper: format!("application {id} of {mix}"),
        args: String::new(),
        collect: is_collected(id),
        start_s: 0.0,
        end: if is_collected(id) {
            End::Exit
        } else {
            End::WithOthers
        },
    };
    (0..count).map(stand_in).collect()
}

/// From the line alone: a report runs no wrapper's code.
fn about(line: &Line, mix: &str, ranks: usize, metrics: Vec<AppMetric>) -> About {
    let name = match line.wrapper.ends_with(".py") {
        true => file_stem(Path::new(&line.wrapper)),
        false => line.wrapper.clone(),
    };
    let args = split_words(&line.args).unwrap_or_default();
    // Blink's own mixes are named for their victim's size, as in `128KiB`.
    let named = Path::new(mix).file_name().and_then(|name| name.to_str());
    let named = named.filter(|name| line.collect && name.ends_with('B'));
    let named = named.and_then(|name| parse_size(name).ok());
    About {
        kind: AppKind::Python,
        bytes: size_after("-msgsize", &args).or(named.map(|bytes| bytes as u64)),
        bytes_per_sample: (line
            .collect
            .then(|| bytes_per_sample(&name, &line.args, ranks)))
        .flatten(),
        idle: name == "null_dummy",
        name,
        metrics,
    }
}

/// The time that names the folder, or else that of its samples.
fn started(folder: &Path) -> Result<SystemTime> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let named = NaiveDateTime::parse_from_str(&name, FOLDER_TIME).ok();
    let time = match named.and_then(|time| time.and_local_timezone(Local).earliest()) {
        Some(time) => time.into(),
        None => fs::metadata(folder.join(SAMPLES_FILE))?.modified()?,
    };
    // RFC 3339 has four digits for the year, and the formatter panics outside 1970 to 9999.
    let latest = humantime::parse_rfc3339("9999-01-01T00:00:00Z")?;
    Ok(time.clamp(SystemTime::UNIX_EPOCH, latest))
}
