//! Floods, back-pressure, quiescence and the counters.

use std::sync::Mutex;
use std::{env, iter, mem};

use farside::{Builder, Error, Group, Job, MAX_MEDIUM, ReplyId, RequestId, Rpc, Strided};
use rustix::process::Signal;

use crate::calls::{BOUNCE, DOUBLE, MIRROR, text};
use crate::messages::{NOTE, NOTES};
use crate::support::{
    A_WHILE, Checked, Process, Tally, assert_fails, assert_same, behaviours, local, next, noise,
    on_threads,
};

behaviours![
    an_all_to_all_flood_delivers_each_message_once,
    an_incast_delivers_each_message_once,
    a_hundred_thousand_operations_may_be_outstanding,
    a_stalled_receiver_fills_the_queue_and_ready_waits_for_room,
    a_burst_shares_packets_unless_told_not_to,
    a_long_does_not_wait_for_its_target,
    the_target_of_a_long_transfer_keeps_hearing_from_its_sender,
    quiesce_waits_for_messages_that_messages_cause,
    counters_follow_the_traffic,
];

/// Its one argument numbers it, and decides its payload and that of its reply.
const NUMBERED: RequestId = RequestId::new("numbered");
const RECEIPT: ReplyId = ReplyId::new("receipt");
/// Passed round the ranks this many more times.
pub const RELAY: Rpc<u32, ()> = Rpc::new("relay");

pub static RELAYED: Tally = Tally::new();
static REQUESTS: Mutex<Vec<(usize, u64)>> = Mutex::new(Vec::new());
static RECEIPTS: Mutex<Vec<(usize, u64)>> = Mutex::new(Vec::new());

fn payload(number: u64) -> &'static [u8] {
    let len = [0, 0, 40, 0, 700, 0, MAX_MEDIUM][number as usize % 7];
    noise(number as usize, len)
}

pub fn register(builder: Builder) -> Builder {
    builder
        .on_request(NUMBERED, |context, message, reply| {
            let number = message.args()[0];
            assert_same(message.payload(), payload(number));
            REQUESTS.lock().unwrap().push((context.sender(), number));
            let answer = payload(number + 1);
            reply.medium(RECEIPT, &[number], answer).unwrap();
        })
        .on_reply(RECEIPT, |context, message| {
            let number = message.args()[0];
            assert_same(message.payload(), payload(number + 1));
            RECEIPTS.lock().unwrap().push((context.sender(), number));
        })
        .on_async(RELAY, |context, left| async move {
            tokio::task::yield_now().await;
            if left > 0 {
                drop(context.job().send(next(context.job()), RELAY, &(left - 1)));
            }
            RELAYED.add(1);
        })
}

/// Every rank sends to each of `targets`, from threads that wait for each message or for none.
fn flood(job: &Job, targets: &[usize]) -> Checked {
    const THREADS: u64 = 3;
    const EACH: u64 = 150;
    on_threads(THREADS as usize, |thread| {
        for number in (thread as u64 * EACH..).take(EACH as usize) {
            for &rank in targets {
                let sent = job.request_medium(rank, NUMBERED, &[number], payload(number));
                if thread == 0 {
                    sent.wait()?;
                }
            }
        }
        Ok(())
    });
    job.quiesce().wait()?;

    let everyone: Vec<_> = (0..job.size()).collect();
    let senders = if targets.contains(&job.rank()) {
        &everyone[..]
    } else {
        &[]
    };
    for (log, ranks) in [(&REQUESTS, senders), (&RECEIPTS, targets)] {
        let mut log = mem::take(&mut *log.lock().unwrap());
        log.sort_unstable();
        let all_from = |&rank| iter::repeat(rank).zip(0..THREADS * EACH);
        assert!(log.into_iter().eq(ranks.iter().flat_map(all_from)));
    }
    Ok(())
}

fn an_all_to_all_flood_delivers_each_message_once(job: &Job) -> Checked {
    flood(job, &Vec::from_iter(0..job.size()))
}

fn an_incast_delivers_each_message_once(job: &Job) -> Checked {
    flood(job, &[0])
}

/// Runs `work` on rank 0 while the last rank is stopped, and gives it a way to resume that rank.
fn with_last_rank_stopped(job: &Job, work: impl FnOnce(usize, &dyn Fn()) -> Checked) -> Checked {
    let last = job.size() - 1;
    let process = Process::of(job, last)?;
    if job.rank() == 0 && last != 0 {
        process.stop();
        work(last, &|| process.signal(Signal::CONT))?;
    }
    Ok(job.quiesce().wait()?)
}

/// Whether this is the rank that [`with_last_rank_stopped`] stops.
fn is_stoppable(job: &Job) -> bool {
    job.size() > 1 && next(job) == 0
}

