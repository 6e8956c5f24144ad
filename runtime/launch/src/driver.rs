//! The launcher's main loop: it connects the hosts, the supervisor and the console.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use farside_common::{Error, Result, error};
use humantime::format_duration;

use super::connection::{HostConnection, Received};
use super::console::{self, Printer};
use super::outcome::{Ending, Outcome};
use super::piped::PipeEvent;
use super::placement::Placement;
use super::protocol::{HostOrder, HostReport, InputMode, OutputStream, RankSpec};
use super::stall_report::StallReport;
use super::supervisor::{BarrierTimeouts, Supervisor};
use super::{Bind, Launch, start_thread};
use crate::os::process;
use crate::os::signals::{Interrupts, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

const TICK: Duration = Duration::from_millis(25);
/// How long ssh may take to end after its agent has.
const CLOSE_WAIT: Duration = Duration::from_secs(2);

pub(super) enum DriverEvent {
    Host(usize, Received),
    /// How writing this many bytes of a host's output went.
    Printed(usize, usize, io::Result<()>),
    /// Lines of the launcher's own have been written.
    Announced,
    Input(usize, Vec<u8>),
    /// The owner of a piped job ends it.
    End,
}

struct HostState {
    connection: HostConnection,
    /// It is done or lost.
    is_closed: bool,
    machine_id: Option<String>,
    last_report_at: Duration,
}

struct Driver<'a> {
    launch: &'a Launch,
    placement: &'a Placement,
    hosts: Vec<HostState>,
    /// Those that have neither answered nor been given up.
    awaited_hosts: usize,
    open_hosts: usize,
    supervisor: Supervisor,
    /// Time since the launch, less any for which this process was suspended.
    now: Duration,
    events: Sender<DriverEvent>,
    printer: Sender<(usize, OutputStream, Vec<u8>)>,
    unprinted: usize,
    input_taken: Option<Sender<()>>,
    /// For ranks that have not started yet.
    early_input: Vec<(usize, Vec<u8>)>,
    stall_report: Option<StallReport>,
    reports_asked: u64,
    /// The job ends as soon as the stall report is complete.
    has_timed_out: bool,
    error: Option<Error>,
    /// The owner of a piped job.
    listener: Option<Sender<PipeEvent>>,
    has_told_of_interrupt: bool,
}

pub(super) fn run(
    launch: &Launch,
    placement: &Placement,
    (events, inbox): (Sender<DriverEvent>, Receiver<DriverEvent>),
    listener: Option<Sender<PipeEvent>>,
) -> Result<Outcome> {
    process::raise_descriptor_limit();
    let interrupts = launch.transcript.is_none().then(Interrupts::catch);
    let name = |&host: &usize| placement.hosts[host].name.clone();
    let names = placement.host_of.iter().map(name);
    let timeouts = BarrierTimeouts {
        late: placement.start_timeout,
        frozen: placement.plan.peer_timeout,
    };
    let mut driver = Driver {
        launch,
        placement,
        hosts: connect(placement, &events)?,
        awaited_hosts: placement.hosts.len(),
        open_hosts: placement.hosts.len(),
        supervisor: Supervisor::new(names.collect(), launch.keep_going, timeouts),
        now: Duration::ZERO,
        printer: start_printer(launch, placement, events.clone())?,
        events,
        unprinted: 0,
        input_taken: None,
        early_input: Vec::new(),
        stall_report: None,
        reports_asked: 0,
        has_timed_out: false,
        error: None,
        listener,
        has_told_of_interrupt: false,
    };
    driver.run(&inbox, interrupts);
    driver.tell_listener();
    driver.finish()
}

fn connect(placement: &Placement, events: &Sender<DriverEvent>) -> Result<Vec<HostState>> {
    let hosts = placement.hosts.iter().enumerate().map(|(index, host)| {
        let events = events.clone();
        let deliver = move |received| drop(events.send(DriverEvent::Host(index, received)));
        Ok(HostState {
            connection: match host.is_local {
                true => HostConnection::local(deliver)?,
                false => HostConnection::remote(&placement.template, &host.name, deliver)?,
            },
            is_closed: false,
            machine_id: None,
            last_report_at: Duration::ZERO,
        })
    });
    hosts.collect()
}

