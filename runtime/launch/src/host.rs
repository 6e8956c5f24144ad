//! Runs one host's ranks: on a thread of the launcher, or in an agent.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ChildStdin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use farside_common::notices::LauncherLine;
use farside_common::pmi::read_line;
use farside_common::poll::send_now;

use super::capture::{self, OutputWindow};
use super::outcome::Ending;
use super::protocol::{ANSWER_WAIT, HostOrder, HostPlan, HostReport};
use super::rank_process::{self, RankProcess};
use super::spawn_thread;
use crate::os;
use crate::os::listeners::signal_listeners;
use crate::os::process::{self, Reaper};
use crate::os::signals::SIGKILL;

/// How often to try again on a rank whose socket was too full for a failure notice.
const RETRY_PERIOD: Duration = Duration::from_millis(200);
/// How often to look for answers to a report. No thread waits for them, as they are so rare.
const LISTEN_PERIOD: Duration = Duration::from_millis(20);

pub(super) enum HostEvent {
    Order(HostOrder),
    Exited(usize),
    OutputEnded,
    /// The launcher is gone, or no longer waits for this host.
    Abandoned,
}

pub(super) type Reporter = Arc<dyn Fn(HostReport) + Send + Sync>;

struct HostRunner {
    report: Reporter,
    events: Sender<HostEvent>,
    running: BTreeMap<usize, RankProcess>,
    open_outputs: usize,
    window: Arc<OutputWindow>,
    notices: Vec<u8>,
    /// While answers to a report may come: when to look next, and when to stop.
    listening: Option<(Instant, Instant)>,
    inputs: BTreeMap<usize, Sender<Vec<u8>>>,
    reaper: Reaper,
}

/// Returns once every rank that it started has been reaped. `events` is the sender of `inbox`.
pub(super) fn serve(inbox: &Receiver<HostEvent>, events: Sender<HostEvent>, report: Reporter) {
    let reaper = match Reaper::start() {
        Ok(reaper) => reaper,
        Err(cause) => {
            let why = format!("cannot start /bin/sh: {cause}");
            report(HostReport::HostFault(why));
            return report(HostReport::Done);
        }
    };
    report(HostReport::Ready(farside_common::host::boot_id()));
    let mut host = HostRunner {
        report: report.clone(),
        events,
        running: BTreeMap::new(),
        open_outputs: 0,
        window: Arc::default(),
        notices: Vec::new(),
        listening: None,
        inputs: BTreeMap::new(),
        reaper,
    };
    host.run(inbox);
    drop(host);
    report(HostReport::Done);
}

impl HostRunner {
    fn run(&mut self, inbox: &Receiver<HostEvent>) {
        let mut started = false;
        while !started || !self.running.is_empty() || self.open_outputs > 0 {
            self.listen();
            match inbox.recv_timeout(self.listening.map_or(RETRY_PERIOD, |_| LISTEN_PERIOD)) {
                Ok(HostEvent::Order(order)) => {
                    started |= matches!(order, HostOrder::Start(_));
                    self.execute(order);
                }
                Ok(HostEvent::Exited(rank)) => self.reap(rank),
                Ok(HostEvent::OutputEnded) => self.open_outputs -= 1,
                Ok(HostEvent::Abandoned) => return,
                Err(_) => self.send_notices(),
            }
        }
    }

    fn execute(&mut self, order: HostOrder) {
        match order {
            HostOrder::Start(plan) => self.start_all(&plan),
            HostOrder::Answer(rank, line) => {
                // A rank that reads each answer before it asks again always has room for it.
                if let Some(running) = self.running.get(&rank)
                    && send_now(&running.pmi, line.as_bytes()) < line.len()
                {
                    let _ = running.pmi.shutdown(Shutdown::Write);
                }
            }
            HostOrder::Death(rank, how) => self.notify(&LauncherLine::Death(rank, &how)),
            HostOrder::Voted(rank, agreement) => self.notify(&LauncherLine::Voted(rank, agreement)),
            HostOrder::AskWaits(serial) => {
                self.listening = Some((Instant::now(), Instant::now() + ANSWER_WAIT));
                self.notify(&LauncherLine::Report(serial));
            }
            HostOrder::Signal(signal) => self.signal(signal),
            HostOrder::PassOn(signal) => {
                let groups = self.running.values().map(|it| it.child.id());
                signal_listeners(&groups.collect(), signal);
            }
            HostOrder::Input(rank, bytes) if bytes.is_empty() => drop(self.inputs.remove(&rank)),
            HostOrder::Input(rank, bytes) => drop(self.inputs.get(&rank).map(|it| it.send(bytes))),
            HostOrder::Printed(bytes) => self.window.give_back(bytes),
            HostOrder::Heartbeat => self.send_notices(),
        }
    }

