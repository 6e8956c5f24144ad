//! What the simulated ranks have sent and written, kept where all can see it, to check them against.

use std::sync::{Arc, LazyLock, Mutex};

use farside_common::locked;

use crate::os::simulated::time;

/// The bytes in each rank's part of the segment.
pub(super) const SEGMENT: usize = 256 << 10;
pub(super) const LONGEST: usize = 400 << 10;

/// The contents of the message or put with this number.
pub(super) fn contents(id: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 2 * LONGEST];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    });
    &NOISE[id as usize * 131 % LONGEST..][..len]
}

struct Entry {
    to: usize,
    len: usize,
    phase: u8,
    is_handled: bool,
}

/// What one rank's memory should hold in the end.
#[derive(Clone, Default)]
struct Expected {
    bytes: Vec<u8>,
    /// The sum of atomic additions, and the number of signals.
    words: [u64; 2],
}

/// A team that `shrink` gave.
#[derive(Debug, PartialEq)]
pub(super) struct Shrunk {
    pub rank: usize,
    /// The teams between the world and this one.
    pub lineage: Vec<Vec<usize>>,
    pub members: Vec<usize>,
}

/// What the ranks did about failures.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Recovery {
    pub teams: Vec<Shrunk>,
    /// When each wait began and ended.
    pub waits: Vec<[u64; 2]>,
    /// How many ranks did a whole round of work on a shrunk team.
    pub workers: usize,
}

#[derive(Default)]
struct Books {
    recovery: Recovery,
    messages: Vec<Entry>,
    memories: Vec<Expected>,
}

#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Books>>);

impl Ledger {
    pub fn new(ranks: usize) -> Self {
        Self(Arc::new(Mutex::new(Books {
            recovery: Recovery::default(),
            messages: Vec::new(),
            memories: vec![Expected::default(); ranks],
        })))
    }

    /// Numbers a message of `len` bytes, which must be handled by the end of its `phase`.
    pub fn send(&self, to: usize, len: usize, phase: u8) -> u64 {
        let messages = &mut locked(&self.0).messages;
        messages.push(Entry {
            to,
            len,
            phase,
            is_handled: false,
        });
        messages.len() as u64 - 1
    }

    /// Checks that a message has come whole, to its rank, and for the first time. Gives its phase.
    pub fn handle(&self, id: u64, rank: usize, bytes: &[u8]) -> u8 {
        let message = &mut locked(&self.0).messages[id as usize];
        assert!(!message.is_handled, "message {id} was handled twice");
        assert_eq!(message.to, rank, "message {id} went astray");
        assert!(
            bytes == contents(id, message.len),
            "message {id} is damaged"
        );
        message.is_handled = true;
        message.phase
    }

    #[track_caller]
    pub fn check_handled(&self, phase: u8) {
        let is_missing = |message: &Entry| message.phase <= phase && !message.is_handled;
        let missing = locked(&self.0).messages.iter().position(is_missing);
        assert_eq!(
            missing, None,
            "a message of phase {phase} is still in flight"
        );
    }

    /// Gives `data` a place of its own in the part of `rank`, if one is left.
    pub fn write(&self, rank: usize, data: &[u8]) -> Option<usize> {
        let bytes = &mut locked(&self.0).memories[rank].bytes;
        // The byte between two places must stay zero.
        let offset = bytes.len() + 1;
        (offset + data.len() < SEGMENT).then(|| {
            bytes.push(0);
            bytes.extend_from_slice(data);
            offset
        })
    }

    pub fn add(&self, rank: usize, word: usize, amount: u64) {
        locked(&self.0).memories[rank].words[word] += amount;
    }

    /// The bytes of `rank` up to one past the last that was written, and its words.
    pub fn expected(&self, rank: usize) -> (Vec<u8>, [u64; 2]) {
        let Expected { bytes, words } = &locked(&self.0).memories[rank];
        ([bytes, &[0][..]].concat(), *words)
    }

    pub async fn timed<T>(&self, wait: impl Future<Output = T>) -> T {
        let (began, result) = (time(), wait.await);
        locked(&self.0).recovery.waits.push([began, time()]);
        result
    }

    pub fn shrunk(&self, rank: usize, lineage: &[Vec<usize>], members: &[usize]) {
        locked(&self.0).recovery.teams.push(Shrunk {
            rank,
            lineage: lineage.to_vec(),
            members: members.to_vec(),
        });
    }

    pub fn worked(&self) {
        locked(&self.0).recovery.workers += 1;
    }

    /// Empties it, since the handlers that share it are never dropped.
    pub fn clear(&self) -> Recovery {
        std::mem::take(&mut *locked(&self.0)).recovery
    }
}
