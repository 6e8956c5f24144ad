//! Takes the pairs through the schedule, and then has the suspects measured again.

use std::{collections::BTreeMap, sync::Mutex};

use harness::{
    Command, Run, lock,
    metric::Metric,
    schema::bw::Fault,
    status::{Status, complain},
};

use super::{
    office::{Answer, Order, refusal},
    post::Post,
    seating::{Crowding, Seat},
    turn::{Sitting, steps},
};
use crate::{
    flags::Flags,
    output::Sheet,
    row::{Pair, Row},
    schedule::Schedule,
};

/// Why conducting ends early.
enum Halt {
    /// Most ranks are beyond reach, and may have a conductor of their own.
    CutOff,
    /// By the time limit or a signal.
    Stopped,
}

pub struct Conductor<'a> {
    run: &'a Run,
    flags: &'a Flags,
    sheet: &'a Mutex<Sheet>,
    post: Post,
    rank: usize,
    schedule: Schedule,
    crowding: Crowding,
    /// The ranks that take no orders, and why.
    absent: BTreeMap<usize, String>,
}

impl<'a> Conductor<'a> {
    pub fn new(run: &'a Run, flags: &'a Flags, sheet: &'a Mutex<Sheet>, post: Post) -> Self {
        Self {
            run,
            flags,
            sheet,
            post,
            rank: run.job().rank(),
            schedule: flags.schedule(run.job().size()),
            crowding: Crowding::default(),
            absent: BTreeMap::new(),
        }
    }

    pub fn conduct(mut self) {
        match self.measure_everything() {
            Ok(()) | Err(Halt::Stopped) => {}
            Err(Halt::CutOff) => self.stand_down(),
        }
        let others = self.present().filter(|&rank| rank != self.rank);
        self.post.tell_finally(others, &Order::Dismiss(self.rank));
    }

