//! Opening and closing the libfabric objects behind one endpoint.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, null_mut};
use std::sync::Arc;

use farside_libfabric_sys::{self as sys, call};

use crate::operations;
use crate::query::InfoList;
use crate::quirks::{Quirks, WaitObject};
use crate::registrar::Modes;
use crate::{FabricError, FabricResult, Libfabric, os};

/// Room for any provider's address.
const MAX_ADDRESS: usize = 256;

/// An open libfabric object, closed on drop. Every such object starts with a `fid`.
pub(crate) struct OwnedFid<T>(*mut T);

impl<T> OwnedFid<T> {
    /// # Safety
    /// If `open` succeeds it must have stored a new libfabric object.
    pub(crate) unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, c_int> {
        let mut object = null_mut();
        match open(&mut object) {
            0 => Ok(Self(object)),
            status => Err(status),
        }
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0
    }

    pub(crate) fn fid(&self) -> *mut sys::fid {
        self.0.cast()
    }

    /// Closes it early, after which it may only be dropped. False if the provider refused.
    pub(crate) fn close(&mut self) -> bool {
        let fid: *mut sys::fid = std::mem::replace(&mut self.0, null_mut()).cast();
        // SAFETY: the object is open, and the pointer to it has just been given up.
        fid.is_null() || unsafe { call!(fid, ops.close(fid)) } == 0
    }

    /// Leaves it open for good, after which it may only be dropped.
    fn leak(&mut self) {
        self.0 = null_mut();
    }

    /// The descriptor of a queue or wait set that was opened with `FI_WAIT_FD`.
    fn wait_fd(&self) -> Option<RawFd> {
        let (fid, mut fd) = (self.fid(), -1);
        let command = sys::FI_GETWAIT as c_int;
        // SAFETY: the object is open, and for `FI_WAIT_FD` this command stores one `int`.
        let status = unsafe { call!(fid, ops.control(fid, command, (&raw mut fd).cast())) };
        (status == 0 && fd >= 0).then_some(fd)
    }
}

impl<T> Drop for OwnedFid<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// What an endpoint shares with its registrars and registrations. The fields close in this order.
pub(crate) struct Domain {
    pub handle: OwnedFid<sys::fid_domain>,
    fabric: OwnedFid<sys::fid_fabric>,
    _info: InfoList,
    pub modes: Modes,
    pub library: &'static Libfabric,
}

// SAFETY: libfabric's objects belong to no thread, and these close only once nothing else has them.
unsafe impl Send for Domain {}
// SAFETY: its fields never change. Only `Registration` calls it from outside the endpoint.
unsafe impl Sync for Domain {}

/// An enabled endpoint with all that it needs. The fields close in this order.
pub(crate) struct Objects {
    pub endpoint: OwnedFid<sys::fid_ep>,
    pub queue: OwnedFid<sys::fid_cq>,
    events: Option<OwnedFid<sys::fid_eq>>,
    wait_set: Option<OwnedFid<sys::fid_wait>>,
    addresses: OwnedFid<sys::fid_av>,
    pub domain: Arc<Domain>,
    wait_fd: Option<RawFd>,
    pub library: &'static Libfabric,
}

