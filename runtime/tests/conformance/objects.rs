//! Objects, and bulk calls.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use farside::{Builder, BulkRpc, Error, Group, Job, Object, ObjectId, Rpc, Team};

use crate::calls::{HELD, OPEN};
use crate::support::{
    Checked, ON_PURPOSE, TOKIO, assert_fails, assert_same, behaviours, next, noise, on_threads,
};

behaviours![
    objects_of_one_type_keep_their_messages_apart,
    an_objects_id_travels_and_is_checked,
    an_objects_errors_name_their_cause,
    an_objects_release_waits_for_its_own_messages_alone,
    a_bulk_call_carries_any_length_and_gives_it_back,
    a_bulk_handler_may_keep_its_data,
];

pub const ADD: Rpc<u64, u64> = Rpc::new("add");
const NUDGE: Rpc<(), ()> = Rpc::new("nudge");
/// Adds 1 on so many members, one after another.
const PASS_ON: Rpc<u32, u64> = Rpc::new("pass_on");
const SINK: Rpc<String, ()> = Rpc::new("sink");
const BREAK: Rpc<(), ()> = Rpc::new("break");
const PEEK: Rpc<ObjectId<AtomicU64>, Result<u64, String>> = Rpc::new("peek at an object");
/// Says whether the data is the noise of that seed.
pub const VERIFY: BulkRpc<usize, u8, bool> = BulkRpc::new("verify");
const KEEP: BulkRpc<(), u32, ()> = BulkRpc::new("keep");

pub fn register(builder: Builder) -> Builder {
    let peek = |job: &Job, id| Object::<AtomicU64>::find(job, id).map(|it| it.state().load(SeqCst));
    builder
        .on(PEEK, move |context, id| {
            peek(context.job(), id).map_err(|it| it.to_string())
        })
        .on_bulk(VERIFY, |_, seed, data| data == noise(seed, data.len()))
}

pub fn counter(team: &Team) -> farside::Result<Object<AtomicU64>> {
    let builder = Object::builder(team, AtomicU64::new(0))
        .on(ADD, |_, count, amount| {
            count.fetch_add(amount, SeqCst) + amount
        })
        .on(NUDGE, |_, count, ()| _ = count.fetch_add(1, SeqCst))
        .on(BREAK, |_, _, ()| panic!("{ON_PURPOSE}"))
        .on_async(PASS_ON, |_, count, hops| async move {
            count.state().fetch_add(1, SeqCst);
            let after = (count.team().rank() + 1) % count.team().size();
            match hops {
                1 => 1,
                _ => 1 + count.call(after, PASS_ON, &(hops - 1)).await.unwrap(),
            }
        });
    builder.create().wait()
}

fn objects_of_one_type_keep_their_messages_apart(job: &Job) -> Checked {
    let half = job
        .world()
        .split(job.rank() % 2, job.size() - job.rank())
        .wait()?;
    let (all, some) = (counter(&job.world())?, counter(&half)?);
    on_threads(3, |_| Ok(all.call(next(job), ADD, &10).wait().map(drop)?));
    some.send(0, NUDGE, &()).wait()?;
    assert_eq!(
        TOKIO.block_on(some.call(0, PASS_ON, &(half.size() as u32)))?,
        half.size() as u64
    );
    job.quiesce().wait()?;
    let nudges = if half.rank() == 0 { half.size() } else { 0 };
    assert_eq!(
        [&all, &some].map(|it| it.state().load(SeqCst)),
        [30, (half.size() + nudges) as u64]
    );
    all.release().wait()?;
    Ok(some.release().wait()?)
}

fn an_objects_id_travels_and_is_checked(job: &Job) -> Checked {
    let alone = job.world().split(job.rank(), 0).wait()?;
    let (shared, private) = (counter(&job.world())?, counter(&alone)?);
    shared.call(next(job), ADD, &7).wait()?;
    assert_eq!(job.call(next(job), PEEK, &shared.id()).wait()?, Ok(7));
    if job.size() > 1 {
        assert!(
            job.call(next(job), PEEK, &private.id())
                .wait()?
                .unwrap_err()
                .contains("no such object")
        );
    }
    let id = shared.id();
    shared.release().wait()?;
    assert_fails!(Object::find(job, id), Error::Released);
    Ok(private.release().wait()?)
}

