//! What providers do that `fi_getinfo` does not say, or says wrongly. Each row comes from reading
//! the provider's source, in libfabric 1.17 and 2.x.

use crate::{Provider, Version};

/// A packet on native TCP, where a system call costs more than a copy.
const STREAM_PACKET: usize = 65_472;
/// A packet elsewhere: the most that rxm and cxi send without first asking the receiver.
pub(crate) const EAGER_PACKET: usize = 16_384;

/// rxm's buffers, with their headers, and how many it adds to a pool at a time.
pub(crate) const RXM_BUFFER: usize = EAGER_PACKET + 512;
pub(crate) const RXM_CHUNK: usize = 1024;

/// How to sleep until a completion queue has news.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WaitObject {
    /// The queue's own descriptor, if it gives one.
    Descriptor,
    WaitSet,
    /// The queue must be polled on a timer.
    None,
}

#[derive(Clone, Copy)]
pub(crate) struct Quirks {
    pub packet_size: usize,
    /// How many receives to keep posted.
    pub receives: usize,
    /// If it grants `FI_DELIVERY_COMPLETE`, it also honours it.
    pub honours_delivery: bool,
    pub wait_object: WaitObject,
    pub needs_event_queue: bool,
    /// Whether to offer `FI_MR_LOCAL`.
    pub registers_local_buffers: bool,
    /// It knows better than we do how long the completion queue must be.
    pub sizes_its_queue: bool,
    /// `fi_mr_reg`, and closing a region, may run while another thread uses the endpoint.
    ///
    /// The manual promises it of every provider, but `net` in 1.17 changes its tree of keys under
    /// no lock, whatever the hints, while progress searches it.
    pub registers_concurrently: bool,
    pub can_close_during_reads: bool,
    /// It pins this many bytes at an endpoint's first connection.
    pub pins_later: usize,
    /// Its puts and gets move only while the target polls.
    pub needs_target: bool,
    /// Closing crashes if a packet has come since the last poll: rxm posts that packet's buffer
    /// again, on the connection that it has just freed.
    pub closes_only_when_quiet: bool,
    /// If two ends connect to each other at once, it may close the connection that won, with the
    /// first packets on it. Native TCP does, once a connection to another peer has closed: it reuses
    /// that one's record of the peer's process id, and so takes the losing request for a restart.
    pub loses_first_packets: bool,
    /// What to tell a user if it cannot be opened.
    pub advice: &'static str,
}

const USUAL: Quirks = Quirks {
    packet_size: EAGER_PACKET,
    receives: 256,
    honours_delivery: true,
    wait_object: WaitObject::Descriptor,
    needs_event_queue: false,
    registers_local_buffers: true,
    sizes_its_queue: false,
    registers_concurrently: false,
    can_close_during_reads: true,
    pins_later: 0,
    needs_target: false,
    closes_only_when_quiet: false,
    loses_first_packets: false,
    advice: "",
};

impl Quirks {
    pub(crate) fn of(provider: Provider<'_>, version: Version) -> Self {
        let is_layered = provider.core() != provider.0;
        match provider.core() {
            "tcp" | "net" if is_layered => Self {
                // Before 1.18, closing TCP cancels a half-received read twice, and the layer
                // crashes on the second report.
                can_close_during_reads: version >= Version::new(1, 18),
                ..USUAL
            },
            "tcp" | "net" => Self {
                packet_size: STREAM_PACKET,
                // A message stays in its socket until there is a receive for it.
                receives: 32,
                loses_first_packets: true,
                // Before 1.18.1, `fi_trywait` never clears the descriptor. A wait set does.
                wait_object: match version < Version::new(1, 19) {
                    true => WaitObject::WaitSet,
                    false => WaitObject::Descriptor,
                },
                ..USUAL
            },
            "verbs" => Self {
                // rxm grants delivery, and verbs completes once the target's adapter has the data.
                honours_delivery: false,
                // verbs pins pages by a thread-safe call, and rxm locks its own map.
                registers_concurrently: true,
                // A pool for sends, and one for receives.
                pins_later: 2 * RXM_CHUNK * RXM_BUFFER,
                closes_only_when_quiet: true,
                ..USUAL
            },
            "efa" => Self {
                // Without one it aborts when an operation of its own fails, as a peer's death
                // makes them do.
                needs_event_queue: true,
                // It takes the offer, and then opens no registration cache.
                registers_local_buffers: false,
                ..USUAL
            },
            "cxi" => Self {
                // The length sizes its fixed hardware queues, and overrides the user's setting.
                sizes_its_queue: true,
                advice: "Slingshot needs a service with a VNI for each job, which the workload \
                         manager makes: start the ranks with srun or PALS, not over ssh",
                ..USUAL
            },
            // Their descriptor turns readable only while some thread polls.
            "psm2" | "psm3" => Self {
                wait_object: WaitObject::None,
                // They keep what comes with no receive for it, and fewer stay in the cache.
                receives: 64,
                needs_target: true,
                ..USUAL
            },
            "opx" => Self {
                needs_target: true,
                ..USUAL
            },
            // A layer grants delivery whether or not what lies beneath can honour it.
            _ => Self {
                honours_delivery: !is_layered,
                ..USUAL
            },
        }
    }
}
