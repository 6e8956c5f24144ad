//! What is known about each provider, beyond what it says of itself.

use crate::Version;

/// A packet on native TCP, where a system call costs more than a copy. Just short of 64 KiB, so
/// that the starts of the buffers fall in different cache sets.
const STREAM_PACKET: usize = 65_472;
/// A packet elsewhere: the most that rxm and cxi send without first asking the receiver.
pub(crate) const EAGER_PACKET: usize = 16_384;

/// The providers that are chosen unasked, best first.
const PREFERENCE: [&str; 10] = [
    "cxi",
    "efa",
    "opx",
    "psm2",
    "verbs;ofi_rxm",
    "gni",
    "tcp",
    "net",
    "tcp;ofi_rxm",
    "net;ofi_rxm",
];

/// What an open endpoint can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProviderCapabilities {
    /// The CPU moves the data, so a packet costs a system call and nothing moves without polling.
    pub software: bool,
    /// A packet arrives only once earlier writes to the same peer are in place.
    pub sends_follow_writes: bool,
    /// A write that asks for it completes only once its data is visible at the target. Otherwise
    /// it completes when the target's adapter has the data.
    pub writes_report_delivery: bool,
    /// The longest packet, in bytes. It is the same for all endpoints of one provider.
    pub packet_size: usize,
    /// The longest write or read, in bytes.
    pub max_transfer: usize,
}

/// A provider, by the full name that libfabric gives it, such as `verbs;ofi_rxm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Provider<'a>(pub &'a str);

impl<'a> Provider<'a> {
    /// The name without the layers on top: `verbs` for `verbs;ofi_rxm`.
    pub fn core(self) -> &'a str {
        self.0.split_once(';').map_or(self.0, |(core, _)| core)
    }

    /// TCP with no layer on top. libfabric 1.17 calls it `net`, and later releases `tcp`.
    pub fn is_native_tcp(self) -> bool {
        matches!(self.0, "tcp" | "net")
    }

    /// Whether it runs on the kernel's sockets, and so on any IP interface.
    pub fn is_software(self) -> bool {
        matches!(self.core(), "tcp" | "net" | "sockets" | "udp")
    }

    /// Its place among the providers that are chosen unasked, 0 being the best.
    pub fn preference(self) -> Option<usize> {
        PREFERENCE.iter().position(|&name| name == self.0)
    }

    /// Whether a user who asks for `wanted` may mean this one: `tcp` and `net` stand for all TCP
    /// providers, and `verbs` for `verbs;ofi_rxm`.
    pub fn answers_to(self, wanted: &str) -> bool {
        let is_tcp = |name| matches!(name, "tcp" | "net");
        self.0 == wanted || self.core() == wanted || (is_tcp(wanted) && is_tcp(self.core()))
    }

    pub(crate) fn packet_size(self) -> usize {
        if self.is_native_tcp() {
            STREAM_PACKET
        } else {
            EAGER_PACKET
        }
    }

    /// How many receives to keep posted. TCP leaves a message in its socket until there is one;
    /// the others would copy it aside, or have the sender try again.
    pub(crate) fn receives(self) -> usize {
        if self.is_native_tcp() { 32 } else { 256 }
    }

    /// The layers accept `FI_DELIVERY_COMPLETE` whether or not what lies beneath can honour it.
    pub(crate) fn may_report_delivery(self) -> bool {
        self.core() == self.0 || matches!(self.core(), "tcp" | "net")
    }

    /// Whether `fi_mr_reg`, and closing a region, may run while another thread uses the endpoint.
    ///
    /// The manual promises it of every provider, but `net` in 1.17 changes its tree of keys under
    /// no lock, whatever the hints, while progress searches it. So this lists only providers whose
    /// source was read, in 1.17 and 2.x, and that gain by it. Verbs pins pages, and rxm on top
    /// locks its own map. For TCP a registration is one insertion into that tree.
    pub(crate) fn registers_concurrently(self) -> bool {
        self.core() == "verbs"
    }

    /// Before 1.18, closing TCP cancels a half-received read twice. Nothing reads the second report
    /// on native TCP, but a layer on top does, and crashes.
    pub(crate) fn can_close_during_reads(self, version: Version) -> bool {
        let is_layered_tcp = matches!(self.core(), "tcp" | "net") && !self.is_native_tcp();
        !is_layered_tcp || version >= Version::new(1, 18)
    }

    /// Before 1.18.1, `fi_trywait` on native TCP never clears the descriptor. A wait set does.
    pub(crate) fn needs_wait_set(self, version: Version) -> bool {
        self.is_native_tcp() && version < Version::new(1, 19)
    }
}
