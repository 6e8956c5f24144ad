//! Providers' names, and what an endpoint on one can do.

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
    /// Writes and reads move only while their target polls.
    pub needs_target: bool,
    /// A packet arrives only once earlier writes to the same peer are in place.
    pub sends_follow_writes: bool,
    /// A write that asks for it completes only once its data is visible at the target, by the
    /// provider's word or by a read behind it. Otherwise it completes when the target's adapter
    /// has the data.
    pub writes_report_delivery: bool,
    /// What is sent to a peer before anything has come from it may be lost.
    pub loses_first_packets: bool,
    /// The longest packet, in bytes. It is the same for all endpoints of one provider.
    pub packet_size: usize,
    /// The longest write or read, in bytes.
    pub max_transfer: usize,
    /// The longest whose local end is in no registered region.
    pub max_unregistered: usize,
    /// The longest write that the endpoint copies at once. It is 0 where that would gain nothing.
    pub max_copied: usize,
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
}
