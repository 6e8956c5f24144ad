//! The routines, by section of the specification.
//!
//! # Safety
//! An `unsafe` function here needs what the specification demands of its caller, and no more: a local pointer is
//! valid for its elements, and a handle is not destroyed while it is in use. Symmetric addresses are checked.
#![allow(unsafe_code)]

pub mod atomics;
pub mod collectives;
pub mod contexts;
pub mod heap;
pub mod lifecycle;
pub mod locks;
pub mod query;
pub mod rma;
pub mod teams;
pub mod waits;
