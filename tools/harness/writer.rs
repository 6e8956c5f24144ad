//! Turns what was measured into the summary, the health checks and the result files.

use anyhow::Result;

use crate::{
    console::Console,
    document::{Document, Meta},
    output::{Outputs, all_of},
    status::{Status, complain},
    thresholds::{CheckedCommand, LimitCheck, Thresholds},
};

/// What a command has measured so far.
pub trait Results: Send + 'static {
    /// Fills in the document, prints the summary and writes the command's own files.
    ///
    /// It is called once, on the writer: at the end, after an error, or from another thread on a
    /// signal. So the mutex around the results must never be held across a wait.
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status>;

    /// Prints a summary that depends on the health checks, which the document now has.
    fn present(&self, _document: &Document, _console: &Console) -> Result<()> {
        Ok(())
    }
}

/// The one place where a run's results leave it.
pub struct ResultWriter {
    name: &'static str,
    console: Console,
    outputs: Outputs,
    limits: Option<(Thresholds, CheckedCommand)>,
}

impl ResultWriter {
    pub(crate) fn new(
        name: &'static str,
        console: Console,
        outputs: Outputs,
        limits: Option<(Thresholds, CheckedCommand)>,
    ) -> Self {
        Self {
            name,
            console,
            outputs,
            limits,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// Where text goes.
    pub fn console(&self) -> &Console {
        &self.console
    }

    /// Writes all that it can, and gives the status to exit with.
    pub fn write(&self, meta: Meta, results: &mut dyn Results) -> Status {
        self.console.end_progress();
        self.try_write(meta, results).unwrap_or_else(|error| {
            complain(self.name, error);
            Status::Failed
        })
    }

    fn try_write(&self, meta: Meta, results: &mut dyn Results) -> Result<Status> {
        let mut document = Document::new(self.name, meta);
        let summarised = results.conclude(&mut document, &self.console);
        let checked = self.check_limits(&mut document);
        let presented = results.present(&document, &self.console);
        if document.meta.partial {
            let notice = "# partial result: not everything was measured";
            self.console.say(notice);
        }
        let mut status = Status::Done;
        let summarised = summarised.map(|it| status = it);
        all_of([self.outputs.write(&document), summarised, presented])?;
        match status {
            Status::Done => checked,
            other => Ok(other),
        }
    }

    fn check_limits(&self, document: &mut Document) -> Result<Status> {
        let Some((limits, subject)) = &self.limits else {
            return Ok(Status::Done);
        };
        let check = LimitCheck::new(limits, subject)?;
        let judgement = check.judge(&document.rows, &document.meta.rank_hosts);
        for line in judgement.lines() {
            complain(self.name, line);
        }
        judgement.record(document);
        Ok(match judgement.missed() {
            [] => Status::Done,
            _ => Status::Missed,
        })
    }
}
