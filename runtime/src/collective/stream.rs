//! Large data between two members. It is pipelined in pieces, each used as soon as it is there.

use std::iter::Zip;
use std::ops::RangeFrom;
use std::slice::Chunks;

use super::instance::{Collective, Network};
use super::wire::Tag;
use crate::Result;

/// When two members swap data, one sends this many pieces more than it has received. They fit a
/// shared ring, so none has to be copied to a queue.
const LEAD: u32 = 4;

type Numbered<'a> = Zip<RangeFrom<u32>, Chunks<'a, u8>>;

/// What to do with a piece that only has to be stored.
pub(super) fn store(place: &mut [u8], piece: &[u8]) -> Result<()> {
    place.copy_from_slice(piece);
    Ok(())
}

impl<N: Network> Collective<N> {
    /// Sends data whose length the receiver knows, in pieces of whole elements of `width` bytes.
    pub fn stream(&self, to: usize, step: u32, data: &[u8], width: usize) -> Result<()> {
        let mut pieces = self.pieces(to, data, width);
        pieces.try_for_each(|(piece, data)| self.post(to, Tag { step, piece }, data))
    }

    /// `data` in numbered pieces, each of which reaches `to` in one packet.
    fn pieces<'a>(&self, to: usize, data: &'a [u8], width: usize) -> Numbered<'a> {
        let elements = self.network.largest_piece(self.job_rank(to)) / width;
        (0..).zip(data.chunks(elements.max(1) * width))
    }

    /// Fills `place` with what `from` streams.
    pub async fn fill(&self, from: usize, step: u32, place: &mut [u8]) -> Result<()> {
        self.swap(from, step, &[], place, 1, store).await
    }

    /// Streams `data` to `partner`, and calls `apply` on each piece that it streams back and the
    /// matching part of `place`. Neither runs far ahead, so the pieces stay in the caches.
    pub async fn swap(
        &self,
        partner: usize,
        step: u32,
        data: &[u8],
        mut place: &mut [u8],
        width: usize,
        apply: impl Fn(&mut [u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let _watch = self.network.watch(self.job_rank(partner));
        let mut unsent = self.pieces(partner, data, width).peekable();
        let post = |(piece, data)| self.post(partner, Tag { step, piece }, data);
        let mut tag = Tag::whole(step);
        while !place.is_empty() {
            while let Some(next) = unsent.next_if(|&(number, _)| number < tag.piece + LEAD) {
                post(next)?;
            }
            let piece = self.fetch(partner, tag).await?;
            let is_whole = !piece.is_empty() && piece.len().is_multiple_of(width);
            let part = place.split_off_mut(..piece.len()).filter(|_| is_whole);
            apply(part.ok_or_else(|| self.malformed())?, &piece)?;
            tag.piece += 1;
        }
        unsent.try_for_each(post)
    }
}
