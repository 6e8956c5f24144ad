//! Takes the pairs through the schedule, and then has the suspects measured again.

use std::{collections::BTreeMap, sync::Mutex};

use harness::{
    Command, Run, lock,
    metric::Metric,
    schema::bw::Fault,
    status::{Status, complain},
};

use super::{
    binding::{Oversubscription, PairBinding},
    handler::{Request, Response, refusal},
    relay::Relay,
    steps::{PairRun, steps},
};
use crate::{
    flags::Flags,
    output::Measurements,
    row::{Pair, Row},
    schedule::Schedule,
};

/// Why the coordinator stops early.
enum Halt {
    /// Most ranks are beyond reach, and may have a coordinator of their own.
    CutOff,
    /// By the time limit or a signal.
    Stopped,
}

pub struct Coordinator<'a> {
    run: &'a Run,
    flags: &'a Flags,
    measurements: &'a Mutex<Measurements>,
    relay: Relay,
    rank: usize,
    schedule: Schedule,
    oversubscription: Oversubscription,
    /// The ranks that no longer respond, and why.
    absent: BTreeMap<usize, String>,
}

impl<'a> Coordinator<'a> {
    pub fn new(
        run: &'a Run,
        flags: &'a Flags,
        measurements: &'a Mutex<Measurements>,
        relay: Relay,
    ) -> Self {
        Self {
            run,
            flags,
            measurements,
            relay,
            rank: run.job().rank(),
            schedule: flags.schedule(run.job().size()),
            oversubscription: Oversubscription::default(),
            absent: BTreeMap::new(),
        }
    }

    pub fn coordinate(mut self) {
        match self.measure_everything() {
            Ok(()) | Err(Halt::Stopped) => {}
            Err(Halt::CutOff) => self.give_up(),
        }
        let others = self.present().filter(|&rank| rank != self.rank);
        self.relay.send_last(others, &Request::Shutdown(self.rank));
    }

    fn measure_everything(&mut self) -> Result<(), Halt> {
        self.ask_everyone(&Request::Ping)?;
        if !self.run.take_over() {
            return Err(Halt::Stopped);
        }
        self.register()?;
        let (console, rounds) = (self.run.console(), self.schedule.rounds());
        let pairs = rounds.iter().map(Vec::len).sum::<usize>();
        console.start_progress(pairs as u64, "pairs");
        for round in rounds {
            let open: Vec<Pair> = round
                .iter()
                .copied()
                .filter(|&pair| self.is_open(pair))
                .collect();
            console.advance((round.len() - open.len()) as u64);
            for batch in self.oversubscription.batches(&open, self.flags.threads) {
                let pairs = batch.len() as u64;
                let rows = self.measure(batch, self.flags.metrics(), true)?;
                self.share(rows)?;
                console.advance(pairs);
            }
        }
        console.end_progress();
        self.retry_suspects()
    }

    /// Whether a pair has yet to be measured, by this coordinator or an earlier one.
    fn is_open(&self, pair: Pair) -> bool {
        let row = &lock(self.measurements).evidence.rows[&pair];
        row.fault.is_none() && !row.has(self.flags.metrics())
    }

    fn register(&mut self) -> Result<(), Halt> {
        let responses = self.ask_everyone(&Request::Register(self.rank))?;
        let job = self.run.job();
        self.oversubscription = Oversubscription::new(responses.iter().filter_map(
            |(rank, response)| match response {
                Some(Response::Cores(cores)) => {
                    Some((*rank, job.place(*rank).ok()?.machine_id, &cores[..]))
                }
                _ => None,
            },
        ));
        Ok(())
    }

    /// Measures pairs at the same time. Gathering their responses is the barrier between steps.
    fn measure(
        &mut self,
        bindings: Vec<PairBinding>,
        metrics: &[Metric],
        records: bool,
    ) -> Result<Vec<(Pair, Row)>, Halt> {
        let (flags, schedule) = (self.flags, self.schedule);
        let begin = |binding: PairBinding| {
            let directions = schedule.directions(binding.pair);
            PairRun::new(flags, binding, directions)
        };
        let mut pair_runs: Vec<PairRun> = bindings.into_iter().map(begin).collect();
        for step in steps(flags, metrics, pair_runs.len() == 1) {
            if self.run.out_of_time() || self.run.is_interrupted() {
                return Err(Halt::Stopped);
            }
            let goes_on = |pair_run: &&mut PairRun| {
                !pair_run.has_fault() && self.absence(pair_run.pair()).is_none()
            };
            let mut active: Vec<&mut PairRun> = pair_runs.iter_mut().filter(goes_on).collect();
            let request = |pair_run: &PairRun| {
                (
                    pair_run.pair().src,
                    Request::Measure(self.rank, pair_run.parts(step)),
                )
            };
            let requests: Vec<_> = active.iter().map(|pair_run| request(pair_run)).collect();
            let mut troubled = false;
            for (pair_run, response) in active.iter_mut().zip(self.ask(&requests)?) {
                let (_, Some(Response::Readings(readings))) = response else {
                    troubled = true;
                    continue;
                };
                pair_run.absorb(step, readings);
                troubled |= pair_run.has_fault();
            }
            // Only pinging every rank tells a cut link from a lost rank or host.
            if troubled {
                self.ask_everyone(&Request::Ping)?;
            }
            if records {
                self.record(active.iter().flat_map(|pair_run| pair_run.rows.clone()));
            }
        }
        Ok(pair_runs
            .into_iter()
            .flat_map(|pair_run| pair_run.rows)
            .collect())
    }

