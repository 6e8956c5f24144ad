//! Memory registration, in whichever mode the provider demands.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use farside_libfabric_sys::{self as sys, call};

use crate::objects::{Handle, Objects};
use crate::{Error, Local, Memory, RemoteKey, Result, os};

const LOCAL_ACCESS: u64 = sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE;
const REMOTE_ACCESS: u64 = LOCAL_ACCESS | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
/// How often to draw again when a short random key is already in use.
const KEY_DRAWS: usize = 8;

/// A registration on one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionId {
    index: u32,
    generation: u32,
}

/// What the provider demands of registration.
#[derive(Clone, Copy)]
pub(crate) struct Modes {
    /// Local buffers must be registered too.
    local: bool,
    /// Local buffers that are registered anyway go faster with their descriptor.
    descriptors: bool,
    /// Peers address a region by its virtual address, not from 0.
    virtual_addresses: bool,
    /// A region is bound to the endpoint, and must close before it.
    pub bound: bool,
    key_mask: u64,
}

impl Modes {
    pub(crate) fn new(domain: &sys::fi_domain_attr, software: bool, strict: bool) -> Self {
        let demands = |bits| domain.mr_mode & bits != 0;
        let local = strict || demands(sys::FI_MR_LOCAL);
        Self {
            local,
            descriptors: local || !software,
            virtual_addresses: demands(sys::FI_MR_VIRT_ADDR | sys::FI_MR_BASIC),
            bound: demands(sys::FI_MR_ENDPOINT),
            key_mask: match domain.mr_key_size {
                bytes @ 1..8 => (1 << (8 * bytes)) - 1,
                _ => u64::MAX,
            },
        }
    }
}

struct Region {
    /// Declared first, so that it closes before the memory goes. None if nothing was registered.
    handle: Option<Handle<sys::fid_mr>>,
    memory: Arc<dyn Memory>,
    /// Operations in flight that use its descriptor.
    users: usize,
    /// It closes with its last user.
    retired: bool,
}

impl Region {
    fn descriptor(&self) -> *mut c_void {
        // SAFETY: the region is open.
        let descriptor = |handle: &Handle<sys::fid_mr>| unsafe { (*handle.as_ptr()).mem_desc };
        self.handle.as_ref().map_or(null_mut(), descriptor)
    }
}

#[derive(Default)]
struct Slot {
    generation: u32,
    region: Option<Region>,
}

/// All the registrations of one endpoint, and the memory behind them.
pub(crate) struct Regions {
    pub modes: Modes,
    slots: Vec<Slot>,
    vacant: Vec<u32>,
}

impl Regions {
    pub(crate) fn new(modes: Modes) -> Self {
        Self {
            modes,
            slots: Vec::new(),
            vacant: Vec::new(),
        }
    }

    /// Opens `memory` to peers that know the key.
    pub(crate) fn expose(
        &mut self,
        objects: &Objects,
        memory: Arc<dyn Memory>,
    ) -> Result<(RegionId, RemoteKey)> {
        let mut remote = RemoteKey::default();
        let mut handle = None;
        if memory.size() > 0 {
            let opened = self.register(objects, &*memory, 0..memory.size(), REMOTE_ACCESS)?;
            // SAFETY: the region is open.
            remote.key = unsafe { (*opened.as_ptr()).key };
            if remote.key == sys::FI_KEY_NOTAVAIL {
                return Err(Error(
                    "the provider's memory keys are longer than 64 bits".into(),
                ));
            }
            if self.modes.virtual_addresses {
                remote.base = memory.base().as_ptr() as u64;
            }
            handle = Some(opened);
        }
        Ok((self.store(handle, memory), remote))
    }

    /// Keeps packet buffers until the endpoint closes, and returns their descriptor.
    pub(crate) fn keep(
        &mut self,
        objects: &Objects,
        memory: Arc<dyn Memory>,
    ) -> Result<*mut c_void> {
        let register = || self.register(objects, &*memory, 0..memory.size(), LOCAL_ACCESS);
        let handle = self.modes.descriptors.then(register).transpose()?;
        let id = self.store(handle, memory);
        Ok(self
            .get(id)
            .map_or(null_mut(), |region| region.descriptor()))
    }

