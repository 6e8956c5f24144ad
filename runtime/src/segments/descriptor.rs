//! What a rank tells the others about its part of a segment.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use farside_common::mapping::Handle;

use crate::Error;
use crate::transport::RegionKey;

/// The fewest keys, which leaves room for the text of an error.
const FEWEST_KEYS: usize = 8;
const HANDLE_WORDS: usize = size_of::<Handle>() / 8;
const FIXED_WORDS: usize = 3 + HANDLE_WORDS;

#[derive(Clone, Default)]
pub(crate) struct SegmentDescriptor {
    /// 0 if the rank could not make it.
    pub(super) id: u64,
    pub(super) len: u64,
    pub(super) element: u64,
    pub(super) handle: Handle,
    /// By lane; or the text of why it could not, padded with zeros.
    pub(super) keys: Vec<RegionKey>,
}

impl SegmentDescriptor {
    /// All ranks give the same `most_lanes`, so that their words are equally many.
    pub(super) fn new(len: usize, element: usize, most_lanes: usize) -> Self {
        Self {
            len: len as u64,
            element: element as u64,
            keys: vec![RegionKey::default(); most_lanes.max(FEWEST_KEYS)],
            ..Self::default()
        }
    }

    pub fn to_words(&self) -> Vec<u64> {
        let handle: [u64; HANDLE_WORDS] = cast(self.handle);
        [
            &[self.id, self.len, self.element],
            &handle[..],
            self.keys.as_flattened(),
        ]
        .concat()
    }

    /// Reads the words of several that are as long as this one.
    pub(super) fn read_alike(&self, words: &[u64]) -> Vec<Self> {
        let read = |words: &[u64]| Self {
            id: words[0],
            len: words[1],
            element: words[2],
            handle: cast_slice(&words[3..FIXED_WORDS])[0],
            keys: cast_slice(&words[FIXED_WORDS..]).to_vec(),
        };
        let len = FIXED_WORDS + self.keys.as_flattened().len();
        words.chunks_exact(len).map(read).collect()
    }

    pub(super) fn shape(&self) -> String {
        format!("{} elements of {} bytes", self.len, self.element)
    }

    pub(super) fn set_cause(&mut self, error: &Error) {
        let (mut text, room) = (error.to_string(), cast_slice_mut::<_, u8>(&mut self.keys));
        if text.len() > room.len() {
            let end = (0..=room.len() - 3).rfind(|&end| text.is_char_boundary(end));
            text.replace_range(end.unwrap_or(0).., "...");
        }
        room.fill(0);
        room[..text.len()].copy_from_slice(text.as_bytes());
    }

    pub(super) fn cause(&self) -> String {
        let text = String::from_utf8_lossy(cast_slice(&self.keys));
        text.trim_end_matches('\0').into()
    }
}
