//! What a plain handler may do, and what it cannot do to the rest of the job.

use std::sync::Mutex;
use std::thread;

use farside::{Builder, Context, Error, Job, MAX_MEDIUM, Op, ReplyId, RequestId, Segment};

use crate::messages::{NOTE, NOTES};
use crate::support::{
    A_WHILE, Checked, Tally, assert_fails, behaviours, local, next, noise, on_threads,
    without_polling_until,
};

behaviours![
    a_handler_may_touch_its_own_memory_but_not_send_or_wait,
    a_bad_reply_is_an_error_in_the_handler,
    a_slow_handler_does_not_stop_others_from_polling,
    every_waiter_wakes_whichever_thread_ran_the_handler,
    polling_by_hand_runs_handlers,
    state_is_set_once_per_type,
];

const TRESPASS: RequestId = RequestId::new("trespass");
const TRESPASS_BACK: ReplyId = ReplyId::new("trespass back");
const BAD_REPLY: RequestId = RequestId::new("bad reply");
const DAWDLE: RequestId = RequestId::new("dawdle");

struct Own(Segment<u64>);

static HANDLED: Tally = Tally::new();
static DAWDLING: Tally = Tally::new();
static UNFINISHED: Mutex<Vec<Op<u64>>> = Mutex::new(Vec::new());

pub fn register(builder: Builder) -> Builder {
    builder
        .on_request(TRESPASS, |context, _, reply| {
            trespass(context);
            reply.short(TRESPASS_BACK, &[]).unwrap();
        })
        .on_reply(TRESPASS_BACK, |context, _| trespass(context))
        .on_request(BAD_REPLY, |_, message, reply| {
            if message.args().is_empty() {
                let unknown = reply.short(ReplyId::new("never registered"), &[]);
                assert_fails!(unknown, Error::Invalid(_));
            } else {
                let large = reply.medium(TRESPASS_BACK, &[], noise(0, MAX_MEDIUM + 1));
                assert_fails!(large, Error::TooLarge { .. });
            }
            HANDLED.add(1);
        })
        .on_request(DAWDLE, |_, _, _| {
            DAWDLING.add(1);
            without_polling_until(|| NOTES.get() > 0);
            HANDLED.add(1);
        })
}

fn trespass(context: &Context) {
    let job = context.job();
    let Own(segment) = job.state().unwrap();
    let finished = |mut op: Op<u64>| op.test().unwrap().unwrap();
    let own = segment.at(job.rank());
    finished(own.atomic(0).fetch_add(1));
    own.put(1, &[5]).test().unwrap().unwrap();
    assert_eq!(finished(own.get_one(1)), 5);

    assert_fails!(job.poll(), Error::InHandler);
    assert_fails!(job.try_poll(), Error::InHandler);
    assert_fails!(job.wait_until(|| false), Error::InHandler);
    assert_fails!(job.wait_on(next(job), || false), Error::InHandler);
    let unfinished = UNFINISHED.lock().unwrap().pop().unwrap();
    assert_fails!(unfinished.wait(), Error::InHandler);
    let mut refused = vec![
        job.request_short(context.sender(), NOTE, &[]),
        job.barrier(),
        job.quiesce(),
        job.finish(),
    ];
    if job.size() > 1 {
        refused.push(segment.at(next(job)).put(2, &[1]));
    }
    for op in refused {
        assert_fails!(op.wait(), Error::InHandler);
    }
    assert_fails!(job.alloc::<u8>(1).wait(), Error::InHandler);
    HANDLED.add(1);
}

fn a_handler_may_touch_its_own_memory_but_not_send_or_wait(job: &Job) -> Checked {
    let segment = job.alloc::<u64>(4).wait()?;
    job.set_state(Own(segment.clone()))?;
    let unfinished = [segment.signalled(3, 1), segment.signalled(3, 1)];
    UNFINISHED.lock().unwrap().extend(unfinished);
    job.barrier().wait()?;

    job.request_short(next(job), TRESPASS, &[]).wait()?;
    HANDLED.collect(job, 2)?;
    job.quiesce().wait()?;
    assert_eq!(local(&segment, 0, 4), [2, 5, 0, 0]);
    assert_eq!(NOTES.get(), 0);
    let own = segment.at(job.rank());
    Ok(own.put_signal(0, &[], &segment, 3).wait()?)
}

fn a_bad_reply_is_an_error_in_the_handler(job: &Job) -> Checked {
    job.request_short(next(job), BAD_REPLY, &[]).wait()?;
    job.request_short(next(job), BAD_REPLY, &[1]).wait()?;
    HANDLED.collect(job, 2)
}

/// The slow handler ends only when a later message has been handled.
fn a_slow_handler_does_not_stop_others_from_polling(job: &Job) -> Checked {
    if job.size() == 1 {
        return Ok(());
    }
    let progress = job.alloc::<u64>(1).wait()?;
    match job.rank() {
        0 => {
            progress.signalled(0, 1).wait()?;
            job.request_short(1, DAWDLE, &[]).wait()?;
            progress.signalled(0, 2).wait()?;
            job.request_short(1, NOTE, &[]).wait()?;
        }
        1 => {
            on_threads(2, |number| {
                if number == 0 {
                    return HANDLED.collect(job, 1);
                }
                // This thread must not be the one that dawdles, so it does not poll yet.
                drop(progress.at(0).put_signal(0, &[], &progress, 0));
                without_polling_until(|| DAWDLING.get() > 0);
                progress.at(0).put_signal(0, &[], &progress, 0).wait()?;
                Ok(job.wait_until(|| NOTES.get() > 0)?)
            });
            DAWDLING.collect(job, 1)?;
            NOTES.collect(job, 1)?;
        }
        _ => {}
    }
    Ok(progress.release().wait()?)
}

fn every_waiter_wakes_whichever_thread_ran_the_handler(job: &Job) -> Checked {
    const WAITERS: usize = 6;
    on_threads(WAITERS + 1, |number| {
        if number < WAITERS {
            return Ok(job.wait_until(|| NOTES.get() > number as u64)?);
        }
        for pause in 0..WAITERS as u32 {
            thread::sleep(A_WHILE * pause / 8);
            job.request_short(next(job), NOTE, &[]).wait()?;
        }
        Ok(())
    });
    NOTES.collect(job, WAITERS)
}

fn polling_by_hand_runs_handlers(job: &Job) -> Checked {
    for poll in [Job::poll, Job::try_poll] {
        drop(job.request_short(next(job), NOTE, &[]));
        job.flush();
        on_threads(3, |_| {
            while NOTES.get() == 0 {
                poll(job)?;
            }
            Ok(())
        });
        NOTES.collect(job, 1)?;
        job.barrier().wait()?;
    }
    Ok(())
}

fn state_is_set_once_per_type(job: &Job) -> Checked {
    struct Name(&'static str);
    assert!(job.state::<Name>().is_none());
    job.set_state(Name("first"))?;
    assert_fails!(job.set_state(Name("second")), Error::Invalid(_));
    assert_eq!(job.clone().state::<Name>().unwrap().0, "first");
    Ok(())
}
