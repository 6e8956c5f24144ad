//! A job whose ranks talk with the launching program, over their standard input and output.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use farside_common::{Result, error};

use super::driver::{self, DriverEvent};
use super::placement::Placement;
use super::{Launch, Outcome};

/// What [`PipedJob::next_event`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PipeEvent {
    /// A line of this rank's standard output, without its newline. One above 1 MiB comes in pieces.
    Line(usize, String),
    /// This rank has ended or never started, and how, as in "exited with status 1". Its last lines may
    /// follow.
    Ended(usize, String),
    /// A signal to this process, or the timeout, is ending the job.
    Interrupted,
    /// The job has ended, and nothing more follows.
    Done,
}

/// The job of [`Launch::spawn_piped`]. Dropping it ends the job, without waiting.
#[derive(Debug)]
pub struct PipedJob {
    hosts: Vec<String>,
    orders: Sender<DriverEvent>,
    events: Receiver<PipeEvent>,
    driver: Option<JoinHandle<Result<Outcome>>>,
}

impl PipedJob {
    pub(super) fn spawn(launch: &Launch) -> Result<Self> {
        let (placement, launch) = (Placement::of(launch)?.piped(), launch.clone());
        let name = |&host: &usize| placement.hosts[host].name.clone();
        let hosts = placement.host_of.iter().map(name).collect();
        let ((orders, inbox), (listener, events)) = (mpsc::channel(), mpsc::channel());
        let queue = (orders.clone(), inbox);
        let drive = move || driver::run(&launch, &placement, queue, Some(listener));
        let driver = thread::Builder::new().name("launch".into()).spawn(drive);
        Ok(Self {
            hosts,
            orders,
            events,
            driver: Some(driver.map_err(error::system("start a thread"))?),
        })
    }

    /// Each rank's host, by the name that the launch gave it.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// Queues a line for a rank's standard input. It is dropped if the rank has ended.
    pub fn write_line(&self, rank: usize, line: &str) {
        if rank < self.hosts.len() {
            let input = DriverEvent::Input(rank, format!("{line}\n").into_bytes());
            let _ = self.orders.send(input);
        }
    }

    /// The next event, or `None` if there is none in time.
    pub fn next_event(&self, timeout: Duration) -> Option<PipeEvent> {
        match self.events.recv_timeout(timeout) {
            Err(mpsc::RecvTimeoutError::Disconnected) => Some(PipeEvent::Done),
            event => event.ok(),
        }
    }

    /// Ends the ranks that still run, as SIGTERM to a launcher would, and waits for that.
    ///
    /// # Errors
    ///
    /// As for [`Launch::run`], but a host's failure is none.
    pub fn end(mut self) -> Result<Outcome> {
        let driver = self.driver.take().expect("only this call takes it");
        drop(self);
        driver
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for PipedJob {
    fn drop(&mut self) {
        let _ = self.orders.send(DriverEvent::End);
    }
}