fn an_objects_errors_name_their_cause(job: &Job) -> Checked {
    let (team, value) = (job.world(), Arc::new(()));
    let object = counter(&team)?;
    assert_fails!(object.call(next(job), BREAK, &()).wait(), Error::Handler { name, .. } if name == "break");
    assert_fails!(
        object.call(job.size(), ADD, &1).wait(),
        Error::NoSuchRank { .. }
    );
    assert_fails!(object.call(0, Rpc::<u8, u8>::new("add"), &1).wait(), Error::Invalid(text) if text.contains("other types"));
    assert_fails!(object.send(0, Rpc::new("sub"), &1).wait(), Error::Invalid(text) if text.contains("no handler for call `sub`"));
    object.clone().release().wait()?;
    assert_fails!(object.call(next(job), ADD, &1).wait(), Error::Released);
    assert_fails!(object.release().wait(), Error::Released);

    let builder = || Object::builder(&team, value.clone()).on(NUDGE, |_, _, ()| {});
    let twice = if job.rank() == 0 {
        builder().on(NUDGE, |_, _, ()| {})
    } else {
        builder()
    };
    assert_fails!(twice.create().wait(), Error::Invalid(text) | Error::Mismatch(text) if text.contains("handlers"));
    if job.size() > 1 {
        let other = match job.rank() {
            0 => builder().on(ADD, |_, _, it| it),
            _ => builder().on(Rpc::<i64, i64>::new("add"), |_, _, it| it),
        };
        assert_fails!(other.create().wait(), Error::Mismatch(text) if text.contains("rank 0 has call `add`"));
    }
    builder().create().wait()?.release().wait()?;
    assert_eq!(Arc::strong_count(&value), 1);
    Ok(())
}

fn an_objects_release_waits_for_its_own_messages_alone(job: &Job) -> Checked {
    struct Fragile;
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("{ON_PURPOSE}");
        }
    }
    let (object, held) = (counter(&job.world())?, job.call(next(job), HELD, &1));
    (0..500).for_each(|_| drop(object.send(next(job), NUDGE, &())));
    // Most of these are withdrawn, as they find the window closed.
    let sink = Object::builder(&job.world(), ()).on_async(SINK, |_, _, _| async {});
    let (sink, text) = (sink.create().wait()?, crate::calls::text(1 << 20));
    (0..12).for_each(|_| sink.send(next(job), SINK, &text).cancel());
    object.clone().release().wait()?;
    assert_eq!(object.state().load(SeqCst), 500);
    sink.release().wait()?;
    let fragile = Object::builder(&job.world(), Fragile).create().wait()?;
    assert_fails!(fragile.release().wait(), Error::Handler { name, .. } if name == "drop");
    job.barrier().wait()?;
    job.send(next(job), OPEN, &1).wait()?;
    Ok(held.wait().map(drop)?)
}

fn a_bulk_call_carries_any_length_and_gives_it_back(job: &Job) -> Checked {
    let lengths = [0, 5, 60 << 10, 100_001, 1_500_000, 1_400_000];
    for rank in [next(job), job.rank()] {
        let calls: Group<_> = lengths
            .iter()
            .map(|&len| job.call_bulk(rank, VERIFY, &len, noise(len, len)))
            .collect();
        for ((is_right, data), len) in calls.wait()?.into_iter().zip(lengths) {
            assert!(is_right, "{len} bytes");
            assert_same(&data, noise(len, len));
        }
    }
    Ok(())
}

fn a_bulk_handler_may_keep_its_data(job: &Job) -> Checked {
    let keep = |_: &_, kept: &Mutex<Vec<Vec<u32>>>, (), data: &mut Vec<u32>| {
        assert!(data[0] > 0, "{ON_PURPOSE}");
        kept.lock().unwrap().push(std::mem::take(data));
    };
    let store = Object::builder(&job.world(), Mutex::default())
        .on_bulk(KEEP, keep)
        .create()
        .wait()?;
    let call = |value| {
        store
            .call_bulk(next(job), KEEP, &(), vec![value; 100_000])
            .wait()
    };
    assert_fails!(call(0), Error::Handler { name, .. } if name == "keep");
    call(1).and_then(|_| call(2))?;
    store.clone().release().wait()?;
    assert!(*store.state().lock().unwrap() == [vec![1; 100_000], vec![2; 100_000]]);
    let refused = store
        .call_bulk(0, KEEP, &(), vec![3; 9])
        .wait_or_recover()
        .unwrap_err();
    assert_eq!(
        (refused.error, refused.buffer),
        (Error::Released, Some(vec![3; 9]))
    );
    Ok(())
}
