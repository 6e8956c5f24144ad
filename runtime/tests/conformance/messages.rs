//! Short, Medium and Long requests and replies.

use std::ops::Range;
use std::sync::Mutex;

use farside::{
    Builder, Context, Error, Job, MAX_ARGS, MAX_MEDIUM, Message, ReplyId, RequestId, Segment,
};

use crate::support::{
    Checked, Tally, assert_fails, assert_same, behaviours, local, next, noise,
    without_polling_until,
};

behaviours![
    every_kind_carries_every_number_of_arguments,
    a_medium_carries_every_size,
    a_long_is_in_place_before_its_handler_runs,
    a_long_counts_in_elements,
    a_source_may_change_once_the_call_returns,
    a_message_past_a_limit_is_refused_at_the_caller,
    messages_leave_though_their_sender_goes_off_to_compute,
];

/// Each is answered in kind, with what it brought.
const SHORT: RequestId = RequestId::new("short");
const MEDIUM: RequestId = RequestId::new("medium");
const LONG: RequestId = RequestId::new("long");
const ECHO: ReplyId = ReplyId::new("echo");
const LONG_WORDS: RequestId = RequestId::new("long words");
pub const NOTE: RequestId = RequestId::new("note");

/// Each rank has a slot for its requests, and one more takes the replies.
const SLOT: usize = (1 << 20) + 64;
struct Landing(Segment<u8>);

pub static NOTES: Tally = Tally::new();
static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());

struct Seen {
    sender: usize,
    args: Vec<u64>,
    data: Vec<u8>,
    landed: Option<Range<usize>>,
}

pub fn register(builder: Builder) -> Builder {
    builder
        .on_request(SHORT, |_, message, reply| {
            assert!(message.payload().is_empty() && message.landed().is_none());
            reply.short(ECHO, message.args()).unwrap();
        })
        .on_request(MEDIUM, |context, message, reply| {
            let data = contents(context, message);
            reply.medium(ECHO, message.args(), &data).unwrap();
        })
        .on_request(LONG, |context, message, reply| {
            let Landing(segment) = context.job().state().unwrap();
            let within_slot = message.landed().unwrap().start - context.sender() * SLOT;
            let offset = context.job().size() * SLOT + within_slot;
            let data = contents(context, message);
            reply
                .long(ECHO, message.args(), &data, segment, offset)
                .unwrap();
        })
        .on_reply(ECHO, |context, message| {
            let seen = Seen {
                sender: context.sender(),
                args: message.args().to_vec(),
                data: contents(context, message),
                landed: message.landed(),
            };
            SEEN.lock().unwrap().push(seen);
        })
        .on_request(LONG_WORDS, |_, message, _| {
            assert_eq!(message.landed(), Some(5..8));
            NOTES.add(1);
        })
        .on_request(NOTE, |_, _, _| NOTES.add(1))
}

fn contents(context: &Context, message: &Message<'_>) -> Vec<u8> {
    let payload = message.payload();
    assert!(payload.is_empty() || payload.as_ptr().addr().is_multiple_of(16));
    match message.landed() {
        Some(range) => {
            assert!(payload.is_empty());
            let Landing(segment) = context.job().state().unwrap();
            local(segment, range.start, range.len())
        }
        None => payload.to_vec(),
    }
}

fn landing(job: &Job) -> Checked<&Segment<u8>> {
    if job.state::<Landing>().is_none() {
        job.set_state(Landing(job.alloc((job.size() + 1) * SLOT).wait()?))?;
        job.barrier().wait()?;
    }
    Ok(&job.state::<Landing>().unwrap().0)
}

#[track_caller]
fn expect_echo(job: &Job, from: usize, args: &[u64], data: &[u8]) -> Checked<Option<Range<usize>>> {
    job.wait_until(|| !SEEN.lock().unwrap().is_empty())?;
    let seen = SEEN.lock().unwrap().pop().unwrap();
    assert_eq!((seen.sender, &seen.args[..]), (from, args));
    assert_same(&seen.data, data);
    Ok(seen.landed)
}

fn every_kind_carries_every_number_of_arguments(job: &Job) -> Checked {
    let segment = landing(job)?;
    let all: Vec<u64> = bytemuck::pod_collect_to_vec(noise(job.rank(), 8 * MAX_ARGS));
    for rank in 0..job.size() {
        for count in 0..=MAX_ARGS {
            let (args, data) = (&all[..count], noise(count, 21));
            job.request_short(rank, SHORT, args).wait()?;
            assert_eq!(expect_echo(job, rank, args, &[])?, None);
            job.request_medium(rank, MEDIUM, args, data).wait()?;
            assert_eq!(expect_echo(job, rank, args, data)?, None);
            job.request_long(rank, LONG, args, data, segment, job.rank() * SLOT)
                .wait()?;
            assert!(expect_echo(job, rank, args, data)?.is_some());
        }
    }
    Ok(())
}

