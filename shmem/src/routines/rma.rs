//! Puts and gets. One of no elements checks nothing but its context and its PE.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use farside::{AtomicOp, Pod, Remote, RmaContext, Strided};

use super::{atomics, waits};
use crate::exit::{OrFail, fail};
use crate::handles::Handle;
use crate::pe::Pe;
use crate::pointers::{Run, check, give, slice};

const SIGNAL_SET: c_int = 0;
const SIGNAL_ADD: c_int = 1;
/// From this many bytes on, waiting for a put costs less than copying it.
const LONG_PUT: usize = 256 << 10;
/// For a strided get, in which each element takes a record.
const ELEMENTS_IN_FLIGHT: usize = 1 << 16;

/// A context, and a place on one PE.
type Target = (&'static RmaContext, Remote<'static, u8>, usize);

/// Where `len` bytes at `dest` are on `pe`, unless that is none.
#[inline(always)]
#[track_caller]
fn destination(ctx: Handle, dest: *mut u8, len: usize, pe: c_int) -> Option<Target> {
    let own = Pe::get();
    let context = own.context(ctx);
    let rank = context.rank_of(pe);
    if len == 0 {
        return None;
    }
    let (part, offset) = own.symmetric().locate("dest", dest, len).on(rank);
    Some((&context.rma, part, offset))
}

/// The same for a source. `None` means that this PE's own bytes will do.
#[inline(always)]
#[track_caller]
fn origin(ctx: Handle, source: *const u8, len: usize, pe: c_int) -> Option<Target> {
    let own = Pe::get();
    let context = own.context(ctx);
    let rank = context.rank_of(pe);
    if len == 0 {
        return None;
    }
    let (part, offset) = own.symmetric().locate_source(source, len)?.on(rank);
    Some((&context.rma, part, offset))
}

#[inline(never)]
#[track_caller]
pub unsafe fn put(ctx: Handle, run: Run, pe: c_int) {
    let Some((context, part, offset)) = destination(ctx, run.dest, run.len(), pe) else {
        return;
    };
    // SAFETY: see the module.
    let data = unsafe { slice("source", run.source, run.len()) };
    if data.len() < LONG_PUT {
        return context.put(part, offset, data).or_fail();
    }
    // SAFETY: the put is complete before this returns, or the process ends.
    unsafe { put_nbi(ctx, run, pe) };
    context.quiet().or_fail();
}

#[inline(never)]
#[track_caller]
pub unsafe fn put_nbi(ctx: Handle, run: Run, pe: c_int) {
    let Some((context, part, offset)) = destination(ctx, run.dest, run.len(), pe) else {
        return;
    };
    check("source", run.source, run.len());
    // SAFETY: the program leaves it alone until a quiet.
    unsafe { context.put_nbi(part, offset, run.source, run.len()) }.or_fail();
}

#[inline(never)]
#[track_caller]
pub fn p<T: Pod>(ctx: Handle, dest: *mut T, value: T, pe: c_int) {
    if let Some((context, part, offset)) = destination(ctx, dest.cast(), size_of::<T>(), pe) {
        context
            .put(part, offset, bytemuck::bytes_of(&value))
            .or_fail();
    }
}

#[inline(never)]
#[track_caller]
pub unsafe fn put_signal(
    ctx: Handle,
    run: Run,
    (word, signal, operation): (*mut u64, u64, c_int),
    pe: c_int,
) {
    let operation = match operation {
        SIGNAL_SET => AtomicOp::Swap(signal),
        SIGNAL_ADD => AtomicOp::Add(signal),
        _ => fail(format!(
            "sig_op is {operation}, and must be SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD"
        )),
    };
    let (context, word) = atomics::locate(ctx, "sig_addr", word, pe);
    let Some((_, part, offset)) = destination(ctx, run.dest, run.len(), pe) else {
        return context.update(word, operation).or_fail();
    };
    // SAFETY: see the module.
    let data = unsafe { slice("source", run.source, run.len()) };
    context
        .put_signal((part, offset), data, word, operation)
        .or_fail();
}

#[inline(never)]
#[track_caller]
pub unsafe fn iput(ctx: Handle, run: Run, [dst, sst]: [isize; 2], pe: c_int) {
    let ((dest_step, extent), (source_step, _)) = (run.spread("dst", dst), run.spread("sst", sst));
    if [dst, sst] == [1, 1] {
        // SAFETY: see the module.
        return unsafe { put(ctx, run, pe) };
    }
    let Some((context, part, offset)) = destination(ctx, run.dest, extent, pe) else {
        return;
    };
    for nth in 0..run.count {
        // SAFETY: see the module.
        let element = unsafe {
            slice(
                "source",
                run.source.wrapping_add(nth * source_step),
                run.width,
            )
        };
        context
            .put(part, offset + nth * dest_step, element)
            .or_fail();
    }
}

#[inline(always)]
#[track_caller]
unsafe fn read(ctx: Handle, run: Run, pe: c_int, waits: bool) {
    let (source, len) = (origin(ctx, run.source, run.len(), pe), run.len());
    check("dest", run.dest, len);
    // SAFETY: the program leaves `dest` alone until the get is complete.
    unsafe {
        match source {
            Some((context, part, offset)) if waits => {
                context.get(part, offset, run.dest, len).or_fail()
            }
            Some((context, part, offset)) => context.get_nbi(part, offset, run.dest, len).or_fail(),
            None => give("dest", run.dest, slice("source", run.source, len)),
        }
    }
}

#[inline(never)]
#[track_caller]
pub unsafe fn get(ctx: Handle, run: Run, pe: c_int) {
    // SAFETY: see the module.
    unsafe { read(ctx, run, pe, true) }
}

#[inline(never)]
#[track_caller]
pub unsafe fn get_nbi(ctx: Handle, run: Run, pe: c_int) {
    // SAFETY: see the module.
    unsafe { read(ctx, run, pe, false) }
}

#[inline(never)]
#[track_caller]
pub fn g<T: Pod>(ctx: Handle, source: *const T, pe: c_int) -> T {
    let mut value = MaybeUninit::uninit();
    waits::note_look(source.addr());
    // SAFETY: the get fills the value, from an address that it checks. After a failure it never returns.
    unsafe {
        read(ctx, Run::of(value.as_mut_ptr(), source, 1), pe, true);
        value.assume_init()
    }
}

#[inline(never)]
#[track_caller]
pub unsafe fn iget(ctx: Handle, run: Run, [dst, sst]: [isize; 2], pe: c_int) {
    let ((dest_step, _), (source_step, extent)) = (run.spread("dst", dst), run.spread("sst", sst));
    let Some((_, part, offset)) = origin(ctx, run.source, extent, pe) else {
        // SAFETY: see the module.
        return unsafe { run.unpack(&run.pack(source_step), dest_step) };
    };
    for first in (0..run.count).step_by(ELEMENTS_IN_FLIGHT) {
        let count = ELEMENTS_IN_FLIGHT.min(run.count - first);
        let places =
            Strided::new(offset + first * source_step, run.width).repeat(count, source_step);
        let (packed, dest) = (
            part.get_strided(places).wait().or_fail(),
            run.dest.wrapping_add(first * dest_step),
        );
        // SAFETY: see the module.
        unsafe { Run { dest, ..run }.unpack(&packed, dest_step) }
    }
}
