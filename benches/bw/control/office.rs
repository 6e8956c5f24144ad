//! The orders that ranks give each other, and what a rank does on receiving one.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use farside::{Builder, Job, Op, Rpc, launch};
use harness::{lock, schema::bw::Fault, status::cause};
use serde::{Deserialize, Serialize};

use crate::{
    meter::{Meter, Part, Reading},
    output::Sheet,
    row::{Pair, Row},
};

const ORDER: Rpc<Order, Outcome> = Rpc::new("bw.order");
const LEFT: &str = "it has left the run";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Answer, if you are still taking part.
    Ping,
    /// Pass this on to a rank that the sender cannot reach.
    Forward(usize, Box<Order>),
    /// Keep a copy of these rows.
    Record(Vec<(Pair, Row)>),
    /// Take orders from this conductor, once earlier ones are carried out. Gives the rank's cores.
    Enrol(usize),
    /// From this conductor: do the first part, and have your partner do the second.
    Measure(usize, [Part; 2]),
    /// From a partner: do this part. It is answered on acceptance.
    Join(Part),
    /// From that partner: give the part's reading.
    Collect,
    /// This conductor ends the run.
    Dismiss(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Cores(Vec<usize>),
    Readings(Vec<Reading>),
    /// The rank has left the run, or follows a later conductor.
    Refused,
}

/// An answer, or why a rank could not be reached.
pub type Outcome = Result<Answer, String>;

pub fn send(job: &Job, rank: usize, order: &Order) -> Op<Outcome> {
    job.call(rank, ORDER, order)
}

pub fn outcome(sent: Op<Outcome>) -> Outcome {
    sent.wait().map_err(cause)?
}

type Errand = (Order, Sender<Answer>);

pub struct Office {
    sheet: Arc<Mutex<Sheet>>,
    /// The way to the measuring thread, until this rank leaves the run.
    errands: Mutex<Option<Sender<Errand>>>,
    conductor: AtomicUsize,
    last_order: Mutex<Instant>,
}

impl Office {
    /// Each order gets a thread, so that one can be passed on while another is being measured.
    pub fn listen(
        builder: Builder,
        sheet: Arc<Mutex<Sheet>>,
    ) -> (Builder, Arc<Self>, Receiver<Errand>) {
        let (sender, errands) = mpsc::channel();
        let office = Arc::new(Self {
            sheet,
            errands: Mutex::new(Some(sender)),
            conductor: AtomicUsize::new(0),
            last_order: Mutex::new(Instant::now()),
        });
        let for_orders = Arc::clone(&office);
        let builder = builder
            .spawner(|handler| drop(thread::spawn(|| pollster::block_on(handler))))
            .on_async(ORDER, move |context, order| {
                let office = Arc::clone(&for_orders);
                async move { office.receive(context.job(), order) }
            });
        (builder, office, errands)
    }

    fn receive(&self, job: &Job, order: Order) -> Outcome {
        Ok(match order {
            Order::Forward(rank, order) => return outcome(send(job, rank, &order)),
            _ if !self.is_open() => Answer::Refused,
            Order::Ping => Answer::Done,
            Order::Record(rows) => {
                lock(&self.sheet).evidence.rows.extend(rows);
                Answer::Done
            }
            Order::Dismiss(conductor) if conductor < self.conductor() => Answer::Refused,
            Order::Dismiss(_) => {
                self.close();
                Answer::Done
            }
            Order::Join(_) => self.queue(order).map_or(Answer::Refused, |_| Answer::Done),
            Order::Enrol(_) | Order::Measure(..) | Order::Collect => {
                let answer = self.queue(order).and_then(|answer| answer.recv().ok());
                answer.unwrap_or(Answer::Refused)
            }
        })
    }

    fn queue(&self, order: Order) -> Option<Receiver<Answer>> {
        let (sender, answer) = mpsc::channel();
        lock(&self.errands).as_ref()?.send((order, sender)).ok()?;
        Some(answer)
    }

    /// Carries out orders on the calling thread until the office closes. Between them it sleeps.
    pub fn work(&self, job: &Job, mut meter: Meter, errands: Receiver<Errand>) {
        let (own_cores, mut joined) = (launch::cores(), Reading::default());
        for (order, answer_to) in errands {
            let answer = match order {
                Order::Enrol(conductor) if conductor >= self.conductor() => {
                    self.conductor.store(conductor, Relaxed);
                    Answer::Cores(own_cores.clone())
                }
                Order::Measure(conductor, parts) if conductor == self.conductor() => {
                    *lock(&self.last_order) = Instant::now();
                    let failed = |cause| {
                        vec![Reading {
                            fault: Some(Fault::Unreachable(cause)),
                            ..Reading::default()
                        }]
                    };
                    Answer::Readings(lead(job, &mut meter, parts).unwrap_or_else(failed))
                }
                Order::Join(part) => {
                    joined = meter.perform(&part);
                    Answer::Done
                }
                Order::Collect => Answer::Readings(vec![std::mem::take(&mut joined)]),
                _ => Answer::Refused,
            };
            // Nobody waits for the answer to `Join`.
            let _ = answer_to.send(answer);
        }
    }

    /// Ends [`Self::work`], after the orders that have been accepted.
    pub fn close(&self) {
        lock(&self.errands).take();
    }

    pub fn is_open(&self) -> bool {
        lock(&self.errands).is_some()
    }

    pub fn conductor(&self) -> usize {
        self.conductor.load(Relaxed)
    }

    pub fn since_last_order(&self) -> Duration {
        lock(&self.last_order).elapsed()
    }
}

/// The partner is asked by this rank and not by the conductor, so that neither of the two ever
/// waits for anything but the link between them.
fn lead(job: &Job, meter: &mut Meter, [own, theirs]: [Part; 2]) -> Result<Vec<Reading>, String> {
    let Answer::Done = outcome(send(job, own.partner, &Order::Join(theirs)))? else {
        return Err(LEFT.into());
    };
    let collected = send(job, own.partner, &Order::Collect);
    let reading = meter.perform(&own);
    match outcome(collected)? {
        Answer::Readings(theirs) => Ok([vec![reading], theirs].concat()),
        _ => Err(LEFT.into()),
    }
}

/// Why a rank is out of the run, if this outcome shows that it is.
pub fn refusal(outcome: &Outcome) -> Option<String> {
    match outcome {
        Ok(Answer::Refused) => Some(LEFT.into()),
        Ok(_) => None,
        Err(cause) => Some(cause.clone()),
    }
}
