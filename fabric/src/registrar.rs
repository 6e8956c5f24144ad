//! Memory registration, in whichever mode the provider demands.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use farside_common::Memory;
use farside_common::host::random_key;
use farside_libfabric_sys::{self as sys, call};

use crate::objects::{Domain, Objects, OwnedFid};
use crate::quirks::Quirks;
use crate::{FabricError, FabricResult, Provider, RemoteKey, pinning};

const LOCAL_ACCESS: u64 = sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE;
const REMOTE_ACCESS: u64 = LOCAL_ACCESS | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
/// How often to draw again when a short random key is already in use.
const KEY_DRAWS: usize = 8;

/// What the provider demands of registration.
#[derive(Clone, Copy)]
pub(crate) struct Modes {
    /// Local buffers must be registered too.
    pub local: bool,
    /// Local buffers that are registered anyway go faster with their descriptor.
    pub descriptors: bool,
    /// Peers address a region by its virtual address, not from 0.
    virtual_addresses: bool,
    /// A region is bound to the endpoint, and must close before it.
    pub bound: bool,
    /// Regions may open and close while another thread uses the endpoint.
    concurrent: bool,
    /// The bits of the keys that we draw. None if the provider chooses them.
    key_mask: Option<u64>,
}

impl Modes {
    pub(crate) fn new(
        domain: &sys::fi_domain_attr,
        (provider, quirks): (Provider<'_>, &Quirks),
        strict: bool,
    ) -> Self {
        let demands = |bits| domain.mr_mode & bits != 0;
        let local = strict || demands(sys::FI_MR_LOCAL);
        Self {
            local,
            descriptors: local || !provider.is_software(),
            virtual_addresses: demands(sys::FI_MR_VIRT_ADDR | sys::FI_MR_BASIC),
            bound: demands(sys::FI_MR_ENDPOINT),
            concurrent: quirks.registers_concurrently && !demands(sys::FI_MR_ENDPOINT),
            key_mask: match domain.mr_key_size {
                _ if demands(sys::FI_MR_PROV_KEY | sys::FI_MR_BASIC) => None,
                bytes @ 1..8 => Some((1 << (8 * bytes)) - 1),
                _ => Some(u64::MAX),
            },
        }
    }

    fn draw_key(self) -> FabricResult<u64> {
        let Some(mask) = self.key_mask else {
            return Ok(0);
        };
        let key = random_key()
            .map_err(|cause| FabricError::Failed(format!("cannot draw a random key: {cause}")))?;
        Ok((key & mask).min(sys::FI_KEY_NOTAVAIL - 1))
    }
}

/// Registers memory for one endpoint, from any thread. It keeps the endpoint's domain open.
#[derive(Clone)]
pub struct Registrar(pub(crate) Arc<Domain>);

impl Registrar {
    /// The slow half of opening `memory` to peers, while another thread may be using the endpoint.
    /// [`Endpoint::adopt`](crate::Endpoint::adopt) does the rest, which is all of it on a provider
    /// that is not known to be thread safe here.
    pub fn register(&self, memory: Arc<dyn Memory>) -> FabricResult<Registration> {
        let mut registration = Registration::unopened(&self.0, memory);
        if self.0.modes.concurrent {
            registration.open(REMOTE_ACCESS)?;
        }
        Ok(registration)
    }
}

/// Memory, and its region in one endpoint's domain. Dropping it closes the region.
pub struct Registration {
    /// None if nothing is registered.
    handle: Option<OwnedFid<sys::fid_mr>>,
    memory: Arc<dyn Memory>,
    domain: Arc<Domain>,
}

// SAFETY: a region belongs to no thread. Outside its endpoint a registration has one only in the
// `concurrent` mode, so only then does `fi_mr_reg` or `fi_close` run beside other calls on the
// domain. `Quirks::registers_concurrently` says where that is safe, and why.
unsafe impl Send for Registration {}

impl Registration {
    pub(crate) fn unopened(domain: &Arc<Domain>, memory: Arc<dyn Memory>) -> Self {
        Self {
            handle: None,
            memory,
            domain: domain.clone(),
        }
    }

