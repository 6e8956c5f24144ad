//! Finding and loading libfabric, once.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use farside_libfabric_sys as sys;

use crate::{FabricError, FabricResult, os};

const FILE_NAME: &str = "libfabric.so.1";
const FILE_VARIABLE: &str = "FARSIDE_LIBFABRIC";
pub(crate) const OLDEST: Version = Version::new(1, 11);
/// The interface asked for. It has the structures of 1.17, and lets efa use its device's RDMA.
const INTERFACE: Version = Version::new(1, 18);

/// A release of libfabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32);

impl Version {
    /// The release with these numbers.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(major << 16 | minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 >> 16, self.0 & 0xffff)
    }
}

/// The libfabric that this process has loaded.
pub struct Libfabric {
    pub(crate) exports: sys::Library,
    version: Version,
}

impl Libfabric {
    /// Loads the library on first use, and leaves the program's signal handlers as they were.
    ///
    /// It is the file that `FARSIDE_LIBFABRIC` names, or else the one on the loader's search path,
    /// or else the one that this crate was built against.
    pub fn get() -> FabricResult<&'static Self> {
        static LOADED: OnceLock<FabricResult<Libfabric>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| os::undisturbed(Self::find));
        loaded.as_ref().map_err(Clone::clone)
    }

    fn find() -> FabricResult<Self> {
        if let Some(file) = std::env::var_os(FILE_VARIABLE).filter(|file| !file.is_empty()) {
            return Self::load(&file).map_err(|cause| {
                FabricError::Failed(format!(
                    "cannot load libfabric from {FILE_VARIABLE}={}: {cause}. Name the file \
                     {FILE_NAME} itself, with what it links in LD_LIBRARY_PATH; or unset the \
                     variable to use the system's",
                    file.display()
                ))
            });
        }
        let built_against = Path::new(sys::BUILD_DIR).join(FILE_NAME);
        Self::load(FILE_NAME.as_ref())
            .or_else(|cause| Self::load(built_against.as_ref()).map_err(|_| cause))
            .map_err(|cause| {
                FabricError::Failed(format!(
                    "cannot load libfabric: {cause}. Install it (apt install libfabric1, dnf \
                     install libfabric, or without root conda install -c conda-forge libfabric), \
                     then put its directory in LD_LIBRARY_PATH or its file in {FILE_VARIABLE}"
                ))
            })
    }

    fn load(file: &OsStr) -> Result<Self, String> {
        // SAFETY: the file is the system's libfabric, or one that the user says is a libfabric.
        let exports = unsafe { sys::Library::load(file) }.map_err(|cause| cause.to_string())?;
        // SAFETY: it takes no arguments and returns a constant.
        let version = Version(unsafe { (exports.fi_version)() });
        if version < OLDEST {
            return Err(format!("it is {version}, and {OLDEST} or later is needed"));
        }
        Ok(Self { exports, version })
    }

    /// The release that was loaded.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The file that was loaded.
    pub fn path(&self) -> Option<PathBuf> {
        os::file_holding(self.exports.fi_version as *const _)
    }

    pub(crate) fn interface_version(&self) -> u32 {
        self.version.min(INTERFACE).0
    }

    /// The error for a `call` that gave the error number `code`, of either sign.
    #[cold]
    pub(crate) fn error(&self, call: &str, code: c_int) -> FabricError {
        // SAFETY: it returns a terminated string for any number.
        let text = unsafe { CStr::from_ptr((self.exports.fi_strerror)(code.saturating_abs())) };
        let text = format!("{call} failed: {}", text.to_string_lossy());
        match code.saturating_abs() {
            sys::FI_ENOMEM => FabricError::Shortage(text),
            _ => FabricError::Failed(text),
        }
    }

    pub(crate) fn check(&self, call: &str, status: c_int) -> FabricResult<()> {
        if status < 0 {
            return Err(self.error(call, status));
        }
        Ok(())
    }
}
