//! Remote atomics.

use farside::{Group, Job};

use crate::support::{Checked, behaviours, local, next, on_threads};

behaviours![
    every_operation_works_on_every_type,
    floats_compare_by_their_bits,
    near_and_far_ranks_agree_on_one_word,
    a_lock_made_of_atomics_orders_puts_and_gets,
];

/// Runs the steps on one word between two that must stay zero. Each gives the value before it.
macro_rules! check_steps {
    ($job:ident, $type:ty: $($method:ident($($operand:expr),*) => $after:expr;)*) => {{
        let segment = $job.alloc::<$type>(3 * $job.size()).wait()?;
        let (zero, first) = (<$type>::default(), 3 * $job.rank());
        for rank in 0..$job.size() {
            let word = segment.at(rank).atomic(first + 1);
            let mut value = 1 as $type;
            word.store(value).wait()?;
            $(
                let step = stringify!($type: $method($($operand),*));
                assert_eq!(word.$method($($operand),*).wait()?, value, "{step}");
                value = $after;
            )*
            assert_eq!(word.load().wait()?, value);
            assert_eq!(segment.at(rank).get(first, 3).wait()?, [zero, value, zero]);
        }
        segment.release().wait()?;
    }};
}

macro_rules! check_integers {
    ($job:ident, $($type:ty),*) => {$(
        check_steps! { $job, $type:
            swap(12) => 12;
            compare_and_swap(11, 99) => 12;
            compare_and_swap(12, 0b1100) => 0b1100;
            fetch_or(0b0110) => 0b1110;
            fetch_and(0b0111) => 0b0110;
            fetch_xor(!0) => !0b0110;
            fetch_max(5) => 5.max(!0b0110);
            fetch_max(<$type>::MAX) => <$type>::MAX;
            fetch_add(2) => <$type>::MIN + 1;
            fetch_min(7) => <$type>::MIN + 1;
            fetch_min(<$type>::MIN) => <$type>::MIN;
            fetch_add(!0) => <$type>::MAX;
        }
    )*};
}

macro_rules! check_floats {
    ($job:ident, $($type:ty),*) => {$(
        check_steps! { $job, $type:
            swap(-2.5) => -2.5;
            compare_and_swap(2.5, 9.0) => -2.5;
            compare_and_swap(-2.5, -0.75) => -0.75;
            fetch_add(0.25) => -0.5;
            fetch_min(-0.25) => -0.5;
            fetch_min(-8.0) => -8.0;
            fetch_max(-9.0) => -8.0;
            fetch_max(<$type>::NAN) => -8.0;
            fetch_max(<$type>::INFINITY) => <$type>::INFINITY;
        }
    )*};
}

fn every_operation_works_on_every_type(job: &Job) -> Checked {
    check_integers!(job, u32, i32, u64, i64);
    check_floats!(job, f32, f64);
    Ok(())
}

fn floats_compare_by_their_bits(job: &Job) -> Checked {
    let segment = job.alloc::<f64>(1).wait()?;
    let word = segment.at(next(job)).atomic(0);
    word.compare_and_swap(-0.0, 1.0).wait()?;
    assert_eq!(word.swap(f64::NAN).wait()?, 0.0);
    assert!(word.compare_and_swap(f64::NAN, 2.0).wait()?.is_nan());
    assert_eq!(word.load().wait()?, 2.0);
    Ok(segment.release().wait()?)
}

fn near_and_far_ranks_agree_on_one_word(job: &Job) -> Checked {
    const THREADS: usize = 2;
    const EACH: usize = 300;
    let total = job.size() * THREADS * EACH;
    let tickets = job.alloc::<u32>(1).wait()?;
    let sum = job.alloc::<f64>(1).wait()?;
    let taken = job.alloc::<u8>(total).wait()?;
    on_threads(THREADS, |_| {
        for _ in 0..EACH / 20 {
            let draws = (0..20).map(|_| {
                drop(sum.at(0).atomic(0).fetch_add(0.5));
                tickets.at(0).atomic(0).fetch_add(1)
            });
            let drawn = draws.collect::<Group<_>>().wait()?;
            let drawn: Vec<_> = drawn.into_iter().map(|ticket| ticket as usize).collect();
            taken.at(0).put_indexed(&drawn, &[1; 20]).wait()?;
        }
        Ok(())
    });
    job.quiesce().wait()?;
    if job.rank() == 0 {
        assert_eq!(local(&tickets, 0, 1), [total as u32]);
        assert_eq!(local(&sum, 0, 1), [total as f64 / 2.0]);
        assert!(local(&taken, 0, total) == vec![1; total]);
    }
    let releases = [tickets.release(), sum.release(), taken.release()];
    Ok(Group::from_iter(releases).wait().map(drop)?)
}

/// A ticket lock: the holder passes it on by a signal to every rank.
fn a_lock_made_of_atomics_orders_puts_and_gets(job: &Job) -> Checked {
    const TURNS: u64 = 15;
    const WORDS: usize = 2000;
    let (ticket, serving) = (0, 1);
    let lock = job.alloc::<u64>(2).wait()?;
    let guarded = job.alloc::<u64>(WORDS).wait()?;
    let home = guarded.at(job.size() - 1);
    for _ in 0..TURNS {
        let turn = lock.at(0).atomic(ticket).fetch_add(1).wait()?;
        lock.signalled(serving, turn).wait()?;
        assert!(home.get(0, WORDS).wait()? == [turn; WORDS]);
        home.put(0, &[turn + 1; WORDS]).wait()?;
        for rank in 0..job.size() {
            drop(lock.at(rank).put_signal(0, &[], &lock, serving));
        }
    }
    job.barrier().wait()?;
    assert_eq!(home.get_one(0).wait()?, TURNS * job.size() as u64);
    lock.release().wait()?;
    Ok(guarded.release().wait()?)
}
