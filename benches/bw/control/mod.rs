//! Who measures when. One rank conducts, by orders to single ranks: a collective would fail with
//! the first cut link or dead rank. If the conductor is lost, the next steward carries on.

mod conductor;
mod office;
mod post;
mod seating;
mod turn;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use harness::{Run, Start, lock};

use self::{
    conductor::Conductor,
    office::{Answer, Office, Order},
    post::{Post, stewards},
};
use crate::{
    flags::Flags,
    meter::{Meter, Store, Tallies},
    output::Sheet,
    row::Layout,
};

/// How often a rank looks whether the launcher has reported its conductor dead.
const GLANCE: Duration = Duration::from_millis(200);

/// A rank's whole run: it measures on this thread, and conducts or watches on another.
pub fn take_part(flags: &Flags, start: &mut Start) -> Result<()> {
    let sheet = Arc::new(Mutex::new(Sheet::new(flags)));
    let (builder, tallies) = Tallies::listen(start.builder());
    let (builder, office, errands) = Office::listen(builder, Arc::clone(&sheet));
    let run = start.join(builder.segment(Store::bytes(flags)), Arc::clone(&sheet))?;
    let job = run.job();

    let (layout, schedule) = (Layout::of(job)?, flags.schedule(job.size()));
    let post = Post::new(job, stewards(&layout));
    if post.stewards.contains(&job.rank()) {
        lock(&sheet).lay_out(layout, &schedule);
    }
    let meter = Meter::new(&run, flags, tallies)?;
    Store::install(job, flags)?;

    let (panicked, has_panicked) = mpsc::channel();
    let (its_run, its_flags, its_office) = (run.clone(), flags.clone(), Arc::clone(&office));
    // It is not joined: at the end it may be waiting for a silent rank.
    thread::Builder::new()
        .name("control".into())
        .spawn(move || {
            let control = || {
                if let Some(post) = await_turn_to_conduct(&its_run, &its_office, post) {
                    Conductor::new(&its_run, &its_flags, &sheet, post).conduct();
                }
            };
            let _ = panicked.send(catch_unwind(AssertUnwindSafe(control)).is_err());
            its_office.close();
        })?;

    meter.greet(schedule.partners(job.rank()).into_iter());
    office.work(job, meter, errands);
    ensure!(
        has_panicked.try_recv() != Ok(true),
        "the conductor panicked"
    );
    Ok(())
}

/// Watches one steward after another, until this rank is next. `None` once the run is over for it.
fn await_turn_to_conduct(run: &Run, office: &Office, mut post: Post) -> Option<Post> {
    let job = run.job();
    let patience = job.info().peer_timeout / 4;
    let (mut watched, mut waited) = (0, Duration::ZERO);
    while office.is_open() {
        watched = watched.max(office.conductor());
        if watched == job.rank() {
            return Some(post);
        }
        if !post.is_dead(watched) && waited.min(office.since_last_order()) < patience {
            thread::sleep(GLANCE);
            waited += GLANCE;
            continue;
        }
        match post.ask(&[(watched, Order::Ping)]).pop()? {
            Ok(Answer::Refused) => break,
            Ok(_) => waited = Duration::ZERO,
            Err(_) => watched = *post.stewards.range(watched + 1..).next()?,
        }
    }
    None
}
