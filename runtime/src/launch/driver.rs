//! The launcher's main loop: it connects the hosts, the supervisor and the console.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::console::{self, Printer};
use super::layout::Layout;
use super::link::{Heard, Link};
use super::outcome::{Ending, Outcome};
use super::protocol::{Input, Order, Report, Seat, Stream};
use super::supervisor::{Patience, Supervisor};
use super::{Bind, Launch, spawn_thread};
use crate::os::process;
use crate::os::signals::{Interrupts, SIGPIPE, SIGTERM, SIGUSR1, SIGUSR2};
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(25);
/// How long ssh may take to end after its agent has.
const CLOSE_WAIT: Duration = Duration::from_secs(2);

enum Event {
    Host(usize, Heard),
    Printed {
        host: usize,
        bytes: usize,
        result: io::Result<()>,
    },
    Input(Vec<u8>),
}

struct Host {
    link: Link,
    machine_id: Option<String>,
    heard_at: Duration,
}

struct Driver<'a> {
    launch: &'a Launch,
    layout: &'a Layout,
    hosts: Vec<Host>,
    /// Links of hosts that are done, kept so that ssh can end by itself.
    closing: Vec<Link>,
    ready_hosts: usize,
    open_hosts: usize,
    supervisor: Supervisor,
    /// Time since the launch, less any for which this process was suspended.
    now: Duration,
    events: Sender<Event>,
    printer: Sender<(usize, Stream, Vec<u8>)>,
    unprinted: usize,
    input_taken: Option<Sender<()>>,
    error: Option<Error>,
}

pub(super) fn run(launch: &Launch, layout: &Layout) -> Result<Outcome> {
    process::raise_descriptor_limit();
    let interrupts = launch.test.is_none().then(Interrupts::catch);
    let (events, inbox) = mpsc::channel();
    let names = layout
        .host_of
        .iter()
        .map(|&host| layout.hosts[host].name.clone());
    let patience = Patience {
        with_late: layout.start_timeout,
        with_frozen: layout.plan.patience,
    };
    let mut driver = Driver {
        launch,
        layout,
        hosts: connect(layout, &events)?,
        closing: Vec::new(),
        ready_hosts: 0,
        open_hosts: layout.hosts.len(),
        supervisor: Supervisor::new(names.collect(), launch.keep_going, patience),
        now: Duration::ZERO,
        printer: start_printer(launch, layout, events.clone())?,
        events,
        unprinted: 0,
        input_taken: None,
        error: None,
    };
    driver.run(&inbox, interrupts);
    driver.finish()
}

fn connect(layout: &Layout, events: &Sender<Event>) -> Result<Vec<Host>> {
    let hosts = layout.hosts.iter().enumerate().map(|(index, host)| {
        let events = events.clone();
        let hear = move |heard| drop(events.send(Event::Host(index, heard)));
        Ok(Host {
            link: match host.is_local {
                true => Link::local(hear)?,
                false => Link::remote(&layout.template, &host.name, hear)?,
            },
            machine_id: None,
            heard_at: Duration::ZERO,
        })
    });
    hosts.collect()
}

/// Printing has a thread of its own, so that a full pipe holds up neither deaths nor Ctrl-C.
fn start_printer(
    launch: &Launch,
    layout: &Layout,
    events: Sender<Event>,
) -> Result<Sender<(usize, Stream, Vec<u8>)>> {
    let transcript = launch.test.as_ref().map(|test| test.transcript.clone());
    let mut printer = Printer::new(launch.tag_output, transcript);
    let host_of = layout.host_of.clone();
    let (sender, outputs) = mpsc::channel::<(usize, Stream, Vec<u8>)>();
    spawn_thread("print", move || {
        for (rank, stream, bytes) in outputs {
            let _ = events.send(Event::Printed {
                result: printer.print(rank, stream, &bytes),
                host: host_of[rank],
                bytes: bytes.len(),
            });
        }
    })
    .map_err(Error::system("start a thread"))?;
    Ok(sender)
}

