//! Takes the pairs through the schedule, and then has the suspects measured again.

use std::{collections::BTreeMap, time::Duration};

use harness::{console::Console, metric::Metric, schema::bw::Fault};

use super::{
    Halt, Ranks,
    binding::{Oversubscription, PairBinding},
    steps::{PairRun, Step, steps},
};
use crate::{
    diagnosis::Evidence,
    flags::Flags,
    meter::Reading,
    order::{Answer, Order},
    protocol::Absence,
    row::{Pair, Row},
    schedule::{Pairs, Schedule},
    survey::{Survey, Surveys},
};

const SILENT: &str = "it stopped answering";

pub struct Coordinator<'a, R> {
    flags: &'a Flags,
    schedule: &'a Schedule,
    evidence: &'a mut Evidence,
    ranks: &'a mut R,
    console: &'a Console,
    oversubscription: Oversubscription,
    /// The ranks that take no more orders, and why.
    absent: BTreeMap<usize, String>,
    /// The pairs that have failed since the last survey.
    newly_cut: Vec<Pair>,
}

impl<'a, R: Ranks> Coordinator<'a, R> {
    pub fn new(
        (flags, schedule): (&'a Flags, &'a Schedule),
        evidence: &'a mut Evidence,
        ranks: &'a mut R,
        console: &'a Console,
    ) -> Self {
        let surveys = evidence.surveys.0.iter().enumerate();
        let cores = surveys.map(|(rank, survey)| (rank, survey.machine, &survey.cores[..]));
        Self {
            flags,
            schedule,
            oversubscription: Oversubscription::new(cores),
            evidence,
            ranks,
            console,
            absent: BTreeMap::new(),
            newly_cut: Vec::new(),
        }
    }

    /// Whatever the outcome, the evidence has all that was learned.
    pub fn coordinate(mut self) -> Result<(), Halt> {
        let outcome = self.measure_everything();
        self.console.end_progress();
        outcome
    }

    fn measure_everything(&mut self) -> Result<(), Halt> {
        if self.ranks.is_among_them() {
            self.recall()?;
        }
        if self.schedule.pairs == Pairs::Bisection {
            self.measure_bisection()?;
        }
        let rounds = self.schedule.rounds();
        let pairs = rounds.iter().map(Vec::len).sum::<usize>();
        self.console.start_progress(pairs as u64, "pairs");
        for mut round in rounds {
            let pairs = round.len();
            round.retain(|&pair| self.is_open(pair));
            self.console.advance((pairs - round.len()) as u64);
            for mut batch in self.oversubscription.batches(&round, self.flags.threads) {
                let pairs = batch.len();
                batch.retain(|binding| self.is_open(binding.pair));
                let steps = steps(self.flags, self.flags.metrics(), batch.len() == 1);
                let (rows, outcome) = self.measure(batch, &steps);
                self.record(rows.clone());
                outcome?;
                self.keep(rows)?;
                self.survey_if_cut()?;
                self.console.advance(pairs as u64);
            }
        }
        self.console.end_progress();
        self.retest()?;
        // Only this tells a link that failed at the very end from a rank that did.
        self.call_roll()
    }

    /// Whether a pair has yet to be measured, by this coordinator or an earlier one.
    fn is_open(&self, pair: Pair) -> bool {
        let row = &self.evidence.rows[&pair];
        row.fault.is_none() && !row.has(self.flags.metrics())
    }

    /// Once a link has failed, that others worked earlier says nothing. Trying all of them at once also
    /// costs one peer timeout, where each would cost one in its turn.
    fn survey_if_cut(&mut self) -> Result<(), Halt> {
        let cut = std::mem::take(&mut self.newly_cut);
        if cut.is_empty() {
            return Ok(());
        }
        self.call_roll()?;
        if cut.iter().all(|&pair| self.absence(pair).is_some()) {
            return Ok(());
        }
        let orders = (0..self.schedule.ranks).map(|rank| (rank, Order::Survey));
        let survey = |answer| match answer {
            Some(Answer::Survey(survey)) => survey,
            _ => Survey::default(),
        };
        let answers = self.ask(orders.collect(), Duration::ZERO)?;
        let surveys = Surveys(answers.into_iter().map(survey).collect());
        let is_present = |rank| !self.absent.contains_key(&rank);
        self.evidence
            .add_survey(self.schedule, &surveys, is_present);
        Ok(())
    }

    fn call_roll(&mut self) -> Result<(), Halt> {
        self.ranks.call_roll()?;
        self.note_absences();
        Ok(())
    }

    /// Collects the rows of earlier coordinators. A rank answers once it has done their last orders.
    fn recall(&mut self) -> Result<(), Halt> {
        let mut recalled = Vec::from_iter((0..self.schedule.ranks).map(|rank| (rank, 0)));
        while !recalled.is_empty() {
            let orders = recalled.iter().map(|&(rank, it)| (rank, Order::Recall(it)));
            let answers = self.ask(orders.collect(), self.flags.pair_time)?;
            for ((rank, count), answer) in std::mem::take(&mut recalled).into_iter().zip(answers) {
                if let Some(Answer::Rows(rows)) = answer.filter(|it| it.has_rows()) {
                    recalled.push((rank, count + rows.len()));
                    self.record(rows);
                }
            }
        }
        Ok(())
    }

    /// Leaves each row with both of its ranks, for a later coordinator.
    fn keep(&mut self, rows: Vec<(Pair, Row)>) -> Result<(), Halt> {
        if self.ranks.is_among_them() {
            let of_pairs = rows.chunks(1 + usize::from(self.schedule.bidir));
            let orders = of_pairs.flat_map(|rows| {
                (rows[0].0.ranks()).map(|rank| (rank, Order::Keep(rows.to_vec())))
            });
            self.ask(orders.collect(), Duration::ZERO)?;
        }
        Ok(())
    }

