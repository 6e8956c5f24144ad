//! The patterns that are made of transfers between two ranks each.

use std::time::{Duration, Instant};

use anyhow::Result;
use farside::{Job, MAX_MEDIUM};

use crate::{
    buffers::Buffers,
    catalogue::{Pace, PatternKind, Topology},
    flags::Flags,
    messenger::Messenger,
    routes::{self, Routes},
    sampler::Traffic,
};

pub struct Flows {
    kind: PatternKind,
    root: usize,
    messenger: Messenger,
}

fn routes(flags: &Flags, rank: usize, ranks: usize) -> Routes {
    let kind = flags.pattern.kind;
    match kind.topology() {
        Some(Topology::AllToAll) => Routes::all_to_all(rank, ranks),
        Some(Topology::Incast) => Routes::incast(rank, ranks, flags.root(ranks)),
        Some(Topology::OneToOne) => {
            let targets = flags.pairing().targets(ranks, flags.offset(), flags.seed);
            Routes::one_to_one(rank, &targets)
        }
        Some(Topology::Ring) => {
            let seed = flags.random_ring.then_some(flags.seed);
            Routes::ring(rank, &routes::order(ranks, seed))
        }
        None if kind == PatternKind::PingPong => Routes::one_to_one(rank, &[1, 0]),
        None => Routes::across_halves(rank, ranks),
    }
}

impl Flows {
    pub fn new(job: &Job, flags: &Flags) -> Result<Self> {
        let buffers = Buffers::new(job, flags, routes(flags, job.rank(), job.size()))?;
        Ok(Self {
            kind: flags.pattern.kind,
            root: flags.root(job.size()),
            messenger: Messenger::new(job, buffers)?,
        })
    }

    fn operations(&self) -> usize {
        self.messenger.buffers.operations
    }

    fn routes(&self) -> &Routes {
        &self.messenger.buffers.routes
    }

    fn exchange(&mut self, pace: Pace) -> Result<()> {
        for operation in 0..self.operations() {
            for index in 0..self.routes().outgoing.len() {
                self.messenger.send(index, operation)?;
                if pace == Pace::Blocking {
                    self.messenger.finish()?;
                }
            }
        }
        self.messenger.finish()?;
        for index in 0..self.routes().incoming.len() {
            let sender = self.routes().incoming[index].peer;
            self.messenger.receive(sender, self.operations())?;
        }
        Ok(())
    }

    /// As with a blocking receive in MPI, only a small message leaves before the root asks for it.
    fn incast_in_turn(&mut self) -> Result<()> {
        if self.messenger.buffers.size <= MAX_MEDIUM {
            return self.exchange(Pace::Blocking);
        }
        for operation in 0..self.operations() {
            if self.messenger.job.rank() != self.root {
                self.messenger.await_go_ahead(self.root)?;
                self.messenger.send(0, operation)?;
                self.messenger.finish()?;
            }
            for index in 0..self.routes().incoming.len() {
                let sender = self.routes().incoming[index].peer;
                self.messenger.give_go_ahead(sender)?;
                self.messenger.receive(sender, 1)?;
            }
        }
        Ok(())
    }

    fn between_barriers(
        &mut self,
        flows: usize,
        start: fn(&mut Messenger, usize, usize) -> farside::Result<()>,
    ) -> Result<()> {
        self.messenger.job.barrier().wait()?;
        for operation in 0..self.operations() {
            for index in 0..flows {
                start(&mut self.messenger, index, operation)?;
            }
        }
        self.messenger.finish()?;
        Ok(self.messenger.job.barrier().wait()?)
    }

    /// Round trips on the `index`th flow. The rank that `leads` gets half their time.
    ///
    /// With `line_up` its clock starts only once the partner is done with what came before.
    fn round_trips(
        &mut self,
        index: usize,
        leads: bool,
        line_up: bool,
    ) -> Result<Option<Duration>> {
        let partner = self.routes().outgoing[index].peer;
        match (line_up, leads) {
            (true, true) => self.messenger.await_go_ahead(partner)?,
            (true, false) => self.messenger.give_go_ahead(partner)?,
            (false, _) => {}
        }
        let began = Instant::now();
        for operation in 0..self.operations() {
            if !leads {
                self.messenger.receive(partner, 1)?;
            }
            self.messenger.send(index, operation)?;
            self.messenger.finish()?;
            if leads {
                self.messenger.receive(partner, 1)?;
            }
        }
        Ok(leads.then(|| began.elapsed() / 2))
    }
}

impl Traffic for Flows {
    fn set_size(&mut self, size: usize) {
        self.messenger.buffers.set_size(size);
    }

    fn fill(&mut self, sample: u64) -> Result<()> {
        self.messenger.buffers.fill(sample)
    }

    fn run(&mut self, after_barrier: bool) -> Result<Option<Duration>> {
        let (rank, ranks) = (self.messenger.job.rank(), self.messenger.job.size());
        let began = Instant::now();
        match self.kind {
            PatternKind::PingPong => return self.round_trips(0, rank == self.root, after_barrier),
            PatternKind::PairwisePingPong => {
                let first = self.round_trips(0, rank < ranks / 2, true)?;
                return Ok(first.or(self.round_trips(1, first.is_none(), true)?));
            }
            PatternKind::IncastGet => {
                self.between_barriers(self.routes().incoming.len(), Messenger::get)?
            }
            PatternKind::IncastPut => {
                self.between_barriers(self.routes().outgoing.len(), Messenger::put)?
            }
            PatternKind::IncastInTurn => self.incast_in_turn()?,
            PatternKind::Messages(_, pace) => self.exchange(pace)?,
            PatternKind::Collective(..) | PatternKind::Checker | PatternKind::Idle => {
                unreachable!("it has no flows")
            }
        }
        Ok(Some(began.elapsed()))
    }

    fn check(&mut self, sample: u64) -> Result<()> {
        self.messenger.buffers.check(sample)
    }
}
