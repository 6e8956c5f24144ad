//! Bindings to libfabric, which is loaded at run time and never linked.
//!
//! The library exports only a few functions. All other calls go through the tables of function
//! pointers in its objects: see [`call!`]. Structures only ever grow at their end, so a program
//! built with the headers of 1.17 runs on 2.x, and the other way round.
#![allow(unsafe_code)]

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::mem::offset_of;

#[allow(warnings, missing_docs, clippy::all, clippy::restriction)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
pub use generated::*;

/// An error entry is waiting. The header has it in an enumeration, which comes out unsigned.
pub const FI_EAVAIL: c_int = generated::FI_EAVAIL as c_int;
/// The memory key is taken. Likewise from that enumeration.
pub const FI_ENOKEY: c_int = generated::FI_ENOKEY as c_int;
/// Any peer. The header's macro has a cast, which bindgen does not read.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
/// What a region gives in place of a key that does not fit in 64 bits.
pub const FI_KEY_NOTAVAIL: u64 = u64::MAX;
/// The old name for virtual addresses, allocated memory and provider keys together.
pub const FI_MR_BASIC: c_int = 1;

/// The directory of the libfabric whose headers were used, or "" if pkg-config named none.
pub const BUILD_DIR: &str = env!("LIBFABRIC_BUILD_DIR");

/// Calls an entry of an object's function table, as the headers' inline functions do:
/// `call!(cq, ops.read(cq, entries, count))`.
///
/// It must be used in an `unsafe` block, on an open object. Providers fill every entry, with a
/// stub that returns `-FI_ENOSYS` if need be.
#[macro_export]
macro_rules! call {
    ($object:expr, $table:ident . $entry:ident ( $($argument:expr),* $(,)? )) => {
        (*(*$object).$table).$entry.expect("a provider fills its tables")($($argument),*)
    };
}

impl fi_domain_attr {
    /// Sets `data_progress`, which newer headers wrap in a union without moving it.
    pub fn set_data_progress(&mut self, progress: fi_progress) {
        const AT: usize = offset_of!(fi_domain_attr, control_progress) + size_of::<fi_progress>();
        const { assert!(AT + size_of::<fi_progress>() == offset_of!(fi_domain_attr, resource_mgmt)) };
        // SAFETY: the assertion shows that one `fi_progress` lies between those two fields.
        unsafe {
            (&raw mut *self)
                .byte_add(AT)
                .cast::<fi_progress>()
                .write(progress)
        }
    }
}

/// The exported functions of a loaded libfabric, as its manual describes them.
#[allow(missing_docs)]
pub struct Library {
    pub fi_version: unsafe extern "C" fn() -> u32,
    pub fi_getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub fi_strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Loads `file` for the rest of the process's life: providers leave threads and exit hooks.
    ///
    /// # Safety
    /// Loading runs the file's constructors, and its `fi_*` symbols must be libfabric's.
    pub unsafe fn load(file: &OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: the caller vouches for the file. It is never unloaded, so the pointers stay valid.
        unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(file)?);
            Ok(Self {
                fi_version: *library.get(b"fi_version\0")?,
                fi_getinfo: *library.get(b"fi_getinfo\0")?,
                fi_dupinfo: *library.get(b"fi_dupinfo\0")?,
                fi_freeinfo: *library.get(b"fi_freeinfo\0")?,
                fi_fabric: *library.get(b"fi_fabric\0")?,
                fi_strerror: *library.get(b"fi_strerror\0")?,
            })
        }
    }
}