impl Driver<'_> {
    fn run(&mut self, inbox: &Receiver<Event>, mut interrupts: Option<Interrupts>) {
        let mut clock = Instant::now();
        let mut next_tick = Duration::ZERO;
        while (self.open_hosts > 0 || self.unprinted > 0) && !self.supervisor.has_given_up() {
            let event = inbox.recv_timeout(TICK);
            let before = std::mem::replace(&mut clock, Instant::now());
            self.now += (clock - before).min(TICK * 20);
            match interrupts.as_mut().and_then(Interrupts::take) {
                Some(signal) if !self.has_started() => {
                    return self.supervisor.interrupt(signal, self.now);
                }
                Some(signal @ (SIGUSR1 | SIGUSR2)) => self.supervisor.pass_on(signal),
                Some(signal) => self.supervisor.interrupt(signal, self.now),
                None => {}
            }
            if let Ok(event) = event {
                self.handle(event);
            }
            if self.now >= next_tick {
                next_tick = self.now + TICK;
                self.tick();
            }
            if self.error.is_some() && !self.has_started() {
                return;
            }
            self.send_orders();
        }
    }

    fn has_started(&self) -> bool {
        self.ready_hosts == self.hosts.len()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Host(host, _) if matches!(self.hosts[host].link, Link::Closed) => {}
            Event::Host(host, Ok(report)) => self.hear(host, report),
            Event::Host(host, Err(why)) => self.lose(host, why),
            Event::Input(bytes) => self.link_of(0).send(Order::Input(bytes)),
            Event::Printed {
                host,
                bytes,
                result,
            } => {
                self.unprinted -= 1;
                self.hosts[host].link.send(Order::Printed(bytes));
                match result {
                    Ok(()) => {}
                    Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {
                        self.supervisor.terminate(self.now);
                        self.supervisor.interrupt(SIGPIPE, self.now);
                    }
                    Err(cause) => self.fail(Error::system("write the job's output")(cause)),
                }
            }
        }
    }

    fn hear(&mut self, host: usize, report: Report) {
        self.hosts[host].heard_at = self.now;
        if let Report::Request { rank, .. }
        | Report::Output { rank, .. }
        | Report::Paused { rank, .. }
        | Report::Unreachable { rank, .. }
        | Report::Ended { rank, .. } = report
            && self.layout.host_of.get(rank) != Some(&host)
        {
            return self.lose(host, format!("its agent spoke for rank {rank}"));
        }
        match report {
            Report::Ready { machine_id } => {
                if self.hosts[host].machine_id.replace(machine_id).is_none() {
                    self.ready_hosts += 1;
                    if self.has_started() {
                        self.start();
                    }
                }
            }
            Report::CannotStart { why, in_plan } => {
                let place = &self.layout.hosts[host];
                let why = match place.is_listed {
                    true => format!("on {}: {why}", place.name),
                    false => why,
                };
                self.fail(if in_plan {
                    Error::Setting(why)
                } else {
                    Error::Launch(why)
                });
            }
            Report::Request { rank, line } => self.supervisor.request(rank, &line, self.now),
            Report::Output {
                rank,
                stream,
                bytes,
            } => {
                self.unprinted += usize::from(self.printer.send((rank, stream, bytes)).is_ok());
            }
            Report::InputTaken => drop(self.input_taken.as_ref().map(|taken| taken.send(()))),
            Report::Paused { rank, paused } => self.supervisor.paused(rank, paused, self.now),
            Report::Unreachable { rank, peer } => self.supervisor.unreachable(rank, peer),
            Report::Ended { rank, ending } => self.supervisor.ended(rank, ending, self.now),
            Report::Done => {
                let mut link = self.close(host, "it never started");
                link.hang_up();
                self.closing.push(link);
            }
            Report::Heartbeat => {}
        }
    }

    /// Hosts that turn out to be one machine share its cores between all their ranks.
    fn start(&mut self) {
        let mut on_machine = HashMap::new();
        let mut plans = vec![self.layout.plan.clone(); self.hosts.len()];
        for (rank, &host) in self.layout.host_of.iter().enumerate() {
            let count = on_machine.entry(&self.hosts[host].machine_id).or_insert(0);
            let (plan, program) = (&mut plans[host], self.layout.program_of(rank));
            if plan.programs.last() != Some(program) {
                plan.programs.push(program.clone());
            }
            plan.seats.push(Seat {
                rank,
                program: plan.programs.len() - 1,
                index_on_machine: *count,
            });
            *count += 1;
        }
        for ((host, place), mut plan) in self.hosts.iter().zip(&self.layout.hosts).zip(plans) {
            plan.sharing_cores =
                (self.launch.bind != Bind::None).then(|| on_machine[&host.machine_id]);
            plan.host_name = place.is_listed.then(|| place.name.clone());
            host.link.send(Order::Start(Box::new(plan)));
        }
        if self.layout.plan.input == Input::Forwarded {
            let (input_taken, taken) = mpsc::channel();
            let events = self.events.clone();
            self.input_taken = Some(input_taken);
            let forward = move || {
                console::forward_input(&taken, |bytes| drop(events.send(Event::Input(bytes))))
            };
            if let Err(cause) = spawn_thread("input", forward) {
                self.fail(Error::system("start a thread")(cause));
            }
        }
    }

    fn tick(&mut self) {
        self.supervisor.tick(self.now);
        if self
            .launch
            .test
            .as_ref()
            .is_some_and(|test| self.now >= test.deadline)
        {
            self.supervisor.interrupt(SIGTERM, self.now);
        }
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            let limit = match host.machine_id {
                Some(_) => self.layout.plan.patience,
                None => self.layout.connect_timeout,
            };
            if host.link.is_remote() && self.now - host.heard_at > limit {
                let limit = humantime::format_duration(limit);
                self.lose(index, format!("it did not answer for {limit}"));
            }
        }
    }

    fn send_orders(&mut self) {
        for order in self.supervisor.take_broadcasts() {
            self.hosts
                .iter()
                .for_each(|host| host.link.send(order.clone()));
        }
        for (rank, line) in self.supervisor.take_answers() {
            self.link_of(rank).send(Order::Answer { rank, line });
        }
    }

    fn link_of(&self, rank: usize) -> &Link {
        &self.hosts[self.layout.host_of[rank]].link
    }

    fn lose(&mut self, host: usize, why: String) {
        if !self.has_started() {
            let name = &self.layout.hosts[host].name;
            self.fail(Error::Launch(format!(
                "cannot start an agent on {name}: {why}"
            )));
        }
        drop(self.close(host, &why));
    }

    /// Any of the host's ranks that has not ended yet is lost, for this reason.
    fn close(&mut self, host: usize, why: &str) -> Link {
        for &rank in &self.layout.hosts[host].ranks {
            self.supervisor
                .ended(rank, Ending::Lost(why.into()), self.now);
        }
        self.open_hosts -= 1;
        std::mem::replace(&mut self.hosts[host].link, Link::Closed)
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.supervisor.terminate(self.now);
    }

    fn finish(mut self) -> Result<Outcome> {
        self.hosts.clear();
        let deadline = Instant::now() + CLOSE_WAIT;
        self.closing.iter_mut().for_each(|link| link.wait(deadline));
        self.error.map_or(Ok(self.supervisor.outcome()), Err)
    }
}