/// Printing has a thread of its own, so that a full pipe holds up neither deaths nor Ctrl-C.
fn start_printer(
    launch: &Launch,
    placement: &Placement,
    events: Sender<DriverEvent>,
) -> Result<Sender<(usize, OutputStream, Vec<u8>)>> {
    let mut printer = Printer::new(launch.tag_output, launch.transcript.clone());
    let host_of = placement.host_of.clone();
    let (sender, outputs) = mpsc::channel::<(usize, OutputStream, Vec<u8>)>();
    start_thread("print", move || {
        for (rank, stream, bytes) in outputs {
            let result = printer.print(rank, stream, &bytes);
            let _ = events.send(DriverEvent::Printed(host_of[rank], bytes.len(), result));
        }
    })?;
    Ok(sender)
}

impl Driver<'_> {
    fn run(&mut self, inbox: &Receiver<DriverEvent>, mut interrupts: Option<Interrupts>) {
        let mut clock = Instant::now();
        let mut next_tick = Duration::ZERO;
        while self.has_work() && !self.supervisor.has_given_up() {
            let event = inbox.recv_timeout(TICK);
            let before = std::mem::replace(&mut clock, Instant::now());
            self.now += (clock - before).min(TICK * 20);
            match interrupts.as_mut().and_then(Interrupts::take) {
                Some(SIGQUIT) => self.ask_waits(),
                Some(signal @ (SIGUSR1 | SIGUSR2)) => self.supervisor.pass_on(signal),
                Some(signal) if !self.has_started() => {
                    return self.supervisor.interrupt(signal, self.now);
                }
                Some(signal) => self.supervisor.interrupt(signal, self.now),
                None => {}
            }
            match event {
                Ok(DriverEvent::End) if !self.has_started() => return,
                Ok(event) => self.handle(event),
                Err(_) => {}
            }
            if self.now >= next_tick {
                next_tick = self.now + TICK;
                self.tick();
            }
            if self.error.is_some() && !self.has_started() {
                return;
            }
            self.tell_listener();
            self.send_orders();
        }
    }

    fn tell_listener(&mut self) {
        let endings = self.supervisor.take_endings();
        let Some(listener) = &self.listener else {
            return;
        };
        if self.supervisor.is_interrupted() && !self.has_told_of_interrupt {
            self.has_told_of_interrupt = true;
            let _ = listener.send(PipeEvent::Interrupted);
        }
        for (rank, ending) in endings {
            let _ = listener.send(PipeEvent::Ended(rank, ending.to_string()));
        }
    }

    fn has_work(&self) -> bool {
        let awaits_hosts = self.open_hosts > 0 && (self.has_started() || !self.has_timed_out);
        awaits_hosts || self.unprinted > 0 || self.stall_report.is_some()
    }

    fn has_started(&self) -> bool {
        self.awaited_hosts == 0
    }

    fn handle(&mut self, event: DriverEvent) {
        match event {
            DriverEvent::Host(host, _) if self.hosts[host].is_closed => {}
            DriverEvent::Host(host, Ok(report)) => self.on_report(host, report),
            DriverEvent::Host(host, Err(why)) => self.lose(host, why),
            DriverEvent::Input(rank, bytes) if !self.has_started() => {
                self.early_input.push((rank, bytes))
            }
            DriverEvent::Input(rank, bytes) => {
                self.connection_of(rank).send(HostOrder::Input(rank, bytes))
            }
            DriverEvent::End => self.supervisor.terminate(self.now),
            DriverEvent::Announced => self.unprinted -= 1,
            DriverEvent::Printed(host, bytes, result) => {
                self.unprinted -= 1;
                self.hosts[host].connection.send(HostOrder::Printed(bytes));
                match result {
                    Ok(()) => {}
                    Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {
                        self.supervisor.terminate(self.now);
                        self.supervisor.interrupt(SIGPIPE, self.now);
                    }
                    Err(cause) => self.fail(error::system("write the job's output")(cause)),
                }
            }
        }
    }

    fn on_report(&mut self, host: usize, report: HostReport) {
        self.hosts[host].last_report_at = self.now;
        if let HostReport::Request(rank, _)
        | HostReport::Output(rank, ..)
        | HostReport::Paused(rank, _)
        | HostReport::Unreachable(rank, _)
        | HostReport::Votes(rank, _)
        | HostReport::Waits(rank, ..)
        | HostReport::Ended(rank, _) = report
            && self.placement.host_of.get(rank) != Some(&host)
        {
            return self.lose(host, format!("its agent spoke for rank {rank}"));
        }
        let place = &self.placement.hosts[host];
        let located = |why| match place.is_listed {
            true => format!("on {}: {why}", place.name),
            false => why,
        };
        match report {
            HostReport::Ready(_) if self.has_timed_out => {}
            HostReport::Ready(machine_id) => {
                if self.hosts[host].machine_id.replace(machine_id).is_none() {
                    self.stop_awaiting_one();
                }
            }
            HostReport::HostFault(why) | HostReport::PlanFault(why) if self.listener.is_some() => {
                self.give_up(host, Ending::Unlaunched(why));
            }
            HostReport::HostFault(why) => self.fail(Error::Launch(located(why))),
            HostReport::PlanFault(why) => self.fail(Error::Setting(located(why))),
            HostReport::Request(rank, line) => self.supervisor.request(rank, &line, self.now),
            HostReport::Output(rank, OutputStream::Out, bytes) if self.listener.is_some() => {
                for line in String::from_utf8_lossy(&bytes).lines() {
                    drop(
                        (self.listener.as_ref())
                            .map(|it| it.send(PipeEvent::Line(rank, line.into()))),
                    );
                }
                self.hosts[host]
                    .connection
                    .send(HostOrder::Printed(bytes.len()));
            }
            HostReport::Output(rank, stream, bytes) => {
                self.unprinted += usize::from(self.printer.send((rank, stream, bytes)).is_ok());
            }
            HostReport::InputTaken => drop(self.input_taken.as_ref().map(|taken| taken.send(()))),
            HostReport::Paused(rank, paused) => self.supervisor.paused(rank, paused, self.now),
            HostReport::Unreachable(rank, peer) => self.supervisor.unreachable(rank, peer),
            HostReport::Votes(rank, agreement) => self.supervisor.votes(rank, agreement),
            HostReport::Waits(rank, serial, waits) => {
                if let Some(report) = &mut self.stall_report {
                    report.answer(rank, serial, waits);
                }
            }
            HostReport::Ended(rank, ending) => self.supervisor.ended(rank, ending, self.now),
            HostReport::Done => self.close(host, Ending::Lost("it never started".into())),
            HostReport::Heartbeat => {}
        }
    }

    fn stop_awaiting_one(&mut self) {
        self.awaited_hosts -= 1;
        if self.has_started() {
            self.start();
        }
    }

    /// Hosts that turn out to be one machine share its cores between all their ranks.
    fn start(&mut self) {
        let mut on_machine = HashMap::new();
        let mut plans = vec![self.placement.plan.clone(); self.hosts.len()];
        for (rank, &host) in self.placement.host_of.iter().enumerate() {
            let count = on_machine.entry(&self.hosts[host].machine_id).or_insert(0);
            let (plan, program) = (&mut plans[host], self.placement.program_of(rank));
            if plan.programs.last() != Some(program) {
                plan.programs.push(program.clone());
            }
            plan.ranks.push(RankSpec {
                rank,
                program: plan.programs.len() - 1,
                index_on_machine: *count,
            });
            *count += 1;
        }
        for ((host, place), mut plan) in self.hosts.iter().zip(&self.placement.hosts).zip(plans) {
            plan.sharing_cores =
                (self.launch.bind != Bind::None).then(|| on_machine[&host.machine_id]);
            plan.host_name = place.is_listed.then(|| place.name.clone());
            host.connection.send(HostOrder::Start(Box::new(plan)));
        }
        for (rank, bytes) in std::mem::take(&mut self.early_input) {
            self.connection_of(rank).send(HostOrder::Input(rank, bytes));
        }
        if self.placement.plan.input == InputMode::Forwarded {
            let (input_taken, taken) = mpsc::channel();
            let events = self.events.clone();
            self.input_taken = Some(input_taken);
            let send = move |bytes| drop(events.send(DriverEvent::Input(0, bytes)));
            let forward = move || console::forward_input(&taken, send);
            if let Err(error) = start_thread("input", forward) {
                self.fail(error);
            }
        }
    }

    fn tick(&mut self) {
        self.supervisor.tick(self.now);
        if self.launch.timeout.is_some_and(|it| self.now >= it)
            && self.supervisor.time_out(self.now)
        {
            self.has_timed_out = true;
            self.ask_waits();
        }
        self.print_complete_report();
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            let limit = match host.machine_id {
                Some(_) => self.placement.plan.peer_timeout,
                None => self.placement.connect_timeout,
            };
            let is_watched = host.connection.is_remote() && !host.is_closed;
            if is_watched && self.now - host.last_report_at > limit {
                let limit = format_duration(limit);
                self.lose(index, format!("it did not answer for {limit}"));
            }
        }
    }

    /// Begins a stall report, unless one is under way.
    fn ask_waits(&mut self) {
        if self.stall_report.is_none() {
            self.reports_asked += 1;
            self.stall_report = Some(StallReport::new(self.reports_asked, self.now));
            for host in &self.hosts {
                host.connection
                    .send(HostOrder::AskWaits(self.reports_asked));
            }
        }
    }

    fn print_complete_report(&mut self) {
        let statuses =
            (self.stall_report.as_ref()).map_or(Vec::new(), |_| self.supervisor.statuses());
        let Some(report) = (self.stall_report).take_if(|it| it.is_complete(&statuses, self.now))
        else {
            return;
        };
        let mut lines = vec![match self.launch.timeout.filter(|_| self.has_timed_out) {
            Some(limit) => format!("the job has timed out after {}", format_duration(limit)),
            None => {
                let age = format_duration(Duration::from_secs(self.now.as_secs()));
                format!("the job has run for {age}, and goes on")
            }
        }];
        if self.has_started() {
            lines.extend(report.lines(&statuses));
        }
        for (host, place) in self.hosts.iter().zip(&self.placement.hosts) {
            if host.machine_id.is_none() {
                lines.push(format!("no rank starts until {} answers", place.name));
            }
        }
        let (events, transcript) = (self.events.clone(), self.launch.transcript.clone());
        let printing = start_thread("report", move || {
            console::announce(&lines, transcript.as_ref());
            let _ = events.send(DriverEvent::Announced);
        });
        self.unprinted += usize::from(printing.is_ok());
        if self.has_timed_out {
            self.supervisor.interrupt(SIGTERM, self.now);
        }
    }

    fn send_orders(&mut self) {
        for order in self.supervisor.take_broadcasts() {
            for host in &self.hosts {
                host.connection.send(order.clone());
            }
        }
        for (rank, line) in self.supervisor.take_answers() {
            self.connection_of(rank).send(HostOrder::Answer(rank, line));
        }
    }

    fn connection_of(&self, rank: usize) -> &HostConnection {
        &self.hosts[self.placement.host_of[rank]].connection
    }

    fn lose(&mut self, host: usize, why: String) {
        if self.has_started() {
            return self.give_up(host, Ending::Lost(why));
        }
        if self.listener.is_none() {
            let name = &self.placement.hosts[host].name;
            let why = format!("cannot start an agent on {name}: {why}");
            self.fail(Error::Launch(why));
        }
        self.give_up(host, Ending::Unlaunched(why));
    }

    fn give_up(&mut self, host: usize, ending: Ending) {
        self.close(host, ending);
        self.hosts[host].connection.end_by(Instant::now());
        if self.hosts[host].machine_id.is_none() && self.error.is_none() {
            self.stop_awaiting_one();
        }
    }

    /// Any of the host's ranks that has not ended yet ends in this way.
    fn close(&mut self, host: usize, ending: Ending) {
        for &rank in &self.placement.hosts[host].ranks {
            self.supervisor.ended(rank, ending.clone(), self.now);
        }
        self.open_hosts -= 1;
        self.hosts[host].is_closed = true;
        self.hosts[host].connection.disconnect();
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.supervisor.terminate(self.now);
    }

    fn finish(mut self) -> Result<Outcome> {
        self.hosts.retain(|host| host.is_closed);
        let deadline = Instant::now() + CLOSE_WAIT;
        for host in &mut self.hosts {
            host.connection.end_by(deadline);
        }
        self.error.map_or(Ok(self.supervisor.outcome()), Err)
    }
}
