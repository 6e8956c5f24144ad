//! What the library promises, checked on real ranks over every transport.
//!
//! A test is named `SETUP::JOB`, so `cargo test -p farside --test conformance rxm::` picks a setup.
//! A `behaviours` job runs many checks, since starting ranks costs more than most of them.
//! `FARSIDE_TEST_ONLY=atomics,signal` keeps those whose path contains one of the words.

mod atomics;
mod batches;
mod blocking;
mod calls;
mod contexts;
mod examples;
mod executors;
mod failure;
mod flow;
mod footprint;
mod handlers;
mod handles;
mod large_collectives;
mod lifecycle;
mod long_handlers;
mod messages;
mod model;
mod objects;
mod pressure;
mod scopes;
mod segments;
mod setup;
mod soak;
mod stalls;
mod stand_in;
mod support;
mod teams;
mod threads;
mod transfers;
mod views;
mod waiting;

use std::time::{Duration, Instant};

use farside::testing::Ranks;
use farside::{Builder, Job};

use setup::Setup;
use support::Behaviour;

const BEHAVIOURS: &[&[Behaviour]] = &[
    messages::BEHAVIOURS,
    handlers::BEHAVIOURS,
    calls::BEHAVIOURS,
    transfers::BEHAVIOURS,
    segments::BEHAVIOURS,
    atomics::BEHAVIOURS,
    contexts::BEHAVIOURS,
    teams::BEHAVIOURS,
    waiting::BEHAVIOURS,
    views::BEHAVIOURS,
    objects::BEHAVIOURS,
    large_collectives::BEHAVIOURS,
    batches::BEHAVIOURS,
    handles::BEHAVIOURS,
    executors::BEHAVIOURS,
    flow::BEHAVIOURS,
    scopes::BEHAVIOURS,
    model::BEHAVIOURS,
    footprint::BEHAVIOURS,
];

const HANDLERS: &[fn(Builder) -> Builder] = &[
    messages::register,
    handlers::register,
    calls::register,
    flow::register,
    scopes::register,
    objects::register,
    model::register,
    lifecycle::register,
];

pub(crate) fn behaviours(setup: &Setup) {
    let only = std::env::var("FARSIDE_TEST_ONLY").unwrap_or_default();
    run_behaviours(setup, setup.ranks(), &only);
}

/// Far more ranks than cores.
pub(crate) fn sixteen_ranks(setup: &Setup) {
    run_behaviours(
        setup,
        setup.ranks_of(16),
        "teams_number,same_bits,calls_nest,keep_the_order_of_ranks",
    );
}

fn run_behaviours(setup: &Setup, ranks: Ranks, only: &str) {
    let all = BEHAVIOURS.iter().copied().flatten();
    let picked: Vec<_> = all
        .filter(|(name, _)| only.split(',').any(|word| name.contains(word)))
        .collect();
    assert!(!picked.is_empty(), "no behaviour matches {only:?}");

    setup.run(ranks, || {
        // Some behaviours keep a rank stopped while they work, which on emulated adapters is long.
        let job = start(match setup.is_adapter() {
            true => setup.builder().peer_timeout(Duration::from_secs(120)),
            false => setup.builder(),
        })?;
        setup.confirm(&job);
        for (name, behaviour) in picked {
            let began = Instant::now();
            if job.rank() == 0 {
                println!("{name}");
            }
            behaviour(&job)?;
            job.quiesce().wait()?;
            if job.rank() == 0 {
                println!("    took {:.0?}", began.elapsed());
            }
        }
        assert_eq!(job.counters().packets_dropped, 0);
        lifecycle::finishing_delivers_what_was_sent_and_ends_everything(&job)
    });
}

/// Starts a job with every handler of the suite. The async ones run under tokio.
fn start(builder: Builder) -> farside::Result<Job> {
    let _inside = support::TOKIO.enter();
    let register = |builder, register: &fn(Builder) -> Builder| register(builder);
    HANDLERS.iter().fold(builder, register).start()
}

macro_rules! jobs {
    ($($name:ident = $setup:ident: [$($job:ident),*];)*) => {$(
        mod $name {
            $(#[test]
            fn $job() {
                crate::jobs::$job(&crate::setup::$setup);
            })*
        }
    )*};
}

