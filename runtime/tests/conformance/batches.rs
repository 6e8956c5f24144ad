//! Mailboxes and arrays.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use farside::{Array, Distribution, Error, Job, Mailbox, Pod, Reducible, Team};

use crate::calls::{HELD, OPEN};
use crate::support::{
    Checked, ON_PURPOSE, TOKIO, assert_fails, behaviours, local, next, on_threads,
};

behaviours![
    a_mailbox_finishes_with_what_its_handlers_push_whatever_else_is_in_flight,
    a_mailboxs_faults_fail_its_finish_everywhere,
    an_arrays_additions_from_all_threads_add_up,
    an_array_stores_and_gathers_any_type,
    an_array_refuses_a_wrong_index_whole,
];

/// An item is how many more members it must visit. The count is of the visits to this one.
pub fn relay(team: &Team) -> farside::Result<(Mailbox<u32>, Arc<AtomicU64>)> {
    let visits = Arc::new(AtomicU64::new(0));
    let counted = visits.clone();
    let pass_on = move |mailbox: &mut Mailbox<u32>, sender, items: &[u32]| {
        let (rank, size) = (mailbox.team().rank(), mailbox.team().size());
        assert_eq!((sender + 1) % size, rank);
        counted.fetch_add(items.len() as u64, SeqCst);
        for &hops in items.iter().filter(|&&it| it > 1) {
            mailbox.push((rank + 1) % size, hops - 1).cancel();
        }
    };
    Ok((Mailbox::new(team, pass_on).wait()?, visits))
}

fn a_mailbox_finishes_with_what_its_handlers_push_whatever_else_is_in_flight(job: &Job) -> Checked {
    let team = job.world().split(0, job.size() - job.rank()).wait()?;
    let ((mut mailbox, visits), held) = (relay(&team)?, job.call(next(job), HELD, &1));
    let after = (team.rank() + 1) % team.size();
    on_threads(2, |_| {
        let mut own = mailbox.clone();
        Ok((0..30_000).try_for_each(|_| own.push(after, 3).wait())?)
    });
    mailbox.finish().wait()?;
    assert_eq!(visits.swap(0, SeqCst), 180_000);
    team.barrier().wait()?;
    TOKIO.block_on(mailbox.push(after, 50))?;
    mailbox.clone().flush().wait()?;
    let mut late = mailbox.clone();
    TOKIO.block_on(mailbox.release())?;
    assert_eq!(visits.load(SeqCst), 50);
    assert_fails!(late.push(0, 1).wait(), Error::Released);
    assert_fails!(late.finish().wait(), Error::Released);
    job.barrier().wait()?;
    job.send(next(job), OPEN, &1).wait()?;
    Ok(held.wait().map(drop)?)
}

fn a_mailboxs_faults_fail_its_finish_everywhere(job: &Job) -> Checked {
    let check =
        |_: &mut Mailbox<_>, _, items: &[[u64; 2048]]| assert!(items[0][1999] == 0, "{ON_PURPOSE}");
    let mut mailbox = Mailbox::new(&job.world(), check).wait()?;
    assert_fails!(
        mailbox.push(job.size(), [0; 2048]).wait(),
        Error::NoSuchRank { .. }
    );
    mailbox.push(0, [job.rank() as u64 + 1; 2048]).wait()?;
    assert_fails!(mailbox.finish().wait(), Error::Handler { rank: 0, name, .. } if name == "mailbox");

    let mut forgotten = mailbox.clone();
    if job.rank() == 0 {
        forgotten.push(0, [0; 2048]).wait()?;
    }
    assert_fails!(mailbox.finish().wait(), Error::Invalid(text) | Error::Mismatch(text) if text.contains("flush or drop"));
    drop(forgotten);

    // The same holds for a clone that another mailbox's handler keeps.
    let kept = std::sync::Mutex::new(mailbox.clone());
    let forward =
        move |_: &mut Mailbox<u8>, _, _: &[u8]| drop(kept.lock().unwrap().push(0, [0; 2048]));
    let mut first = Mailbox::new(&job.world(), forward).wait()?;
    first.push(0, 1).wait()?;
    first.finish().wait()?;
    assert_fails!(mailbox.finish().wait(), Error::Invalid(text) | Error::Mismatch(text) if text.contains("flush or drop"));
    first.release().wait()?;
    Ok(mailbox.release().wait()?)
}

