//! The agent runs the ranks of another host. It is the launcher's own binary, and speaks over
//! standard input and output, so no port is open and nothing shows in `ps`.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::host::{self, HostEvent};
use super::protocol::{self, GREETING, HEARTBEAT_PERIOD, HostOrder, HostReport, VERSION};
use super::spawn_thread;

pub(super) const AGENT_FLAG: &str = "--farside-agent";
/// How long the last reports may take to leave, on a connection that may be dead.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves a launcher on another host and then exits, if this process was started for that.
///
/// A program that launches across hosts calls this first in `main`, because the launcher starts
/// its own executable on each of them.
pub fn serve_if_agent() {
    if !std::env::args_os().skip(1).eq([AGENT_FLAG]) {
        return;
    }
    if let Err(cause) = serve() {
        let _ = writeln!(io::stderr(), "the agent cannot start: {cause}");
        std::process::exit(1);
    }
    std::process::exit(0);
}

fn serve() -> io::Result<()> {
    let (events, inbox) = mpsc::channel();
    let (reports, outbox) = mpsc::channel();
    let (heartbeats, watched) = mpsc::channel();
    let (all_sent, flushed) = mpsc::channel::<()>();
    write!(io::stdout(), "\n{GREETING}{VERSION}\n")?;

    spawn_thread("reports", move || {
        let _all_sent = all_sent;
        loop {
            let next = outbox.recv_timeout(HEARTBEAT_PERIOD);
            let report = next.unwrap_or(HostReport::Heartbeat);
            let sent = protocol::write_frame(&mut io::stdout().lock(), &report);
            if sent.is_err() || matches!(report, HostReport::Done) {
                return;
            }
        }
    })?;
    let orders = events.clone();
    spawn_thread("orders", move || {
        while let Ok(order) = protocol::read_frame(&mut io::stdin().lock()) {
            let _ = heartbeats.send(match &order {
                HostOrder::Start(plan) => Some(plan.peer_timeout),
                _ => None,
            });
            let _ = orders.send(HostEvent::Order(order));
        }
    })?;
    let abandon = events.clone();
    spawn_thread("watchdog", move || {
        // Until the plan arrives there is nothing to clean up, and no limit is known.
        let mut peer_timeout = Duration::MAX;
        let mut silence = Duration::ZERO;
        // Counted in periods, so that time spent suspended is not held against the launcher.
        while silence < peer_timeout.saturating_mul(2) {
            match watched.recv_timeout(HEARTBEAT_PERIOD) {
                Ok(Some(limit)) => (silence, peer_timeout) = (Duration::ZERO, limit),
                Ok(None) => silence = Duration::ZERO,
                Err(RecvTimeoutError::Timeout) => silence += HEARTBEAT_PERIOD,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let _ = abandon.send(HostEvent::Abandoned);
    })?;

    let report = Arc::new(move |report| drop(reports.send(report)));
    host::serve(&inbox, events, report);
    let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    Ok(())
}
