//! Blocks on the page.

use maud::{Markup, Render, html};

use super::{Block, Statement, Table, Tone};

/// Items beyond these are folded away, so that the plots stay in view.
const OPEN_ITEMS: usize = 8;

impl Tone {
    fn class(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Good => Some("good"),
            Self::Warning => Some("warning"),
            Self::Alarm => Some("alarm"),
        }
    }
}

impl Render for Block {
    fn render(&self) -> Markup {
        html! {
            @match self {
                Self::Heading(text) => h3 { (text) },
                Self::Notice(statements) => {
                    @if let Some(tone) = statements.iter().map(|it| it.tone).max() {
                        div class={ "notice " (tone.class().unwrap_or("plain")) } {
                            @for statement in statements { (statement) }
                        }
                    }
                }
                Self::Table(table) => (table),
                Self::Note(text) => p.note { (text) },
                Self::Folded(title, table) => details { summary { (title) } (table) },
            }
        }
    }
}

impl Render for Statement {
    fn render(&self) -> Markup {
        let (open, folded) = self.items.split_at(self.items.len().min(OPEN_ITEMS));
        let list = |items: &[Vec<String>]| {
            html! {
                ul {
                    @for item in items {
                        li { @for sentence in item { p { (sentence) } } }
                    }
                }
            }
        };
        html! {
            p { strong { (self.lead) } @if !self.rest.is_empty() { " " (self.rest) } }
            @if !open.is_empty() { (list(open)) }
            @if !folded.is_empty() {
                details {
                    summary { (folded.len()) " more" }
                    (list(folded))
                    @if let Some(remainder) = self.remainder(self.items.len()) { p { (remainder) } }
                }
            }
        }
    }
}

impl Render for Table {
    fn render(&self) -> Markup {
        html! {
            @if !self.rows.is_empty() {
                div.scrolls {
                    table {
                        thead { tr {
                            @for (column, heading) in self.headings.iter().enumerate() {
                                th.number[column >= self.text_columns] { (heading) }
                            }
                        } }
                        tbody {
                            @for (tone, cells) in &self.rows {
                                tr class=[tone.class()] {
                                    @for (column, cell) in cells.iter().enumerate() {
                                        td.number[column >= self.text_columns] { (cell) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
