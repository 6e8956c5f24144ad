//! What large messages need beyond a collective of two: their numbers, and a buffer to reuse.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use farside_common::locked;

use crate::Result;
use crate::collective::schedule::zeroed;

#[derive(Default)]
pub(crate) struct BulkBuffers {
    last_number: AtomicU64,
    /// The last that a handler left, and whether [`Self::age`] has seen it. A fresh one takes longer
    /// to fault in than to fill.
    spare: Mutex<Option<(Box<dyn Any + Send>, bool)>>,
    /// The data of this rank's messages to itself, by their numbers.
    own: Mutex<BTreeMap<u64, Box<dyn Any + Send>>>,
}

impl BulkBuffers {
    /// From 1.
    pub fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed) + 1
    }

    /// Its elements may be those of an earlier message.
    pub fn take<T: Pod + Send>(&self, len: usize) -> Result<Vec<T>> {
        let fits = |it: &Vec<T>| it.capacity() >= len && it.capacity() / 2 <= len;
        let spare = locked(&self.spare).take_if(|(it, _)| it.downcast_ref().is_some_and(fits));
        match spare.and_then(|(it, _)| it.downcast::<Vec<T>>().ok()) {
            Some(mut buffer) => {
                buffer.resize(len, T::zeroed());
                Ok(*buffer)
            }
            None => zeroed(len),
        }
    }

    pub fn give<T: Pod + Send>(&self, buffer: Vec<T>) {
        let _freed_unlocked = locked(&self.spare).replace((Box::new(buffer), false));
    }

    /// Frees the spare buffer if it has not been used since the last call.
    pub fn age(&self) {
        let _freed_unlocked =
            locked(&self.spare).take_if(|(_, is_old)| std::mem::replace(is_old, true));
    }

    pub fn put_own<T: Pod + Send>(&self, number: u64, data: Vec<T>) {
        locked(&self.own).insert(number, Box::new(data));
    }

    pub fn take_own<T: Pod + Send>(&self, number: u64) -> Option<Vec<T>> {
        Some(*locked(&self.own).remove(&number)?.downcast().ok()?)
    }

    pub fn close(&self) {
        *locked(&self.spare) = None;
        locked(&self.own).clear();
    }
}