impl Objects {
    /// Opens the first entry of `list`, which must have one.
    pub(crate) fn open(
        library: &'static Libfabric,
        list: InfoList,
        modes: Modes,
        quirks: &Quirks,
        peers: usize,
    ) -> FabricResult<Self> {
        let failed = |call| move |status| library.error(call, status);
        let info = list.as_ptr();
        let mut table = sys::fi_av_attr {
            type_: sys::FI_AV_TABLE,
            count: peers,
            ..Default::default()
        };
        // SAFETY: each call gets open objects and attributes that outlive it. On an early return
        // the handles close in the reverse of the order in which they were opened.
        unsafe {
            let open_fabric = library.exports.fi_fabric;
            let fabric = OwnedFid::open(|out| open_fabric((*info).fabric_attr, out, null_mut()))
                .map_err(failed("fi_fabric"))?;
            let f = fabric.as_ptr();
            os::keep_loaded((*f).ops.cast());
            let domain = OwnedFid::open(|out| call!(f, ops.domain(f, info, out, null_mut())))
                .map_err(failed("fi_domain"))?;
            let d = domain.as_ptr();
            let addresses =
                OwnedFid::open(|out| call!(d, ops.av_open(d, &mut table, out, null_mut())))
                    .map_err(failed("fi_av_open"))?;

            let wait_set = (quirks.wait_object == WaitObject::WaitSet)
                .then(|| open_wait_set(&fabric))
                .transpose()
                .map_err(failed("fi_wait_open"))?;
            let (queue, wait_fd) =
                open_queue(&domain, wait_set.as_ref(), quirks).map_err(failed("fi_cq_open"))?;
            let events = (quirks.needs_event_queue.then(|| open_event_queue(&fabric)))
                .transpose()
                .map_err(failed("fi_eq_open"))?;

            let endpoint = OwnedFid::open(|out| call!(d, ops.endpoint(d, info, out, null_mut())))
                .map_err(failed("fi_endpoint"))?;
            let e = endpoint.fid();
            let both_ways = sys::FI_TRANSMIT | sys::FI_RECV;
            library.check("fi_ep_bind", call!(e, ops.bind(e, addresses.fid(), 0)))?;
            library.check("fi_ep_bind", call!(e, ops.bind(e, queue.fid(), both_ways)))?;
            if let Some(events) = &events {
                library.check("fi_ep_bind", call!(e, ops.bind(e, events.fid(), 0)))?;
            }
            let enable = sys::FI_ENABLE as c_int;
            library.check("fi_enable", call!(e, ops.control(e, enable, null_mut())))?;

            let mut objects = Self {
                endpoint,
                queue,
                events,
                wait_set,
                addresses,
                domain: Arc::new(Domain {
                    handle: domain,
                    fabric,
                    _info: list,
                    modes,
                    library,
                }),
                wait_fd,
                library,
            };
            // Some providers hand out a descriptor, and only then turn out unable to arm it.
            if objects.arm().is_err() {
                objects.wait_fd = None;
            }
            Ok(objects)
        }
    }

    /// Leaves them all open for good, after which they may only be dropped.
    pub(crate) fn leak(&mut self) {
        self.endpoint.leak();
        self.queue.leak();
        self.events.iter_mut().for_each(OwnedFid::leak);
        self.wait_set.iter_mut().for_each(OwnedFid::leak);
        self.addresses.leak();
        std::mem::forget(self.domain.clone());
    }

    pub(crate) fn own_address(&self) -> FabricResult<Vec<u8>> {
        let (ep, fid) = (self.endpoint.as_ptr(), self.endpoint.fid());
        let (mut address, mut len) = (vec![0; MAX_ADDRESS], MAX_ADDRESS);
        // SAFETY: the endpoint is open, and stores at most `len` bytes.
        let status = unsafe { call!(ep, cm.getname(fid, address.as_mut_ptr().cast(), &mut len)) };
        self.library.check("fi_getname", status)?;
        address.truncate(len);
        Ok(address)
    }

    pub(crate) fn insert(&mut self, address: &[u8]) -> FabricResult<sys::fi_addr_t> {
        // The provider goes by the address's own family for its length, and expects it aligned.
        #[repr(align(8))]
        struct Padded([u8; MAX_ADDRESS]);
        let mut padded = Padded([0; MAX_ADDRESS]);
        padded.0[..address.len()].copy_from_slice(address);

        let (av, mut inserted) = (self.addresses.as_ptr(), sys::FI_ADDR_UNSPEC);
        let bytes = padded.0.as_ptr().cast();
        // SAFETY: the table is open, and reads one address, which is at most `MAX_ADDRESS` long.
        match unsafe { call!(av, ops.insert(av, bytes, 1, &mut inserted, 0, null_mut())) } {
            1 => Ok(inserted),
            0 => Err(FabricError::Failed(
                "the provider refused a peer's address".into(),
            )),
            status => Err(self.library.error("fi_av_insert", status)),
        }
    }

