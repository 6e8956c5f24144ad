//! A wait, as a stall report shows it.

use std::sync::Mutex;

use farside_common::locked;
use farside_common::ranks::name_ranks;
use slab::Slab;

use crate::lane::Site;

/// One wait, or several that differ in nothing that is shown.
#[derive(Clone)]
pub(crate) struct WaitInfo {
    /// The operation, with its team or peer.
    pub what: String,
    pub site: Site,
    /// What is missing, if that is known.
    pub detail: String,
    /// One for each wait that the program is held up by. It changes when that wait makes progress.
    pub markers: Vec<[u64; 3]>,
}

impl WaitInfo {
    /// `site` says where it started.
    pub fn describe(&self, site: impl std::fmt::Display) -> String {
        match self.detail.is_empty() {
            true => format!("{}, started at {site}", self.what),
            false => format!("{}, started at {site}; {}", self.what, self.detail),
        }
    }
}

pub(crate) fn name_team(members: &[usize]) -> String {
    let mut members = members.to_vec();
    members.sort_unstable();
    format!("the team of {}", name_ranks(&members))
}

/// Waits that are in no table of their own.
#[derive(Default)]
pub(crate) struct WaitList(Mutex<Slab<WaitInfo>>);

impl WaitList {
    pub fn add(&'static self, wait: WaitInfo) -> Listing {
        Listing(self, locked(&self.0).insert(wait))
    }

    pub fn all(&self) -> Vec<WaitInfo> {
        locked(&self.0).iter().map(|(_, it)| it.clone()).collect()
    }
}

/// Its wait is listed for as long as this lives.
pub(crate) struct Listing(&'static WaitList, usize);

impl Listing {
    pub fn change(&self, change: impl FnOnce(&mut WaitInfo)) {
        change(&mut locked(&self.0.0)[self.1]);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        locked(&self.0.0).remove(self.1);
    }
}
