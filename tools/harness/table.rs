//! Aligned columns for the terminal.

/// Text with its control characters escaped, so that a host name cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A column's title, least width and alignment.
#[derive(Clone, Debug)]
pub struct Column {
    title: String,
    width: usize,
    flush_right: bool,
}

impl Column {
    /// A column of text.
    pub fn left(title: &str, width: usize) -> Self {
        Self {
            title: title.to_owned(),
            width: width.max(title.chars().count()),
            flush_right: false,
        }
    }

    /// A column of numbers.
    pub fn right(title: &str, width: usize) -> Self {
        Self {
            flush_right: true,
            ..Self::left(title, width)
        }
    }
}

/// A layout whose lines can be printed as they are measured.
#[derive(Clone, Debug)]
pub struct Table(Vec<Column>);

impl Table {
    /// A table with these columns.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self(columns.into_iter().collect())
    }

    /// The line of titles.
    pub fn header(&self) -> String {
        let titles: Vec<String> = self.0.iter().map(|column| column.title.clone()).collect();
        self.line(&titles)
    }

    /// One row.
    pub fn line(&self, cells: &[String]) -> String {
        let padded = self.0.iter().zip(cells).map(|(column, cell)| {
            let (cell, width) = (printable(cell), column.width);
            if column.flush_right {
                format!("{cell:>width$}")
            } else {
                format!("{cell:<width$}")
            }
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    }

    /// The header and all rows, with columns widened to fit.
    pub fn render(&self, rows: &[Vec<String>]) -> String {
        let mut fitted = self.clone();
        for row in rows {
            for (column, cell) in fitted.0.iter_mut().zip(row) {
                column.width = column.width.max(printable(cell).chars().count());
            }
        }
        let mut lines = vec![fitted.header()];
        lines.extend(rows.iter().map(|row| fitted.line(row)));
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_fit_their_cells_and_escape_control_characters() {
        let table = Table::new([Column::left("host", 0), Column::right("µs", 3)]);
        let rows = [vec!["a\tb c".into(), "1.25".into()]];
        assert_eq!(table.render(&rows), "host      µs\na\\tb c  1.25");
    }
}
