//! An object's name.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

/// Names an [`Object`](crate::Object) on all its members. It can travel in a message, whose handler
/// gets the object from [`Object::find`](crate::Object::find).
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct ObjectId<S>(u64, PhantomData<fn() -> S>);

impl<S> ObjectId<S> {
    pub(super) fn new(number: u64) -> Self {
        Self(number, PhantomData)
    }

    pub(super) fn number(self) -> u64 {
        self.0
    }
}

impl<S> Clone for ObjectId<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for ObjectId<S> {}

impl<S> PartialEq for ObjectId<S> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<S> Eq for ObjectId<S> {}

impl<S> Hash for ObjectId<S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<S> fmt::Debug for ObjectId<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ObjectId").field(&self.0).finish()
    }
}