fn a_hundred_thousand_operations_may_be_outstanding(job: &Job) -> Checked {
    const EACH: u32 = 25_000;
    let words = job.alloc::<u32>(EACH as usize + 2).wait()?;
    let (sum, constant) = (EACH as usize, EACH as usize + 1);
    words.write(constant, &[77])?;
    with_last_rank_stopped(job, |last, resume| {
        let (mut sent, mut fetched) = (Group::new(), Group::new());
        for number in 0..EACH {
            sent.push(job.request_short(last, NOTE, &[]));
            sent.push(words.at(last).put(number as usize, &[number]));
            drop(words.at(last).atomic(sum).fetch_add(1));
            fetched.push(words.at(last).get_one(constant));
        }
        resume();
        sent.wait()?;
        assert!(fetched.wait()? == vec![77; EACH as usize]);
        Ok(())
    })?;
    if is_stoppable(job) {
        NOTES.collect(job, EACH as usize)?;
        assert!(local(&words, 0, sum + 1).into_iter().eq(0..=EACH));
    }
    Ok(words.release().wait()?)
}

fn a_stalled_receiver_fills_the_queue_and_ready_waits_for_room(job: &Job) -> Checked {
    const BUDGET: usize = 64 << 20;
    const LONG: usize = 100_000;
    let (mut accepted, words) = (0, job.alloc::<u64>(2 * MAX_MEDIUM).wait()?);
    let (later, counts) = (
        job.alloc::<u8>(6 * LONG).wait()?,
        job.alloc::<u64>(2).wait()?,
    );
    with_last_rank_stopped(job, |last, resume| {
        let send = || job.request_medium(last, NOTE, &[], noise(0, MAX_MEDIUM));
        let credit_waits = job.counters().credit_waits;
        let mut waiting = Vec::new();
        let refusal = loop {
            let mut sent = send();
            match sent.test() {
                Some(Err(error)) => break error,
                Some(Ok(())) => {}
                None => waiting.push(sent),
            }
            accepted += 1;
            assert!(accepted * MAX_MEDIUM < 2 * BUDGET, "the queue has no bound");
        };
        assert_fails!(Err::<(), _>(refusal), Error::Full { rank, .. } if rank == last);
        assert!(accepted * MAX_MEDIUM > BUDGET * 3 / 4, "{accepted}");
        assert!(waiting.len() > accepted / 2, "senders are not paced");
        assert!(job.counters().credit_waits > credit_waits);

        for data in [&[1][..], &[1; 2 * MAX_MEDIUM]] {
            let before = job.counters();
            let mut signalled = words.at(last).put_signal(0, data, &words, 0);
            assert_fails!(signalled.test().unwrap(), Error::Full { .. });
            let mut long = job.request_long(last, NOTE, &[], data, &words, 0);
            assert_fails!(long.test().unwrap(), Error::Full { .. });
            job.request_long(last, NOTE, &[], data, &words, 0).cancel();
            let after = job.counters();
            assert_eq!(
                (after.puts, after.messages_sent),
                (before.puts, before.messages_sent)
            );
        }

        // Whatever is not tested waits its turn.
        let (mut puts, at) = (Group::new(), later.at(last));
        let (short, long) = (noise(1, 100), noise(2, LONG));
        puts.push(at.put(0, short));
        puts.push(at.put(LONG, long));
        puts.push(at.put_strided(Strided::new(2 * LONG, 50).repeat(1, 0).repeat(2, 50), short));
        puts.push(at.put_signal(3 * LONG, short, &counts, 0));
        puts.push(at.put_signal(4 * LONG, long, &counts, 0));
        puts.push(job.request_long(last, NOTE, &[], long, &later, 5 * LONG));
        drop(counts.at(last).atomic(1).fetch_add(7));
        let mut mirrored = job.call(last, MIRROR, &text(300_000));
        let (bounced, got) = (
            job.call(last, BOUNCE, &0),
            words.at(last).get(0, words.len()),
        );
        assert!(mirrored.wait_timeout(A_WHILE).is_none());

        let mut room = job.ready(last);
        assert!(room.wait_timeout(A_WHILE).is_none());
        job.ready(1 % last).wait()?;
        resume();
        room.wait()?;
        waiting.push(send());
        accepted += 2;
        puts.wait()?;
        assert!(mirrored.wait()? == text(300_000) && bounced.wait()? == 0);
        assert!(got.wait()?.iter().all(|&word| word == 0));
        Ok(Group::from_iter(waiting).wait().map(drop)?)
    })?;
    let is_untouched = local(&words, 0, words.len()).iter().all(|&word| word == 0);
    assert!(is_untouched, "a refused operation wrote its data");
    let accepted = job.world().broadcast(0, &[accepted]).wait()?[0];
    if is_stoppable(job) {
        for (nth, is_long) in [false, true, false, false, true, true]
            .into_iter()
            .enumerate()
        {
            let expected = if is_long {
                noise(2, LONG)
            } else {
                noise(1, 100)
            };
            assert_same(&local(&later, nth * LONG, expected.len()), expected);
        }
        assert_eq!(local(&counts, 0, 2), [2, 7]);
    }
    Group::from_iter([words.release(), later.release(), counts.release()]).wait()?;
    NOTES.collect(job, if next(job) == 0 { accepted } else { 0 })
}

