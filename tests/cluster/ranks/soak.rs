//! Checked traffic until a rank fails. Each rank reports what it sees as lines of JSON.

use std::{
    env,
    process::{self, ExitCode},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use clap::{Parser, ValueEnum};
use farside::{Error, Job, Reduction, Result, Rpc, Segment, Team};
use fastrand::Rng;
use serde_json::{Value, json};
use signal_hook::{
    consts::{SIGKILL, SIGSTOP},
    low_level::raise,
};

const REVERSE: Rpc<Vec<u64>, Vec<u64>> = Rpc::new("reverse");
/// Each rank's room in every other's segment: enough to leave a put half sent.
const SLOT_WORDS: usize = 1 << 15;
/// Enough for a call or a collective to take several packets.
const MESSAGE_WORDS: usize = 1 << 12;

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    Puts,
    Calls,
    Collectives,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Phase {
    Start,
    Setup,
    Finish,
}

#[derive(Clone, Copy, ValueEnum)]
enum Fault {
    Kill = SIGKILL as isize,
    Freeze = SIGSTOP as isize,
}

#[derive(Parser)]
struct Flags {
    work: Work,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = u64::MAX)]
    rounds: u64,
    /// After a failure, do every kind of work among the survivors, and finish
    #[arg(long)]
    carry_on: bool,
    /// After a failure, shrink the team until every kind of work succeeds on it, and finish
    #[arg(long)]
    regroup: bool,
    /// The rank that inflicts a fault on itself, in a phase too short to hit from outside
    #[arg(long)]
    victim: Option<String>,
    #[arg(long, default_value = "kill")]
    fault: Fault,
    #[arg(long, default_value = "start")]
    during: Phase,
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    after: Duration,
}

impl Flags {
    fn enter(&self, phase: Phase) {
        if phase == self.during && self.victim.is_some() && self.victim == env::var("PMI_RANK").ok()
        {
            let (delay, signal) = (self.after, self.fault as i32);
            thread::spawn(move || {
                thread::sleep(delay);
                raise(signal)
            });
        }
    }
}

struct Traffic {
    job: Job,
    slots: Segment<u64>,
    /// The same on every rank, which collectives need.
    seed: u64,
}

fn main() -> Result<ExitCode> {
    let flags = Flags::parse();
    flags.enter(Phase::Start);
    let job = Job::builder()
        .on(REVERSE, |_, words| words.into_iter().rev().collect())
        .start()?;
    flags.enter(Phase::Setup);
    let traffic = Traffic {
        slots: job.alloc(job.size() * SLOT_WORDS).wait()?,
        job: job.clone(),
        seed: flags.seed,
    };
    let sleepers = start_sleepers(&job, job.alloc(1).wait()?);
    job.barrier().wait()?;
    report(&job, "ready", json!({ "pid": process::id() }));

    let world = job.world();
    let mut rounds = 0..flags.rounds;
    let Err(error) = rounds.try_for_each(|round| traffic.round(flags.work, &world, round)) else {
        flags.enter(Phase::Finish);
        return job.finish().wait().map(|()| ExitCode::SUCCESS);
    };
    report_error(&job, "failed", &error);
    if let Some(failed) = error.failed_rank().filter(|_| flags.carry_on) {
        for sleeper in sleepers {
            sleeper.join().expect("a sleeper returned without an error");
        }
        let survivors: Vec<_> = (0..job.size()).filter(|&it| it != failed).collect();
        traffic.every_kind(&world.subteam(&survivors).wait()?)?;
        report(&job, "carried_on", json!({}));
        let error = job.finish().wait().expect_err("finish hid the failure");
        report_error(&job, "finished", &error);
    }
    if flags.regroup {
        match traffic.regroup(world) {
            Ok(team) => report(&job, "regrouped", json!({ "members": team.members() })),
            Err(error @ Error::LeftOut(_)) => report_error(&job, "left_out", &error),
            Err(error) => return Err(error),
        }
        let error = job.finish().wait().expect_err("finish hid the failure");
        report_error(&job, "finished", &error);
    }
    Ok(ExitCode::FAILURE)
}

/// A thread and a future that only a failure can wake.
fn start_sleepers(job: &Job, never_set: Segment<u64>) -> [thread::JoinHandle<()>; 2] {
    let (first, second) = (job.clone(), job.clone());
    [
        thread::spawn(move || {
            let error = first.wait_until(|| false).unwrap_err();
            report_error(&first, "thread_woke", &error);
        }),
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build();
            let signalled = async { never_set.signalled(0, 1).await };
            let error = runtime.unwrap().block_on(signalled).unwrap_err();
            report_error(&second, "future_woke", &error);
        }),
    ]
}

