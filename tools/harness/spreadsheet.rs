//! A result's rows as CSV.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Map, Value};

use crate::document::Document;

/// The fields that each command's rows had in the first release. Scripts count on the places of
/// their columns, so any other field's go at the end.
const FIRST_FIELDS: [(&str, &str); 6] = [
    (
        "fabric-bw",
        "src dst src_host dst_host latency_us mb_per_s peak_mb_per_s by_size cut_short alone \
         fault",
    ),
    (
        "contend",
        "section name rank active_threads passive_threads iter_us total_s ops_per_s",
    ),
    (
        "fabric-dwarfs",
        "worker rank host device threads rating weight share compute_s communicate_s idle_s",
    ),
    (
        "fabric-mix",
        "victim victim_args bytes aggressor system nodes victim_nodes ppn allocation split \
         extra metric unit runs samples mean low high gbit_per_s slowdown quantiles run_means \
         status mix app path",
    ),
    ("fabric-pingpong", "op bytes samples rtt_us quantiles_us"),
    (
        "fabric-traffic",
        "pattern bytes sample mean_s min_s max_s median_s main_s gbit_per_s",
    ),
];

/// Text that a spreadsheet shows and does not evaluate: what could start a formula gets a `'`.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}

/// One line per row. Each says whether the run was partial and when it started, as CSV has no other
/// place for that.
pub(crate) fn csv(document: &Document) -> anyhow::Result<Vec<u8>> {
    // Rows are flattened twice, so that a million of them are never held at once.
    let flattened = || {
        document.rows.iter().map(|row| {
            let mut cells = Map::new();
            flatten("", &row.fields(), &mut cells);
            cells
        })
    };
    let mut seen = HashSet::new();
    let first = FIRST_FIELDS.iter().find(|it| it.0 == document.command);
    let is_first = |column: &String| {
        let field = column.split('.').next();
        first.is_none_or(|(_, fields)| fields.split(' ').any(|it| Some(it) == field))
    };
    let (mut columns, added): (Vec<String>, Vec<String>) = flattened()
        .flat_map(|cells| cells.into_iter().map(|(column, _)| column))
        .filter(|column| seen.insert(column.clone()))
        .partition(is_first);
    let of_run = Map::from_iter([
        ("partial".to_owned(), document.meta.partial.into()),
        ("started".to_owned(), document.meta.started.clone().into()),
    ]);
    columns.extend(of_run.keys().cloned().chain(added));

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&columns)?;
    for cells in flattened() {
        writer.write_record(columns.iter().map(|column| {
            match cells.get(column).or(of_run.get(column)) {
                None | Some(Value::Null) => String::new(),
                Some(Value::String(text)) => spreadsheet_text(text).into_owned(),
                Some(other) => other.to_string(),
            }
        }))?;
    }
    Ok(writer.into_inner()?)
}

/// Nested fields become `rtt_us.min`. The objects in a list are named by their first field, as in
/// `by_size.4096.mb_per_s`. Other lists are left to JSON.
fn flatten(path: &str, value: &Value, cells: &mut Map<String, Value>) {
    match value {
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, field) in fields {
                flatten(&format!("{path}{dot}{name}"), field, cells);
            }
        }
        Value::Array(items) => {
            for mut fields in items.iter().filter_map(Value::as_object).map(Map::iter) {
                let Some((_, key)) = fields.next() else {
                    continue;
                };
                for (name, field) in fields {
                    flatten(&format!("{path}.{key}.{name}"), field, cells);
                }
            }
        }
        scalar => {
            cells.insert(path.to_owned(), scalar.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::document::Meta;

    #[test]
    fn rows_flatten_and_text_stays_text() {
        let mut document = Document::new("test", Meta::new(Vec::new()));
        document.meta.partial = true;
        document.meta.started = Some("2026-01-02T03:04:05Z".into());
        document.set_rows(&[
            json!({"host": "=1+1", "rtt": {"min": -1.5}, "by_size": [], "curve": [[0, 1]]}),
            json!({"host": "a,\"b\"", "rtt": {"min": null}, "by_size": [{"bytes": 8, "rate": 2}]}),
        ]);
        assert_eq!(
            String::from_utf8(csv(&document).unwrap()).unwrap(),
            "host,rtt.min,by_size.8.rate,partial,started\n\
             '=1+1,-1.5,,true,2026-01-02T03:04:05Z\n\
             \"a,\"\"b\"\"\",,2,true,2026-01-02T03:04:05Z\n"
        );
    }

    #[test]
    fn a_field_that_is_newer_than_the_release_moves_no_column() {
        let mut document = Document::new("fabric-bw", Meta::new(Vec::new()));
        document.set_rows([json!({"latency_us": 1, "p99_us": 2, "alone": {"mb_per_s": 3}})]);
        let text = String::from_utf8(csv(&document).unwrap()).unwrap();
        assert!(text.starts_with("latency_us,alone.mb_per_s,partial,started,p99_us\n1,3,false,20"));
    }
}
