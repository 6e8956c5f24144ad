//! Collectives, on a team or an active set. None touches its `pSync` or `pWrk`.

use std::ffi::c_int;

use farside::{Pod, Reduction, Team};

use super::contexts;
use crate::exit::{OrFail, fail};
use crate::pe::{DEFAULT, Pe};
use crate::pointers::{Run, give, slice};

#[track_caller]
pub fn barrier(team: &Team) {
    contexts::quiet(DEFAULT);
    sync(team);
}

#[track_caller]
pub fn sync(team: &Team) {
    team.barrier().wait().or_fail();
}

/// The symmetric bytes that a collective reads.
#[track_caller]
unsafe fn source<'a>(start: *const u8, len: usize) -> &'a [u8] {
    if len > 0 {
        Pe::get().symmetric().locate_source(start, len);
    }
    // SAFETY: they are symmetric, and the program leaves them alone.
    unsafe { slice("source", start, len) }
}

#[track_caller]
fn check_dest(dest: *mut u8, len: usize) {
    if len > 0 {
        Pe::get().symmetric().locate("dest", dest, len);
    }
}

#[track_caller]
unsafe fn deliver(dest: *mut u8, result: &[u8]) {
    check_dest(dest, result.len());
    // SAFETY: it is symmetric, and the program leaves it alone.
    unsafe { give("dest", dest, result) }
}

/// On a team it `fills_root`, and on an active set it does not.
#[track_caller]
pub unsafe fn broadcast(team: &Team, run: Run, root: c_int, fills_root: bool) {
    if root as usize >= team.size() {
        fail(format!(
            "PE_root is {root}, and must be from 0 to {}",
            team.size() - 1
        ));
    }
    let is_root = team.rank() == root as usize;
    // SAFETY: see the module.
    let data = unsafe { source(run.source, run.len()) };
    let buffer = if is_root {
        data.to_vec()
    } else {
        vec![0; data.len()]
    };
    let result = team
        .broadcast_in_place(root as usize, buffer)
        .wait()
        .or_fail();
    if fills_root || !is_root {
        // SAFETY: as above.
        unsafe { deliver(run.dest, &result) };
    }
}

#[track_caller]
pub unsafe fn collect(team: &Team, run: Run) {
    // SAFETY: see the module.
    unsafe {
        deliver(
            run.dest,
            &team
                .all_gather_v(source(run.source, run.len()))
                .wait()
                .or_fail()
                .0,
        )
    }
}

#[track_caller]
pub unsafe fn fcollect(team: &Team, run: Run) {
    // SAFETY: see the module.
    unsafe {
        deliver(
            run.dest,
            &team
                .all_gather(source(run.source, run.len()))
                .wait()
                .or_fail(),
        )
    }
}

#[track_caller]
pub unsafe fn alltoall(team: &Team, run: Run) {
    let len = run.len().saturating_mul(team.size());
    // SAFETY: see the module.
    unsafe {
        deliver(
            run.dest,
            &team.all_to_all(source(run.source, len)).wait().or_fail(),
        )
    }
}

#[track_caller]
pub unsafe fn alltoalls(team: &Team, run: Run, [dst, sst]: [isize; 2]) {
    let run = Run {
        count: run.count.saturating_mul(team.size()),
        ..run
    };
    let ((dest_step, dest_extent), (source_step, source_extent)) =
        (run.spread("dst", dst), run.spread("sst", sst));
    check_dest(run.dest, dest_extent);
    // SAFETY: see the module.
    unsafe {
        source(run.source, source_extent);
        let result = team
            .all_to_all_in_place(run.pack(source_step))
            .wait()
            .or_fail();
        run.unpack(&result, dest_step);
    }
}

/// The length of a reduction on an active set.
#[track_caller]
pub fn count(nreduce: c_int) -> usize {
    match usize::try_from(nreduce) {
        Ok(count) => count,
        Err(_) => fail(format!("nreduce is {nreduce}, and must not be negative")),
    }
}

#[inline(never)]
#[track_caller]
pub unsafe fn reduce<T: Pod + Send + Sync>(
    team: &Team,
    dest: *mut T,
    start: *const T,
    count: usize,
    reduction: Reduction<T>,
) {
    // SAFETY: see the module.
    let data = unsafe { source(start.cast(), count.saturating_mul(size_of::<T>())) };
    let result = team
        .all_reduce_in_place(bytemuck::pod_collect_to_vec(data), reduction)
        .wait()
        .or_fail();
    // SAFETY: as above.
    unsafe { deliver(dest.cast(), bytemuck::cast_slice::<T, u8>(&result)) }
}
