//! A rank under another launcher. The surveys go through that launcher, and show which part of the
//! network holds together; its ranks then elect a coordinator, and take orders over the network.

use std::{
    collections::{BTreeSet, VecDeque},
    process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use farside::{Error, Job, Op, Rpc};
use harness::{
    Command, ResultWriter, Start,
    status::{Status, cause, complain},
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{
    link::{Clock, LOOK_PERIOD, Link},
    worker::{Work, Worker},
};
use crate::{
    control::{Coordinator, Halt},
    flags::Flags,
    meter::survey,
    order::Answer,
    output::{FileVersions, Measurements},
    protocol::{Leader, Member, Packet, Role, Ticket},
    row::Layout,
    schedule::Schedule,
    survey::{Survey, Surveys},
};

const PACKET: Rpc<Packet, ()> = Rpc::new("bw.packet");
/// After a signal to all, the leader must see its own before the others end.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

enum Input {
    Packet(Packet),
    Done(Ticket, Answer),
}

struct NetworkLink {
    job: Job,
    member: Member,
    /// Held and then cancelled, so that no error is printed: the protocol makes up for what is lost.
    sent: VecDeque<(Instant, Op<()>)>,
    peer_timeout: Duration,
    inputs: Receiver<Input>,
    work: Sender<Work>,
    clock: Clock,
    next_look: Instant,
    is_interrupted: Arc<AtomicBool>,
}

impl NetworkLink {
    fn send(&mut self) {
        let now = Instant::now();
        let expired = self.sent.partition_point(|(expiry, _)| *expiry < now);
        self.sent.drain(..expired).for_each(|(_, op)| op.cancel());
        for packet in self.member.take_packets() {
            let op = self.job.send(packet.next_hop(), PACKET, &packet);
            self.sent.push_back((now + self.peer_timeout, op));
        }
        self.job.flush();
        for (ticket, order) in self.member.take_orders() {
            let _ = self.work.send(Work::Order(ticket, order));
        }
    }

    /// Only `fabric-run` tells of deaths.
    fn note_deaths(&mut self) {
        for rank in 0..self.job.size() {
            if let Some(error @ Error::Lost { .. }) = self.job.failure(rank) {
                self.member.note_death(rank, cause(error));
            }
        }
    }
}

impl Link for NetworkLink {
    const IS_RANK: bool = true;

    fn leader(&mut self) -> Result<&mut Leader, Halt> {
        self.member.leader().ok_or(Halt::Deposed)
    }

    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn exchange(&mut self) -> Result<(), Halt> {
        let role = self.member.role();
        if self.clock.take_tick() {
            self.member.tick();
        }
        if Instant::now() >= self.next_look {
            self.next_look = Instant::now() + 4 * LOOK_PERIOD;
            self.note_deaths();
        }
        self.send();
        let wait = if self.member.role() == role {
            LOOK_PERIOD
        } else {
            Duration::ZERO
        };
        match self.inputs.recv_timeout(wait) {
            Ok(Input::Packet(packet)) => self.member.receive(packet),
            Ok(Input::Done(ticket, answer)) => self.member.complete(ticket, answer),
            Err(_) => {}
        }
        self.send();
        match self.is_interrupted.load(Relaxed) {
            true => Err(Halt::Interrupted),
            false => Ok(()),
        }
    }
}

/// What a rank needs in order to coordinate, if its turn comes.
struct Standby {
    flags: Flags,
    schedule: Schedule,
    writer: ResultWriter,
    files_at_start: FileVersions,
    /// Most ranks never coordinate, so the rows are laid out only when one does.
    begin: Box<dyn Fn() -> Measurements + Send>,
}

impl Standby {
    /// Follows or leads until the run is over for this rank.
    fn run(&self, link: &mut NetworkLink) -> Status {
        let mut measurements = None;
        loop {
            match link.member.role() {
                Role::Leader => {
                    let measurements = measurements.get_or_insert_with(&self.begin);
                    if let Some(status) = self.lead(link, measurements) {
                        return status;
                    }
                }
                Role::Dismissed => return Status::Done,
                Role::CutOff => return self.give_up(&link.job, measurements),
                _ if link.exchange().is_ok() => {}
                _ => {
                    thread::sleep(SIGNAL_LAG);
                    process::exit(Status::Failed as i32);
                }
            }
        }
    }

    /// `None` if another rank may have taken over.
    fn lead(&self, link: &mut NetworkLink, measurements: &mut Measurements) -> Option<Status> {
        let (plan, console) = ((&self.flags, &self.schedule), self.writer.console());
        let mut halt = Coordinator::new(plan, &mut measurements.evidence, link, console)
            .coordinate()
            .err();
        link.member.commit();
        while link.member.role() == Role::Committing && halt != Some(Halt::Interrupted) {
            halt = link.exchange().err().or(halt);
        }
        link.send();
        if halt == Some(Halt::Interrupted) {
            process::exit(measurements.write(&self.writer, halt) as i32);
        }
        let status = (link.member.role() == Role::Reporter)
            .then(|| measurements.write(&self.writer, halt))?;
        link.leader().ok()?.dismiss();
        link.send();
        Some(status)
    }

    /// If other ranks have a quorum they report, and their files stand, whether written before these or
    /// after. A status other than 0 would make `mpirun` end them, so only a rank that has coordinated
    /// has one.
    fn give_up(&self, job: &Job, measurements: Option<Measurements>) -> Status {
        let Some(mut measurements) = measurements else {
            return Status::Done;
        };
        let this = measurements.evidence.layout.describe(job.rank());
        let why = "has lost touch with most other ranks, and stops coordinating";
        complain(Flags::NAME, format!("{this} {why}"));
        let is_reported = FileVersions::now(&self.flags) != self.files_at_start;
        if !is_reported && !self.flags.common.outputs.take_stdout() {
            let silent = self.flags.writer(job.size(), || false);
            measurements.write(&silent, Some(Halt::Deposed));
        }
        Status::Missed
    }
}

fn gather_surveys(job: &Job, peers: &BTreeSet<usize>) -> Result<Surveys> {
    let own = survey(job, peers)?;
    let all = job.launcher_all_gather(&serde_json::to_vec(&own)?)?;
    let all = all.iter().map(|bytes| serde_json::from_slice(bytes));
    Ok(Surveys(all.collect::<Result<_, _>>()?))
}

pub fn take_part(flags: &Flags, start: &mut Start) -> Result<()> {
    let limit = (flags.common.time_limit).and_then(|it| Instant::now().checked_add(it));
    let (builder, worker) = Worker::listen(start.builder(), flags);
    let (sender, inputs) = mpsc::channel();
    let for_packets = sender.clone();
    let builder = builder.on(PACKET, move |_, it| {
        drop(for_packets.send(Input::Packet(it)))
    });
    let job = start.join_without_writer(builder)?;
    let (layout, pairs) = (Layout::of(&job)?, flags.pairs(job.size()));
    let (schedule, groups) = (flags.schedule(pairs, &layout), flags.groups()?.clone());
    let meta = flags.common.describe(&job, flags.settings_for(pairs))?;

    let meter = worker.prepare(&job, flags)?;
    let peers = schedule.surveyed_by(job.rank());
    // A death ends the launcher's gathers. Cut links then show as their pairs are measured.
    let surveys = gather_surveys(&job, &peers)
        .unwrap_or_else(|_| Surveys(vec![Survey::default(); job.size()]));
    let (electorate, first_leader) = surveys.electorate(&schedule);
    let peer_timeout = job.info().peer_timeout;

    if electorate.contains(&job.rank()) {
        let (its_flags, its_schedule) = (flags.clone(), schedule.clone());
        let begin = move || {
            let known = (&its_schedule, layout.clone(), surveys.clone());
            Measurements::new(&its_flags, meta.clone(), known, &groups)
        };
        let writer = flags.writer(job.size(), || true);
        if job.rank() == first_leader {
            writer.console().say(begin().opening());
        }
        let (flags, begin) = (flags.clone(), Box::new(begin));
        let standby = Standby {
            files_at_start: FileVersions::now(&flags),
            flags,
            schedule,
            writer,
            begin,
        };
        let mut link = NetworkLink {
            job: job.clone(),
            member: Member::new(job.rank(), &electorate, first_leader),
            sent: VecDeque::new(),
            peer_timeout,
            inputs,
            work: worker.queue(),
            clock: Clock::new(peer_timeout, limit),
            next_look: Instant::now(),
            is_interrupted: Arc::default(),
        };
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&link.is_interrupted))?;
        }
        let control = thread::Builder::new().name("control".into());
        control.spawn(move || {
            let run = std::panic::AssertUnwindSafe(|| standby.run(&mut link));
            let status = std::panic::catch_unwind(run).unwrap_or(Status::Failed);
            let _ = link.work.send(Work::Stop);
            // The measuring thread may be waiting for a rank that is gone.
            leave(&link.job);
            process::exit(status as i32)
        })?;
        worker.serve(&job, meter, &peers, |ticket, answer| {
            drop(sender.send(Input::Done(ticket, answer)))
        });
        loop {
            thread::park();
        }
    }
    leave(&job);
    Ok(())
}

/// It fails on a broken network, which the report tells of. The launcher is told all the same.
fn leave(job: &Job) {
    drop(job.finish().wait());
}
