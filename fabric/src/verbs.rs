//! The limits of this host's verbs devices. libfabric reports none of those that size its queues,
//! and must be told the sizes before it is asked anything.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

/// Where `max_cqe` and `max_srq_wr` lie in `struct ibv_device_attr`, counted in `int`s. The
/// structure is 232 bytes long, and fixed by the library's ABI.
const MAX_CQE: usize = 33;
const MAX_SRQ_WR: usize = 54;

#[repr(C, align(8))]
struct DeviceAttributes([c_int; 64]);

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceLimits {
    /// The longest completion queue.
    pub completions: usize,
    /// The longest shared receive queue; 0 if there are none.
    pub shared_receives: usize,
}

impl DeviceLimits {
    pub(crate) const AMPLE: Self = Self {
        completions: usize::MAX,
        shared_receives: usize::MAX,
    };
}

/// What every device can do. None if there is no device, or no libibverbs to ask.
pub(crate) fn least_limits() -> Option<DeviceLimits> {
    let mut devices = Path::new("/sys/class/infiniband").read_dir().ok()?;
    devices.next()?.ok()?;
    let all = query_devices().inspect_err(|cause| tracing::debug!(%cause, "no libibverbs"));
    all.ok()?.into_iter().reduce(|one, other| DeviceLimits {
        completions: one.completions.min(other.completions),
        shared_receives: one.shared_receives.min(other.shared_receives),
    })
}

fn query_devices() -> Result<Vec<DeviceLimits>, libloading::Error> {
    type Object = *mut c_void;
    let mut found = Vec::new();
    // SAFETY: the signatures are those of libibverbs' manual, and the library is never unloaded.
    // The list ends with a null entry and outlives its devices' contexts, and the attributes have
    // room to spare.
    unsafe {
        let library = ManuallyDrop::new(Library::new("libibverbs.so.1")?);
        let list: unsafe extern "C" fn(*mut c_int) -> *mut Object =
            *library.get(b"ibv_get_device_list\0")?;
        let free: unsafe extern "C" fn(*mut Object) = *library.get(b"ibv_free_device_list\0")?;
        let open: unsafe extern "C" fn(Object) -> Object = *library.get(b"ibv_open_device\0")?;
        let close: unsafe extern "C" fn(Object) -> c_int = *library.get(b"ibv_close_device\0")?;
        let query: unsafe extern "C" fn(Object, *mut DeviceAttributes) -> c_int =
            *library.get(b"ibv_query_device\0")?;

        let devices = list(null_mut());
        if devices.is_null() {
            return Ok(found);
        }
        let each = (0..).map(|nth| *devices.add(nth));
        for device in each.take_while(|device| !device.is_null()) {
            let (context, mut attributes) = (open(device), DeviceAttributes([0; 64]));
            if context.is_null() {
                continue;
            }
            if query(context, &mut attributes) == 0 {
                let limit = |at: usize| usize::try_from(attributes.0[at]).unwrap_or(0);
                found.push(DeviceLimits {
                    completions: limit(MAX_CQE),
                    shared_receives: limit(MAX_SRQ_WR),
                });
            }
            close(context);
        }
        free(devices);
    }
    Ok(found)
}
