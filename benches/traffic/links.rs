//! The patterns that are made of transfers between two ranks each.

use std::time::{Duration, Instant};

use anyhow::Result;
use farside::{Job, MAX_MEDIUM};

use crate::{
    buffers::Buffers,
    catalogue::{Kind, Pace, Shape},
    flags::Flags,
    mail::Mail,
    routes::{self, Routes},
    sampler::Traffic,
};

pub struct Links {
    kind: Kind,
    root: usize,
    mail: Mail,
}

fn routes(flags: &Flags, rank: usize, ranks: usize) -> Routes {
    let kind = flags.pattern.kind;
    match kind.shape() {
        Some(Shape::AllToAll) => Routes::all_to_all(rank, ranks),
        Some(Shape::Incast) => Routes::incast(rank, ranks, flags.root(ranks)),
        Some(Shape::OneToOne) => {
            let targets = flags.pairing().targets(ranks, flags.offset(), flags.seed);
            Routes::one_to_one(rank, &targets)
        }
        Some(Shape::Ring) => {
            let seed = flags.random_ring.then_some(flags.seed);
            Routes::ring(rank, &routes::order(ranks, seed))
        }
        None if kind == Kind::PingPong => Routes::one_to_one(rank, &[1, 0]),
        None => Routes::across_halves(rank, ranks),
    }
}

impl Links {
    pub fn new(job: &Job, flags: &Flags) -> Result<Self> {
        let buffers = Buffers::new(job, flags, routes(flags, job.rank(), job.size()))?;
        Ok(Self {
            kind: flags.pattern.kind,
            root: flags.root(job.size()),
            mail: Mail::new(job, buffers)?,
        })
    }

    fn operations(&self) -> usize {
        self.mail.buffers.operations
    }

    fn routes(&self) -> &Routes {
        &self.mail.buffers.routes
    }

    fn exchange(&mut self, pace: Pace) -> Result<()> {
        for operation in 0..self.operations() {
            for index in 0..self.routes().outgoing.len() {
                self.mail.send(index, operation)?;
                if pace == Pace::Blocking {
                    self.mail.finish()?;
                }
            }
        }
        self.mail.finish()?;
        for index in 0..self.routes().incoming.len() {
            let sender = self.routes().incoming[index].peer;
            self.mail.receive(sender, self.operations())?;
        }
        Ok(())
    }

    /// As with a blocking receive in MPI, only a small message leaves before the root asks for it.
    fn incast_in_turn(&mut self) -> Result<()> {
        if self.mail.buffers.size <= MAX_MEDIUM {
            return self.exchange(Pace::Blocking);
        }
        for operation in 0..self.operations() {
            if self.mail.job.rank() != self.root {
                self.mail.await_go_ahead(self.root)?;
                self.mail.send(0, operation)?;
                self.mail.finish()?;
            }
            for index in 0..self.routes().incoming.len() {
                let sender = self.routes().incoming[index].peer;
                self.mail.give_go_ahead(sender)?;
                self.mail.receive(sender, 1)?;
            }
        }
        Ok(())
    }

    fn between_barriers(
        &mut self,
        links: usize,
        start: fn(&mut Mail, usize, usize) -> farside::Result<()>,
    ) -> Result<()> {
        self.mail.job.barrier().wait()?;
        for operation in 0..self.operations() {
            for index in 0..links {
                start(&mut self.mail, index, operation)?;
            }
        }
        self.mail.finish()?;
        Ok(self.mail.job.barrier().wait()?)
    }

    /// Round trips on the `index`th link. The rank that `leads` gets half their time.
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
            (true, true) => self.mail.await_go_ahead(partner)?,
            (true, false) => self.mail.give_go_ahead(partner)?,
            (false, _) => {}
        }
        let began = Instant::now();
        for operation in 0..self.operations() {
            if !leads {
                self.mail.receive(partner, 1)?;
            }
            self.mail.send(index, operation)?;
            self.mail.finish()?;
            if leads {
                self.mail.receive(partner, 1)?;
            }
        }
        Ok(leads.then(|| began.elapsed() / 2))
    }
}

impl Traffic for Links {
    fn fill(&mut self, sample: u64) -> Result<()> {
        self.mail.buffers.fill(sample)
    }

    fn run(&mut self, after_barrier: bool) -> Result<Option<Duration>> {
        let (rank, ranks) = (self.mail.job.rank(), self.mail.job.size());
        let began = Instant::now();
        match self.kind {
            Kind::PingPong => return self.round_trips(0, rank == self.root, after_barrier),
            Kind::PairwisePingPong => {
                let first = self.round_trips(0, rank < ranks / 2, true)?;
                return Ok(first.or(self.round_trips(1, first.is_none(), true)?));
            }
            Kind::IncastGet => self.between_barriers(self.routes().incoming.len(), Mail::get)?,
            Kind::IncastPut => self.between_barriers(self.routes().outgoing.len(), Mail::put)?,
            Kind::IncastInTurn => self.incast_in_turn()?,
            Kind::Messages(_, pace) => self.exchange(pace)?,
            Kind::Collective(..) | Kind::Checker | Kind::Idle => unreachable!("it has no links"),
        }
        Ok(Some(began.elapsed()))
    }

    fn check(&mut self, sample: u64) -> Result<()> {
        self.mail.buffers.check(sample)
    }
}
