//! What an endpoint can do, from what its provider granted and from the provider's quirks.

use farside_libfabric_sys as sys;

use crate::pool::{MAX_STAGED, Pools};
use crate::query::{Hints, InfoList};
use crate::quirks::{Quirks, RXM_BUFFER, RXM_CHUNK};
use crate::registrar::Modes;
use crate::{
    FabricError, FabricResult, Libfabric, Provider, ProviderCapabilities, ProviderEntry, variables,
};

/// The orderings to ask for, best first. The order of sends comes with the others; alone it is of
/// no use, and would have efa sort packets in software.
const ORDERS: [u64; 3] = [
    sys::FI_ORDER_SAS | sys::FI_ORDER_SAW | sys::FI_ORDER_RAW,
    sys::FI_ORDER_SAS | sys::FI_ORDER_SAW,
    0,
];
const COMPLETION_SIZE: usize = 64;

/// How an endpoint learns that a write is in the target's memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    /// The write's completion says so.
    Reported,
    /// A read behind it has completed.
    ByRead,
    /// It cannot.
    Unknown,
}

pub(super) struct Grant {
    /// It has one entry.
    pub list: InfoList,
    pub capabilities: ProviderCapabilities,
    pub delivery: Delivery,
    pub modes: Modes,
    pub inject_size: usize,
    pub receives: usize,
}

impl Grant {
    pub(super) fn negotiate(
        library: &'static Libfabric,
        entry: &ProviderEntry,
        quirks: &Quirks,
        strict: bool,
    ) -> FabricResult<Self> {
        let provider = Provider(&entry.provider);
        let (list, hints) = best_offer(library, entry, quirks, strict)?;
        let info = list.iter().next().expect("a grant has one entry");
        let modes = Modes::new(info.domain(), (provider, quirks), strict);
        let software = provider.is_software() && !modes.local;
        let with_delivery = Hints {
            delivery: true,
            ..hints
        };
        let (longest, longest_ordered) = (
            info.endpoint().max_msg_size,
            info.endpoint().max_order_raw_size,
        );
        let (delivery, max_transfer) = match () {
            () if strict => (Delivery::Unknown, longest),
            () if quirks.honours_delivery && library.grant(entry, with_delivery)?.is_some() => {
                (Delivery::Reported, longest)
            }
            () if !software && info.keeps(sys::FI_ORDER_RAW) && longest_ordered >= MAX_STAGED => {
                (Delivery::ByRead, longest.min(longest_ordered))
            }
            () => (Delivery::Unknown, longest),
        };
        let max_staged = MAX_STAGED.min(max_transfer);
        let capabilities = ProviderCapabilities {
            software,
            needs_target: software || quirks.needs_target,
            sends_follow_writes: !strict && info.keeps(sys::FI_ORDER_SAW),
            writes_report_delivery: delivery != Delivery::Unknown,
            loses_first_packets: quirks.loses_first_packets,
            packet_size: quirks.packet_size,
            max_transfer,
            max_unregistered: if modes.local {
                max_staged
            } else {
                max_transfer
            },
            max_copied: if software { 0 } else { max_staged },
        };
        Ok(Self {
            capabilities,
            delivery,
            modes,
            inject_size: info.transmit().inject_size.min(quirks.packet_size),
            receives: quirks.receives.min(info.receive().size.max(1)),
            list,
        })
    }
}

/// Finds the most that `entry` will grant.
fn best_offer(
    library: &'static Libfabric,
    entry: &ProviderEntry,
    quirks: &Quirks,
    strict: bool,
) -> FabricResult<(InfoList, Hints<'static>)> {
    let force_basic = strict && Provider(&entry.provider).is_software();
    let registrations: &[bool] = if force_basic {
        &[true, false]
    } else {
        &[false]
    };
    for &basic_registration in registrations {
        for order in ORDERS {
            let hints = Hints {
                order,
                basic_registration,
                withholds_local: !quirks.registers_local_buffers,
                ..Hints::default()
            };
            if let Some(list) = library.grant(entry, hints)? {
                return Ok((list, hints));
            }
        }
    }
    Err(FabricError::Failed("libfabric does not offer it".into()))
}

/// About how many bytes one endpoint pins, apart from segments, once it has talked to every other
/// of so many `ranks`. It knows the provider's own buffers only on verbs.
pub fn pinned_bytes(provider: Provider<'_>, ranks: usize) -> usize {
    if provider.is_software() {
        return 0;
    }
    let quirks = Quirks::of(provider, crate::library::OLDEST);
    let own = quirks.receives * quirks.packet_size + Pools::new(quirks.packet_size).filled_size();
    if provider.core() != "verbs" {
        return own;
    }
    let queues = variables::rxm_queues(ranks);
    let receives = queues
        .receives(ranks.saturating_sub(1))
        .next_multiple_of(RXM_CHUNK);
    own + (RXM_CHUNK + receives) * RXM_BUFFER + queues.completions() * COMPLETION_SIZE
}
