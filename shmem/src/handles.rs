//! The tables behind the handles of teams and contexts.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A slot's number, and above it how often that slot has been used before. C sees a pointer.
pub type Handle = usize;

pub const INVALID: Handle = 0;
const SLOTS: usize = 1 << 14;

struct Entry<T> {
    handle: Handle,
    value: T,
}

/// Finding a value takes no lock. A handle that was destroyed, or never made, finds nothing.
pub struct Handles<T> {
    slots: Box<[AtomicPtr<Entry<T>>; SLOTS]>,
    /// The next handle of each free slot. The first are 1, 2 and so on, as `shmem.h` expects.
    free: Mutex<Vec<Handle>>,
    is_closed: AtomicBool,
}

impl<T: Send + Sync> Handles<T> {
    pub fn new() -> Self {
        let slots: Box<[_]> = (0..SLOTS).map(|_| AtomicPtr::default()).collect();
        Self {
            slots: slots.try_into().expect("it has that length"),
            free: Mutex::new((1..SLOTS).rev().collect()),
            is_closed: AtomicBool::new(false),
        }
    }

    fn free(&self) -> MutexGuard<'_, Vec<Handle>> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the table is full.
    pub fn insert(&self, value: T) -> Option<Handle> {
        let handle = self.free().pop()?;
        self.slots[handle % SLOTS].store(Box::into_raw(Box::new(Entry { handle, value })), Release);
        Some(handle)
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&T> {
        // SAFETY: an entry is freed only by `remove`, whose caller vouches that no one uses it.
        let entry = unsafe { self.slots[handle % SLOTS].load(Acquire).as_ref()? };
        (entry.handle == handle && !self.is_closed.load(Acquire)).then_some(&entry.value)
    }

    /// The handles of the values that are `wanted`.
    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let _none_is_removed = self.free();
        // SAFETY: `remove` takes an entry out under that lock.
        let entries = self
            .slots
            .iter()
            .filter_map(|slot| unsafe { slot.load(Acquire).as_ref() });
        entries
            .filter(|it| wanted(&it.value))
            .map(|it| it.handle)
            .collect()
    }

    /// From now on no handle finds anything. References to the values stay valid.
    pub fn close(&self) {
        self.is_closed.store(true, Release);
    }

    /// # Safety
    /// No reference that [`Self::get`] gave for `handle` may be in use, and no other thread may be asking for one.
    pub unsafe fn remove(&self, handle: Handle) -> Option<T> {
        let mut free = self.free();
        self.get(handle)?;
        let entry = self.slots[handle % SLOTS].swap(std::ptr::null_mut(), AcqRel);
        free.push(handle.wrapping_add(SLOTS));
        // SAFETY: it came from a box, and is out of the table and out of use.
        Some(unsafe { Box::from_raw(entry) }.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_handle_finds_nothing_even_when_its_slot_is_used_again() {
        let handles = Handles::new();
        assert_eq!(
            [handles.insert('a'), handles.insert('b')],
            [Some(1), Some(2)]
        );
        // SAFETY: no reference is held.
        let removed = unsafe { [handles.remove(2), handles.remove(2)] };
        assert_eq!(removed, [Some('b'), None]);
        let again = handles.insert('c').unwrap();
        let found = [INVALID, 1, 2, again, usize::MAX].map(|it| handles.get(it).copied());
        assert_eq!(found, [None, Some('a'), None, Some('c'), None]);
        assert_eq!(
            std::iter::from_fn(|| handles.insert('d')).count(),
            SLOTS - 3
        );
    }
}
