//! What a report says in words and tables. The terminal and the page show the same blocks.

mod markup;
mod terminal;

pub(super) use terminal::terminal;

use super::text::count;

pub(super) enum Block {
    Heading(String),
    /// Statements that belong together. The page puts them in a box of the gravest one's colour.
    Notice(Vec<Statement>),
    Table(Table),
    /// Small print.
    Note(String),
    /// Too long for a terminal. The page has it folded away, under a title.
    Folded(String, Table),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Alarm,
}

/// A sentence with an emphasised start, and perhaps a list under it.
pub(super) struct Statement {
    tone: Tone,
    lead: String,
    rest: String,
    /// Each is a sentence, and any further ones that go with it.
    items: Vec<Vec<String>>,
    /// How many items there are, kept or not.
    total: usize,
    on_terminal: usize,
    is_saved: bool,
}

impl Statement {
    /// A network that is broken everywhere must not make the page too big to open.
    pub const MOST_ITEMS: usize = 2000;

    pub fn new(tone: Tone, lead: impl Into<String>, rest: impl Into<String>) -> Self {
        Self {
            tone,
            lead: lead.into(),
            rest: rest.into(),
            items: Vec::new(),
            total: 0,
            on_terminal: 0,
            is_saved: false,
        }
    }

    /// With a list, of which a terminal shows the first `on_terminal` items.
    pub fn listing(
        self,
        on_terminal: usize,
        items: impl ExactSizeIterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            total: items.len(),
            items: items.take(Self::MOST_ITEMS).collect(),
            on_terminal,
            ..self
        }
    }

    /// Its list is in the JSON result too, for those who need all of it.
    pub fn saved(self) -> Self {
        Self {
            is_saved: true,
            ..self
        }
    }

    /// What to say after the first `shown` items.
    fn remainder(&self, shown: usize) -> Option<String> {
        let more = self.total.checked_sub(shown).filter(|&more| more > 0)?;
        let elsewhere = if self.is_saved {
            ", which the JSON result lists"
        } else {
            ""
        };
        Some(format!("and {} more{elsewhere}.", count(more as u64)))
    }
}

/// Its first columns hold words, and the rest figures. A column with no entry is left out.
#[derive(Default)]
pub(super) struct Table {
    headings: Vec<String>,
    text_columns: usize,
    rows: Vec<(Tone, Vec<String>)>,
}

impl Table {
    pub fn new(
        headings: &[&str],
        text_columns: usize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let rows = rows.into_iter().map(|cells| (Tone::Plain, cells));
        Self::toned(headings, text_columns, rows)
    }

    pub fn toned(
        headings: &[&str],
        text_columns: usize,
        rows: impl IntoIterator<Item = (Tone, Vec<String>)>,
    ) -> Self {
        let mut rows = Vec::from_iter(rows);
        let is_used = |&column: &usize| rows.iter().any(|(_, cells)| !cells[column].is_empty());
        let used = Vec::from_iter((0..headings.len()).filter(is_used));
        for (_, cells) in &mut rows {
            *cells = Vec::from_iter(used.iter().map(|&at| std::mem::take(&mut cells[at])));
        }
        Self {
            headings: used.iter().map(|&at| headings[at].to_owned()).collect(),
            text_columns: used.partition_point(|&at| at < text_columns),
            rows,
        }
    }
}
