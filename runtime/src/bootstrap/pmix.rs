//! The PMIx client, for Open MPI's `mpirun` and `srun --mpi=pmix`.
//!
//! PMIx has no stable wire format, so this calls libpmix, loaded at run time. The layouts and
//! constants are those of the PMIx standard's ABI. In version 2 a value is 8 bytes shorter, so only
//! its first fields are read, and no array of directives is passed there.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::time::Duration;
use std::{mem, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::Store;
use crate::{Error, Result};

const EVERY_RANK: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_INT: u16 = 6;
const TYPE_U32: u16 = 14;
const TYPE_BYTES: u16 = 27;

/// `pmix_proc_t`
#[repr(C)]
#[derive(Clone, Copy)]
struct PmixProc {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
struct PmixValue {
    kind: u16,
    data: PmixData,
}

#[repr(C)]
union PmixData {
    flag: bool,
    int: c_int,
    bytes: PmixBytes,
    largest_member: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct PmixBytes {
    start: *mut u8,
    len: usize,
}

/// `pmix_info_t`
#[repr(C)]
struct PmixInfo {
    key: [u8; 512],
    flags: u32,
    value: PmixValue,
}

impl PmixInfo {
    fn new(name: &str, kind: u16, data: PmixData) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self {
            key,
            flags: 0,
            value: PmixValue { kind, data },
        }
    }
}

type PmixGet = unsafe extern "C" fn(
    *const PmixProc,
    *const c_char,
    *const PmixInfo,
    usize,
    *mut *mut PmixValue,
) -> c_int;

struct PmixCalls {
    init: unsafe extern "C" fn(*mut PmixProc, *mut PmixInfo, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut PmixValue) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const PmixProc, usize, *const PmixInfo, usize) -> c_int,
    get: PmixGet,
    finalize: unsafe extern "C" fn(*const PmixInfo, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut PmixProc, usize) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    version: unsafe extern "C" fn() -> *const c_char,
}

impl PmixCalls {
    fn load() -> Result<Self, libloading::Error> {
        let file = std::env::var_os("FARSIDE_LIBPMIX").unwrap_or(OsString::from("libpmix.so.2"));
        // SAFETY: the file is libpmix, whose functions have the signatures of the fields. It is
        // never unloaded, so the pointers stay valid. Its plugins need its symbols to be global.
        unsafe {
            let library = Library::open(Some(file), RTLD_LAZY | RTLD_GLOBAL)?;
            let library = mem::ManuallyDrop::new(library);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                describe: *library.get(b"PMIx_Error_string")?,
                version: *library.get(b"PMIx_Get_version")?,
            })
        }
    }

    fn has_short_values(&self) -> bool {
        // SAFETY: the function returns a static string.
        let version = unsafe { CStr::from_ptr((self.version)()) };
        // It is a bare number in version 2. Later ones may put a name first.
        version.to_bytes().starts_with(b"2.")
    }

    fn check(&self, action: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(Error::Launch(format!("PMIx cannot {action}: {cause}")))
    }
}

pub(super) struct PmixClient {
    calls: PmixCalls,
    me: PmixProc,
    timeout_s: c_int,
}

impl PmixClient {
    /// Returns the client, the rank and the job's size.
    pub(super) fn open(timeout: Duration) -> Result<(Self, usize, usize)> {
        let calls = PmixCalls::load().map_err(|cause| {
            Error::Launch(format!(
                "the launcher speaks PMIx, but libpmix cannot be loaded ({cause}); install it \
                 (libpmix2 or pmix), name its file in FARSIDE_LIBPMIX, or use `srun --mpi=pmi2`"
            ))
        })?;
        let mut me = PmixProc {
            namespace: [0; 256],
            rank: 0,
        };
        // SAFETY: `me` is writable, and no directives are passed.
        let status = unsafe { (calls.init)(&mut me, ptr::null_mut(), 0) };
        calls.check("reach the launcher", status)?;
        let client = Self {
            calls,
            me,
            timeout_s: c_int::try_from(timeout.as_secs().max(1)).unwrap_or(c_int::MAX),
        };
        // SAFETY: a value of this kind holds a `u32`.
        let size: u32 = unsafe { client.fetch(EVERY_RANK, c"pmix.job.size", TYPE_U32) }?;
        if me.rank >= size {
            let why = format!("PMIx calls this rank {} of {size}", me.rank);
            return Err(Error::Launch(why));
        }
        Ok((client, me.rank as usize, size as usize))
    }

