//! A rank that takes its orders from the launcher.

use std::{
    io::{self, Write},
    process,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::Result;
use farside::Builder;
use harness::{lock, status::Status, status_of};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use super::{
    line::Line,
    worker::{Work, Worker},
};
use crate::{flags::Flags, meter::survey, protocol::Follower, row::Layout, schedule::Pairs};

/// If a scheduler signals every process, the launcher must see its own signal before a rank's end.
const SIGNAL_LAG: Duration = Duration::from_millis(300);

fn say(line: &Line) {
    // Without a launcher, the end of standard input ends this rank.
    let _ = writeln!(io::stdout(), "{}", line.text());
}

/// It never finishes the job, which on a broken network takes several peer timeouts: the launcher has
/// the results by then, and takes no notice of how its ranks end.
pub fn serve(flags: &Flags, pairs: Pairs, builder: Builder) -> Result<()> {
    if let Err(error) = try_serve(flags, pairs, builder) {
        say(&Line::Failed(
            format!("{error:#}"),
            status_of(&error) == Status::BadInput,
        ));
    }
    Ok(())
}

fn try_serve(flags: &Flags, pairs: Pairs, builder: Builder) -> Result<()> {
    let (builder, worker) = Worker::listen(builder, flags);
    let job = builder.start()?;
    let layout = Layout::of(&job)?;
    let schedule = flags.schedule(pairs, &layout);
    if job.rank() == 0 {
        let meta = flags.common.describe(&job, flags.settings_for(pairs))?;
        say(&Line::Started(Box::new(meta), layout));
    }
    let meter = worker.prepare(&job, flags)?;
    let peers = schedule.surveyed_by(job.rank());
    let survey = survey(&job, &peers)?;
    exit_on_signals(job.rank())?;

    let follower = Arc::new(Mutex::new(Follower::default()));
    let send = |follower: &mut Follower| {
        (follower.take_packets().into_iter()).for_each(|packet| say(&Line::Packet(packet)));
    };
    let (reader, queue) = (Arc::clone(&follower), worker.queue());
    thread::Builder::new()
        .name("control".into())
        .spawn(move || {
            for line in io::stdin().lines().map_while(Result::ok) {
                let follower = &mut *lock(&reader);
                if let Some(Line::Packet(packet)) = Line::parse(&line)
                    && let Some((ticket, order)) = follower.receive(packet)
                {
                    let _ = queue.send(Work::Order(ticket, order));
                }
                send(follower);
                if follower.may_leave() {
                    break;
                }
            }
            exit(Status::Done);
        })?;
    say(&Line::Surveyed(survey));
    worker.serve(&job, meter, &peers, |ticket, answer| {
        let follower = &mut *lock(&follower);
        follower.complete(ticket, answer);
        send(follower);
    });
    Ok(())
}

fn exit_on_signals(rank: usize) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let listen = move || {
        signals.forever().next();
        if rank == 0 {
            say(&Line::Interrupted);
        }
        thread::sleep(SIGNAL_LAG);
        exit(Status::Failed)
    };
    thread::Builder::new()
        .name("signals".into())
        .spawn(listen)
        .map(drop)
}

fn exit(status: Status) {
    process::exit(status as i32)
}
