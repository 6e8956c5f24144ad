//! The table, notes and progress, kept out of each other's way.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// How often a log gets a line of progress.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Where a rank's text goes. It has no thread of its own, which would disturb the measurement.
#[derive(Clone)]
pub struct Console(Arc<ConsoleState>);

struct ConsoleState {
    stdout_is_taken: bool,
    is_enabled: Box<dyn Fn() -> bool + Send + Sync>,
    silenced: AtomicBool,
    progress: Mutex<Option<StepCount>>,
}

struct StepCount {
    /// Hidden, but still counting, when standard error is not a terminal.
    bar: ProgressBar,
    unit: &'static str,
    logged: Instant,
}

impl Console {
    /// A console that prints while `is_enabled` holds. If results take standard output, the table
    /// goes to standard error.
    pub fn new(
        stdout_is_taken: bool,
        is_enabled: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(ConsoleState {
            stdout_is_taken,
            is_enabled: Box::new(is_enabled),
            silenced: AtomicBool::new(false),
            progress: Mutex::new(None),
        }))
    }

    pub(crate) fn silence(&self) {
        self.0.silenced.store(true, Relaxed);
    }

    fn is_enabled(&self) -> bool {
        !self.0.silenced.load(Relaxed) && (self.0.is_enabled)()
    }

    /// Whether the table goes to a terminal that wants colour.
    pub fn is_terminal(&self) -> bool {
        let terminal = if self.0.stdout_is_taken {
            io::stderr().is_terminal()
        } else {
            io::stdout().is_terminal()
        };
        terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    /// Prints a line of the table.
    pub fn say(&self, text: impl Display) {
        if self.0.stdout_is_taken {
            self.note(text);
        } else {
            self.print(io::stdout(), text);
        }
    }

    /// Prints a line on standard output, for a command that owns it.
    pub fn say_on_stdout(&self, text: impl Display) {
        self.print(io::stdout(), text);
    }

    /// Prints a line on standard error.
    pub fn note(&self, text: impl Display) {
        self.print(io::stderr(), text);
    }

    fn print(&self, stream: impl Write, text: impl Display) {
        if !self.is_enabled() {
            return;
        }
        self.with_progress(|progress| match progress {
            Some(progress) => progress.bar.suspend(|| write_line(stream, text)),
            None => write_line(stream, text),
        });
    }

    /// Starts counting towards `total` steps, which `unit` names in the plural.
    pub fn start_progress(&self, total: u64, unit: &'static str) {
        if !self.is_enabled() {
            return;
        }
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}, {eta} left")
            .expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_message(unit);
        let logged = Instant::now();
        self.with_progress(|progress| *progress = Some(StepCount { bar, unit, logged }));
    }

    /// Counts finished steps.
    pub fn advance(&self, steps: u64) {
        self.with_progress(|progress| {
            let Some(StepCount { bar, unit, logged }) = progress else {
                return;
            };
            bar.inc(steps);
            if bar.is_hidden() && logged.elapsed() >= LOG_INTERVAL {
                *logged = Instant::now();
                let (done, total) = (bar.position(), bar.length().unwrap_or(0));
                let left = HumanDuration(bar.eta());
                write_line(io::stderr(), format!("{done}/{total} {unit}, {left} left"));
            }
        });
    }

    /// Removes the bar.
    pub fn end_progress(&self) {
        if let Some(progress) = self.with_progress(Option::take) {
            progress.bar.finish_and_clear();
        }
    }

    fn with_progress<T>(&self, action: impl FnOnce(&mut Option<StepCount>) -> T) -> T {
        let progress = self.0.progress.lock();
        action(&mut progress.unwrap_or_else(PoisonError::into_inner))
    }
}

fn write_line(mut stream: impl Write, text: impl Display) {
    // A reader that left, as `head` does, must not cost the run its result files.
    let _ = stream.write_all(format!("{text}\n").as_bytes());
}
