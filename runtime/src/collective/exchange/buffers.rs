//! The memory that an exchange uses, and how long the network may reach it.

use std::sync::{Arc, Mutex};

use farside_common::locked;
use farside_common::mapping::Mapping;

use super::staging::{Staging, Tenant};
use super::{landing_size, slot_size};
use crate::collective::{Collective, Network};
use crate::memory::Buffer;
use crate::transport::RegionKey;

/// Memory that is registered with the network.
#[derive(Clone, Copy)]
pub(crate) struct Exposure {
    pub id: u64,
    pub key: RegionKey,
}

/// Where remote pieces arrive that cannot go straight to their place.
pub(super) struct Landing {
    pub memory: Arc<dyn Buffer>,
    pub exposure: Exposure,
}

/// What a rank keeps from one exchange to the next.
pub(crate) struct ExchangeMemory {
    pub(super) staging: Staging,
    spare_landing: Mutex<Option<Landing>>,
}

impl ExchangeMemory {
    pub fn new<N: Network>() -> Self {
        Self {
            staging: Staging::new(slot_size::<N>()),
            spare_landing: Mutex::default(),
        }
    }

    pub fn close(&self) {
        self.staging.close();
        *locked(&self.spare_landing) = None;
    }
}

/// Dropping it takes its memory from the network, unless a member may still write there.
pub(super) struct ExchangeBuffers<'a, N: Network> {
    collective: &'a Collective<N>,
    /// What is sent, and where what is received goes. They may be the same.
    pub source: &'a Arc<dyn Buffer>,
    pub target: &'a Arc<dyn Buffer>,
    /// Of the source and the target, once that has been tried.
    exposures: [Option<Option<Exposure>>; 2],
    landing: Option<Option<Landing>>,
    tenant: Option<Arc<Tenant>>,
    /// The bytes of the target and the landing that members have been asked to write, and have not.
    pub unwritten: [usize; 2],
    pub has_succeeded: bool,
    /// For pieces on their way to a packet or a reduction.
    pub scratch: Vec<u8>,
}

impl<'a, N: Network> ExchangeBuffers<'a, N> {
    pub fn new(collective: &'a Collective<N>, [source, target]: [&'a Arc<dyn Buffer>; 2]) -> Self {
        Self {
            collective,
            source,
            target,
            exposures: [None; 2],
            landing: None,
            tenant: None,
            unwritten: [0; 2],
            has_succeeded: false,
            scratch: Vec::new(),
        }
    }

    pub fn expose_source(&mut self) -> Option<Exposure> {
        if Arc::ptr_eq(self.source, self.target) {
            return self.expose_target();
        }
        *self.exposures[0].get_or_insert_with(|| self.collective.network.expose(self.source))
    }

    pub fn expose_target(&mut self) -> Option<Exposure> {
        *self.exposures[1].get_or_insert_with(|| self.collective.network.expose(self.target))
    }

    pub fn landing(&mut self) -> Option<&Landing> {
        let network = &self.collective.network;
        let make = || {
            let memory: Arc<dyn Buffer> = Arc::new(Mapping::sparse(landing_size::<N>()).ok()?);
            let exposure = network.expose(&memory)?;
            Some(Landing { memory, exposure })
        };
        let spare = || locked(&network.exchange_memory().spare_landing).take();
        (self.landing.get_or_insert_with(|| spare().or_else(make))).as_ref()
    }

    pub fn tenant(&mut self) -> Arc<Tenant> {
        let members = &self.collective.communicator.members;
        (self
            .tenant
            .get_or_insert_with(|| Tenant::new(members.clone())))
        .clone()
    }
}

impl<N: Network> Drop for ExchangeBuffers<'_, N> {
    fn drop(&mut self) {
        let network = &self.collective.network;
        (self.tenant.iter()).for_each(|it| it.end(self.has_succeeded));
        // Only two members give keys before they have matched, and the other then never uses them.
        let is_drained = self
            .unwritten
            .map(|it| it == 0 || self.collective.has_met_mismatch());
        let [source, target] = self.exposures.map(Option::flatten);
        for exposure in source.into_iter().chain(target.filter(|_| is_drained[0])) {
            network.conceal(exposure);
        }
        if let Some(landing) = self.landing.take().flatten().filter(|_| is_drained[1]) {
            let surplus = locked(&network.exchange_memory().spare_landing).replace(landing);
            surplus.inspect(|it| network.conceal(it.exposure));
        }
    }
}
