//! This processing element: its job, its memory, its teams and its contexts.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use farside::{Job, Reduction, Result, RmaContext, Team};

use crate::allocator::{Allocator, GRAIN};
use crate::environment::Environment;
use crate::exit::{OrFail, fail};
use crate::handles::{Handle, Handles, INVALID};
use crate::symmetric::Symmetric;

// As in `shmem.h`.
pub const DEFAULT: Handle = 1;
pub const WORLD: Handle = 1;
pub const SHARED: Handle = 2;

static PE: OnceLock<Pe> = OnceLock::new();

pub struct TeamEntry {
    pub team: Team,
    /// As the program configured it. Any number can be made.
    pub num_contexts: c_int,
}

pub struct Context {
    pub rma: RmaContext,
    pub team: Handle,
    /// By PE in that team: its rank in the job.
    ranks: Box<[usize]>,
}

impl Context {
    pub fn new(job: &Job, handle: Handle, team: &Team) -> Self {
        Self {
            rma: RmaContext::new(job),
            team: handle,
            ranks: team.members().into(),
        }
    }

    #[inline(always)]
    #[track_caller]
    pub fn rank_of(&self, pe: c_int) -> usize {
        match self.ranks.get(pe as usize) {
            Some(&rank) => rank,
            None => self.no_such_pe(pe),
        }
    }

    #[cold]
    #[track_caller]
    fn no_such_pe(&self, pe: c_int) -> ! {
        let whose = if self.team == WORLD {
            "the job"
        } else {
            "the context's team"
        };
        fail(format!(
            "there is no PE {pe}: {whose} has PEs 0 to {}",
            self.ranks.len() - 1
        ))
    }
}

pub struct Pe {
    /// Programs ask for these two in their innermost loops.
    number: c_int,
    count: c_int,
    job: Job,
    symmetric: Symmetric,
    allocator: Mutex<Allocator>,
    teams: Handles<TeamEntry>,
    contexts: Handles<Context>,
    /// By their members.
    active_sets: Mutex<HashMap<Vec<usize>, Team>>,
    thread_level: c_int,
    is_debugging: bool,
    why_closed: OnceLock<&'static str>,
}

impl Pe {
    /// Collective.
    #[track_caller]
    pub fn create(
        job: Job,
        environment: &Environment,
        thread_level: c_int,
    ) -> Result<&'static Self> {
        let symmetric = Symmetric::new(&job, environment.heap_size.next_multiple_of(GRAIN))?;
        let (world, teams, contexts) = (job.world(), Handles::new(), Handles::new());
        let shared = world.split(symmetric.first_neighbour()?, 0).wait()?;
        contexts.insert(Context::new(&job, WORLD, &world));
        for team in [world, shared] {
            teams.insert(TeamEntry {
                team,
                num_contexts: 0,
            });
        }
        Ok(PE.get_or_init(|| Self {
            number: job.rank() as c_int,
            count: job.size() as c_int,
            job,
            allocator: Mutex::new(Allocator::new(symmetric.heap().len())),
            symmetric,
            teams,
            contexts,
            active_sets: Mutex::default(),
            thread_level,
            is_debugging: environment.is_debugging,
            why_closed: OnceLock::new(),
        }))
    }

    pub fn if_created() -> Option<&'static Self> {
        PE.get()
    }

    /// Any later use of a team or a context fails, for this reason.
    pub fn close(&self, why: &'static str) {
        let _ = self.why_closed.set(why);
        self.contexts.close();
        self.teams.close();
    }

    pub fn why_closed(&self) -> Option<&'static str> {
        self.why_closed.get().copied()
    }

    #[inline(always)]
    #[track_caller]
    pub fn get() -> &'static Self {
        match PE.get() {
            Some(pe) => pe,
            None => fail("it was called before shmem_init"),
        }
    }

    #[inline(always)]
    pub fn number(&self) -> c_int {
        self.number
    }

    #[inline(always)]
    pub fn count(&self) -> c_int {
        self.count
    }

    #[inline(always)]
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// For polling and waiting, which a PE that is closed must not.
    #[inline]
    #[track_caller]
    pub fn live_job(&self) -> &Job {
        match self.why_closed() {
            Some(why) => fail(why),
            None => &self.job,
        }
    }

    #[inline(always)]
    pub fn symmetric(&self) -> &Symmetric {
        &self.symmetric
    }

    pub fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn teams(&self) -> &Handles<TeamEntry> {
        &self.teams
    }

    pub fn contexts(&self) -> &Handles<Context> {
        &self.contexts
    }

    pub fn thread_level(&self) -> c_int {
        self.thread_level
    }

    pub fn is_debugging(&self) -> bool {
        self.is_debugging
    }

    #[inline(always)]
    #[track_caller]
    pub fn context(&self, handle: Handle) -> &Context {
        match self.contexts.get(handle) {
            Some(context) => context,
            None => no_such("context", "SHMEM_CTX_INVALID", handle),
        }
    }

    #[inline]
    #[track_caller]
    pub fn team(&self, handle: Handle) -> &TeamEntry {
        match self.teams.get(handle) {
            Some(team) => team,
            None => no_such("team", "SHMEM_TEAM_INVALID", handle),
        }
    }

    /// The team of an active set. Its members make it together at their first collective.
    #[track_caller]
    pub fn active_set(&self, members: Vec<usize>) -> Team {
        let sets = || {
            self.active_sets
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(team) = sets().get(&members) {
            return team.clone();
        }
        let team = self.job.world().subteam(&members).wait().or_fail();
        sets().insert(members, team.clone());
        team
    }
}

#[cold]
#[track_caller]
fn no_such(what: &str, invalid: &str, handle: Handle) -> ! {
    if let Some(why) = Pe::get().why_closed() {
        fail(why);
    }
    match handle {
        INVALID => fail(format!("the {what} is {invalid}")),
        _ => fail(format!(
            "the {what} ({handle:#x}) has been destroyed, or was never made"
        )),
    }
}

/// A barrier that ends the job unless all members of `team` give the same named arguments. Up to three
/// are as quick as a plain barrier.
#[track_caller]
pub fn agree<const N: usize>(team: &Team, arguments: [(&str, i64); N]) {
    let own = arguments.map(|(_, value)| [value, !value]);
    let most = team
        .all_reduce(own.as_flattened(), Reduction::max())
        .wait()
        .or_fail();
    for ((name, own), &[most, least]) in arguments.into_iter().zip(most.as_chunks().0) {
        if most != !least {
            let other = if own == most { !least } else { most };
            fail(format!(
                "{name} is {own} here and {other} on another PE, and must be the same on all"
            ));
        }
    }
}
