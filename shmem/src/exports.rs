//! The functions of `shmem.h`, which the build makes from its table.
//!
//! They are `extern "C"`, so a panic aborts the process and never unwinds into the program.
#![allow(unsafe_code, non_snake_case, unused_unsafe, unused_variables)]
#![allow(
    clippy::too_many_arguments,
    clippy::undocumented_unsafe_blocks,
    clippy::unused_unit
)]

use std::ffi::{c_char, c_int};

use farside::AtomicOp;

use crate::arithmetic::{Arithmetic, Bitwise, Complex, LongDouble, Ordered};
use crate::exit;
use crate::handles::Handle;
use crate::pe::{DEFAULT, WORLD};
use crate::pointers::Run;
use crate::routines::teams::TeamConfig;
use crate::routines::waits::{Comparison, Operand};
use crate::routines::{
    atomics, collectives, contexts, heap, lifecycle, locks, query, rma, teams, waits,
};

/// Rust cannot pass a `long double`, and a shared library exports only Rust's functions. So this one jumps to one in C.
macro_rules! forward_to_c {
    ($name:ident, $target:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" {
                fn $target();
            }
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("b {}", sym $target);
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/shmem_exports.rs"));