fn around_powers_of_two(limit: usize) -> impl Iterator<Item = usize> {
    let powers = (0..=limit.ilog2()).map(|exponent| 1 << exponent);
    let sizes = powers.flat_map(|power| [power - 1, power, power + 1]);
    sizes.filter(move |&size| size <= limit)
}

fn a_medium_carries_every_size(job: &Job) -> Checked {
    for rank in 0..job.size() {
        for len in around_powers_of_two(MAX_MEDIUM) {
            let (args, data) = ([u64::MAX; MAX_ARGS], noise(len, len));
            job.request_medium(rank, MEDIUM, &args, data).wait()?;
            expect_echo(job, rank, &args, data)?;
        }
    }
    Ok(())
}

fn a_long_is_in_place_before_its_handler_runs(job: &Job) -> Checked {
    let segment = landing(job)?;
    for rank in 0..job.size() {
        for len in around_powers_of_two(2 * MAX_MEDIUM).chain([70_001, 1 << 20]) {
            let (shift, data) = (1 + len % 13, noise(len + rank, len));
            job.request_long(rank, LONG, &[7], data, segment, job.rank() * SLOT + shift)
                .wait()?;
            let start = job.size() * SLOT + shift;
            assert_eq!(
                expect_echo(job, rank, &[7], data)?,
                Some(start..start + len)
            );
        }
    }
    Ok(())
}

fn a_long_counts_in_elements(job: &Job) -> Checked {
    let words = job.alloc::<u32>(9).wait()?;
    job.request_long(next(job), LONG_WORDS, &[], &[1, 2, 3], &words, 5)
        .wait()?;
    NOTES.collect(job, 1)?;
    assert_eq!(local(&words, 0, 9), [0, 0, 0, 0, 0, 1, 2, 3, 0]);
    Ok(words.release().wait()?)
}

fn a_source_may_change_once_the_call_returns(job: &Job) -> Checked {
    let (segment, to) = (landing(job)?, next(job));
    for len in [100, MAX_MEDIUM, 300_000] {
        let mut source = noise(len, len).to_vec();
        let sent = match len {
            ..=MAX_MEDIUM => job.request_medium(to, MEDIUM, &[], &source),
            _ => job.request_long(to, LONG, &[], &source, segment, job.rank() * SLOT),
        };
        source.fill(0);
        sent.wait()?;
        expect_echo(job, to, &[], noise(len, len))?;
    }
    Ok(())
}

fn a_message_past_a_limit_is_refused_at_the_caller(job: &Job) -> Checked {
    let (segment, to) = (landing(job)?, next(job));
    let too_many = [0; MAX_ARGS + 1];
    for op in [
        job.request_short(to, SHORT, &too_many),
        job.request_medium(to, MEDIUM, &too_many, &[]),
        job.request_long(to, LONG, &too_many, &[], segment, 0),
        job.request_medium(to, MEDIUM, &[], noise(0, MAX_MEDIUM + 1)),
    ] {
        assert_fails!(op.wait(), Error::TooLarge { size, limit, .. } if size == limit + 1);
    }
    for offset in [segment.len(), usize::MAX] {
        let past_the_end = job.request_long(to, LONG, &[], &[1], segment, offset);
        assert_fails!(past_the_end.wait(), Error::OutOfRange { .. });
    }
    for nobody in [job.size(), usize::MAX] {
        for op in [
            job.request_short(nobody, SHORT, &[]),
            job.request_medium(nobody, MEDIUM, &[], &[]),
            job.request_long(nobody, LONG, &[], &[], segment, 0),
            job.ready(nobody),
        ] {
            assert_fails!(op.wait(), Error::NoSuchRank { rank, .. } if rank == nobody);
        }
    }
    let unknown = job.request_short(to, RequestId::new("never registered"), &[]);
    assert_fails!(unknown.wait(), Error::Invalid(why) if why.contains("never registered"));

    job.request_short(to, SHORT, &[1]).wait()?;
    expect_echo(job, to, &[1], &[]).map(drop)
}

fn messages_leave_though_their_sender_goes_off_to_compute(job: &Job) -> Checked {
    for burst in [1, 2, 50] {
        for _ in 0..burst {
            drop(job.request_short(next(job), NOTE, &[]));
        }
        without_polling_until(|| NOTES.get() == burst);
        NOTES.collect(job, burst as usize)?;
        job.barrier().wait()?;
    }
    Ok(())
}
