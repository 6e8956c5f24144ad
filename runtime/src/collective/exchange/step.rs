//! One step of an exchange: its streams, and the loop that takes each message to its stream.

use std::collections::BTreeMap;

use super::buffers::ExchangeBuffers;
use super::receiving::{InStream, Receiving};
use super::sending::{OutStream, Sending};
use super::{Extents, Note, least_written, slot_size, staging_budget};
use crate::Result;
use crate::collective::matching::Delivered;
use crate::collective::reduction::Combiner;
use crate::collective::{Collective, Network};

/// Streams that run at once: at most one to and one from each member.
#[derive(Default)]
pub(crate) struct ExchangeStep<'a> {
    pub outs: Vec<OutStream>,
    pub ins: Vec<InStream>,
    /// For the streams that are folded. All members give it, or none.
    pub combiner: Option<&'a Combiner>,
    /// The most streams that any member sends in this step, if that is over one.
    pub fan_out: usize,
    /// Some member relays what it receives.
    pub is_pipelined: bool,
}

/// What both ends of a step's streams go by.
pub(super) struct StepRules<'a, N> {
    pub collective: &'a Collective<N>,
    pub number: u32,
    pub combiner: Option<&'a Combiner>,
    /// The bytes that a sender may be ahead, unless it writes.
    pub window: usize,
    pub is_pipelined: bool,
}

impl<N: Network> StepRules<'_, N> {
    /// The most whole elements within `bytes`, and at least one.
    pub fn whole(&self, bytes: usize) -> usize {
        let width = self.combiner.map_or(1, Combiner::width);
        (bytes / width).max(1) * width
    }

    pub fn is_local(&self, rank: usize) -> bool {
        self.collective
            .hierarchy()
            .locals()
            .binary_search(&rank)
            .is_ok()
    }

    /// What a stream with `rank` may send before any permit.
    pub fn first_limit(&self, rank: usize, bytes: &Extents) -> usize {
        match self.is_local(rank) || bytes.mean_len() < least_written::<N>() {
            true => self.window,
            false => 0,
        }
    }

    pub fn post(&self, to: usize, (note, serial): (Note, u32), data: &[u8]) -> Result<()> {
        self.collective
            .post(to, note.tag(self.number, serial), data)
    }
}

/// Which streams a member is at the other end of.
#[derive(Default)]
struct Partner {
    /// The stream, and the member's place among its receivers.
    out: Option<(usize, usize)>,
    input: Option<usize>,
    /// It owes the note that it has entered.
    is_unheard: bool,
}

impl ExchangeStep<'_> {
    /// A step that `is_opening` exchanges a message with every member.
    pub(super) async fn run<N: Network>(
        mut self,
        collective: &Collective<N>,
        buffers: &mut ExchangeBuffers<'_, N>,
        number: u32,
        is_opening: bool,
    ) -> Result<()> {
        let two_slots = 2 * slot_size::<N>();
        let rules = StepRules {
            collective,
            number,
            combiner: self.combiner,
            window: (staging_budget::<N>() / self.fan_out.max(1) / two_slots).max(1) * two_slots,
            is_pipelined: self.is_pipelined,
        };
        let landers = self
            .ins
            .iter()
            .filter(|it| !rules.is_local(it.from))
            .count();
        let mut outs: Vec<_> = self
            .outs
            .drain(..)
            .map(|it| Sending::new(it, &rules))
            .collect();
        let mut ins: Vec<_> = self
            .ins
            .drain(..)
            .map(|it| Receiving::new(it, &rules))
            .collect();
        let mut partners = BTreeMap::<usize, Partner>::new();
        for (index, out) in outs.iter().enumerate().filter(|(_, it)| !it.is_done()) {
            for (place, &rank) in out.receivers().iter().enumerate() {
                partners.entry(collective.job_rank(rank)).or_default().out = Some((index, place));
            }
        }
        let mut nth_lander = 0;
        for (index, input) in ins.iter_mut().enumerate() {
            if !input.is_done() {
                partners
                    .entry(collective.job_rank(input.sender()))
                    .or_default()
                    .input = Some(index);
                input.start(&rules, buffers, (nth_lander, landers))?;
            }
            nth_lander += usize::from(!rules.is_local(input.sender()));
        }
        let mut unheard = 0;
        for rank in
            (0..collective.size() * usize::from(is_opening)).filter(|&it| it != collective.rank())
        {
            let partner = partners.entry(collective.job_rank(rank)).or_default();
            // A stream begins with data from its sender, or else with a permit from its receiver.
            let sends_first = partner.out.map(|(it, _)| outs[it].is_eager());
            let hears_first = partner.input.map(|it| ins[it].is_eager());
            if sends_first != Some(true) && hears_first != Some(false) {
                rules.post(rank, (Note::Entered, 0), &[])?;
            }
            partner.is_unheard = hears_first != Some(true) && sends_first != Some(false);
            unheard += usize::from(partner.is_unheard);
        }
        let _watches: Vec<_> = partners
            .keys()
            .map(|&rank| collective.network.watch(rank))
            .collect();

        let own = collective.job_rank(collective.rank());
        loop {
            let mut has_moved = true;
            while std::mem::take(&mut has_moved) {
                for (index, out) in outs.iter_mut().enumerate() {
                    let ready = out.relays().map_or(usize::MAX, |it| ins[it].used());
                    has_moved |= out.send_piece(&rules, buffers, (index, ready))?;
                }
                for input in &mut ins {
                    let free = input
                        .replaces()
                        .map_or(usize::MAX, |it| outs[it].released());
                    has_moved |= input.use_piece(&rules, buffers, free)?;
                }
            }
            if unheard == 0
                && outs.iter().all(Sending::is_done)
                && ins.iter().all(Receiving::is_done)
            {
                return Ok(());
            }
            let is_next = |message: &Delivered| {
                let (tag, partner) = (message.envelope.tag, partners.get(&message.from));
                match (Note::of(collective.within_phase(tag), number), partner) {
                    (Some(Note::Sent), _) => message.from == own,
                    (Some(Note::Entered), Some(it)) => it.is_unheard,
                    (Some(Note::Permit), Some(it)) => {
                        (it.out).is_some_and(|(out, place)| outs[out].awaits(place, tag.piece))
                    }
                    (Some(_), Some(it)) => it.input.is_some_and(|it| ins[it].awaits(tag.piece)),
                    _ => false,
                }
            };
            let message = collective.fetch_where(is_next).await?;
            let tag = collective.within_phase(message.envelope.tag);
            let taken = match (Note::of(tag, number), partners.get_mut(&message.from)) {
                (Some(Note::Sent), _) => outs.iter_mut().find_map(|it| it.end_write(tag.piece)),
                (Some(Note::Entered), Some(partner)) => {
                    (partner.is_unheard, unheard) = (false, unheard - 1);
                    Some(())
                }
                (Some(Note::Permit), Some(partner)) => (partner.out)
                    .and_then(|(out, place)| outs[out].take_permit(place, &message.data)),
                (Some(note), Some(partner)) => {
                    (partner.input).and_then(|it| ins[it].take_piece(note, message.data, buffers))
                }
                _ => None,
            };
            collective.expect(taken.is_some())?;
        }
    }
}
