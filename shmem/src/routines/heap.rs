//! Allocating from the symmetric heap. Each call's barrier also checks that all PEs gave the same arguments.

use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{collectives, contexts};
use crate::allocator::GRAIN;
use crate::exit::{fail, report};
use crate::pe::{DEFAULT, Pe, WORLD, agree};

#[track_caller]
pub fn malloc(size: usize) -> *mut u8 {
    allocate(size, GRAIN, false)
}

#[track_caller]
pub fn calloc(count: usize, size: usize) -> *mut u8 {
    allocate(count.saturating_mul(size), GRAIN, true)
}

#[track_caller]
pub fn align(alignment: usize, size: usize) -> *mut u8 {
    if !alignment.is_power_of_two() && size > 0 {
        fail(format!(
            "the alignment is {alignment}, and must be a power of two"
        ));
    }
    allocate(size, alignment, false)
}

#[track_caller]
fn allocate(size: usize, alignment: usize, is_zeroed: bool) -> *mut u8 {
    let pe = Pe::get();
    if size == 0 {
        return null_mut();
    }
    let high_water = pe.allocator().high_water();
    let offset = (alignment <= pe.symmetric().max_alignment())
        .then(|| pe.allocator().allocate(size, alignment))
        .flatten();
    let block = address(pe, offset);
    if let Some(offset) = offset.filter(|_| is_zeroed) {
        // SAFETY: it lies in the heap, and no PE has been given it yet. The rest has never been written, and takes no memory.
        unsafe { block.write_bytes(0, size.min(high_water.saturating_sub(offset))) };
    }
    synchronise(pe, size, None, alignment);
    announce(pe, block, size, alignment)
}

#[track_caller]
pub unsafe fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        return malloc(size);
    } else if size == 0 {
        free(block);
        return null_mut();
    }
    let pe = Pe::get();
    let (offset, len) = find(pe, block);
    synchronise(pe, size, Some(offset), GRAIN);
    let moved = address(pe, pe.allocator().resize(offset, size));
    if !moved.is_null() && moved != block {
        // SAFETY: both lie in the heap, and the barriers keep every PE away from them.
        unsafe { ptr::copy(block, moved, len.min(size)) };
    }
    collectives::sync(&pe.team(WORLD).team);
    announce(pe, moved, size, GRAIN)
}

#[track_caller]
pub fn free(block: *mut u8) {
    if !block.is_null() {
        let pe = Pe::get();
        let (offset, _) = find(pe, block);
        synchronise(pe, 0, Some(offset), GRAIN);
        pe.allocator().release(offset);
    }
}

/// The block's offset and length.
#[track_caller]
fn find(pe: &Pe, block: *mut u8) -> (usize, usize) {
    let offset = block.addr().wrapping_sub(pe.symmetric().heap().start);
    let len = pe.allocator().len_of(offset);
    match len {
        Some(len) => (offset, len),
        None => fail(format!(
            "ptr ({block:p}) is not from shmem_malloc, or has been freed already"
        )),
    }
}

fn address(pe: &Pe, offset: Option<usize>) -> *mut u8 {
    offset.map_or(null_mut(), |it| {
        ptr::with_exposed_provenance_mut(pe.symmetric().heap().start + it)
    })
}

#[track_caller]
fn synchronise(pe: &Pe, size: usize, freed: Option<usize>, alignment: usize) {
    contexts::quiet(DEFAULT);
    let arguments = [
        ("the size to allocate", size as i64),
        ("the heap offset of ptr", freed.map_or(-1, |it| it as i64)),
        ("the alignment", alignment as i64),
    ];
    agree(&pe.team(WORLD).team, arguments);
}

/// Programs rarely say why they stop after a null pointer, so the first one is explained.
#[track_caller]
fn announce(pe: &Pe, block: *mut u8, size: usize, alignment: usize) -> *mut u8 {
    static HAS_EXPLAINED: AtomicBool = AtomicBool::new(false);
    if pe.is_debugging() {
        report(format!("{size} bytes at {block:p}"));
    }
    if block.is_null() && !HAS_EXPLAINED.swap(true, Relaxed) {
        if pe.job().rank() == 0 {
            let (used, all) = (pe.allocator().in_use(), pe.symmetric().heap().len());
            let most = pe.symmetric().max_alignment();
            report(match alignment > most {
                true => {
                    format!("it returns NULL, as no block can be aligned to more than {most} bytes")
                }
                false => format!(
                    "it returns NULL, as the symmetric heap has no room for {size} bytes: {used} of {all} are in use. Raise SHMEM_SYMMETRIC_SIZE"
                ),
            });
        }
        // Another PE's crash would otherwise end the job before that line.
        collectives::sync(&pe.team(WORLD).team);
    }
    block
}
