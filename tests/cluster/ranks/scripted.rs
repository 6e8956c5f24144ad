//! Two ranks. Rank 0 carries out one command for each line of its input, and answers with a line of
//! JSON, so that a test can stop a rank or read a counter in between. Rank 1 only waits.

use std::sync::Mutex;
use std::{io, process};

use anyhow::{Result, bail, ensure};
use farside::{Group, Job, Rpc, Segment};
use serde_json::{Value, json};

const LEN: usize = 1 << 20;
const NUMBERED: Rpc<u32, ()> = Rpc::new("numbered");
/// How many numbered puts and messages are started together.
const WINDOW: u32 = 8;

static HANDLED: Mutex<Vec<u32>> = Mutex::new(Vec::new());

struct Driver {
    job: Job,
    bytes: Segment<u8>,
    marks: Segment<u8>,
    source: Vec<u8>,
}

fn main() -> Result<()> {
    let job = Job::builder()
        .on(NUMBERED, |_, number| HANDLED.lock().unwrap().push(number))
        .start()?;
    let driver = Driver {
        bytes: job.alloc(LEN).wait()?,
        marks: job.alloc(LEN).wait()?,
        source: (0..2 * LEN).map(|at| (at % 251) as u8).collect(),
        job: job.clone(),
    };
    let pids = job.world().all_gather(&[process::id()]).wait()?;
    if job.rank() == 0 {
        println!(
            "{}",
            json!({ "pids": pids, "info": format!("{:?}", job.info()) })
        );
        for line in io::stdin().lines() {
            let line = line?;
            println!("{}", driver.obey(&line.split(' ').collect::<Vec<_>>())?);
        }
    }
    let finished = job.quiesce().wait();
    if job.rank() == 1 {
        let mut marks = vec![0; LEN];
        driver.marks.read(0, &mut marks)?;
        let landed: Vec<_> = (0..LEN).filter(|&at| marks[at] == 1).collect();
        let handled = HANDLED.lock().unwrap().clone();
        println!("{}", json!({ "landed": landed, "handled": handled }));
    }
    Ok(finished.and_then(|()| job.finish().wait())?)
}

impl Driver {
    fn obey(&self, words: &[&str]) -> Result<Value> {
        match *words {
            ["put", len] => (self.bytes.at(1).put(0, &self.source[..len.parse()?])).wait()?,
            ["transfers", count, most] => self.transfers(count.parse()?, most.parse()?)?,
            ["numbered", seconds] => return Ok(self.numbered(seconds.parse()?)),
            _ => bail!("no such command: {words:?}"),
        }
        Ok(json!({}))
    }

    /// Puts and gets in every form, of each power of two from 8 bytes to `most`, with checked data.
    fn transfers(&self, count: usize, most: usize) -> Result<()> {
        let lens = (3..=most.ilog2()).flat_map(|power| (0..3).map(move |form| (1 << power, form)));
        for (round, (len, form)) in lens.cycle().take(count / 2).enumerate() {
            let (remote, data) = (self.bytes.at(1), &self.source[round % LEN..][..len]);
            let mut found = vec![0; len];
            match form {
                0 => {
                    remote.put(0, data).wait()?;
                    found = remote.get(0, len).wait()?;
                }
                1 => {
                    remote.put_owned(0, data.to_vec()).wait()?;
                    found = remote.get_into(0, found).wait()?;
                }
                _ => {
                    self.bytes.write(0, data)?;
                    remote.put_from(0, &self.bytes, 0..len).wait()?;
                    self.bytes.write(0, &found)?;
                    remote.get_to(0, &self.bytes, 0..len).wait()?;
                    self.bytes.read(0, &mut found)?;
                }
            }
            ensure!(found == data, "wrong data in form {form} at {len} bytes");
        }
        Ok(())
    }

    /// Numbered puts and messages, for so long or until one fails.
    fn numbered(&self, seconds: u64) -> Value {
        let (began, mut succeeded, mut sent) = (std::time::Instant::now(), Vec::new(), 0);
        let mut failure = None;
        while began.elapsed().as_secs() < seconds && failure.is_none() && sent < LEN as u32 {
            let numbers = sent..sent + WINDOW;
            let put = |number: u32| (number, self.marks.at(1).put(number as usize, &[1]));
            let puts: Vec<_> = numbers.clone().map(put).collect();
            let sends: Group = numbers.map(|it| self.job.send(1, NUMBERED, &it)).collect();
            for (number, put) in puts {
                match put.wait() {
                    Ok(()) => succeeded.push(number),
                    Err(error) => failure = Some(error),
                }
            }
            (failure, sent) = (sends.wait().err().or(failure), sent + WINDOW);
        }
        let failure = failure.or_else(|| self.job.call(1, NUMBERED, &sent).wait().err());
        let error = failure.map(|error| error.to_string());
        json!({ "succeeded": succeeded, "sent": sent + 1, "error": error })
    }
}
