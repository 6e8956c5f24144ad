//! Typed calls and one-way messages.

use std::collections::BTreeMap;

use farside::{Builder, Error, Group, Job, MAX_CALL, MAX_MEDIUM, Rpc};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::Semaphore;

use crate::setup::Setup;
use crate::support::{
    Checked, ON_PURPOSE, Tally, assert_fails, assert_same, behaviours, next, on_threads,
};

behaviours![
    a_call_carries_structured_values,
    a_call_and_its_answer_may_have_any_size,
    large_calls_from_many_threads_do_not_mix,
    a_one_way_message_may_have_any_size,
    calls_nest_back_and_forth,
    an_unfinished_async_handler_holds_no_credit,
    a_panicking_handler_fails_its_caller,
    a_call_that_cannot_be_made_says_why,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Empty,
    Point(f64, i128),
    Named(BTreeMap<String, Option<Shape>>),
}

pub const DOUBLE: Rpc<u64, u64> = Rpc::new("double");
pub const MIRROR: Rpc<String, String> = Rpc::new("mirror");
/// Calls the sender back with one less, down to zero, and counts the calls.
pub const BOUNCE: Rpc<u64, u64> = Rpc::new("bounce");
/// Answers once `OPEN` has been called.
pub const HELD: Rpc<u64, u64> = Rpc::new("held");
pub const OPEN: Rpc<usize, ()> = Rpc::new("open");
const STAMP: Rpc<Shape, (Shape, usize, usize)> = Rpc::new("stamp");
const MIRROR_LATER: Rpc<String, String> = Rpc::new("mirror later");
const PRODUCE: Rpc<usize, String> = Rpc::new("produce");
const CONSUME: Rpc<String, ()> = Rpc::new("consume");
const PANIC: Rpc<(), u8> = Rpc::new("panic in a call");
const PANIC_LATER: Rpc<(), u8> = Rpc::new("panic later");

static CONSUMED: Tally = Tally::new();
static GATE: Semaphore = Semaphore::const_new(0);

pub fn register(builder: Builder) -> Builder {
    builder
        .on(DOUBLE, |_, number| 2 * number)
        .on(STAMP, |context, shape| {
            (shape, context.sender(), context.job().rank())
        })
        .on(MIRROR, |_, text| text)
        .on_async(MIRROR_LATER, |_, text| async { text })
        .on(PRODUCE, |_, len| text(len))
        .on(CONSUME, |_, found| {
            assert_same(found.as_bytes(), text(found.len()).as_bytes());
            CONSUMED.add(1);
        })
        .on_async(BOUNCE, |context, left| async move {
            let Some(left) = left.checked_sub(1) else {
                return 0;
            };
            let back = context.job().call(context.sender(), BOUNCE, &left);
            1 + back.await.unwrap()
        })
        .on_async(HELD, |_, number| async move {
            GATE.acquire().await.unwrap().forget();
            number
        })
        .on(OPEN, |_, count| GATE.add_permits(count))
        .on(PANIC, |_, ()| panic!("{ON_PURPOSE}"))
        .on_async(PANIC_LATER, |_, ()| async {
            tokio::task::yield_now().await;
            panic!("{ON_PURPOSE}")
        })
}

/// Differs with `len`, and repeats only after a prime number of letters.
pub fn text(len: usize) -> String {
    let mut random = fastrand::Rng::with_seed(len as u64);
    let verse: String = (0..len.min(101)).map(|_| random.alphanumeric()).collect();
    let mut text = verse.repeat(len.div_ceil(101));
    text.truncate(len);
    text
}

fn sizes() -> impl Iterator<Item = usize> {
    let around_one_packet = (MAX_MEDIUM - 4..MAX_MEDIUM + 2).chain([MAX_MEDIUM + 200]);
    around_one_packet.chain([0, 1, 2 * MAX_MEDIUM - 2, 100_000, 1_500_000])
}

fn a_call_carries_structured_values(job: &Job) -> Checked {
    let point = Some(Shape::Point(-0.5, i128::MIN));
    let parts = [("größe".into(), point), (String::new(), None)];
    for shape in [Shape::Empty, Shape::Named(parts.into())] {
        for rank in 0..job.size() {
            let stamped = job.call(rank, STAMP, &shape).wait()?;
            assert_eq!(stamped, (shape.clone(), job.rank(), rank));
        }
    }
    Ok(())
}