mod jobs {
    pub(crate) use crate::blocking::*;
    pub(crate) use crate::calls::oversized;
    pub(crate) use crate::executors::tokio_without_io;
    pub(crate) use crate::failure::{
        busy_in_handlers, computing, deserting, killed, regrouping, stopped, survivors_meet,
        turning_away,
    };
    pub(crate) use crate::lifecycle::{
        disagreeing, finish_beside_barriers, racing_finish, uncollected_error, unheard_panic,
        without_tokio,
    };
    pub(crate) use crate::long_handlers::*;
    pub(crate) use crate::pressure::{
        batches_to_a_stopped_rank, discarding, dropping_under_a_lock, flooded, past_the_task_budget,
    };
    pub(crate) use crate::stalls::stalling;
    pub(crate) use crate::stand_in::{counts::*, losses::*, shortages::*};
    pub(crate) use crate::threads::*;
    pub(crate) use crate::views::thawing;
    pub(crate) use crate::{behaviours, sixteen_ranks};
}

jobs! {
    tcp = TCP: [behaviours, killed, stopped, computing, deserting, uncollected_error,
        flooded, discarding, regrouping, survivors_meet, thawing, stalling, racing_finish, finish_beside_barriers,
        long_handlers_delay_no_one, waits_free_their_tokio_worker];
    rxm = RXM: [behaviours, killed];
    shm = SHM: [behaviours, killed, stopped, computing, busy_in_handlers, deserting, disagreeing,
        unheard_panic, without_tokio, tokio_without_io, flooded, past_the_task_budget,
        dropping_under_a_lock, batches_to_a_stopped_rank, regrouping, turning_away, thawing, stalling, racing_finish, finish_beside_barriers, sixteen_ranks, long_handlers_delay_no_one,
        handlers_past_the_thread_limit_wait, waits_free_their_tokio_worker];
    mixed = MIXED: [behaviours, killed, sixteen_ranks, most_lanes, beside_computing_threads];
    lanes = UNEQUAL_LANES: [behaviours, killed, long_handlers_delay_no_one];
    one_credit = ONE_CREDIT: [behaviours, long_handlers_delay_no_one];
    uncoalesced = UNCOALESCED: [behaviours];
    strict = STRICT: [behaviours, killed];
    libfabric2 = LIBFABRIC2: [behaviours, killed];
    alone = ALONE: [behaviours, oversized, waits_warn_only_where_they_stop_tasks,
        polling_between_irregular_work_does_not_sleep];
    efa = EFA: [behaviours, killed, stopped, computing, a_long_put_keeps_its_sleeping_target_awake,
        steady_transfers_register_nothing_and_draw_no_key, a_small_put_allocates_nothing,
        puts_wait_for_a_pool_that_cannot_grow, later_packets_do_not_hide_a_dropped_one,
        a_long_put_is_one_write, errors_on_the_event_queue_are_read, long_handlers_delay_no_one];
    cxi = CXI: [behaviours, killed, refused_packets_and_replies_wait,
        a_refused_registration_fails_alone];
    cxi_client_keys = CXI_CLIENT_KEYS: [behaviours,
        steady_transfers_register_nothing_and_draw_no_key];
    opx = OPX: [behaviours, killed, a_refused_transfer_fails_alone];
    verbs_stand_in = VERBS_STAND_IN: [behaviours, killed, a_burst_of_puts_shares_a_read,
        steady_transfers_register_nothing_and_draw_no_key, a_small_put_allocates_nothing,
        a_refused_transfer_fails_alone, a_refused_registration_fails_alone,
        refused_packets_and_replies_wait, a_dropped_last_packet_fails_the_link,
        a_lost_write_never_reports_success];
}

mod adapter {
    use crate::setup::ADAPTER;

    #[test]
    #[ignore = "`make test-adapters` runs it"]
    fn behaviours() {
        crate::behaviours(&ADAPTER);
    }

    #[test]
    #[ignore = "`make test-adapters` runs it"]
    fn killed() {
        crate::failure::killed(&ADAPTER);
    }

    #[test]
    #[ignore = "`make test-adapters` runs it"]
    fn stopped() {
        crate::failure::stopped(&ADAPTER);
    }
}

#[test]
#[ignore = "`make test-valgrind` runs it"]
fn valgrind() {
    for setup in [setup::TCP, setup::SHM] {
        let ranks = setup.ranks_of(2).deadline(Duration::from_secs(240));
        run_behaviours(&setup, ranks, "in_flight");
    }
}
