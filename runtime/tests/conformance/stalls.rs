//! What a rank prints when it is stuck, or when an error has no handle.

use farside::{Error, Job, Mailbox, Object, Op};

use crate::calls::{HELD, OPEN};
use crate::setup::Setup;
use crate::support::{Checked, Stderr, assert_fails};

/// Gives an operation, and how a warning names the line that started it.
macro_rules! here {
    ($op:expr) => {
        ($op, format!("started at {}:{}:", file!(), line!()))
    };
}

/// Expects one warning for `site`, with `what` before it and `detail` after it.
#[track_caller]
fn assert_warns(job: &Job, stderr: &Stderr, site: &str, [what, detail]: [&str; 2]) {
    let line = stderr.line_with(site);
    let opening = format!(
        "farside: rank {}: no progress for 400ms in {what}, ",
        job.rank()
    );
    assert!(
        line.starts_with(&opening) && line.ends_with(detail),
        "{line}"
    );
    assert_eq!(stderr.lines_with(site).len(), 1);
}

fn awaited<T>(op: &mut Op<T>) {
    assert!(op.wait_timeout(crate::support::A_WHILE).is_none());
}

pub fn stalling(setup: &Setup) {
    setup.run(setup.ranks_of(4).env("FARSIDE_STALL_WARNING", "400ms"), || {
        let (job, stderr) = (crate::start(setup.builder())?, Stderr::capture());
        let meeting = job.world().split(0, 0).wait()?;
        for stall in [barriers_on_different_teams, a_missing_signal, a_stuck_method, a_stuck_call] {
            stall(&job, &stderr, &|| meeting.barrier().wait().unwrap())?;
        }
        let refused = job.request_short(9, crate::messages::NOTE, &[]);
        assert!(stderr.lines_with("there is no rank 9").is_empty());
        drop(refused);
        drop(job.request_short(9, crate::messages::NOTE, &[]));
        assert_eq!(stderr.lines_with("there is no rank 9 among 4 ranks").len(), 1);
        assert_fails!(job.finish().wait(), error @ Error::NoSuchRank { .. } if format!("{error:?}") == error.to_string());
        Ok(())
    });
}

fn barriers_on_different_teams(job: &Job, stderr: &Stderr, meet: &dyn Fn()) -> Checked {
    let pair = job.world().split(job.rank() / 2, 0).wait()?;
    if job.rank() == 2 {
        let (barrier, site) = here!(pair.barrier());
        let words = [
            "barrier on the team of ranks 2-3",
            "; rank 3 has not entered",
        ];
        assert_warns(job, stderr, &site, words);
        meet();
        job.barrier().wait()?;
        return Ok(barrier.wait()?);
    }
    let (barrier, site) = here!(job.barrier());
    let words = [
        "barrier on the team of ranks 0-3",
        "; rank 2 has not entered",
    ];
    assert_warns(job, stderr, &site, words);
    meet();
    barrier.wait()?;
    Ok(pair.barrier().wait()?)
}

fn a_missing_signal(job: &Job, stderr: &Stderr, _: &dyn Fn()) -> Checked {
    let words = job.alloc::<u64>(4).wait()?;
    let (_signal, site) = here!(words.signalled_by(1, 3, 2));
    assert_warns(
        job,
        stderr,
        &site,
        ["signal 2 on word 3 from rank 1", "; the word is 0"],
    );
    Ok(())
}

fn a_stuck_method(job: &Job, stderr: &Stderr, meet: &dyn Fn()) -> Checked {
    let builder =
        Object::builder(&job.world(), ()).on_async(HELD, |_, _, _| std::future::pending());
    let object = builder.create().wait()?;
    let mut mailbox = Mailbox::<u8>::new(&job.world(), |_, _, _| {}).wait()?;
    let (mut call, call_site) = here!(object.call(1, HELD, &1));
    let (condition, site) = here!(job.until(|| false));
    let early = (job.rank() > 0).then(|| here!(mailbox.finish()));
    awaited(&mut call);
    assert_warns(job, stderr, &call_site, ["call `held` to rank 1", ""]);
    assert_warns(job, stderr, &site, ["a condition", ""]);
    if let Some((_, site)) = &early {
        let line = stderr.line_with(site);
        assert!(
            line.contains("a mailbox's finish") && line.ends_with("; rank 0 has not entered"),
            "{line}"
        );
    }
    meet();
    call.cancel();
    condition.cancel();
    early.map_or_else(|| mailbox.finish(), |it| it.0).wait()?;
    Ok(object.release().wait()?)
}

fn a_stuck_call(job: &Job, stderr: &Stderr, meet: &dyn Fn()) -> Checked {
    let (mut call, site) = here!(job.call(1, HELD, &1));
    awaited(&mut call);
    assert_warns(job, stderr, &site, ["call `held` to rank 1", ""]);
    meet();
    let (quiet, site) = here!(job.quiesce());
    assert_warns(
        job,
        stderr,
        &site,
        ["quiesce on the team of ranks 0-3", "are unfinished"],
    );
    meet();
    job.send(1, OPEN, &1).wait()?;
    call.wait()?;
    Ok(quiet.wait()?)
}