impl Traffic {
    fn regroup(&self, mut team: Team) -> Result<Team> {
        loop {
            team = team.shrink().wait()?;
            match self
                .every_kind(&team)
                .and_then(|()| self.signal_round(&team))
            {
                Err(error) if error.failed_rank().is_some() => {}
                outcome => return outcome.map(|()| team),
            }
        }
    }

    fn signal_round(&self, team: &Team) -> Result<()> {
        let after = |steps: usize| team.members()[(team.rank() + steps) % team.size()];
        let (signals, mut found) = (team.alloc::<u64>(2).wait()?, vec![0; 2]);
        drop(
            signals
                .at(after(1))
                .put_signal(1, &[self.seed], &signals, 0),
        );
        signals.signalled_by(after(team.size() - 1), 0, 1).wait()?;
        team.quiesce().wait()?;
        signals.read(0, &mut found)?;
        check("a signalled put", found, vec![1, self.seed]);
        team.release(signals).wait()
    }

    fn every_kind(&self, team: &Team) -> Result<()> {
        for round in 0..4 {
            for &work in Work::value_variants() {
                self.round(work, team, round)?;
            }
        }
        team.barrier().wait()
    }

    /// Any result that is not an error must be right.
    fn round(&self, work: Work, team: &Team, round: u64) -> Result<()> {
        let mut dice = Rng::with_seed(self.seed << 32 ^ round);
        let (me, salt) = (self.job.rank(), dice.u64(..));
        let mut peers = team.members().iter().filter(|&&peer| peer != me);
        match work {
            Work::Puts => peers.try_for_each(|&peer| {
                let data = words(salt, me, length(&mut dice, SLOT_WORDS));
                let (slots, offset) = (self.slots.at(peer), me * SLOT_WORDS);
                slots.put(offset, &data).wait()?;
                check("a put", slots.get(offset, data.len()).wait()?, data);
                Ok(())
            }),
            Work::Calls => peers.try_for_each(|&peer| {
                let mut data = words(salt, me, length(&mut dice, MESSAGE_WORDS));
                let answer = self.job.call(peer, REVERSE, &data).wait()?;
                data.reverse();
                check("a call", answer, data);
                Ok(())
            }),
            Work::Collectives => collective(team, &mut dice, salt),
        }
    }
}

fn collective(team: &Team, dice: &mut Rng, salt: u64) -> Result<()> {
    let (count, root) = (length(dice, MESSAGE_WORDS), dice.usize(..team.size()));
    let part = |rank| words(salt, rank, count);
    let (mine, parts) = (part(team.rank()), (0..team.size()).map(part));
    let (result, expected) = match dice.u8(..5) {
        0 => return team.barrier().wait(),
        1 => (team.broadcast(root, &mine), part(root)),
        2 => (team.all_gather(&mine), parts.flatten().collect()),
        3 => {
            let for_each_member = mine.repeat(team.size());
            (team.all_to_all(&for_each_member), parts.flatten().collect())
        }
        _ => {
            let xor = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a ^ b).collect();
            let expected = parts.fold(vec![0; count], xor);
            (team.all_reduce(&mine, Reduction::xor()), expected)
        }
    };
    check("a collective", result.wait()?, expected);
    Ok(())
}

/// Small and large lengths come about equally often.
fn length(dice: &mut Rng, most: usize) -> usize {
    let limit = 1 << dice.u32(..=most.ilog2());
    dice.usize(1..=limit)
}

fn words(salt: u64, rank: usize, count: usize) -> Vec<u64> {
    let mut source = Rng::with_seed(salt ^ rank as u64);
    (0..count).map(|_| source.u64(..)).collect()
}

fn check(what: &str, got: Vec<u64>, expected: Vec<u64>) {
    assert!(got == expected, "wrong data from {what}");
}

fn report_error(job: &Job, event: &str, error: &Error) {
    let facts = json!({ "blames": error.failed_rank(), "error": error.to_string() });
    report(job, event, facts);
}

fn report(job: &Job, event: &str, mut facts: Value) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    facts["at"] = now.unwrap_or_default().as_secs_f64().into();
    facts["rank"] = job.rank().into();
    facts["event"] = event.into();
    println!("{facts}");
}
