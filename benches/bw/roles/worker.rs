//! Carries out a rank's orders, and its partners' requests, on the measuring thread.

use std::{
    collections::BTreeSet,
    env,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use anyhow::Result;
use farside::{Builder, Job, Rpc};
use harness::schema::bw::Fault;

use crate::{
    flags::Flags,
    meter::{Buffers, HandlerCounts, Meter, Part, Reading, survey_again},
    order::{Answer, Order},
    protocol::Ticket,
    row::{Pair, Row},
};

/// From a partner: do this part. `None` from a rank that has left the run.
const JOIN: Rpc<Part, Option<Reading>> = Rpc::new("bw.join");
/// So that no answer holds up a slow link.
const ROWS_IN_ANSWER: usize = 16;

pub enum Work {
    Order(Ticket, Order),
    Join(Part, Sender<Reading>),
    Stop,
}

pub struct Worker {
    counts: Arc<HandlerCounts>,
    sender: Sender<Work>,
    queue: Receiver<Work>,
    kept: Vec<(Pair, Row)>,
}

impl Worker {
    /// Sets the job up for measuring.
    pub fn listen(builder: Builder, flags: &Flags) -> (Builder, Self) {
        let (mut builder, counts) = HandlerCounts::listen(builder);
        let is_given = flags.common.launch.peer_timeout.is_some()
            || env::var_os("FARSIDE_PEER_TIMEOUT").is_some();
        if let Some(timeout) = flags.shortened_timeout().filter(|_| !is_given) {
            builder = builder.peer_timeout(timeout);
        }
        let (sender, queue) = mpsc::channel();
        let for_partners = sender.clone();
        let builder = (builder.allow_offline(true).segment(Buffers::bytes(flags)))
            // A handler blocks until its part is done, so each gets a thread.
            .spawner(|task| drop(thread::spawn(|| pollster::block_on(task))))
            .on_async(JOIN, move |_, part| {
                let (done, reading) = mpsc::channel();
                let _ = for_partners.send(Work::Join(part, done));
                async move { reading.recv().ok() }
            });
        let kept = Vec::new();
        (
            builder,
            Self {
                counts,
                sender,
                queue,
                kept,
            },
        )
    }

    pub fn queue(&self) -> Sender<Work> {
        self.sender.clone()
    }

    /// Every rank calls it before its survey, on the thread that will [`serve`](Self::serve).
    pub fn prepare(&self, job: &Job, flags: &Flags) -> Result<Meter> {
        let meter = Meter::new(job, flags, Arc::clone(&self.counts))?;
        Buffers::install(job, flags)?;
        Ok(meter)
    }

    /// Until [`Work::Stop`]. Between requests it sleeps. `peers` are those that it has surveyed.
    pub fn serve(
        mut self,
        job: &Job,
        mut meter: Meter,
        peers: &BTreeSet<usize>,
        done: impl Fn(Ticket, Answer),
    ) {
        loop {
            match self.queue.recv().unwrap_or(Work::Stop) {
                Work::Order(ticket, order) => {
                    done(ticket, self.carry_out(job, &mut meter, peers, order))
                }
                Work::Join(part, done) => drop(done.send(meter.perform(&part))),
                Work::Stop => return,
            }
        }
    }

    fn carry_out(
        &mut self,
        job: &Job,
        meter: &mut Meter,
        peers: &BTreeSet<usize>,
        order: Order,
    ) -> Answer {
        match order {
            Order::Measure(parts) => Answer::Readings(lead(job, meter, parts)),
            Order::Survey => Answer::Survey(survey_again(job, peers)),
            Order::Keep(rows) => {
                self.kept.extend(rows);
                Answer::Done
            }
            Order::Recall(given) => {
                let rest = self.kept.iter().skip(given);
                Answer::Rows(rest.take(ROWS_IN_ANSWER).cloned().collect())
            }
        }
    }
}

/// The partner is asked by this rank and not by the coordinator, so that neither of the two ever
/// waits for anything but the link between them.
fn lead(job: &Job, meter: &mut Meter, [own, theirs]: [Part; 2]) -> Vec<Reading> {
    let joined = job.call(own.partner, JOIN, &theirs);
    let mut reading = meter.perform(&own);
    let fault = match joined.wait() {
        Ok(Some(theirs)) => return vec![reading, theirs],
        Ok(None) => Fault::Unreachable("it has left the run".into()),
        Err(error) => error.into(),
    };
    reading.fault.get_or_insert(fault);
    vec![reading]
}
