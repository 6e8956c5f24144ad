//! Blocks as plain text.

use super::{Block, Statement, Table};
use crate::table::{self, Column, printable};

const WIDTH: usize = 80;

/// The blocks with an empty line between them, and no newline at the end.
pub fn terminal(blocks: &[Block]) -> String {
    let text = |block: &Block| match block {
        Block::Heading(text) => wrapped("== ", text),
        Block::Notice(statements) => Vec::from_iter(statements.iter().map(statement)).join("\n"),
        Block::Table(table) => columns(table),
        Block::Note(text) => wrapped("", text),
        Block::Folded(..) => String::new(),
    };
    let texts = blocks.iter().map(text).filter(|text| !text.is_empty());
    Vec::from_iter(texts).join("\n\n")
}

fn statement(statement: &Statement) -> String {
    let Statement { lead, rest, .. } = statement;
    let mut lines = vec![wrapped("", &format!("{lead} {rest}"))];
    for item in statement.items.iter().take(statement.on_terminal) {
        let marks = std::iter::once("- ").chain(std::iter::repeat("  "));
        lines.extend(marks.zip(item).map(|(mark, text)| wrapped(mark, text)));
    }
    let remainder = statement.remainder(statement.on_terminal);
    lines.extend(remainder.map(|text| wrapped("- ", &text)));
    lines.join("\n")
}

/// Lines of whole words. The first starts with `mark`, and the others are indented as far.
fn wrapped(mark: &str, text: &str) -> String {
    let (mut lines, mut column) = (mark.to_owned(), mark.len());
    for word in printable(text).split_whitespace() {
        let length = word.chars().count();
        if column > mark.len() && column + 1 + length > WIDTH {
            lines += &format!("\n{}", " ".repeat(mark.len()));
            column = mark.len();
        } else if column > mark.len() {
            lines.push(' ');
            column += 1;
        }
        lines += word;
        column += length;
    }
    lines
}

/// A heading's unit goes on a line of its own, which keeps the columns narrow.
fn columns(table: &Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let (mut columns, mut units) = (Vec::new(), Vec::new());
    for (at, heading) in table.headings.iter().enumerate() {
        let (name, unit) = heading.split_once(" (").unwrap_or((heading, ""));
        units.push(unit.trim_end_matches(')').to_owned());
        columns.push(match at < table.text_columns {
            true => Column::left(name, 0),
            false => Column::right(name, 0),
        });
    }
    let units = Some(units).filter(|units| units.iter().any(|unit| !unit.is_empty()));
    let rows = table.rows.iter().map(|(_, cells)| cells.clone());
    table::Table::new(columns).render(&Vec::from_iter(units.into_iter().chain(rows)))
}
