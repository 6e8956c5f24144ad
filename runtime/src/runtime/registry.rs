//! What a message or a global pointer can name on this rank: objects, mailboxes and segments.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError, RwLock};

use super::Caller;
use crate::progress::as_handler;
use crate::{Error, Result};

/// Takes a message for an object: the object, the sender, the method and the payload.
pub(crate) type OnMethod = fn(Arc<dyn Any + Send + Sync>, Caller, u64, &[u8]);

#[derive(Clone)]
struct RegistryEntry {
    value: Arc<dyn Any + Send + Sync>,
    on_method: Option<OnMethod>,
}

#[derive(Default)]
struct Names {
    live: BTreeMap<u64, RegistryEntry>,
    /// So that a late use is told from a foreign one.
    released: BTreeSet<u64>,
}

/// An id is the same on all ranks, and is never used twice.
#[derive(Default)]
pub(crate) struct Registry(RwLock<Names>);

impl Registry {
    fn change<R>(&self, change: impl FnOnce(&mut Names) -> R) -> R {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }

    fn entry(&self, id: u64) -> Result<Option<RegistryEntry>> {
        let names = self.0.read().unwrap_or_else(PoisonError::into_inner);
        match names.live.get(&id) {
            None if names.released.contains(&id) => Err(Error::Released),
            found => Ok(found.cloned()),
        }
    }

    pub fn insert(&self, id: u64, value: Arc<dyn Any + Send + Sync>, on_method: Option<OnMethod>) {
        self.change(|names| names.live.insert(id, RegistryEntry { value, on_method }));
    }

    /// The error is the panic of the value's `Drop`.
    pub fn release(&self, id: u64) -> Result<(), String> {
        let value = self.change(|names| {
            names
                .live
                .remove(&id)
                .inspect(|_| _ = names.released.insert(id))
        });
        // The value is the user's, so it is dropped unlocked.
        as_handler(|| drop(value))
    }

    /// `Ok(None)` if this rank never had it.
    pub fn get(&self, id: u64) -> Result<Option<Arc<dyn Any + Send + Sync>>> {
        Ok(self.entry(id)?.map(|it| it.value))
    }

    pub fn deliver(&self, caller: Caller, [id, method]: [u64; 2], bytes: &[u8]) {
        match self.entry(id) {
            Ok(Some(RegistryEntry {
                value,
                on_method: Some(run),
            })) => run(value, caller, method, bytes),
            _ => caller.refuse(),
        }
    }

    pub fn close(&self) {
        let _values = self.change(std::mem::take);
    }
}
