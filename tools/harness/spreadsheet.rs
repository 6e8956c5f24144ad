//! A result's rows as CSV.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Map, Value};

use crate::document::Document;

/// Text that a spreadsheet shows and does not evaluate: what could start a formula gets a `'`.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}

/// One line per row. The last column says whether the run was partial, as CSV has no other place.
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
    let columns: Vec<String> = flattened()
        .flat_map(|cells| cells.into_iter().map(|(column, _)| column))
        .filter(|column| seen.insert(column.clone()))
        .collect();

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(String::as_str).chain(["partial"]))?;
    for cells in flattened() {
        let texts = columns.iter().map(|column| match cells.get(column) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => spreadsheet_text(text).into_owned(),
            Some(other) => other.to_string(),
        });
        writer.write_record(texts.chain([document.meta.partial.to_string()]))?;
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
        document.set_rows(&[
            json!({"host": "=1+1", "rtt": {"min": -1.5}, "by_size": [], "curve": [[0, 1]]}),
            json!({"host": "a,\"b\"", "rtt": {"min": null}, "by_size": [{"bytes": 8, "rate": 2}]}),
        ]);
        assert_eq!(
            String::from_utf8(csv(&document).unwrap()).unwrap(),
            "host,rtt.min,by_size.8.rate,partial\n'=1+1,-1.5,,true\n\"a,\"\"b\"\"\",,2,true\n"
        );
    }
}
