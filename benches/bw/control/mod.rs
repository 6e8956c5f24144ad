//! Who measures when. One rank coordinates, by point-to-point requests: a collective would fail
//! with the first cut link or dead rank. If the coordinator is lost, the next replica takes over.

mod binding;
mod coordinator;
mod handler;
mod relay;
mod steps;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use harness::{Run, Start, lock};

use self::{
    coordinator::Coordinator,
    handler::{Request, RequestHandler, Response},
    relay::{Relay, replicas},
};
use crate::{
    flags::Flags,
    meter::{Buffers, HandlerCounts, Meter},
    output::Measurements,
    row::Layout,
};

/// How often a rank checks whether the launcher has reported its coordinator dead.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A rank's whole run: it measures on this thread, and coordinates or monitors on another.
pub fn take_part(flags: &Flags, start: &mut Start) -> Result<()> {
    let measurements = Arc::new(Mutex::new(Measurements::new(flags)));
    let (builder, counts) = HandlerCounts::listen(start.builder());
    let (builder, handler, queued) = RequestHandler::listen(builder, Arc::clone(&measurements));
    let run = start.join(
        builder.segment(Buffers::bytes(flags)),
        Arc::clone(&measurements),
    )?;
    let job = run.job();

    let (layout, schedule) = (Layout::of(job)?, flags.schedule(job.size()));
    let relay = Relay::new(job, replicas(&layout));
    if relay.replicas.contains(&job.rank()) {
        lock(&measurements).lay_out(layout, &schedule);
    }
    let meter = Meter::new(&run, flags, counts)?;
    Buffers::install(job, flags)?;

    let (panicked, has_panicked) = mpsc::channel();
    let (its_run, its_flags, its_handler) = (run.clone(), flags.clone(), Arc::clone(&handler));
    // It is not joined: at the end it may be waiting for a silent rank.
    thread::Builder::new()
        .name("control".into())
        .spawn(move || {
            let control = || {
                if let Some(relay) = await_failover(&its_run, &its_handler, relay) {
                    Coordinator::new(&its_run, &its_flags, &measurements, relay).coordinate();
                }
            };
            let _ = panicked.send(catch_unwind(AssertUnwindSafe(control)).is_err());
            its_handler.close();
        })?;

    meter.connect(schedule.partners(job.rank()).into_iter());
    handler.serve(job, meter, queued);
    ensure!(
        has_panicked.try_recv() != Ok(true),
        "the coordinator panicked"
    );
    Ok(())
}

/// Monitors each coordinator until this rank is next. `None` once the run is over for it.
fn await_failover(run: &Run, handler: &RequestHandler, mut relay: Relay) -> Option<Relay> {
    let job = run.job();
    let ping_after = job.info().peer_timeout / 4;
    let (mut watched, mut waited) = (0, Duration::ZERO);
    while handler.is_open() {
        watched = watched.max(handler.coordinator());
        if watched == job.rank() {
            return Some(relay);
        }
        if !relay.is_dead(watched) && waited.min(handler.since_last_request()) < ping_after {
            thread::sleep(CHECK_INTERVAL);
            waited += CHECK_INTERVAL;
            continue;
        }
        match relay.ask(&[(watched, Request::Ping)]).pop()? {
            Ok(Response::Refused) => break,
            Ok(_) => waited = Duration::ZERO,
            Err(_) => watched = *relay.replicas.range(watched + 1..).next()?,
        }
    }
    None
}
