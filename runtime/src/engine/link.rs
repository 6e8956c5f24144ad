//! What one lane keeps about one lane of a peer. It is made on first contact.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use super::Core;
use super::lane::State;
use super::table::OpId;
use crate::protocol::channel::{Channel, Terms};
use crate::protocol::fragments::Reassembly;
use crate::protocol::silence::Silence;
use crate::protocol::wire::Header;
use crate::setup::MAX_LANES;
use crate::transport::Route;
use crate::{Error, Result};

pub(super) struct Link {
    pub rank: usize,
    pub lane: usize,
    /// Looked up when the first packet leaves.
    pub route: Option<Route>,
    pub channel: Channel,
    pub silence: Silence,
    pub reassembly: Reassembly,
    /// What the transport said went wrong. The watchdog turns it into a failure.
    pub fault: Option<String>,
    pub failure: Option<Box<Error>>,
    pub is_busy: bool,
    /// The lane's round in which something was last sent here.
    pub sent_in: u64,
    /// Messages, each with the number of the packet whose credit it waits for.
    pub awaiting_credit: VecDeque<(u64, OpId)>,
    pub awaiting_room: Vec<OpId>,
    /// Transfers with parts still to post, oldest first.
    pub unposted: VecDeque<usize>,
    pub bytes_in_flight: usize,
    /// Bytes of transfers posted since the last packet.
    pub bytes_unheard: usize,
    /// Memory that unfinished transfers take.
    pub bytes_held: usize,
}

impl Link {
    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.channel.request_bytes() + self.bytes_held
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.failure
            .as_deref()
            .map_or(Ok(()), |error| Err(error.clone()))
    }
}

/// The links of a lane. The indexes count from 1, so that their pages stay untouched until used.
pub(super) struct Links {
    all: Vec<Link>,
    by_peer_lane: Vec<u32>,
    /// By rank: the link that this lane's own operations take.
    outward: Vec<u32>,
}

impl Links {
    pub fn new(ranks: usize) -> Self {
        Self {
            all: Vec::new(),
            by_peer_lane: vec![0; ranks * MAX_LANES],
            outward: vec![0; ranks],
        }
    }
}

impl Deref for Links {
    type Target = [Link];

    #[inline]
    fn deref(&self) -> &[Link] {
        &self.all
    }
}

impl DerefMut for Links {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Link] {
        &mut self.all
    }
}

impl State {
    /// The link for operations on `rank`, which must be in the job, unless that rank has failed.
    #[inline(always)]
    pub fn link_to(&mut self, core: &Core, rank: usize) -> Result<usize> {
        let link = match self.links.outward[rank] {
            0 => self.choose_link(core, rank)?,
            known => known as usize - 1,
        };
        self.links[link].check().map(|()| link)
    }

    #[cold]
    fn choose_link(&mut self, core: &Core, rank: usize) -> Result<usize> {
        core.check_peer(rank)?;
        if self.is_closing {
            return Err(Error::Finished);
        }
        let lanes = core.directory.card(rank)?.lanes.clamp(1, MAX_LANES);
        let link = self.link_with(core, rank, self.lane % lanes);
        self.links.outward[rank] = link as u32 + 1;
        Ok(link)
    }

    #[inline]
    pub fn link_with(&mut self, core: &Core, rank: usize, lane: usize) -> usize {
        match self.links.by_peer_lane[rank * MAX_LANES + lane] {
            0 => self.add_link(core, rank, lane),
            known => known as usize - 1,
        }
    }

    #[cold]
    fn add_link(&mut self, core: &Core, rank: usize, lane: usize) -> usize {
        let directory = &core.directory;
        tracing::debug!(from_lane = self.lane, rank, lane, "first contact");
        let terms = Terms {
            sender: Header {
                key: directory.key,
                rank: directory.rank as u32,
                lane: self.lane as u8,
                ..Header::default()
            },
            credits: directory.info.credits,
            packet_size: core.packet_size(rank),
            coalesce: directory.info.coalesce,
        };
        self.links.all.push(Link {
            rank,
            lane,
            route: None,
            channel: Channel::new(terms),
            silence: Silence::default(),
            reassembly: Reassembly::default(),
            fault: None,
            failure: core.failure(rank).map(Box::new),
            is_busy: false,
            sent_in: 0,
            awaiting_credit: VecDeque::new(),
            awaiting_room: Vec::new(),
            unposted: VecDeque::new(),
            bytes_in_flight: 0,
            bytes_unheard: 0,
            bytes_held: 0,
        });
        self.links.by_peer_lane[rank * MAX_LANES + lane] = self.links.len() as u32;
        self.links.len() - 1
    }

    #[cold]
    pub fn find_route(&mut self, core: &Core, link: usize) {
        if self.is_closing {
            return;
        }
        let peer = (self.links[link].rank, self.links[link].lane);
        match self.transport.route(&core.directory, self.lane, peer) {
            Ok(route) => self.links[link].route = Some(route),
            Err(cause) => self.note_fault(core, link, cause),
        }
    }

    /// Stops using a link. Its operations wait a moment, as the launcher may know the real cause.
    #[cold]
    pub fn note_fault(&mut self, core: &Core, link: usize, cause: String) {
        let link = &mut self.links[link];
        if link.fault.is_none() && link.failure.is_none() {
            tracing::debug!(rank = link.rank, cause, "the transport failed");
            link.fault = Some(cause);
            core.watchdog_bell.ring();
        }
    }

    /// Fails everything on a link, now and later.
    pub fn fail_link(&mut self, index: usize, error: &Error) {
        let link = &mut self.links[index];
        link.failure = Some(Box::new(error.clone()));
        link.fault = None;
        link.route = None;
        link.channel.abandon();
        link.reassembly = Reassembly::default();
        link.awaiting_credit.clear();
        link.awaiting_room.clear();
        link.unposted.clear();
        self.transfers.abandon(index);
        self.table.fail_link(index, error);
    }
}
