//! `fabric-pingpong`: the distribution of round trips between two ranks.

mod flags;
mod responder;
mod results;
mod sender;

use std::{
    process::ExitCode,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use farside::Rpc;
use harness::{
    Command, CommonFlags, Run, Start, lock,
    output::{check_writable, prepare_dir},
    schema::pingpong::SizeRow,
    thresholds::{Figure, Thresholds},
};
use serde_json::{Value, json};

use crate::{
    flags::{Flags, Operation},
    responder::{RESPONDER, Responder},
    results::{Measurements, RAW_FILES, Samples},
    sender::{Inbox, Sender},
};

/// A copy of each row for the responder, which writes the results if the sender dies.
const RECORD: Rpc<SizeRow, ()> = Rpc::new("pingpong.record");

fn main() -> ExitCode {
    harness::main::<Flags>()
}

impl Command for Flags {
    const NAME: &'static str = "fabric-pingpong";

    fn common(&self) -> &CommonFlags {
        &self.common
    }

    fn thresholds(&self) -> Option<&Thresholds> {
        Some(&self.thresholds)
    }

    fn figures(row: &Value) -> Vec<Figure> {
        results::figures(row).unwrap_or_default()
    }

    fn check(&self, ranks: usize) -> Result<()> {
        ensure!(ranks >= 2, "a ping-pong needs 2 ranks, not {ranks}");
        let sizes = self.sizes();
        ensure!(
            !sizes.is_empty(),
            "an atomic has 4 or 8 bytes, and --sizes has neither"
        );
        ensure!(
            self.op == Operation::Am || !sizes.contains(&0),
            "a {} of 0 bytes makes no round trip",
            self.op
        );
        Ok(())
    }

    fn check_outputs(&self) -> Result<()> {
        let Some(dir) = &self.raw else { return Ok(()) };
        prepare_dir(dir)?;
        (RAW_FILES.iter()).try_for_each(|name| check_writable(&dir.join(name)))
    }

    fn settings(&self, _ranks: usize) -> Value {
        json!({
            "op": self.op,
            "api": self.api,
            "sizes": self.sizes(),
            "iters": self.iters,
            "warmup": self.warmup,
            "jitter_us": self.jitter.map(results::microseconds),
            "verify": self.verify,
        })
    }

    fn measure(&self, start: &mut Start) -> Result<()> {
        let measurements = Arc::new(Mutex::new(Measurements::new(self.raw.clone())));
        let (inbox, for_record) = (Arc::new(Inbox::default()), Arc::clone(&measurements));
        let builder = inbox
            .listen(Responder::listen(start.builder()), self)
            .on(RECORD, move |_, row| lock(&for_record).add(row));
        let run = start.join(builder, Arc::clone(&measurements))?;
        run.bind_thread(0)?;

        let job = run.job();
        let largest = self.sizes().into_iter().max().unwrap_or(0);
        let data = job.alloc::<u8>(largest.max(1)).wait()?;
        let sender = Sender::new(job, self, inbox, data.clone())?;
        if job.rank() == RESPONDER {
            job.set_state(Responder::new(self, data))?;
        }
        job.barrier().wait()?;
        if job.rank() == 0 {
            measure_sizes(self, &run, sender, &measurements)?;
        }
        // The responder's handlers run while it waits here.
        Ok(job.barrier().wait()?)
    }
}

fn measure_sizes(
    flags: &Flags,
    run: &Run,
    mut sender: Sender,
    measurements: &Mutex<Measurements>,
) -> Result<()> {
    let (console, sizes) = (run.console(), flags.sizes());
    console.start_progress(sizes.len() as u64, "sizes");
    for size in sizes {
        let mut samples = Samples::with_capacity(flags.iters as usize);
        let mut warm_up_left = flags.warmup;
        sender.exchange(size, |sample| {
            match warm_up_left.checked_sub(1) {
                Some(left) => warm_up_left = left,
                None => samples.push(sample),
            }
            samples.len() < flags.iters as usize && !run.out_of_time()
        })?;
        let Some(row) = samples.summarise(flags.op, size) else {
            break;
        };
        lock(measurements).add_measured(row.clone(), samples, console);
        run.job().call(RESPONDER, RECORD, &row).wait()?;
        console.advance(1);
    }
    Ok(())
}