    fn timeout(&self) -> PmixInfo {
        let int = self.timeout_s;
        PmixInfo::new("pmix.timeout", TYPE_INT, PmixData { int })
    }

    /// The caller owns whatever the result points to.
    ///
    /// # Safety
    /// `T` must be what a value of this `kind` holds.
    unsafe fn fetch<T>(&self, rank: u32, key: &CStr, kind: u16) -> Result<T> {
        let owner = PmixProc { rank, ..self.me };
        let mut found = ptr::null_mut();
        // SAFETY: every pointer is valid for the call, and one directive is passed.
        let status =
            unsafe { (self.calls.get)(&owner, key.as_ptr(), &self.timeout(), 1, &mut found) };
        self.calls.check(&format!("get {key:?}"), status)?;
        // SAFETY: on success `found` is a value from `malloc` that now belongs to us. Only its kind
        // and the member of that kind are read, which every version's value has room for.
        let value = (!found.is_null()).then(|| unsafe {
            let data = found.byte_add(mem::offset_of!(PmixValue, data));
            let value = (found.cast::<u16>().read() == kind).then(|| data.cast::<T>().read());
            libc::free(found.cast());
            value
        });
        let wrong_type = || Error::Launch(format!("PMIx gave {key:?} the wrong type"));
        value.flatten().ok_or_else(wrong_type)
    }

    fn wait_for_all(&self, directives: &[PmixInfo]) -> Result<()> {
        let everyone = PmixProc {
            rank: EVERY_RANK,
            ..self.me
        };
        // Version 2 would look for a second directive in the wrong place.
        let count = match self.calls.has_short_values() {
            true => directives.len().min(1),
            false => directives.len(),
        };
        // SAFETY: the process and `count` directives are there, and outlive the call.
        let status = unsafe { (self.calls.fence)(&everyone, 1, directives.as_ptr(), count) };
        self.calls.check("wait for every rank", status)
    }
}

fn key_name(key: &str) -> Result<CString> {
    CString::new(format!("farside.{key}")).map_err(|cause| Error::Launch(cause.to_string()))
}

impl Store for PmixClient {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let key = key_name(key)?;
        // A byte is added, as some versions drop empty values.
        let mut padded = [value, &[0]].concat();
        let bytes = PmixBytes {
            start: padded.as_mut_ptr(),
            len: padded.len(),
        };
        let mut value = PmixValue {
            kind: TYPE_BYTES,
            data: PmixData { bytes },
        };
        // SAFETY: the key and the bytes outlive the call, which copies them.
        let status = unsafe { (self.calls.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) };
        self.calls.check("store a value", status)
    }

    fn fence(&mut self) -> Result<()> {
        // SAFETY: the call takes no arguments, and the library is initialised.
        let status = unsafe { (self.calls.commit)() };
        self.calls.check("commit", status)?;
        // Each host's server collects the values, so that a later get needs no live peer.
        let collect = PmixInfo::new("pmix.collect", TYPE_BOOL, PmixData { flag: true });
        self.wait_for_all(&[collect, self.timeout()])
    }

    fn barrier(&mut self) -> Result<()> {
        self.wait_for_all(&[self.timeout()])
    }

    /// Every collection carries all that was ever put. Old versions cannot delete, but all replace.
    fn retire(&mut self, key: &str) -> Result<()> {
        self.put(key, &[])
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        // SAFETY: a value of this kind holds bytes, which come from `malloc` and belong to us.
        unsafe {
            let PmixBytes { start, len } = self.fetch(rank as u32, &key_name(key)?, TYPE_BYTES)?;
            if start.is_null() {
                return Ok(Vec::new());
            }
            let copy = slice::from_raw_parts(start, len.saturating_sub(1)).to_vec();
            libc::free(start.cast());
            Ok(copy)
        }
    }

    fn abort(&mut self, status: i32) -> Result<()> {
        // SAFETY: the library is initialised, the text is static, and naming no process names all.
        let outcome = unsafe {
            (self.calls.abort)(status, c"a rank called abort".as_ptr(), ptr::null_mut(), 0)
        };
        self.calls.check("abort the job", outcome)
    }

    fn finalize(&mut self) -> Result<()> {
        // SAFETY: the library is initialised, and no directives are passed.
        let status = unsafe { (self.calls.finalize)(ptr::null(), 0) };
        self.calls.check("finalize", status)
    }
}