    /// Registers `memory` for the endpoint's own operations.
    pub(crate) fn local(objects: &Objects, memory: Arc<dyn Memory>) -> FabricResult<Self> {
        let mut registration = Self::unopened(&objects.domain, memory);
        registration.open(LOCAL_ACCESS)?;
        registration.bind(objects).map(|()| registration)
    }

    /// Finishes what the registrar began.
    pub(crate) fn expose(&mut self, objects: &Objects) -> FabricResult<RemoteKey> {
        if !Arc::ptr_eq(&self.domain, &objects.domain) {
            return Err(FabricError::Failed(
                "the registration belongs to another endpoint".into(),
            ));
        }
        if self.handle.is_none() {
            self.open(REMOTE_ACCESS)?;
        }
        self.bind(objects)?;
        let Some(handle) = &self.handle else {
            return Ok(RemoteKey::default());
        };
        // SAFETY: the region is open.
        let key = unsafe { (*handle.as_ptr()).key };
        if key == sys::FI_KEY_NOTAVAIL {
            return Err(FabricError::Failed(
                "the provider's memory keys are longer than 64 bits".into(),
            ));
        }
        let base = match self.domain.modes.virtual_addresses {
            true => self.memory.base().as_ptr() as u64,
            false => 0,
        };
        Ok(RemoteKey { key, base })
    }

    /// Readies it to leave its endpoint: closes a region that no other thread may close.
    pub(crate) fn detach(mut self) -> Self {
        if !self.domain.modes.concurrent {
            self.close();
        }
        self
    }

    pub(crate) fn memory(&self) -> &dyn Memory {
        &*self.memory
    }

    pub(crate) fn descriptor(&self) -> *mut c_void {
        // SAFETY: the region is open.
        let descriptor = |handle: &OwnedFid<sys::fid_mr>| unsafe { (*handle.as_ptr()).mem_desc };
        self.handle.as_ref().map_or(null_mut(), descriptor)
    }

    /// False if the provider refused. It may then still reach the memory, which is never freed.
    pub(crate) fn close(&mut self) -> bool {
        let closed = self.handle.take().is_none_or(|mut handle| handle.close());
        if !closed {
            std::mem::forget(self.memory.clone());
        }
        closed
    }

    fn open(&mut self, access: u64) -> FabricResult<()> {
        let (start, len) = (self.memory.base().as_ptr().cast(), self.memory.size());
        if len == 0 {
            return Ok(());
        }
        let (domain, fid) = (self.domain.handle.as_ptr(), self.domain.handle.fid());
        let mut opened = Err(-sys::FI_ENOKEY);
        for _ in 0..KEY_DRAWS {
            let key = self.domain.modes.draw_key()?;
            // SAFETY: `self` keeps the domain open and the memory alive. The caller has the
            // endpoint to itself, or else the mode is `concurrent`: verbs then only calls the
            // thread-safe `ibv_reg_mr`, and guards its cache of regions with a mutex whatever the
            // threading model.
            opened = unsafe {
                OwnedFid::open(|out| {
                    call!(
                        domain,
                        mr.reg(fid, start, len, access, 0, key, 0, out, null_mut())
                    )
                })
            };
            if !matches!(opened, Err(status) if status == -sys::FI_ENOKEY) {
                break;
            }
        }
        let library = self.domain.library;
        let failed = |status| pinning::shortage(len, library.error("fi_mr_reg", status));
        let handle = opened.map_err(failed)?;
        pinning::check_room(len)?;
        self.handle = Some(handle);
        Ok(())
    }

    fn bind(&self, objects: &Objects) -> FabricResult<()> {
        let Some(handle) = self.handle.as_ref().filter(|_| self.domain.modes.bound) else {
            return Ok(());
        };
        let (mr, enable) = (handle.fid(), sys::FI_ENABLE as c_int);
        // SAFETY: the region and the endpoint are open.
        unsafe {
            let status = call!(mr, ops.bind(mr, objects.endpoint.fid(), 0));
            objects.library.check("fi_mr_bind", status)?;
            let status = call!(mr, ops.control(mr, enable, null_mut()));
            objects.library.check("fi_mr_enable", status)
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.close();
    }
}
