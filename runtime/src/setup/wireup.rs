//! Wire-up, the first step of a start: ranks exchange their locality, and compare their settings.

use std::hash::{DefaultHasher, Hash, Hasher};

use farside_common::{error, host};
use farside_fabric::JobFacts;
use serde::{Deserialize, Serialize};

use super::exchange::Exchange;
use super::layout::{Layout, Locality};
use super::settings::Settings;
use super::sharing::{self, TrialFile};
use super::words::few;
use crate::os::memory_limits::memory_limits;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct RankHello {
    locality: Locality,
    lanes: Option<usize>,
    provider: Option<String>,
    strict: bool,
    allow_offline: bool,
    /// The lists themselves are fetched only where these differ.
    handlers_digest: u64,
}

impl RankHello {
    /// The settings that must be the same on every rank.
    fn shared_settings(&self) -> [(&'static str, &str); 3] {
        let switch = |is_on| if is_on { "on" } else { "off" };
        [
            ("provider", self.provider.as_deref().unwrap_or("not set")),
            ("strict", switch(self.strict)),
            ("allow_offline", switch(self.allow_offline)),
        ]
    }
}

/// What all ranks know after the wire-up.
pub(super) struct WireUp {
    pub settings: Settings,
    pub layout: Layout,
    pub key: u64,
    /// No rank will open more.
    pub lane_limit: usize,
}

impl WireUp {
    pub fn job_facts(&self) -> JobFacts {
        JobFacts {
            ranks: self.layout.ranks.len(),
            id: self.key,
        }
    }

    /// How many lanes `rank` would open, if its settings and its CPU quota are as this one's.
    pub fn lanes(&self, rank: usize) -> usize {
        // A container's CPU quota may be smaller than its set of cores.
        let quota = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        (self.settings.lanes).unwrap_or(self.layout.ranks[rank].lanes.min(quota))
    }
}

pub(super) fn wire_up(
    exchange: &mut Exchange,
    settings: Result<Settings>,
    handlers: &[String],
) -> Result<WireUp> {
    let mut digest = DefaultHasher::new();
    handlers.hash(&mut digest);
    let hello = settings.clone().map(|settings| RankHello {
        locality: Locality {
            host: exchange.bootstrap.host().into(),
            boot_id: host::boot_id(),
            network_namespace: host::namespace("net"),
            pid_namespace: host::namespace("pid"),
            user_namespace: host::namespace("user"),
            user: host::user(),
            cores: host::allowed_cores(),
            shm: settings.shm,
            memory_limits: memory_limits(),
        },
        lanes: settings.lanes,
        provider: settings.provider,
        strict: settings.strict,
        allow_offline: settings.allow_offline,
        handlers_digest: digest.finish(),
    });
    exchange.put("handlers", &handlers)?;
    let may_share = settings.as_ref().is_ok_and(|it| it.shm) && exchange.bootstrap.size() > 1;
    let trial = may_share
        .then(|| TrialFile::publish(exchange))
        .transpose()?;
    let (mut layout, key, lane_limit) = exchange.agree("meet", hello, |exchange, ranks| {
        for (rank, other) in ranks.iter().enumerate() {
            let who = format!("rank {rank} on {}", other.locality.host);
            compare_settings(&ranks[0], other, &who)?;
            if other.handlers_digest != ranks[0].handlers_digest {
                let theirs: Vec<String> = exchange.get(rank, "handlers")?;
                compare_handlers(handlers, &theirs, &who)?;
            }
        }
        let asked: Vec<_> = ranks.iter().map(|rank| rank.lanes).collect();
        let locality: Vec<_> = ranks.into_iter().map(|rank| rank.locality).collect();
        let key = host::random_key().map_err(error::system("draw the job's key"))?;
        let layout = Layout::new(&locality);
        let lanes = (asked.iter().zip(&layout.ranks)).map(|(asked, it)| asked.unwrap_or(it.lanes));
        let lane_limit = lanes.fold(1, usize::max);
        Ok((layout, key, lane_limit))
    })?;
    sharing::try_groups(exchange, &mut layout, trial)?;
    Ok(WireUp {
        settings: settings?,
        layout,
        key,
        lane_limit,
    })
}

fn compare_settings(first: &RankHello, other: &RankHello, who: &str) -> Result<()> {
    let mut pairs = std::iter::zip(first.shared_settings(), other.shared_settings());
    match pairs.find(|(ours, theirs)| ours != theirs) {
        None => Ok(()),
        Some(((name, ours), (_, theirs))) => Err(Error::Mismatch(format!(
            "the {name} setting must be the same on every rank, but it is {ours} on rank 0 and \
             {theirs} on {who}"
        ))),
    }
}

fn compare_handlers(ours: &[String], theirs: &[String], who: &str) -> Result<()> {
    let only = |owner: &str, these: &[String], those: &[String]| {
        let extra: Vec<_> = these.iter().filter(|it| !those.contains(it)).collect();
        (!extra.is_empty()).then(|| format!("only {owner} has {}", few(extra)))
    };
    let differences = [only("rank 0", ours, theirs), only(who, theirs, ours)];
    let differences: Vec<_> = differences.into_iter().flatten().collect();
    if differences.is_empty() {
        return Ok(());
    }
    Err(Error::Mismatch(format!(
        "every rank must register the same handlers, but {}",
        differences.join(", and ")
    )))
}