fn add_up<T: Reducible + From<u8> + PartialEq + Send + Sync>(
    team: &Team,
    distribution: Distribution,
) -> Checked {
    let array = Array::<T>::new(team, 4999, distribution).wait()?;
    let indexes: Vec<_> = (0..2 * array.len())
        .map(|it| it * 7 % array.len())
        .collect();
    let values: Vec<_> = indexes.iter().map(|it| T::from(*it as u8 % 3)).collect();
    on_threads(2, |thread| {
        Ok(array
            .add(&indexes, [&[T::from(1)], &values[..]][thread])
            .wait()?)
    });
    team.barrier().wait()?;
    let expected = |index: usize| T::from(2 * team.size() as u8 * (1 + index as u8 % 3));
    assert!(
        TOKIO
            .block_on(array.gather(&indexes))?
            .into_iter()
            .eq(indexes.iter().map(|&it| expected(it)))
    );
    assert!(
        local(array.segment(), 0, array.segment().len())
            .into_iter()
            .eq(array.local_indexes().map(expected))
    );
    Ok(array.release().wait()?)
}

fn an_arrays_additions_from_all_threads_add_up(job: &Job) -> Checked {
    let team = job.world().split(0, job.size() - job.rank()).wait()?;
    add_up::<u64>(&team, Distribution::Cyclic)?;
    add_up::<f32>(&team, Distribution::Block)?;
    add_up::<f64>(&team, Distribution::Cyclic)?;
    add_up::<i16>(&team, Distribution::Block)
}

fn store_and_gather<T: Pod + PartialEq + Send + Sync>(
    job: &Job,
    len: usize,
    value: fn(usize) -> T,
) -> Checked {
    let array = Array::new(&job.world(), len, Distribution::Block).wait()?;
    let mine: Vec<_> = (job.rank()..len).step_by(job.size()).collect();
    array
        .store(&mine, &mine.iter().map(|&it| value(it)).collect::<Vec<_>>())
        .wait()?;
    job.barrier().wait()?;
    let all: Vec<_> = (0..len).rev().collect();
    assert!(
        array
            .gather(&all)
            .wait()?
            .into_iter()
            .eq(all.iter().map(|&it| value(it)))
    );
    Ok(array.release().wait()?)
}

fn an_array_stores_and_gathers_any_type(job: &Job) -> Checked {
    store_and_gather(job, 0, |it| it as u64)?;
    store_and_gather(job, 5000, |it| [it as u8, 1, 2])?;
    store_and_gather(job, 2, |it| [it as u32; 4096])
}

fn an_array_refuses_a_wrong_index_whole(job: &Job) -> Checked {
    let array = Array::<u32>::new(&job.world(), 10, Distribution::Cyclic).wait()?;
    assert_fails!(
        array.add(&[0, 1, 10], &[1]).wait(),
        Error::OutOfRange {
            offset: 10,
            len: 10,
            ..
        }
    );
    assert_fails!(array.store(&[0, 1, 2], &[1, 1]).wait(), Error::Invalid(text) if text.contains("2 values for 3"));
    assert_eq!(array.gather(&[0, 1, 2]).wait()?, [0; 3]);
    assert_eq!(
        array.pointer(9)?,
        array.segment().pointer(9 % job.size(), 9 / job.size())
    );
    array.clone().release().wait()?;
    assert_fails!(array.gather(&[1]).wait(), Error::Released);
    if job.size() > 1 {
        let differing =
            Array::<u32>::new(&job.world(), 10 + job.rank().min(1), Distribution::Block);
        assert_fails!(differing.wait(), Error::Mismatch(text) if text.contains("a block array of 11 x u32"));
    }
    Ok(())
}
