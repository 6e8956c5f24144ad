//! `data.csv`: a column for each metric, its runs one after another.

use std::path::Path;

use anyhow::Result;

use crate::statistics::RunSamples;

pub fn to_csv(names: impl Iterator<Item = String>, series: &[RunSamples]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(names)?;
    let rows = series.iter().map(|series| series.samples.len()).max();
    for row in 0..rows.unwrap_or(0) {
        let cells: Vec<_> = series
            .iter()
            .map(|series| series.samples.get(row))
            .collect();
        writer.serialize(cells)?;
    }
    Ok(writer.into_inner()?)
}

/// Each column's title and samples.
pub fn read(path: &Path) -> Result<Vec<(String, Vec<f64>)>> {
    let mut reader = csv::Reader::from_path(path)?;
    let titles = reader.headers()?.iter();
    let mut columns = Vec::from_iter(titles.map(|title| (title.to_owned(), Vec::new())));
    for row in reader.deserialize::<Vec<Option<f64>>>() {
        for ((_, column), cell) in columns.iter_mut().zip(row?) {
            column.extend(cell.filter(|sample| sample.is_finite()));
        }
    }
    Ok(columns)
}
