//! The control requests, and how a rank handles each.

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
    output::Measurements,
    row::{Pair, Row},
};

const REQUEST: Rpc<Request, CallResult> = Rpc::new("bw.request");
const LEFT: &str = "it has left the run";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Respond, if you are still taking part.
    Ping,
    /// Pass this on to a rank that the sender cannot reach.
    Forward(usize, Box<Request>),
    /// Keep a copy of these rows.
    Record(Vec<(Pair, Row)>),
    /// Follow this coordinator, once earlier requests are done. Gives the rank's cores.
    Register(usize),
    /// From this coordinator: do the first part, and have your partner do the second.
    Measure(usize, [Part; 2]),
    /// From a partner: do this part. It is answered on acceptance.
    Join(Part),
    /// From that partner: give the part's reading.
    Collect,
    /// This coordinator ends the run.
    Shutdown(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Done,
    Cores(Vec<usize>),
    Readings(Vec<Reading>),
    /// The rank has left the run, or follows a later coordinator.
    Refused,
}

/// A response, or why a rank could not be reached.
pub type CallResult = Result<Response, String>;

pub fn send(job: &Job, rank: usize, request: &Request) -> Op<CallResult> {
    job.call(rank, REQUEST, request)
}

pub fn outcome(sent: Op<CallResult>) -> CallResult {
    sent.wait().map_err(cause)?
}

type QueuedRequest = (Request, Sender<Response>);

pub struct RequestHandler {
    measurements: Arc<Mutex<Measurements>>,
    /// The queue to the measuring thread, until this rank leaves the run.
    queued: Mutex<Option<Sender<QueuedRequest>>>,
    coordinator: AtomicUsize,
    last_request: Mutex<Instant>,
}

impl RequestHandler {
    /// Each request gets a thread, so that one can be passed on while another is being measured.
    pub fn listen(
        builder: Builder,
        measurements: Arc<Mutex<Measurements>>,
    ) -> (Builder, Arc<Self>, Receiver<QueuedRequest>) {
        let (sender, queued) = mpsc::channel();
        let handler = Arc::new(Self {
            measurements,
            queued: Mutex::new(Some(sender)),
            coordinator: AtomicUsize::new(0),
            last_request: Mutex::new(Instant::now()),
        });
        let for_requests = Arc::clone(&handler);
        let builder = builder
            .spawner(|task| drop(thread::spawn(|| pollster::block_on(task))))
            .on_async(REQUEST, move |context, request| {
                let handler = Arc::clone(&for_requests);
                async move { handler.receive(context.job(), request) }
            });
        (builder, handler, queued)
    }

    fn receive(&self, job: &Job, request: Request) -> CallResult {
        Ok(match request {
            Request::Forward(rank, request) => return outcome(send(job, rank, &request)),
            _ if !self.is_open() => Response::Refused,
            Request::Ping => Response::Done,
            Request::Record(rows) => {
                lock(&self.measurements).evidence.rows.extend(rows);
                Response::Done
            }
            Request::Shutdown(coordinator) if coordinator < self.coordinator() => Response::Refused,
            Request::Shutdown(_) => {
                self.close();
                Response::Done
            }
            Request::Join(_) => self
                .queue(request)
                .map_or(Response::Refused, |_| Response::Done),
            Request::Register(_) | Request::Measure(..) | Request::Collect => {
                let response = self
                    .queue(request)
                    .and_then(|response| response.recv().ok());
                response.unwrap_or(Response::Refused)
            }
        })
    }

    fn queue(&self, request: Request) -> Option<Receiver<Response>> {
        let (sender, response) = mpsc::channel();
        lock(&self.queued).as_ref()?.send((request, sender)).ok()?;
        Some(response)
    }

    /// Serves queued requests on the calling thread until [`Self::close`]. Between them it sleeps.
    pub fn serve(&self, job: &Job, mut meter: Meter, queued: Receiver<QueuedRequest>) {
        let (own_cores, mut joined) = (launch::cores(), Reading::default());
        for (request, respond_to) in queued {
            let response = match request {
                Request::Register(coordinator) if coordinator >= self.coordinator() => {
                    self.coordinator.store(coordinator, Relaxed);
                    Response::Cores(own_cores.clone())
                }
                Request::Measure(coordinator, parts) if coordinator == self.coordinator() => {
                    *lock(&self.last_request) = Instant::now();
                    let failed = |cause| {
                        vec![Reading {
                            fault: Some(Fault::Unreachable(cause)),
                            ..Reading::default()
                        }]
                    };
                    Response::Readings(lead(job, &mut meter, parts).unwrap_or_else(failed))
                }
                Request::Join(part) => {
                    joined = meter.perform(&part);
                    Response::Done
                }
                Request::Collect => Response::Readings(vec![std::mem::take(&mut joined)]),
                _ => Response::Refused,
            };
            // Nobody waits for the response to `Join`.
            let _ = respond_to.send(response);
        }
    }

    /// Ends [`Self::serve`], after the requests that have been accepted.
    pub fn close(&self) {
        lock(&self.queued).take();
    }

    pub fn is_open(&self) -> bool {
        lock(&self.queued).is_some()
    }

    pub fn coordinator(&self) -> usize {
        self.coordinator.load(Relaxed)
    }

    pub fn since_last_request(&self) -> Duration {
        lock(&self.last_request).elapsed()
    }
}

/// The partner is asked by this rank and not by the coordinator, so that neither of the two ever
/// waits for anything but the link between them.
fn lead(job: &Job, meter: &mut Meter, [own, theirs]: [Part; 2]) -> Result<Vec<Reading>, String> {
    let Response::Done = outcome(send(job, own.partner, &Request::Join(theirs)))? else {
        return Err(LEFT.into());
    };
    let collected = send(job, own.partner, &Request::Collect);
    let reading = meter.perform(&own);
    match outcome(collected)? {
        Response::Readings(theirs) => Ok([vec![reading], theirs].concat()),
        _ => Err(LEFT.into()),
    }
}

/// Why a rank is out of the run, if this outcome shows that it is.
pub fn refusal(outcome: &CallResult) -> Option<String> {
    match outcome {
        Ok(Response::Refused) => Some(LEFT.into()),
        Ok(_) => None,
        Err(cause) => Some(cause.clone()),
    }
}
