//! The transports and settings that the suite runs on.

use std::time::Duration;
use std::{env, panic, process};

use farside::testing::Ranks;
use farside::{Builder, Job};

use crate::stand_in::{self, PROFILE_VARIABLE};
use crate::support::{Checked, ON_PURPOSE};

const LIBFABRIC2_VARIABLE: &str = "FARSIDE_TEST_LIBFABRIC2";

pub struct Setup {
    size: usize,
    variables: &'static [(&'static str, &'static str)],
    /// What differs between ranks.
    adjust: fn(Builder, usize) -> Builder,
    /// Any of these may be the provider in use. With none, libfabric must not be in use.
    providers: &'static [&'static str],
    needs_libfabric2: bool,
}

const NO_SHM: (&str, &str) = ("FARSIDE_SHM", "0");

pub const TCP: Setup = Setup {
    size: 3,
    variables: &[NO_SHM],
    adjust: |builder, _| builder,
    providers: &["net", "tcp"],
    needs_libfabric2: false,
};

pub const RXM: Setup = Setup {
    variables: &[NO_SHM, ("FARSIDE_PROVIDER", "tcp;ofi_rxm")],
    providers: &["tcp;ofi_rxm"],
    ..TCP
};

pub const SHM: Setup = Setup {
    variables: &[],
    providers: &[],
    ..TCP
};

pub const ALONE: Setup = Setup { size: 1, ..SHM };

/// Rank 2 is far from the others, which share memory and have one lane or two.
pub const MIXED: Setup = Setup {
    size: 4,
    variables: &[],
    adjust: |builder, rank| builder.shm(rank != 2).lanes(1 + rank % 2),
    ..TCP
};

pub const UNEQUAL_LANES: Setup = Setup {
    adjust: |builder, rank| builder.lanes([3, 1, 2][rank % 3]),
    ..TCP
};

/// Mixed as well, so that both transports run short of credits.
pub const ONE_CREDIT: Setup = Setup {
    variables: &[("FARSIDE_CREDITS", "1"), ("FARSIDE_WAIT", "sleep")],
    adjust: |builder, rank| builder.shm(rank != 2),
    ..TCP
};

pub const UNCOALESCED: Setup = Setup {
    variables: &[("FARSIDE_COALESCE", "0")],
    ..ONE_CREDIT
};

pub const STRICT: Setup = Setup {
    variables: &[NO_SHM, ("FARSIDE_STRICT", "1")],
    adjust: |builder, rank| builder.lanes(1 + rank % 2),
    ..TCP
};

pub const LIBFABRIC2: Setup = Setup {
    providers: &["tcp"],
    needs_libfabric2: true,
    ..TCP
};

/// Whichever adapter `make test-adapters` names. It starts the ranks itself, on two hosts.
pub const ADAPTER: Setup = Setup {
    adjust: |builder, rank| builder.shm(false).lanes(1 + rank % 2),
    providers: &[ANY_ADAPTER],
    ..TCP
};
const ANY_ADAPTER: &str = "*";

/// A provider as a profile of the stand-in has it. Ranks have one lane or two.
macro_rules! stand_in {
    ($profile:literal, $provider:literal) => {
        Setup {
            variables: &[
                NO_SHM,
                ("FARSIDE_PROVIDER", $provider),
                (PROFILE_VARIABLE, $profile),
            ],
            providers: &[$provider],
            ..STRICT
        }
    };
}

pub const EFA: Setup = stand_in!("efa", "efa");
pub const CXI: Setup = stand_in!("cxi", "cxi");
pub const CXI_CLIENT_KEYS: Setup = stand_in!("cxi-client-keys", "cxi");
pub const OPX: Setup = stand_in!("opx", "opx");
pub const VERBS_STAND_IN: Setup = stand_in!("verbs", "verbs;ofi_rxm");

impl Setup {
    pub fn is_adapter(&self) -> bool {
        self.providers == [ANY_ADAPTER]
    }

    pub fn ranks(&self) -> Ranks {
        self.ranks_of(self.size)
    }

    pub fn ranks_of(&self, size: usize) -> Ranks {
        let set = |ranks: Ranks, &(name, value)| ranks.env(name, value);
        let mut ranks = Ranks::new(size).env("FARSIDE_PROVIDER", "tcp");
        if let Ok(seconds) = env::var("FARSIDE_TEST_DEADLINE") {
            ranks = ranks.deadline(Duration::from_secs(seconds.parse().unwrap()));
        }
        if self.variables.iter().any(|it| it.0 == PROFILE_VARIABLE) {
            ranks = stand_in::load_in(ranks);
        }
        self.variables.iter().fold(ranks, set)
    }

    #[track_caller]
    pub fn run(&self, mut ranks: Ranks, body: impl FnOnce() -> Checked) {
        if self.is_adapter() {
            if !farside::launch::is_rank() {
                return println!("SKIPPED: only `make test-adapters` runs it");
            }
            exit_on_any_panic();
            let Ok(()) = body();
            return println!("conformance: passed");
        }
        if self.needs_libfabric2 {
            let Some(library) = env::var_os(LIBFABRIC2_VARIABLE) else {
                let why = format!("{LIBFABRIC2_VARIABLE} names no libfabric 2.x");
                let in_ci = env::var("CI").is_ok_and(|ci| ci == "true");
                assert!(!in_ci, "{why}, and no test may be skipped with CI=true");
                return println!("SKIPPED: {why}");
            };
            ranks = ranks.env("FARSIDE_LIBFABRIC", library);
        }
        ranks.run(|| {
            exit_on_any_panic();
            let Ok(()) = body();
        });
    }

    pub fn builder(&self) -> Builder {
        (self.adjust)(Job::builder(), rank_before_start())
    }

    /// A setup that fell back to another transport would pass without testing anything new.
    pub fn confirm(&self, job: &Job) {
        let info = job.info();
        match &info.provider {
            Some(provider) if self.is_adapter() => {
                assert!(provider.starts_with(&env::var("FARSIDE_PROVIDER").unwrap()));
            }
            Some(provider) => assert!(self.providers.contains(&&**provider), "{info:?}"),
            None => assert!(self.providers.is_empty(), "{info:?}"),
        }
        if self.needs_libfabric2 {
            let version = info.libfabric.as_deref().unwrap_or_default();
            assert!(version.starts_with("2."), "{info:?}");
        }
    }
}

pub fn rank_before_start() -> usize {
    env::var("PMI_RANK").map_or(0, |rank| rank.parse().unwrap())
}

/// The runtime catches a handler's panic, and a thread's waits for its join. Either would turn a
/// failed assertion into a hang.
fn exit_on_any_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic.to_string().contains(ON_PURPOSE) {
            report(panic);
            process::exit(101);
        }
    }));
}
