//! The second step of a start: ranks select a provider, and an interface for each.

use farside_fabric::Provider;
use serde::{Deserialize, Serialize};

use super::choice::{self, JobExtent, NetworkPlan, RankOffer};
use super::exchange::Exchange;
use super::probe::probe;
use super::survey::Inventory;
use super::wireup::WireUp;
use crate::Result;

/// The same on all ranks.
#[derive(Serialize, Deserialize)]
pub(super) struct Selection {
    /// It has one assignment.
    pub plan: NetworkPlan,
    /// The plan on TCP, if the first is for an adapter that the job may do without.
    fallback: Option<NetworkPlan>,
}

impl Selection {
    /// On rank 0, `observe` is shown what it is made from.
    pub fn agree(
        exchange: &mut Exchange,
        wireup: &WireUp,
        inventory: &Inventory,
        observe: impl FnOnce(&[RankOffer]),
    ) -> Result<Self> {
        let (settings, layout) = (&wireup.settings, &wireup.layout);
        let rank = exchange.bootstrap.rank();
        let on_host = layout.ranks_on(layout.ranks[rank].host);
        let local_rank = on_host.take_while(|&other| other < rank).count();
        let rank_offer = RankOffer {
            host: layout.host_of(rank).name.clone(),
            survey: inventory.survey().clone(),
            distances: inventory.distances(),
            interface: settings.interfaces.iter().cycle().nth(local_rank).cloned(),
            may_fall_back: settings.fallback && settings.provider.is_none(),
        };
        let extent = match layout.hosts.len() {
            1 => JobExtent::OneHost,
            _ => JobExtent::SeveralHosts,
        };
        let mut selection = exchange.agree("survey", Ok(rank_offer), |_, ranks| {
            observe(&ranks);
            let choose = match settings.allow_offline {
                true => choice::plan_around_faults,
                false => choice::plan,
            };
            let plan = choose(&ranks, settings.provider.as_deref(), extent)?;
            let fallback = choice::fallback(&ranks, &plan, extent);
            Ok(Self { plan, fallback })
        })?;
        selection.settle(exchange, wireup, inventory)?;
        Ok(selection)
    }

    pub fn can_fall_back(&self) -> bool {
        self.fallback.is_some()
    }

    /// Gives the adapter up, because of `cause`. All ranks call it together.
    pub fn fall_back(
        &mut self,
        (exchange, wireup): (&mut Exchange, &WireUp),
        inventory: &Inventory,
        cause: &str,
    ) -> Result<()> {
        let Some(mut plan) = self.fallback.take() else {
            return Ok(());
        };
        let (adapter, tcp) = (&self.plan.provider, &plan.provider);
        plan.reason = format!("{adapter} does not work");
        let notice = format!(
            "the job runs on TCP ({tcp}), which is far slower, as {adapter} does not work: {cause}. \
             FARSIDE_PROVIDER=tcp skips the try, and FARSIDE_FALLBACK=0 stays on the adapter"
        );
        plan.notices.insert(0, notice);
        self.plan = plan;
        self.settle(exchange, wireup, inventory)
    }

    /// Keeps one assignment. It sends test packets where their fate could change the plan, or the
    /// user did not ask for the adapter.
    fn settle(
        &mut self,
        exchange: &mut Exchange,
        wireup: &WireUp,
        inventory: &Inventory,
    ) -> Result<()> {
        let is_adapter = !Provider(&self.plan.provider).is_software();
        let in_doubt =
            self.plan.assignments.len() > 1 || is_adapter && wireup.settings.provider.is_none();
        if in_doubt && wireup.layout.hosts.len() > 1 {
            match probe(exchange, wireup, inventory, &self.plan)?.assignment() {
                Ok(working) => self.plan.skip_assignments(working),
                Err(cause) if self.can_fall_back() => {
                    return self.fall_back((exchange, wireup), inventory, &cause);
                }
                Err(cause) if is_adapter => self.plan.notices.push(format!(
                    "the job stays on {}, although it does not seem to work: {cause}. The \
                     provider tcp does without the adapter",
                    self.plan.provider
                )),
                Err(_) => {}
            }
        }
        self.plan.assignments.truncate(1);
        Ok(())
    }
}
