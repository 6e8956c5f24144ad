//! Runs one host's ranks: on a thread of the launcher, or in an agent.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::capture::{self, Window};
use super::outcome::Ending;
use super::protocol::{Order, Plan, Report};
use super::rank_process::{self, RankProcess};
use super::spawn_thread;
use crate::bootstrap::line::read_line;
use crate::os;
use crate::os::process::{self, Sweeper};
use crate::os::signals::SIGKILL;

/// How often to try again on a rank whose socket was too full for a report of deaths.
const RETRY_PERIOD: Duration = Duration::from_millis(200);

pub(super) enum Event {
    Order(Order),
    Exited(usize),
    OutputEnded,
    /// The launcher is gone, or no longer waits for this host.
    Abandoned,
}

pub(super) type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

/// A rank that has not been reaped.
struct Running {
    child: Child,
    pmi: Arc<UnixStream>,
    deaths: UnixStream,
    /// How much of `Host::deaths` it has been sent.
    told: usize,
    ended: Arc<AtomicBool>,
}

struct Host {
    report: Reporter,
    events: Sender<Event>,
    running: BTreeMap<usize, Running>,
    open_outputs: usize,
    window: Arc<Window>,
    deaths: Vec<u8>,
    input: Option<Sender<Vec<u8>>>,
    sweeper: Sweeper,
}

/// Returns once every rank that it started has been reaped. `events` is the sender of `inbox`.
pub(super) fn serve(inbox: &Receiver<Event>, events: Sender<Event>, report: Reporter) {
    let sweeper = match Sweeper::start() {
        Ok(sweeper) => sweeper,
        Err(cause) => {
            let why = format!("cannot start /bin/sh: {cause}");
            report(Report::CannotStart {
                why,
                in_plan: false,
            });
            return report(Report::Done);
        }
    };
    report(Report::Ready {
        machine_id: os::host::boot_id(),
    });
    let mut host = Host {
        report: report.clone(),
        events,
        running: BTreeMap::new(),
        open_outputs: 0,
        window: Arc::default(),
        deaths: Vec::new(),
        input: None,
        sweeper,
    };
    host.run(inbox);
    drop(host);
    report(Report::Done);
}