    fn start_all(&mut self, plan: &HostPlan) {
        let mut directories = plan.programs.iter().filter_map(|it| it.directory.as_ref());
        if let Some(directory) = directories.find(|directory| !Path::new(directory).is_dir()) {
            let why = format!("there is no directory {}", directory.display());
            return (self.report)(HostReport::PlanFault(why));
        }
        process::raise_descriptor_limit();
        let mut cores = farside_common::host::allowed_cores();
        os::cores::sort_by_topology(&mut cores);
        // Each fork copies the mappings of every thread, so no rank's threads start until all have.
        let mut started = Vec::new();
        let mut outcome = plan.ranks.iter().try_for_each(|&spec| {
            let process = rank_process::start(plan, spec, &cores).map_err(|cause| (spec, cause))?;
            self.reaper.add(&process.child);
            started.push((spec, process));
            Ok(())
        });
        for (spec, process) in started {
            let monitored = self.monitor(spec.rank, process);
            outcome = outcome.and(monitored.map_err(|cause| (spec, cause)));
        }
        if let Err((spec, cause)) = outcome {
            use io::ErrorKind::{NotFound, PermissionDenied};
            let program = plan.programs[spec.program].name.display();
            let why = format!("cannot start {program}: {cause}");
            (self.report)(match cause.kind() {
                NotFound | PermissionDenied => HostReport::PlanFault(why),
                _ => HostReport::HostFault(why),
            });
            self.signal(SIGKILL);
        }
    }

    fn monitor(&mut self, rank: usize, mut started: RankProcess) -> io::Result<()> {
        let (pid, stdin) = (started.child.id(), started.child.stdin.take());
        let (pmi, ended) = (started.pmi.clone(), started.ended.clone());
        let outputs = std::mem::take(&mut started.outputs);
        self.running.insert(rank, started);

        let (report, events) = (self.report.clone(), self.events.clone());
        spawn_thread("watch", move || {
            process::watch(pid, |paused| report(HostReport::Paused(rank, paused)));
            let _ = events.send(HostEvent::Exited(rank));
        })
        .inspect_err(|_| self.reap(rank))?;

        let report = self.report.clone();
        spawn_thread("pmi", move || {
            let mut requests = BufReader::new(&*pmi);
            while let Ok(line) = read_line(&mut requests) {
                report(HostReport::Request(rank, line));
            }
            let _ = pmi.shutdown(Shutdown::Both);
        })?;

        let (report, events) = (self.report.clone(), self.events.clone());
        let window = self.window.clone();
        spawn_thread("output", move || {
            capture::capture(outputs, &ended, |stream, bytes| {
                window.take(bytes.len());
                report(HostReport::Output(rank, stream, bytes));
            });
            let _ = events.send(HostEvent::OutputEnded);
        })?;
        self.open_outputs += 1;
        stdin.map_or(Ok(()), |stdin| self.feed(rank, stdin))
    }

    fn feed(&mut self, rank: usize, mut stdin: ChildStdin) -> io::Result<()> {
        let (input, pieces) = mpsc::channel::<Vec<u8>>();
        let report = self.report.clone();
        spawn_thread("input", move || {
            for piece in pieces {
                if stdin.write_all(&piece).is_err() {
                    return;
                }
                report(HostReport::InputTaken);
            }
        })?;
        self.inputs.insert(rank, input);
        Ok(())
    }

    /// Ends whatever the rank left running, too.
    fn reap(&mut self, rank: usize) {
        let Some(mut running) = self.running.remove(&rank) else {
            return;
        };
        process::signal_group(&running.child, SIGKILL);
        self.reaper.remove(&running.child);
        let ending = match running.child.wait() {
            Ok(status) => match status.signal() {
                Some(signal) => Ending::Killed(signal),
                None => Ending::Exited(status.code().unwrap_or(1)),
            },
            Err(cause) => Ending::Lost(format!("its status cannot be read: {cause}")),
        };
        running.ended.store(true, Ordering::Release);
        let _ = running.pmi.shutdown(Shutdown::Both);
        running.notices.receive(&*self.report);
        (self.report)(HostReport::Ended(rank, ending));
    }

    fn signal(&self, signal: i32) {
        for running in self.running.values() {
            process::signal_group(&running.child, signal);
        }
    }

    fn notify(&mut self, line: &LauncherLine<'_>) {
        self.notices.extend(line.to_string().bytes());
        self.send_notices();
    }

    fn send_notices(&mut self) {
        for running in self.running.values_mut() {
            running.notices.send(&self.notices);
        }
    }

    fn listen(&mut self) {
        if let Some((next, last)) = self.listening
            && next <= Instant::now()
        {
            for running in self.running.values_mut() {
                running.notices.receive(&*self.report);
            }
            self.listening = (next < last).then(|| (Instant::now() + LISTEN_PERIOD, last));
        }
    }
}

impl Drop for HostRunner {
    fn drop(&mut self) {
        self.signal(SIGKILL);
        while let Some(&rank) = self.running.keys().next() {
            self.reap(rank);
        }
        self.window.give_back(usize::MAX);
    }
}
