//! Atomic memory operations.

use std::ffi::c_int;

use farside::{Atomic, AtomicOp, AtomicValue, RmaContext};

use super::waits;
use crate::exit::{OrFail, fail};
use crate::handles::Handle;
use crate::pe::Pe;
use crate::pointers::check;

/// The context, and the word on `pe` that the argument of this `name` points to.
#[inline(always)]
#[track_caller]
pub fn locate<T: AtomicValue>(
    ctx: Handle,
    name: &str,
    word: *const T,
    pe: c_int,
) -> (&'static RmaContext, Atomic<'static, T>) {
    let own = Pe::get();
    let context = own.context(ctx);
    let rank = context.rank_of(pe);
    let (part, offset) = own
        .symmetric()
        .locate(name, word.cast(), size_of::<T>())
        .on(rank);
    check_alignment(name, word);
    (&context.rma, part.atomic_at(offset))
}

#[inline(always)]
#[track_caller]
pub fn check_alignment<T>(name: &str, word: *const T) {
    if !word.is_aligned() {
        unaligned(name, word.cast(), size_of::<T>());
    }
}

#[cold]
#[track_caller]
fn unaligned(name: &str, word: *const u8, width: usize) -> ! {
    fail(format!(
        "{name} ({word:p}) is not aligned to its {width} bytes"
    ))
}

/// Each exported function passes a constant operation, so this leaves one call.
#[inline(always)]
#[track_caller]
pub fn update<T: AtomicValue>(ctx: Handle, dest: *const T, operation: AtomicOp<T>, pe: c_int) {
    match operation {
        AtomicOp::Add(value) => update_by(ctx, dest, move || AtomicOp::Add(value), pe),
        _ => update_by(ctx, dest, move || operation, pe),
    }
}

/// It is compiled for each closure. An addition, which is what inner loops do, then has no choices left to make.
#[inline(never)]
#[track_caller]
fn update_by<T: AtomicValue>(
    ctx: Handle,
    dest: *const T,
    operation: impl FnOnce() -> AtomicOp<T>,
    pe: c_int,
) {
    let (context, word) = locate(ctx, "dest", dest, pe);
    context.update(word, operation()).or_fail();
}

#[inline(never)]
#[track_caller]
pub fn fetch<T: AtomicValue>(ctx: Handle, dest: *const T, operation: AtomicOp<T>, pe: c_int) -> T {
    let is_load = matches!(operation, AtomicOp::Load);
    let (context, word) = locate(ctx, if is_load { "source" } else { "dest" }, dest, pe);
    if is_load {
        waits::note_look(dest.addr());
    }
    context.fetch(word, operation).or_fail()
}

#[inline(never)]
#[track_caller]
pub unsafe fn fetch_nbi<T: AtomicValue>(
    ctx: Handle,
    fetch: *mut T,
    dest: *const T,
    operation: AtomicOp<T>,
    pe: c_int,
) {
    let (context, word) = locate(ctx, "dest", dest, pe);
    check("fetch", fetch, 1);
    // SAFETY: the program leaves it alone until a quiet.
    unsafe { context.fetch_nbi(word, operation, fetch) }.or_fail();
}