    fn measure_everything(&mut self) -> Result<(), Halt> {
        self.ask_everyone(&Order::Ping)?;
        if !self.run.take_over() {
            return Err(Halt::Stopped);
        }
        self.enrol()?;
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
            for turn in self.crowding.turns(&open, self.flags.threads) {
                let pairs = turn.len() as u64;
                let rows = self.measure(turn, self.flags.metrics(), true)?;
                self.share(rows)?;
                console.advance(pairs);
            }
        }
        console.end_progress();
        self.retry_suspects()
    }

    /// Whether a pair has yet to be measured, by this conductor or an earlier one.
    fn is_open(&self, pair: Pair) -> bool {
        let row = &lock(self.sheet).evidence.rows[&pair];
        row.fault.is_none() && !row.has(self.flags.metrics())
    }

    fn enrol(&mut self) -> Result<(), Halt> {
        let answers = self.ask_everyone(&Order::Enrol(self.rank))?;
        let job = self.run.job();
        self.crowding = Crowding::new(answers.iter().filter_map(|(rank, answer)| match answer {
            Some(Answer::Cores(cores)) => {
                Some((*rank, job.place(*rank).ok()?.machine_id, &cores[..]))
            }
            _ => None,
        }));
        Ok(())
    }

    /// Measures pairs at the same time. Gathering their answers is the barrier between steps.
    fn measure(
        &mut self,
        seats: Vec<Seat>,
        metrics: &[Metric],
        records: bool,
    ) -> Result<Vec<(Pair, Row)>, Halt> {
        let (flags, schedule) = (self.flags, self.schedule);
        let sit = |seat: Seat| {
            let directions = schedule.directions(seat.pair);
            Sitting::new(flags, seat, directions)
        };
        let mut sittings: Vec<Sitting> = seats.into_iter().map(sit).collect();
        for step in steps(flags, metrics, sittings.len() == 1) {
            if self.run.out_of_time() || self.run.is_interrupted() {
                return Err(Halt::Stopped);
            }
            let goes_on = |sitting: &&mut Sitting| {
                !sitting.has_fault() && self.absence(sitting.pair()).is_none()
            };
            let mut active: Vec<&mut Sitting> = sittings.iter_mut().filter(goes_on).collect();
            let order = |sitting: &Sitting| {
                (
                    sitting.pair().src,
                    Order::Measure(self.rank, sitting.parts(step)),
                )
            };
            let orders: Vec<_> = active.iter().map(|sitting| order(sitting)).collect();
            let mut troubled = false;
            for (sitting, answer) in active.iter_mut().zip(self.ask(&orders)?) {
                let (_, Some(Answer::Readings(readings))) = answer else {
                    troubled = true;
                    continue;
                };
                sitting.absorb(step, readings);
                troubled |= sitting.has_fault();
            }
            // Only a roll call tells a cut link from a lost rank, and it finds that rank's host too.
            if troubled {
                self.ask_everyone(&Order::Ping)?;
            }
            if records {
                self.record(active.iter().flat_map(|sitting| sitting.rows.clone()));
            }
        }
        Ok(sittings
            .into_iter()
            .flat_map(|sitting| sitting.rows)
            .collect())
    }

    fn record(&self, rows: impl Iterator<Item = (Pair, Row)>) {
        let evidence = &mut lock(self.sheet).evidence;
        for (pair, mut row) in rows {
            self.blame_absence(pair, &mut row);
            evidence.rows.insert(pair, row);
        }
    }

    /// Copies rows to the other stewards.
    fn share(&mut self, rows: Vec<(Pair, Row)>) -> Result<(), Halt> {
        let others = self
            .post
            .stewards
            .iter()
            .filter(|&rank| *rank != self.rank && !self.absent.contains_key(rank));
        let orders: Vec<_> = others
            .map(|&rank| (rank, Order::Record(rows.clone())))
            .collect();
        self.ask(&orders).map(drop)
    }

    /// A verdict can change who is suspected, so they are looked for again until none is left.
    fn retry_suspects(&mut self) -> Result<(), Halt> {
        let console = self.run.console();
        loop {
            let suspects = lock(self.sheet).evidence.suspects();
            if suspects.is_empty() {
                return Ok(());
            }
            console.start_progress(suspects.len() as u64, "suspects");
            for suspect in suspects {
                let (metric, mut halt) = (suspect.norm.metric, None);
                let verdict = suspect.retry(|pair| {
                    let figure = self.measure_alone(pair, metric, pair == suspect.pair);
                    figure.unwrap_or_else(|reason| halt.replace(reason).and(None))
                });
                halt.map_or(Ok(()), Err)?;
                lock(self.sheet)
                    .evidence
                    .verdicts
                    .insert((suspect.pair, metric), verdict);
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
        let seats = self.crowding.turns(&[pair], self.flags.threads).concat();
        let rows = self.measure(seats, &[metric], false)?;
        let evidence = &mut lock(self.sheet).evidence;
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

    fn ask_everyone(&mut self, order: &Order) -> Result<Vec<(usize, Option<Answer>)>, Halt> {
        let orders: Vec<_> = self.present().map(|rank| (rank, order.clone())).collect();
        self.ask(&orders)
    }

    /// Gives each rank's answer. A rank without one is absent from then on.
    fn ask(&mut self, orders: &[(usize, Order)]) -> Result<Vec<(usize, Option<Answer>)>, Halt> {
        let (outcomes, absent_before) = (self.post.ask(orders), self.absent.len());
        let ranks = orders.iter().map(|&(rank, _)| rank);
        self.absent.extend(
            ranks
                .clone()
                .zip(&outcomes)
                .filter_map(|(rank, outcome)| Some((rank, refusal(outcome)?))),
        );
        if self.absent.len() > absent_before {
            // Who else is gone decides whether it is they or this rank that is cut off.
            self.ask_everyone(&Order::Ping)?;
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
            .filter(|&&rank| !self.post.is_dead(rank))
            .count();
        // A tie goes to rank 0, so that only one side of a split network reports.
        if self.present().count() + usize::from(self.rank == 0) <= silent {
            return Err(Halt::CutOff);
        }
        let evidence = &mut lock(self.sheet).evidence;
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

    fn stand_down(&self) {
        let mut sheet = lock(self.sheet);
        let (reached, others) = (self.present().count() - 1, self.schedule.ranks - 1);
        let this = sheet.evidence.layout.describe(self.rank);
        let cause = self.absent.values().next_back().map_or("", String::as_str);
        complain(
            Flags::NAME,
            format!("{this} reaches {reached} of the other {others} ranks, and gives up: {cause}"),
        );
        // A fuller result may follow from the others, which a file can take but a stream cannot.
        let has_rows = sheet
            .evidence
            .rows
            .values()
            .any(|row| row.has(self.flags.metrics()));
        sheet.cut_off = true;
        drop(sheet);
        if self.rank != 0 || !has_rows || self.flags.common.outputs.take_stdout() {
            self.run.stand_down(Status::Missed);
        }
    }
}
