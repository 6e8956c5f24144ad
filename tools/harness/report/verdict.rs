//! The part of a verdict that every command shares.

use super::{
    prose::{Block, Statement, Tone},
    sections::{Body, Shown},
    text::counted,
};

const ON_TERMINAL: usize = 10;

/// Missed limits, then the command's own conclusion, then what the run leaves open.
pub(super) fn verdict<T: Body>(result: &Shown<'_, T>) -> Block {
    let list = |statement: Statement, sentences: &[String]| {
        let items = sentences.iter().map(|sentence| vec![sentence.clone()]);
        (!sentences.is_empty()).then(|| statement.listing(ON_TERMINAL, items).saved())
    };
    let (missed, not_compared) = (&result.checks.missed, &result.checks.not_compared);
    let lead = format!("Missed {}:", counted(missed.len(), "health check"));
    let mut statements = Vec::from_iter(list(Statement::new(Tone::Alarm, lead, ""), missed));
    statements.extend(T::conclusion(result));
    if result.meta.partial {
        let rest = "Not everything was measured.";
        statements.push(Statement::new(Tone::Warning, "Partial result.", rest));
    }
    if result.body.is_empty() {
        statements.push(Statement::new(Tone::Warning, "It has no rows.", ""));
    }
    let gaps = Statement::new(Tone::Warning, "Not compared with the baseline:", "");
    statements.extend(list(gaps, not_compared));
    Block::Notice(statements)
}