fn a_burst_shares_packets_unless_told_not_to(job: &Job) -> Checked {
    const BURST: usize = 2000;
    with_last_rank_stopped(job, |last, resume| {
        let before = job.counters().packets_sent;
        let send = |_| job.request_short(last, NOTE, &[]);
        let burst: Group = (0..BURST).map(send).collect();
        resume();
        burst.wait()?;
        job.call(last, DOUBLE, &1).wait()?;
        let packets = (job.counters().packets_sent - before) as usize;
        match job.info().coalesce {
            true => assert!(packets < BURST / 10, "{packets}"),
            false => assert!(packets > BURST, "{packets}"),
        }
        Ok(())
    })?;
    NOTES.collect(job, if is_stoppable(job) { BURST } else { 0 })
}

/// Native TCP keeps a send behind a write, so there the notice need not wait to hear of the data.
fn a_long_does_not_wait_for_its_target(job: &Job) -> Checked {
    let provider = job.info().provider.as_deref();
    let is_ordered = matches!(provider, None | Some("net" | "tcp"));
    if !is_ordered || env::var_os("FARSIDE_STRICT").is_some() || job.info().credits == 1 {
        return Ok(());
    }
    let (data, bytes) = (job.alloc(2 * MAX_MEDIUM).wait()?, noise(1, 2 * MAX_MEDIUM));
    data.at(job.size() - 1).get_one(0).wait()?;
    job.call(job.size() - 1, DOUBLE, &1).wait()?;
    job.barrier().wait()?;
    with_last_rank_stopped(job, |last, resume| {
        job.request_long(last, NOTE, &[], bytes, &data, 0).wait()?;
        resume();
        Ok(())
    })?;
    if is_stoppable(job) {
        NOTES.collect(job, 1)?;
        assert_same(&local(&data, 0, bytes.len()), bytes);
    }
    Ok(data.release().wait()?)
}

/// Or else, behind a slow link, it would take the sender for dead.
fn the_target_of_a_long_transfer_keeps_hearing_from_its_sender(job: &Job) -> Checked {
    const LEN: usize = 12 << 20;
    let data = job.alloc::<u8>(LEN).wait()?;
    let is_tcp = (job.info().provider.iter()).any(|it| it.starts_with("tcp") || it == "net");
    let is_on_a_stream = is_tcp && !job.info().shm && env::var_os("FARSIDE_STRICT").is_none();
    if job.rank() > 0 && is_on_a_stream {
        let before = job.counters().packets_sent;
        data.at(0).put_from(0, &data, 0..LEN).wait()?;
        assert!(job.counters().packets_sent - before >= 4);
    }
    job.barrier().wait()?;
    Ok(data.release().wait()?)
}

fn quiesce_waits_for_messages_that_messages_cause(job: &Job) -> Checked {
    for hops in [0, 1, 25] {
        drop(job.send(next(job), RELAY, &hops));
        job.quiesce().wait()?;
        assert_eq!(RELAYED.get(), u64::from(hops) + 1);
        RELAYED.collect(job, hops as usize + 1)?;
        job.barrier().wait()?;
    }
    Ok(())
}

fn counters_follow_the_traffic(job: &Job) -> Checked {
    let words = job.alloc::<u64>(10_000).wait()?;
    let before = job.counters();
    job.barrier().wait()?;
    let remote = words.at(next(job));
    for len in [1, 9999] {
        remote.put(0, &vec![1; len]).wait()?;
    }
    for len in [1, 2, 4997] {
        remote.get(0, len).wait()?;
    }
    for _ in 0..4 {
        remote.atomic(0).fetch_add(1).wait()?;
    }
    for _ in 0..5 {
        job.request_short(next(job), NOTE, &[]).wait()?;
    }
    job.quiesce().wait()?;
    NOTES.collect(job, 5)?;

    let after = job.counters();
    macro_rules! rise {
        ($($field:ident),*) => { [$(after.$field - before.$field),*] };
    }
    assert_eq!(rise!(puts, gets, atomics), [2, 3, 4]);
    assert_eq!(rise!(bytes_put, bytes_got), [80_000, 40_000]);
    assert_eq!(rise!(messages_sent, messages_handled), [5, 5]);
    let packets = rise!(packets_sent, packets_received);
    assert!(job.size() == 1 || packets.iter().all(|&count| count >= 5));
    Ok(words.release().wait()?)
}
