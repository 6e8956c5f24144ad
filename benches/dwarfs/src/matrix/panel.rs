//! A block of an operand, which a rank fetches once for all its threads.

use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use farside::{Op, Segment, Strided};
use harness::lock;

pub struct Panel {
    operand: Segment<f32>,
    block: Strided,
    request: Mutex<PanelFetch>,
    values: OnceLock<farside::Result<Vec<f32>>>,
}

enum PanelFetch {
    /// With the memory of the last solve, to be filled again.
    Unasked(Vec<f32>),
    Asked(Op<Vec<f32>>),
    Collected,
}

impl Panel {
    /// `block` of rank 0's part of `operand`.
    pub fn new(operand: &Segment<f32>, block: Strided) -> Self {
        Self {
            operand: operand.clone(),
            block,
            request: Mutex::new(PanelFetch::Unasked(Vec::new())),
            values: OnceLock::new(),
        }
    }

    /// Starts the get, unless a thread already has.
    pub fn prefetch(&self) {
        let mut request = lock(&self.request);
        if let PanelFetch::Unasked(memory) = &mut *request {
            let (source, block) = (self.operand.at(0), self.block.clone());
            *request = PanelFetch::Asked(match std::mem::take(memory) {
                memory if memory.is_empty() => source.get_strided(block),
                memory => source.get_strided_into(block, memory),
            });
        }
    }

    pub fn wait(&self) -> Result<&[f32]> {
        let values = self.values.get_or_init(|| {
            self.prefetch();
            let request = std::mem::replace(&mut *lock(&self.request), PanelFetch::Collected);
            match request {
                PanelFetch::Asked(get) => get.wait(),
                _ => unreachable!("only this closure collects, and it has just asked"),
            }
        });
        Ok(values.as_deref().map_err(Clone::clone)?)
    }

    /// Makes the next solve fetch the block again.
    pub fn forget(&mut self) -> Result<()> {
        let mut request = lock(&self.request);
        let memory = match std::mem::replace(&mut *request, PanelFetch::Collected) {
            PanelFetch::Unasked(memory) => memory,
            PanelFetch::Asked(get) => get.wait()?,
            PanelFetch::Collected => self.values.take().transpose()?.unwrap_or_default(),
        };
        *request = PanelFetch::Unasked(memory);
        Ok(())
    }
}