    fn record(&self, rows: impl Iterator<Item = (Pair, Row)>) {
        let evidence = &mut lock(self.measurements).evidence;
        for (pair, mut row) in rows {
            self.blame_absence(pair, &mut row);
            evidence.rows.insert(pair, row);
        }
    }

    /// Copies rows to the other replicas.
    fn share(&mut self, rows: Vec<(Pair, Row)>) -> Result<(), Halt> {
        let others = self
            .relay
            .replicas
            .iter()
            .filter(|&rank| *rank != self.rank && !self.absent.contains_key(rank));
        let requests: Vec<_> = others
            .map(|&rank| (rank, Request::Record(rows.clone())))
            .collect();
        self.ask(&requests).map(drop)
    }

    /// A retest can change who is suspected, so they are looked for again until none is left.
    fn retry_suspects(&mut self) -> Result<(), Halt> {
        let console = self.run.console();
        loop {
            let suspects = lock(self.measurements).evidence.suspects();
            if suspects.is_empty() {
                return Ok(());
            }
            console.start_progress(suspects.len() as u64, "suspects");
            for suspect in suspects {
                let (metric, mut halt) = (suspect.norm.metric, None);
                let retest = suspect.retry(|pair| {
                    let figure = self.measure_alone(pair, metric, pair == suspect.pair);
                    figure.unwrap_or_else(|reason| halt.replace(reason).and(None))
                });
                halt.map_or(Ok(()), Err)?;
                lock(self.measurements)
                    .evidence
                    .retests
                    .insert((suspect.pair, metric), retest);
                console.advance(1);
            }
            console.end_progress();
        }
    }

    /// `None` if the pair has failed since it was first measured.
    fn measure_alone(
        &mut self,
        pair: Pair,
        metric: Metric,
        is_suspect: bool,
    ) -> Result<Option<f64>, Halt> {
        let bindings = self
            .oversubscription
            .batches(&[pair], self.flags.threads)
            .concat();
        let rows = self.measure(bindings, &[metric], false)?;
        let evidence = &mut lock(self.measurements).evidence;
        for (direction, again) in &rows {
            let row = evidence.rows.entry(*direction).or_default();
            row.fault = row.fault.take().or(again.fault.clone());
        }
        let (figure, row) = (
            rows[0].1.figure(metric),
            evidence.rows.entry(pair).or_default(),
        );
        if let Some(figure) = figure.filter(|_| is_suspect) {
            row.alone.get_or_insert_default().keep_best(metric, figure);
        }
        Ok(figure)
    }

    fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.schedule.ranks).filter(|rank| !self.absent.contains_key(rank))
    }

    fn absence(&self, pair: Pair) -> Option<Fault> {
        let cause = pair.ranks().iter().find_map(|rank| self.absent.get(rank))?;
        Some(Fault::Unreachable(cause.clone()))
    }

    fn blame_absence(&self, pair: Pair, row: &mut Row) {
        if row.fault.is_none() && !row.has(self.flags.metrics()) {
            row.fault = self.absence(pair);
        }
    }

    fn ask_everyone(&mut self, request: &Request) -> Result<Vec<(usize, Option<Response>)>, Halt> {
        let requests: Vec<_> = self.present().map(|rank| (rank, request.clone())).collect();
        self.ask(&requests)
    }

    /// Gives each rank's response. A rank without one is absent from then on.
    fn ask(
        &mut self,
        requests: &[(usize, Request)],
    ) -> Result<Vec<(usize, Option<Response>)>, Halt> {
        let (outcomes, absent_before) = (self.relay.ask(requests), self.absent.len());
        let ranks = requests.iter().map(|&(rank, _)| rank);
        self.absent.extend(
            ranks
                .clone()
                .zip(&outcomes)
                .filter_map(|(rank, outcome)| Some((rank, refusal(outcome)?))),
        );
        if self.absent.len() > absent_before {
            // Who else is gone decides whether it is they or this rank that is cut off.
            self.ask_everyone(&Request::Ping)?;
            self.note_absences()?;
        }
        Ok(ranks.zip(outcomes.into_iter().map(Result::ok)).collect())
    }

    fn note_absences(&self) -> Result<(), Halt> {
        if self.run.is_interrupted() {
            return Err(Halt::Stopped);
        }
        let silent = self
            .absent
            .keys()
            .filter(|&&rank| !self.relay.is_dead(rank))
            .count();
        // A tie goes to rank 0, so that only one side of a split network reports.
        if self.present().count() + usize::from(self.rank == 0) <= silent {
            return Err(Halt::CutOff);
        }
        let evidence = &mut lock(self.measurements).evidence;
        // Between two ranks, silence is as likely the link's doing.
        if self.schedule.ranks > 2 || silent == 0 {
            evidence.gone.clone_from(&self.absent);
        }
        evidence
            .rows
            .iter_mut()
            .for_each(|(&pair, row)| self.blame_absence(pair, row));
        Ok(())
    }

    fn give_up(&self) {
        let mut measurements = lock(self.measurements);
        let (reached, others) = (self.present().count() - 1, self.schedule.ranks - 1);
        let this = measurements.evidence.layout.describe(self.rank);
        let cause = self.absent.values().next_back().map_or("", String::as_str);
        complain(
            Flags::NAME,
            format!("{this} reaches {reached} of the other {others} ranks, and gives up: {cause}"),
        );
        // A fuller result may follow from the others, which a file can take but a stream cannot.
        let has_rows = measurements
            .evidence
            .rows
            .values()
            .any(|row| row.has(self.flags.metrics()));
        measurements.cut_off = true;
        drop(measurements);
        if self.rank != 0 || !has_rows || self.flags.common.outputs.take_stdout() {
            self.run.resign(Status::Missed);
        }
    }
}