    fn measure_bisection(&mut self) -> Result<(), Halt> {
        let bytes = self.flags.sizes().into_iter().max().unwrap_or(1);
        for round in self.schedule.bisection() {
            let sound = round
                .iter()
                .filter(|it| self.evidence.rows[it].fault.is_none());
            let bindings = sound.map(|&pair| PairBinding::unmoved(pair)).collect();
            let (rows, outcome) = self.measure(bindings, &[Step::Stream { bytes }]);
            outcome?;
            let rates = rows
                .into_iter()
                .filter_map(|(pair, row)| Some((pair, row.mb_per_s?)));
            self.evidence.together.extend(rates);
            self.survey_if_cut()?;
        }
        Ok(())
    }

    /// Measures pairs at the same time. Gathering their answers is the barrier between steps. After a
    /// halt it gives the rows as far as they got.
    fn measure(
        &mut self,
        bindings: Vec<PairBinding>,
        steps: &[Step],
    ) -> (Vec<(Pair, Row)>, Result<(), Halt>) {
        let begin = |binding: PairBinding| {
            let directions = self.schedule.directions(binding.pair);
            PairRun::new(self.flags, binding, directions)
        };
        let mut pair_runs = Vec::from_iter(bindings.into_iter().map(begin));
        let outcome = steps.iter().try_for_each(|&step| {
            let goes_on = |it: &&mut PairRun| !it.has_fault() && self.absence(it.pair()).is_none();
            let active = Vec::from_iter(pair_runs.iter_mut().filter(goes_on));
            let orders = active
                .iter()
                .map(|it| (it.pair().src, Order::Measure(it.parts(step))));
            let answers = self.ask(orders.collect(), self.flags.pair_time)?;
            for (pair_run, answer) in active.into_iter().zip(answers) {
                if let Some(Answer::Readings(readings)) = answer {
                    self.note_link_trouble(pair_run.pair(), &readings);
                    pair_run.absorb(step, readings);
                }
            }
            Ok(())
        });
        (
            pair_runs.into_iter().flat_map(|it| it.rows).collect(),
            outcome,
        )
    }

    fn note_link_trouble(&mut self, pair: Pair, readings: &[Reading]) {
        for (rank, reading) in pair.ranks().into_iter().zip(readings) {
            if reading.link_drops > 0 {
                self.evidence.link_drops.insert(rank, reading.link_drops);
            }
            if let Some(Fault::Unreachable(_)) = reading.fault {
                self.newly_cut.push(pair);
            }
        }
    }

    /// An unfinished row gets the fault of an absent rank.
    fn record(&mut self, rows: impl IntoIterator<Item = (Pair, Row)>) {
        for (pair, mut row) in rows {
            if row.fault.is_none() && !row.has(self.flags.metrics()) {
                row.fault = self.absence(pair);
            }
            self.evidence.rows.insert(pair, row);
        }
    }

    /// A retest can change what is suspected, so that is looked for again until nothing is left.
    fn retest(&mut self) -> Result<(), Halt> {
        loop {
            let trials = self.evidence.trials();
            if trials.is_empty() {
                return Ok(());
            }
            self.console.start_progress(trials.len() as u64, "suspects");
            for trial in trials {
                let metric = trial.metric();
                let verdicts = trial.run(|pair| self.measure_alone(pair, metric))?;
                self.evidence.accept(verdicts);
                self.survey_if_cut()?;
                self.console.advance(1);
            }
            self.console.end_progress();
        }
    }

    fn measure_alone(&mut self, pair: Pair, metric: Metric) -> Result<Row, Halt> {
        let bindings = self.oversubscription.batches(&[pair], self.flags.threads);
        let (mut rows, outcome) =
            self.measure(bindings.concat(), &steps(self.flags, &[metric], true));
        for (direction, again) in &rows {
            let row = self.evidence.rows.entry(*direction).or_default();
            row.fault = row.fault.take().or(again.fault.clone());
        }
        outcome.map(|()| rows.swap_remove(0).1)
    }

    fn ask(
        &mut self,
        orders: Vec<(usize, Order)>,
        takes: Duration,
    ) -> Result<Vec<Option<Answer>>, Halt> {
        let answers = self.ranks.ask(orders, takes);
        // Ranks that vanish at an interrupt have only had the same signal.
        if !matches!(answers, Err(Halt::Interrupted)) {
            self.note_absences();
        }
        answers
    }

    fn absence(&self, pair: Pair) -> Option<Fault> {
        let cause = pair.ranks().iter().find_map(|rank| self.absent.get(rank))?;
        Some(Fault::Unreachable(cause.clone()))
    }

    fn note_absences(&mut self) {
        let absences = self.ranks.take_absences();
        if absences.is_empty() {
            return;
        }
        // Between two hosts, silence on the network is as likely the link's doing.
        let blames_silence = !self.ranks.is_among_them() || self.evidence.layout.hosts() != 2;
        for (rank, absence) in absences {
            let (cause, is_blamed) = match absence {
                Absence::Dead(cause) => (cause, true),
                Absence::Silent => (SILENT.to_owned(), blames_silence),
            };
            if is_blamed {
                self.evidence.gone.insert(rank, cause.clone());
            }
            self.absent.insert(rank, cause);
        }
        let rows = std::mem::take(&mut self.evidence.rows);
        self.record(rows);
    }
}