    /// The descriptor for a transfer whose range has been checked, and the region to
    /// [`release`](Self::release) when it ends.
    #[inline]
    pub(crate) fn acquire(
        &mut self,
        objects: &Objects,
        local: &Local<'_>,
    ) -> Result<(*mut c_void, Option<RegionId>)> {
        let id = match local.region {
            Some(id) if self.modes.descriptors => id,
            None if self.modes.local => {
                let bytes = local.offset..local.offset + local.len;
                let handle = self.register(objects, &**local.memory, bytes, LOCAL_ACCESS)?;
                self.store(Some(handle), local.memory.clone())
            }
            _ => return Ok((null_mut(), None)),
        };
        let covers = |region: &&mut Region| {
            region.memory.base() == local.memory.base()
                && region.memory.size() >= local.offset + local.len
        };
        let Some(region) = self.get(id).filter(covers) else {
            return Err(Error(
                "the region given is not this buffer's registration".into(),
            ));
        };
        region.users += 1;
        region.retired |= local.region.is_none();
        Ok((region.descriptor(), Some(id)))
    }

    pub(crate) fn release(&mut self, id: RegionId) {
        if let Some(region) = self.get(id) {
            region.users -= 1;
            if region.retired {
                self.retire(id);
            }
        }
    }

    /// Closes the region, now or when the last operation that uses it ends.
    pub(crate) fn retire(&mut self, id: RegionId) {
        let Some(region) = self.get(id) else { return };
        region.retired = true;
        if region.users > 0 {
            return;
        }
        if region
            .handle
            .take()
            .is_some_and(|mut handle| !handle.close())
        {
            // The provider may still reach the memory.
            std::mem::forget(region.memory.clone());
        }
        self.slots[id.index as usize] = Slot {
            generation: id.generation.wrapping_add(1),
            region: None,
        };
        self.vacant.push(id.index);
    }

    /// Closes every registration and keeps the memory. False if the provider refused any.
    pub(crate) fn close_all(&mut self) -> bool {
        let handles = self
            .slots
            .iter_mut()
            .filter_map(|slot| slot.region.as_mut()?.handle.take());
        handles
            .map(|mut handle| handle.close())
            .filter(|closed| !closed)
            .count()
            == 0
    }

    /// Never frees the memory.
    pub(crate) fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.slots));
    }

    fn get(&mut self, id: RegionId) -> Option<&mut Region> {
        let slot = self.slots.get_mut(id.index as usize)?;
        slot.region
            .as_mut()
            .filter(|_| slot.generation == id.generation)
    }

    fn store(&mut self, handle: Option<Handle<sys::fid_mr>>, memory: Arc<dyn Memory>) -> RegionId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[index as usize];
        slot.region = Some(Region {
            handle,
            memory,
            users: 0,
            retired: false,
        });
        RegionId {
            index,
            generation: slot.generation,
        }
    }

    fn register(
        &self,
        objects: &Objects,
        memory: &dyn Memory,
        bytes: Range<usize>,
        access: u64,
    ) -> Result<Handle<sys::fid_mr>> {
        let (domain, fid) = (objects.domain.as_ptr(), objects.domain.fid());
        let start = memory.base().as_ptr().wrapping_add(bytes.start).cast();
        let len = bytes.len();
        let mut opened = Err(-sys::FI_ENOKEY);
        for _ in 0..KEY_DRAWS {
            // A provider that chooses its own keys ignores this one.
            let key = (os::random()? & self.modes.key_mask).min(sys::FI_KEY_NOTAVAIL - 1);
            // SAFETY: the domain is open, and callers store the memory beside the region.
            opened = unsafe {
                Handle::open(|out| {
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
        let handle = opened.map_err(|status| {
            let cause = objects.library.error("fi_mr_reg", status);
            Error(format!(
                "cannot register {len} bytes: {cause}. An RDMA adapter needs `ulimit -l` to be \
                 at least the size of all segments"
            ))
        })?;
        if self.modes.bound {
            let (mr, enable) = (handle.fid(), sys::FI_ENABLE as c_int);
            // SAFETY: the region and the endpoint are open.
            unsafe {
                let status = call!(mr, ops.bind(mr, objects.endpoint.fid(), 0));
                objects.library.check("fi_mr_bind", status)?;
                let status = call!(mr, ops.control(mr, enable, null_mut()));
                objects.library.check("fi_mr_enable", status)?;
            }
        }
        Ok(handle)
    }
}