fn a_call_and_its_answer_may_have_any_size(job: &Job) -> Checked {
    for rank in [job.rank(), next(job)] {
        for len in sizes() {
            let sent = text(len);
            for answer in [
                job.call(rank, MIRROR, &sent),
                job.call(rank, MIRROR_LATER, &sent),
                job.call(rank, PRODUCE, &len),
            ] {
                assert_same(answer.wait()?.as_bytes(), sent.as_bytes());
            }
        }
    }
    Ok(())
}

fn large_calls_from_many_threads_do_not_mix(job: &Job) -> Checked {
    on_threads(4, |number| {
        let lens = (0..6).map(|turn| 30_000 + 1000 * number + turn);
        let call = |len| job.call(0, MIRROR, &text(len));
        let answers = lens.clone().map(call).collect::<Group<_>>().wait()?;
        assert!(answers == lens.map(text).collect::<Vec<_>>());
        Ok(())
    });
    Ok(())
}

fn a_one_way_message_may_have_any_size(job: &Job) -> Checked {
    for rank in [job.rank(), next(job)] {
        let send = |len| job.send(rank, CONSUME, &text(len));
        sizes().map(send).collect::<Group>().wait()?;
    }
    CONSUMED.collect(job, 2 * sizes().count())
}

fn calls_nest_back_and_forth(job: &Job) -> Checked {
    let chains = (0..job.size()).flat_map(|rank| [rank; 4]);
    let bounces: Group<_> = chains.map(|rank| job.call(rank, BOUNCE, &10)).collect();
    assert_eq!(bounces.wait()?, vec![10; 4 * job.size()]);
    Ok(())
}

fn an_unfinished_async_handler_holds_no_credit(job: &Job) -> Checked {
    let numbers = 0..3 * job.info().credits as u64;
    let call = |number| {
        let held = job.call(next(job), HELD, &number);
        job.flush();
        held
    };
    let held: Group<_> = numbers.clone().map(call).collect();
    job.call(next(job), OPEN, &held.len()).wait()?;
    assert_eq!(held.wait()?, numbers.collect::<Vec<_>>());
    Ok(())
}

fn a_panicking_handler_fails_its_caller(job: &Job) -> Checked {
    for target in 0..job.size() {
        for (rpc, registered) in [(PANIC, "panic in a call"), (PANIC_LATER, "panic later")] {
            assert_fails!(
                job.call(target, rpc, &()).wait(),
                Error::Handler { rank, name, cause, .. }
                    if rank == target && name == registered && cause.contains(ON_PURPOSE)
            );
        }
        assert_eq!(job.call(target, DOUBLE, &4).wait()?, 8);
    }
    Ok(())
}

fn a_call_that_cannot_be_made_says_why(job: &Job) -> Checked {
    let to = next(job);
    let nobody = job.call(job.size(), DOUBLE, &1);
    assert_fails!(nobody.wait(), Error::NoSuchRank { .. });
    let unknown = job.call(to, Rpc::<(), ()>::new("never registered"), &());
    assert_fails!(unknown.wait(), Error::Invalid(why) if why.contains("never registered"));

    let wrong_argument = job.call(to, Rpc::<(), u64>::new("double"), &());
    assert_fails!(wrong_argument.wait(), Error::Invalid(_));
    let wrong_answer = job.call(to, Rpc::<u64, [f64; 4]>::new("double"), &1);
    assert_fails!(wrong_answer.wait(), Error::Invalid(_));
    assert_eq!(job.call(to, DOUBLE, &4).wait()?, 8);
    Ok(())
}

/// Serialises as a little more than a call may carry.
#[derive(Deserialize)]
struct Oversized;

impl Serialize for Oversized {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (part, count) = (text(1 << 20), MAX_CALL >> 20);
        let mut parts = serializer.serialize_seq(Some(count))?;
        (0..count).try_for_each(|_| parts.serialize_element(&part))?;
        parts.end()
    }
}

/// A job of its own, as it takes a gibibyte for a moment.
pub fn oversized(setup: &Setup) {
    const SWALLOW: Rpc<Oversized, ()> = Rpc::new("swallow");
    setup.run(setup.ranks(), || {
        let job = crate::start(setup.builder().on(SWALLOW, |_, _| {}))?;
        let refused = job.call(0, SWALLOW, &Oversized).wait();
        assert_fails!(
            refused,
            Error::TooLarge {
                limit: MAX_CALL,
                ..
            }
        );
        assert_eq!(job.call(0, DOUBLE, &4).wait()?, 8);
        Ok(job.finish().wait()?)
    });
}