impl Host {
    fn run(&mut self, inbox: &Receiver<Event>) {
        let mut started = false;
        while !started || !self.running.is_empty() || self.open_outputs > 0 {
            match inbox.recv_timeout(RETRY_PERIOD) {
                Ok(Event::Order(order)) => {
                    started |= matches!(order, Order::Start(_));
                    self.obey(order);
                }
                Ok(Event::Exited(rank)) => self.reap(rank),
                Ok(Event::OutputEnded) => self.open_outputs -= 1,
                Ok(Event::Abandoned) => return,
                Err(_) => self.tell_deaths(),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Start(plan) => self.start_all(&plan),
            Order::Answer { rank, line } => {
                // A rank that takes turns always has room for its answer.
                if let Some(running) = self.running.get(&rank)
                    && process::send_now(&running.pmi, line.as_bytes()) < line.len()
                {
                    let _ = running.pmi.shutdown(Shutdown::Write);
                }
            }
            Order::Death { rank, how } => {
                self.deaths.extend(format!("{rank} {how}\n").bytes());
                self.tell_deaths();
            }
            Order::Signal(signal) => self.signal(signal),
            Order::Input(bytes) if bytes.is_empty() => self.input = None,
            Order::Input(bytes) => drop(self.input.as_ref().map(|input| input.send(bytes))),
            Order::Printed(bytes) => self.window.give_back(bytes),
            Order::Heartbeat => self.tell_deaths(),
        }
    }

    fn start_all(&mut self, plan: &Plan) {
        let mut directories = plan.programs.iter().filter_map(|it| it.directory.as_ref());
        if let Some(directory) = directories.find(|directory| !Path::new(directory).is_dir()) {
            let why = format!("there is no directory {}", directory.display());
            return (self.report)(Report::CannotStart { why, in_plan: true });
        }
        process::raise_descriptor_limit();
        let mut cores = os::host::allowed_cores();
        os::cores::sort_by_topology(&mut cores);
        // Each fork copies the mappings of every thread, so no rank's threads start until all have.
        let mut started = Vec::new();
        let mut outcome = plan.seats.iter().try_for_each(|&seat| {
            let process = rank_process::start(plan, seat, &cores).map_err(|cause| (seat, cause))?;
            self.sweeper.add(&process.child);
            started.push((seat, process));
            Ok(())
        });
        for (seat, process) in started {
            outcome = outcome.and(
                self.attend(seat.rank, process)
                    .map_err(|cause| (seat, cause)),
            );
        }
        if let Err((seat, cause)) = outcome {
            use io::ErrorKind::{NotFound, PermissionDenied};
            let program = plan.programs[seat.program].name.display();
            (self.report)(Report::CannotStart {
                why: format!("cannot start {program}: {cause}"),
                in_plan: matches!(cause.kind(), NotFound | PermissionDenied),
            });
            self.signal(SIGKILL);
        }
    }

    fn attend(&mut self, rank: usize, mut started: RankProcess) -> io::Result<()> {
        let (pid, stdin) = (started.child.id(), started.child.stdin.take());
        let (pmi, ended) = (Arc::new(started.pmi), Arc::new(AtomicBool::new(false)));
        let running = Running {
            child: started.child,
            pmi: pmi.clone(),
            deaths: started.deaths,
            told: 0,
            ended: ended.clone(),
        };
        self.running.insert(rank, running);

        let (report, events) = (self.report.clone(), self.events.clone());
        spawn_thread("watch", move || {
            process::watch(pid, |paused| report(Report::Paused { rank, paused }));
            let _ = events.send(Event::Exited(rank));
        })
        .inspect_err(|_| self.reap(rank))?;

        let report = self.report.clone();
        spawn_thread("pmi", move || {
            let mut requests = BufReader::new(&*pmi);
            while let Ok(line) = read_line(&mut requests) {
                report(Report::Request { rank, line });
            }
            let _ = pmi.shutdown(Shutdown::Both);
        })?;

        let (report, events) = (self.report.clone(), self.events.clone());
        let window = self.window.clone();
        spawn_thread("output", move || {
            capture::capture(started.outputs, &ended, |stream, bytes| {
                window.take(bytes.len());
                report(Report::Output {
                    rank,
                    stream,
                    bytes,
                });
            });
            let _ = events.send(Event::OutputEnded);
        })?;
        self.open_outputs += 1;
        stdin.map_or(Ok(()), |stdin| self.feed(stdin))
    }

    fn feed(&mut self, mut stdin: ChildStdin) -> io::Result<()> {
        let (input, pieces) = mpsc::channel::<Vec<u8>>();
        let report = self.report.clone();
        spawn_thread("input", move || {
            for piece in pieces {
                if stdin.write_all(&piece).is_err() {
                    return;
                }
                report(Report::InputTaken);
            }
        })?;
        self.input = Some(input);
        Ok(())
    }

    /// Ends whatever the rank left running, too.
    fn reap(&mut self, rank: usize) {
        let Some(mut running) = self.running.remove(&rank) else {
            return;
        };
        process::signal_group(&running.child, SIGKILL);
        self.sweeper.remove(&running.child);
        let ending = match running.child.wait() {
            Ok(status) => match status.signal() {
                Some(signal) => Ending::Killed(signal),
                None => Ending::Exited(status.code().unwrap_or(1)),
            },
            Err(cause) => Ending::Lost(format!("its status cannot be read: {cause}")),
        };
        running.ended.store(true, Ordering::Release);
        let _ = running.pmi.shutdown(Shutdown::Both);
        if let Some(peer) = unreachable_peer(&running.deaths) {
            (self.report)(Report::Unreachable { rank, peer });
        }
        (self.report)(Report::Ended { rank, ending });
    }

    fn signal(&self, signal: i32) {
        for running in self.running.values() {
            process::signal_group(&running.child, signal);
        }
    }

    fn tell_deaths(&mut self) {
        for running in self.running.values_mut() {
            if running.told < self.deaths.len() {
                running.told += process::send_now(&running.deaths, &self.deaths[running.told..]);
            }
        }
    }
}

fn unreachable_peer(deaths: &UnixStream) -> Option<usize> {
    deaths.set_nonblocking(true).ok()?;
    read_line(&mut BufReader::new(deaths))
        .ok()?
        .trim()
        .parse()
        .ok()
}

impl Drop for Host {
    fn drop(&mut self) {
        self.signal(SIGKILL);
        while let Some(&rank) = self.running.keys().next() {
            self.reap(rank);
        }
        self.window.give_back(usize::MAX);
    }
}
