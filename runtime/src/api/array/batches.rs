//! Sorts an array operation's indexes into a batch for each member, and joins their answers.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use farside_common::locked;

use super::distribution::IndexMap;
use crate::api::typed::{Addressee, TypedMessage};
use crate::lane::{OperationInfo, Output, Purpose};
use crate::runtime::Runtime;
use crate::segments::{BatchOffset, BatchVerb, SymmetricSegment, Update, apply_batch};
use crate::{Error, MAX_MEDIUM, Result};

/// Room in a message for its header.
const HEADER: usize = 32;
/// With more batches than this unanswered, an operation polls before it sends the next.
const MOST_UNANSWERED: usize = 24;
/// Over a network it polls only once in so many, which fill two packets, as a poll sends what is queued.
const BATCHES_BETWEEN_POLLS: usize = 16;

type OnEnd<T> = Box<dyn FnOnce(Result<Vec<T>>) + Send>;

/// What the answers have brought. Dropping it ends the operation.
pub(super) struct Answers<T> {
    /// What is gathered, or else nothing.
    result: Mutex<Result<Vec<T>>>,
    done: Mutex<Option<OnEnd<T>>>,
}

impl<T: Pod> Answers<T> {
    pub fn new(gathered: Vec<T>, done: OnEnd<T>) -> Arc<Self> {
        let (result, done) = (Mutex::new(Ok(gathered)), Mutex::new(Some(done)));
        Arc::new(Self { result, done })
    }

    /// Takes the values for `positions` among the operation's indexes.
    fn add(&self, positions: &[usize], values: Result<Vec<u8>>) {
        let mut result = locked(&self.result);
        match (&mut *result, values) {
            (Ok(gathered), Ok(values)) if values.len() == positions.len() * size_of::<T>() => {
                for (&position, value) in positions.iter().zip(values.chunks_exact(size_of::<T>()))
                {
                    gathered[position] = pod_read_unaligned(value);
                }
            }
            (Ok(_), values) => {
                *result = values.and(Err(Error::Encoding(
                    "an array's answer is malformed".into(),
                )))
            }
            (Err(_), _) => {}
        }
    }
}

impl<T> Drop for Answers<T> {
    fn drop(&mut self) {
        let result = std::mem::replace(&mut *locked(&self.result), Ok(Vec::new()));
        if let Some(done) = locked(&self.done).take() {
            done(result);
        }
    }
}

/// One operation on an array. Its indexes are in range.
pub(super) struct Batches<'a, T> {
    pub runtime: &'static Runtime,
    pub memory: &'a SymmetricSegment,
    pub map: IndexMap,
    pub verb: BatchVerb,
    pub indexes: &'a [usize],
    /// None, one for all, or one for each index.
    pub values: &'a [T],
    pub operation: OperationInfo,
    pub answers: Arc<Answers<T>>,
    pub sent: Cell<usize>,
}

impl<T: Pod + Send + Sync> Batches<'_, T> {
    pub fn run(&self) {
        match (self.map.is_wide(), self.map.is_cyclic()) {
            (false, false) => self.choose(
                |index| self.map.locate_as::<false, false>(index),
                |it| it as u32,
            ),
            (false, true) => self.choose(
                |index| self.map.locate_as::<false, true>(index),
                |it| it as u32,
            ),
            (true, _) => self.choose(|index| self.map.locate(index), |it| it as u64),
        }
    }

    fn choose<O: BatchOffset>(
        &self,
        locate: impl Fn(usize) -> (usize, usize),
        narrow: impl Fn(usize) -> O,
    ) {
        let locate = |index| {
            let (rank, offset) = locate(index);
            (rank, narrow(offset))
        };
        let (offset, value) = (size_of::<O>(), size_of::<T>());
        match (self.verb, self.values) {
            (BatchVerb::Gather, _) => self.sort(
                locate,
                offset.max(value),
                |position| position,
                |rank, offsets, positions| {
                    self.send(rank, offsets, &[], positions.to_vec());
                },
            ),
            (_, [_]) => self.sort(
                locate,
                offset,
                |_| (),
                |rank, offsets, _| self.send(rank, offsets, self.values, Vec::new()),
            ),
            _ => self.sort(
                locate,
                offset + value,
                |position| self.values[position],
                |rank, offsets, values| {
                    self.send(rank, offsets, values, Vec::new());
                },
            ),
        }
    }

    /// Gives `send` each member's offsets with their `extra`s, as many as fit a message at `each` bytes.
    #[inline(always)]
    fn sort<O: BatchOffset, X: Copy>(
        &self,
        locate: impl Fn(usize) -> (usize, O),
        each: usize,
        extra: impl Fn(usize) -> X,
        send: impl Fn(usize, &[O], &[X]),
    ) {
        let Some(first) = (!self.indexes.is_empty()).then(|| extra(0)) else {
            return;
        };
        let size = self.memory.members().len();
        let most = (MAX_MEDIUM - HEADER).saturating_sub(size_of::<T>()) / each;
        // An even share and a little more, so that a short operation on a large team stays small.
        let room = most.min(2 * self.indexes.len() / size + 16).max(1);
        let (mut offsets, mut extras) = (vec![O::zeroed(); size * room], vec![first; size * room]);
        let mut counts = vec![0; size];
        for (position, &index) in self.indexes.iter().enumerate() {
            let (rank, offset) = locate(index);
            let (start, count) = (rank * room, counts[rank]);
            (offsets[start + count], extras[start + count]) = (offset, extra(position));
            counts[rank] = count + 1;
            if count + 1 == room {
                send(rank, &offsets[start..][..room], &extras[start..][..room]);
                counts[rank] = 0;
            }
        }
        for (rank, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            send(
                rank,
                &offsets[rank * room..][..count],
                &extras[rank * room..][..count],
            );
        }
        self.runtime.progress().flush();
    }

    #[inline(never)]
    fn send<O: BatchOffset>(
        &self,
        member: usize,
        offsets: &[O],
        values: &[T],
        positions: Vec<usize>,
    ) {
        let (runtime, verb, rank) = (self.runtime, self.verb, self.memory.members()[member]);
        if rank == runtime.topology().rank {
            let gathered = apply_batch(self.memory.region(), verb, offsets, cast_slice(values));
            return self
                .answers
                .add(&positions, Ok(gathered.expect("its indexes are in range")));
        }
        // What cannot leave would only grow the queue, and the others may be waiting for this rank too.
        let period = if self.memory.is_near(rank) {
            1
        } else {
            BATCHES_BETWEEN_POLLS
        };
        let may_poll = self
            .sent
            .replace(self.sent.get() + 1)
            .is_multiple_of(period);
        while may_poll
            && Arc::strong_count(&self.answers) > MOST_UNANSWERED
            && runtime.progress().try_poll()
        {}
        let mut payload = Vec::with_capacity(size_of_val(offsets) + size_of_val(values) + HEADER);
        payload.extend_from_slice(cast_slice(offsets));
        payload.extend_from_slice(cast_slice(values));
        let (count, is_wide) = (offsets.len(), size_of::<O>() == 8);
        Update::Batch {
            verb,
            count,
            is_wide,
        }
        .append_to(&mut payload);
        let answers = self.answers.clone();
        let on_answer =
            move |output: Result<Output>| answers.add(&positions, output.map(Output::into_bytes));
        let message = TypedMessage {
            runtime,
            rank,
            to: Addressee::of_update(self.operation.handler, self.memory.id_at(rank)),
            payload: &payload,
            operation: self.operation,
        };
        message.call_then(Purpose::Batch, Box::new(on_answer));
    }
}
