//! Large data between two members. It travels in pieces, each used as soon as it is there.

use super::link::{Link, Network};
use super::wire::Tag;
use crate::Result;

/// When two members swap data, one sends this many pieces more than it has received. They fit a
/// shared ring, so none has to be copied to a queue.
const LEAD: u32 = 4;

/// What is left to send of some data.
struct Outflow<'a, N> {
    link: &'a Link<N>,
    to: usize,
    next: Tag,
    pieces: std::slice::Chunks<'a, u8>,
}

impl<'a, N: Network> Outflow<'a, N> {
    fn new(link: &'a Link<N>, step: u32, (to, data): (usize, &'a [u8]), width: usize) -> Self {
        let elements = link.network.largest_piece(link.job_rank(to)) / width;
        Self {
            link,
            to,
            next: Tag::whole(step),
            pieces: data.chunks(elements.max(1) * width),
        }
    }

    /// Sends until `count` pieces have gone in all, or nothing is left.
    fn send_up_to(&mut self, count: u32) -> Result<()> {
        while self.next.piece < count
            && let Some(piece) = self.pieces.next()
        {
            self.link.post(self.to, self.next, piece)?;
            self.next.piece += 1;
        }
        Ok(())
    }
}

/// What to do with a piece that only has to be stored.
pub(super) fn store(place: &mut [u8], piece: &[u8]) -> Result<()> {
    place.copy_from_slice(piece);
    Ok(())
}

impl<N: Network> Link<N> {
    /// Sends data whose length the receiver knows, in pieces of whole elements of `width` bytes.
    pub fn stream(&self, to: usize, step: u32, data: &[u8], width: usize) -> Result<()> {
        Outflow::new(self, step, (to, data), width).send_up_to(u32::MAX)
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
        let mut outflow = Outflow::new(self, step, (partner, data), width);
        let mut tag = Tag::whole(step);
        while !place.is_empty() {
            outflow.send_up_to(tag.piece + LEAD)?;
            let piece = self.fetch(partner, tag).await?;
            let is_whole = !piece.is_empty() && piece.len().is_multiple_of(width);
            let part = place.split_off_mut(..piece.len()).filter(|_| is_whole);
            apply(part.ok_or_else(|| self.malformed())?, &piece)?;
            tag.piece += 1;
        }
        outflow.send_up_to(u32::MAX)
    }
}
