//! Asking libfabric what it offers.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr::{self, NonNull};

use farside_libfabric_sys as sys;

use crate::quirks::EAGER_PACKET;
use crate::{FabricError, FabricResult, Libfabric, os};

/// Every registration mode that endpoints can work in.
const REGISTRATION_MODES: c_int = sys::FI_MR_LOCAL
    | sys::FI_MR_VIRT_ADDR
    | sys::FI_MR_ALLOCATED
    | sys::FI_MR_PROV_KEY
    | sys::FI_MR_ENDPOINT;

/// One way to open an endpoint: a provider on one interface or adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderEntry {
    /// The provider's full name.
    pub provider: String,
    /// The network that it is attached to, in the provider's words.
    pub fabric: String,
    /// The interface or adapter.
    pub domain: String,
    /// The address to listen on, for providers that use IP addresses.
    pub address: Option<IpAddr>,
}

/// What to ask for, beyond reliable messages, writes and reads.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hints<'a> {
    pub provider: Option<&'a str>,
    /// `FI_ORDER_*` bits.
    pub order: u64,
    pub delivery: bool,
    /// Have the provider choose keys and use virtual addresses, even if it could do without.
    pub basic_registration: bool,
    /// Do not offer to register local buffers.
    pub withholds_local: bool,
}

/// An owned list of `fi_info`. libfabric gives every entry all five attribute structures.
pub(crate) struct InfoList {
    library: &'static Libfabric,
    head: *mut sys::fi_info,
}

/// One entry of an [`InfoList`].
#[derive(Clone, Copy)]
pub(crate) struct InfoRef<'a>(&'a sys::fi_info);

impl Libfabric {
    /// The providers and interfaces that can carry a job, in libfabric's order.
    pub fn entries(&'static self) -> FabricResult<Vec<ProviderEntry>> {
        let mut entries = Vec::new();
        for info in os::undisturbed(|| self.query(Hints::default()))?.iter() {
            let entry = info.entry();
            if info.is_usable() && !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    pub(crate) fn query(&'static self, hints: Hints<'_>) -> FabricResult<InfoList> {
        let asked = self.hints_info(hints)?;
        let (version, anywhere) = (self.interface_version(), ptr::null());
        let mut head = ptr::null_mut();
        // SAFETY: the hints are a complete `fi_info`, and `head` receives a list that we then own.
        let status = unsafe {
            (self.exports.fi_getinfo)(version, anywhere, anywhere, 0, asked.head, &mut head)
        };
        if status == -sys::FI_ENODATA {
            head = ptr::null_mut();
        } else {
            self.check("fi_getinfo", status)?;
        }
        Ok(InfoList {
            library: self,
            head,
        })
    }

    fn hints_info(&'static self, hints: Hints<'_>) -> FabricResult<InfoList> {
        let provider = hints.provider.map(CString::new).transpose();
        let provider =
            provider.map_err(|cause| FabricError::Failed(format!("bad provider name: {cause}")))?;
        let list = self.duplicate(ptr::null())?;
        // SAFETY: a new entry is zeroed, has all its attribute structures, and is ours alone.
        // `fi_freeinfo` releases the name with `free`, so it comes from `strdup`.
        unsafe {
            let info = &mut *list.head;
            info.caps = sys::FI_MSG | sys::FI_RMA;
            info.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
            (*info.ep_attr).type_ = sys::FI_EP_RDM;
            (*info.rx_attr).msg_order = hints.order;
            (*info.tx_attr).msg_order = hints.order;
            (*info.tx_attr).op_flags = sys::FI_COMPLETION;
            if hints.delivery {
                (*info.tx_attr).op_flags |= sys::FI_DELIVERY_COMPLETE;
            }
            let domain = &mut *info.domain_attr;
            domain.threading = sys::FI_THREAD_DOMAIN;
            domain.resource_mgmt = sys::FI_RM_ENABLED;
            domain.set_data_progress(sys::FI_PROGRESS_MANUAL);
            domain.mr_mode = if hints.basic_registration {
                sys::FI_MR_BASIC
            } else if hints.withholds_local {
                REGISTRATION_MODES & !sys::FI_MR_LOCAL
            } else {
                REGISTRATION_MODES
            };
            if let Some(name) = provider {
                (*info.fabric_attr).prov_name = libc::strdup(name.as_ptr());
            }
        }
        Ok(list)
    }

    fn duplicate(&'static self, info: *const sys::fi_info) -> FabricResult<InfoList> {
        // SAFETY: callers pass a live entry, or null for an empty one.
        let head = NonNull::new(unsafe { (self.exports.fi_dupinfo)(info) });
        let head =
            head.ok_or_else(|| FabricError::Failed("fi_dupinfo ran out of memory".into()))?;
        Ok(InfoList {
            library: self,
            head: head.as_ptr(),
        })
    }

    /// The entry for `entry` alone, if it can grant `hints`.
    pub(crate) fn grant(
        &'static self,
        entry: &ProviderEntry,
        hints: Hints<'_>,
    ) -> FabricResult<Option<InfoList>> {
        let provider = Some(entry.provider.as_str());
        let list = self.query(Hints { provider, ..hints })?;
        // A provider's name also matches the layers over it, so compare the whole entry.
        let found = list
            .iter()
            .find(|info| info.is_usable() && info.entry() == *entry);
        found.map(|info| self.duplicate(info.0)).transpose()
    }
}

impl InfoList {
    pub(crate) fn iter(&self) -> impl Iterator<Item = InfoRef<'_>> {
        // SAFETY: each link is null or points to an entry that the list owns.
        let follow = |link: *mut sys::fi_info| unsafe { link.as_ref() }.map(InfoRef);
        std::iter::successors(follow(self.head), move |info| follow(info.0.next))
    }

    pub(crate) fn as_ptr(&self) -> *mut sys::fi_info {
        self.head
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and an empty one is allowed.
        unsafe { (self.library.exports.fi_freeinfo)(self.head) }
    }
}

impl<'a> InfoRef<'a> {
    pub(crate) fn domain(self) -> &'a sys::fi_domain_attr {
        // SAFETY: the entry owns its attributes.
        unsafe { &*self.0.domain_attr }
    }