    pub(crate) fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the queue or the wait set keeps the descriptor open for as long as `self` lives.
        self.wait_fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// Empties the event queue. Its errors name no peer, so the failure detector has to find that.
    pub(crate) fn drain_events(&mut self) {
        let Some(events) = self.events.as_ref().map(OwnedFid::as_ptr) else {
            return;
        };
        loop {
            // The entry has grown since the oldest headers, so a newer library gets room to spare.
            let (mut entries, mut kind) = ([sys::fi_eq_err_entry::default(); 2], 0);
            let (entry, len) = (entries.as_mut_ptr(), size_of_val(&entries));
            // SAFETY: the queue is open, and the zeroed entry asks for no copy of the provider's data.
            let status = unsafe {
                match call!(events, ops.read(events, &mut kind, entry.cast(), len, 0)) {
                    status if status != -sys::FI_EAVAIL as isize => status,
                    _ => call!(events, ops.readerr(events, entry, 0)),
                }
            };
            if status <= 0 {
                return;
            }
            let cause = self
                .library
                .error("an operation of the provider's own", entries[0].err);
            tracing::debug!(%cause, "the event queue reported");
        }
    }

    /// Clears the descriptor. False if there are completions to read first.
    pub(crate) fn arm(&mut self) -> FabricResult<bool> {
        if self.wait_fd.is_none() {
            return Ok(true);
        }
        if let Some(set) = self.wait_set.as_ref().map(OwnedFid::as_ptr) {
            // SAFETY: the set is open.
            return match -unsafe { call!(set, ops.wait(set, 0)) } {
                sys::FI_ETIMEDOUT => Ok(true),
                0 | sys::FI_EAGAIN | sys::FI_EINTR => Ok(false),
                code => Err(self.library.error("fi_wait", code)),
            };
        }
        let (fabric, mut queue) = (self.domain.fabric.as_ptr(), self.queue.fid());
        // SAFETY: both are open, and the list has the one element that the count says.
        match -unsafe { call!(fabric, ops.trywait(fabric, &mut queue, 1)) } {
            0 => Ok(true),
            sys::FI_EAGAIN | sys::FI_EINTR => Ok(false),
            code => Err(self.library.error("fi_trywait", code)),
        }
    }
}

fn open_wait_set(fabric: &OwnedFid<sys::fid_fabric>) -> Result<OwnedFid<sys::fid_wait>, c_int> {
    let fabric = fabric.as_ptr();
    let mut attributes = sys::fi_wait_attr {
        wait_obj: sys::FI_WAIT_FD,
        flags: 0,
    };
    // SAFETY: the fabric is open, and the call stores a wait set.
    unsafe { OwnedFid::open(|out| call!(fabric, ops.wait_open(fabric, &mut attributes, out))) }
}

fn open_event_queue(fabric: &OwnedFid<sys::fid_fabric>) -> Result<OwnedFid<sys::fid_eq>, c_int> {
    let fabric = fabric.as_ptr();
    let mut attributes = sys::fi_eq_attr {
        wait_obj: sys::FI_WAIT_NONE,
        ..Default::default()
    };
    // SAFETY: the fabric is open, and the call stores an event queue.
    unsafe {
        OwnedFid::open(|out| {
            call!(
                fabric,
                ops.eq_open(fabric, &mut attributes, out, null_mut())
            )
        })
    }
}

/// Opens the completion queue, with a descriptor to sleep on if one can be had.
fn open_queue(
    domain: &OwnedFid<sys::fid_domain>,
    wait_set: Option<&OwnedFid<sys::fid_wait>>,
    quirks: &Quirks,
) -> Result<(OwnedFid<sys::fid_cq>, Option<RawFd>), c_int> {
    let domain = domain.as_ptr();
    let open = |wait_obj| {
        let mut attributes = sys::fi_cq_attr {
            size: if quirks.sizes_its_queue {
                0
            } else {
                operations::CAPACITY
            },
            format: sys::FI_CQ_FORMAT_MSG,
            wait_obj,
            wait_set: wait_set.map_or(ptr::null_mut(), OwnedFid::as_ptr),
            ..Default::default()
        };
        // SAFETY: the domain and the wait set are open, and the call stores a queue.
        unsafe {
            OwnedFid::open(|out| {
                call!(
                    domain,
                    ops.cq_open(domain, &mut attributes, out, null_mut())
                )
            })
        }
    };
    if let Some(set) = wait_set {
        return Ok((open(sys::FI_WAIT_SET)?, set.wait_fd()));
    }
    if quirks.wait_object == WaitObject::Descriptor
        && let Ok(queue) = open(sys::FI_WAIT_FD)
    {
        let fd = queue.wait_fd();
        return Ok((queue, fd));
    }
    Ok((open(sys::FI_WAIT_NONE)?, None))
}
