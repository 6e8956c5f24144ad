//! What a job shows of itself: its sockets and its `tracing` events.

use std::collections::HashSet;
use std::fs;

use farside::Job;
use tracing::{Event, Metadata, Subscriber, span};

use crate::calls::DOUBLE;
use crate::support::{Checked, Tally, behaviours, next};

behaviours![
    a_job_on_one_host_has_sockets_on_loopback_only,
    steady_traffic_makes_no_events,
];

fn a_job_on_one_host_has_sockets_on_loopback_only(job: &Job) -> Checked {
    /// 127.0.0.1 and ::1, as the kernel prints them.
    const LOOPBACK: [&str; 2] = ["0100007F:", "00000000000000000000000001000000:"];
    if job.place(0)?.host != job.place(1 % job.size())?.host {
        return Ok(());
    }
    job.call(next(job), DOUBLE, &1).wait()?;
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path()));
    let own: HashSet<_> = targets.map(|it| it.display().to_string()).collect();

    let read = |table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let tables = ["tcp", "tcp6", "udp", "udp6"].map(read).concat();
    let mut sockets = 0;
    for line in tables.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        if own.contains(&format!("socket:[{}]", fields[9])) {
            let is_loopback = LOOPBACK.iter().any(|it| fields[1].starts_with(it));
            assert!(is_loopback, "{line}");
            sockets += 1;
        }
    }
    assert_eq!(sockets > 0, job.info().provider.is_some());
    Ok(())
}

static EVENTS: Tally = Tally::new();

struct Counter;

impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("farside")
    }
    fn event(&self, _: &Event<'_>) {
        EVENTS.add(1);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        EVENTS.add(1);
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn steady_traffic_makes_no_events(job: &Job) -> Checked {
    tracing::subscriber::set_global_default(Counter).unwrap();
    let words = job.alloc::<u64>(4096).wait()?;
    assert!(EVENTS.get() > 0, "an allocation is worth an event");
    let traffic = |rounds| -> Checked<u64> {
        let remote = words.at(next(job));
        for _ in 0..rounds {
            job.call(next(job), DOUBLE, &1).wait()?;
            remote.put(1, &[1; 4000]).wait()?;
            remote.get_one(1).wait()?;
            remote.atomic(0).fetch_add(1).wait()?;
        }
        job.quiesce().wait()?;
        Ok(EVENTS.get())
    };
    // The first round may still make first contacts.
    assert_eq!(traffic(1)?, traffic(20)?);
    Ok(words.release().wait()?)
}