    pub(crate) fn endpoint(self) -> &'a sys::fi_ep_attr {
        // SAFETY: the entry owns its attributes.
        unsafe { &*self.0.ep_attr }
    }

    pub(crate) fn transmit(self) -> &'a sys::fi_tx_attr {
        // SAFETY: the entry owns its attributes.
        unsafe { &*self.0.tx_attr }
    }

    pub(crate) fn receive(self) -> &'a sys::fi_rx_attr {
        // SAFETY: the entry owns its attributes.
        unsafe { &*self.0.rx_attr }
    }

    /// Whether both sides keep `order`. A provider may ignore the hint, and grant less.
    pub(crate) fn keeps(self, order: u64) -> bool {
        self.transmit().msg_order & self.receive().msg_order & order == order
    }

    /// Leaves out shm, whose addresses are strings and reach no other host, and efa-direct, whose
    /// messages are shorter than a packet.
    fn is_usable(self) -> bool {
        self.0.addr_format != sys::FI_ADDR_STR
            && self.endpoint().max_msg_size >= EAGER_PACKET
            && self.entry().fabric != "efa-direct"
    }

    fn entry(self) -> ProviderEntry {
        // SAFETY: the entry owns its attributes, and their names are null or terminated.
        unsafe {
            let fabric = &*self.0.fabric_attr;
            ProviderEntry {
                provider: text(fabric.prov_name),
                fabric: text(fabric.name),
                domain: text(self.domain().name),
                address: self.ip_address(),
            }
        }
    }

    fn ip_address(self) -> Option<IpAddr> {
        let (address, len) = (self.0.src_addr, self.0.src_addrlen);
        let is_socket_address = matches!(
            self.0.addr_format,
            sys::FI_SOCKADDR | sys::FI_SOCKADDR_IN | sys::FI_SOCKADDR_IN6
        );
        if !is_socket_address || address.is_null() || len < size_of::<libc::sockaddr_in>() {
            return None;
        }
        // SAFETY: the entry owns `len` bytes there, and each read is checked to fit in them.
        unsafe {
            let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
            match c_int::from(v4.sin_family) {
                libc::AF_INET => Some(Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()).into()),
                libc::AF_INET6 if len >= size_of::<libc::sockaddr_in6>() => {
                    let v6 = address.cast::<libc::sockaddr_in6>().read_unaligned();
                    Some(Ipv6Addr::from(v6.sin6_addr.s6_addr).into())
                }
                _ => None,
            }
        }
    }
}

/// # Safety
/// `name` must be null or a terminated string.
unsafe fn text(name: *const c_char) -> String {
    if name.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(name) }
        .to_string_lossy()
        .into_owned()
}
