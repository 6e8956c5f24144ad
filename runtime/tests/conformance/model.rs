//! Seeded random operations from many threads, against a model of memory.
//!
//! Each thread owns one slot on every rank, and no two of its operations in flight share a block
//! of it, so the model is exact. `FARSIDE_TEST_SEED` picks other operations.

use std::collections::HashMap;
use std::{env, iter, thread};

use farside::{Builder, Job, Op, Remote, RequestId, Rpc, Segment, Strided};
use fastrand::Rng;

use crate::support::{Checked, assert_same, behaviours, local, noise};

behaviours![random_operations_agree_with_a_model_of_memory];

const THREADS: usize = 4;
const STEPS: usize = 400;
const BLOCKS: usize = 4;
const BLOCK: usize = 40_000;
const SLOT: usize = BLOCKS * BLOCK;

const READ: Rpc<(usize, usize), Vec<u8>> = Rpc::new("read");
/// A Long that counts itself in the signal word that its argument names.
const LANDED: RequestId = RequestId::new("landed");

struct Memory {
    data: Segment<u8>,
    /// The local side of segment-to-segment transfers.
    scratch: Segment<u8>,
    /// For each block of `scratch`, how many Longs have landed in `data`; then a shared total.
    counts: Segment<u64>,
    /// A word for each block, for atomics.
    words: Segment<u64>,
}

pub fn register(builder: Builder) -> Builder {
    builder
        .on(READ, |context, (offset, len)| {
            let memory: &Memory = context.job().state().unwrap();
            local(&memory.data, offset, len)
        })
        .on_request(LANDED, |context, message, _| {
            let Memory { counts, .. } = context.job().state().unwrap();
            let own = counts.at(context.job().rank());
            drop(own.atomic(message.args()[0] as usize).fetch_add(1));
        })
}

/// Waits for an operation and checks its result.
type Settle<'a> = Box<dyn FnOnce() -> Checked + 'a>;

fn done<'a, T: Send + 'static>(op: Op<T>) -> Settle<'a> {
    Box::new(|| Ok(op.wait().map(drop)?))
}

fn yields<'a>(op: Op<Vec<u8>>, expected: Vec<u8>) -> Settle<'a> {
    Box::new(move || {
        assert_same(&op.wait()?, &expected);
        Ok(())
    })
}

/// One block of one rank's memory.
struct Block<'a> {
    job: &'a Job,
    memory: &'a Memory,
    rank: usize,
    /// Where it starts in the target's `data`, and in this rank's `scratch`.
    start: usize,
    scratch_start: usize,
    model: Vec<u8>,
    longs: u64,
    word: u64,
    in_flight: Option<Settle<'a>>,
}

impl<'a> Block<'a> {
    fn remote(&self) -> Remote<'a, u8> {
        self.memory.data.at(self.rank)
    }

    fn settle(&mut self) -> Checked {
        self.in_flight.take().map_or(Ok(()), |settle| settle())
    }

    fn write(&mut self, random: &mut Rng, offset: usize, len: usize) -> Checked<Settle<'a>> {
        let Memory {
            data,
            scratch,
            counts,
            ..
        } = self.memory;
        let (remote, at, bytes) = (
            self.remote(),
            self.start + offset,
            noise(random.usize(..), len),
        );
        self.model[offset..][..len].copy_from_slice(bytes);
        Ok(match random.u8(..5) {
            0 => done(remote.put(at, bytes)),
            1 => yields(remote.put_owned(at, bytes.to_vec()), bytes.to_vec()),
            2 => {
                let from = self.scratch_start;
                scratch.write(from, bytes)?;
                done(remote.put_from(at, scratch, from..from + len))
            }
            3 => done(remote.put_signal(at, bytes, counts, counts.len() - 1)),
            _ => {
                let word = self.start / BLOCK;
                drop((self.job).request_long(self.rank, LANDED, &[word as u64], bytes, data, at));
                self.longs += 1;
                let (landed, longs) = (counts.at(self.rank).atomic(word), self.longs);
                Box::new(move || {
                    while landed.load().wait()? < longs {
                        thread::yield_now();
                    }
                    Ok(())
                })
            }
        })
    }

    fn read(&self, random: &mut Rng, offset: usize, len: usize) -> Settle<'a> {
        let (remote, at) = (self.remote(), self.start + offset);
        let expected = self.model[offset..][..len].to_vec();
        match random.u8(..4) {
            0 => yields(remote.get_into(at, vec![0; len]), expected),
            1 => {
                let (scratch, to) = (&self.memory.scratch, self.scratch_start);
                let get = remote.get_to(at, scratch, to..to + len);
                Box::new(move || {
                    get.wait()?;
                    assert_same(&local(scratch, to, len), &expected);
                    Ok(())
                })
            }
            2 if len < 2000 => yields(self.job.call(self.rank, READ, &(at, len)), expected),
            _ => yields(remote.get(at, len), expected),
        }
    }

    fn update(&mut self, random: &mut Rng) -> Settle<'a> {
        let atomic = self.memory.words.at(self.rank).atomic(self.start / BLOCK);
        let (before, operand) = (self.word, random.u64(..));
        let (update, after) = match random.u8(..5) {
            0 => (atomic.fetch_add(operand), before.wrapping_add(operand)),
            1 => (atomic.fetch_xor(operand), before ^ operand),
            2 => (atomic.fetch_min(operand), before.min(operand)),
            3 => (atomic.compare_and_swap(!before, operand), before),
            _ => (atomic.compare_and_swap(before, operand), operand),
        };
        self.word = after;
        Box::new(move || {
            assert_eq!(update.wait()?, before);
            Ok(())
        })
    }

    fn scatter_or_gather(&mut self, random: &mut Rng) -> Settle<'a> {
        let (first, run, count) = (random.usize(..100), random.usize(1..9), random.usize(..20));
        let stride = run + random.usize(..50);
        let runs = (0..count).flat_map(|n| first + n * stride..first + n * stride + run);
        let mut offsets: Vec<usize> = runs.collect();
        let shape = Strided::new(self.start + first, run).repeat(count, stride);
        let (remote, strided) = (self.remote(), random.bool());
        if !strided {
            random.shuffle(&mut offsets);
        }
        let indices: Vec<_> = offsets.iter().map(|offset| self.start + offset).collect();
        if random.bool() {
            let expected = offsets.iter().map(|&offset| self.model[offset]).collect();
            return match strided {
                true => yields(remote.get_strided(shape), expected),
                false => yields(remote.get_indexed(&indices), expected),
            };
        }
        let bytes = noise(random.usize(..), offsets.len());
        for (&offset, &byte) in iter::zip(&offsets, bytes) {
            self.model[offset] = byte;
        }
        match strided {
            true => done(remote.put_strided(shape, bytes)),
            false => done(remote.put_indexed(&indices, bytes)),
        }
    }
}

fn exercise(job: &Job, memory: &Memory, thread: usize, mut random: Rng) -> Checked {
    let mut blocks = HashMap::new();
    for _ in 0..STEPS {
        let (rank, number) = (random.usize(..job.size()), random.usize(..BLOCKS));
        let block = blocks.entry((rank, number)).or_insert_with(|| Block {
            job,
            memory,
            rank,
            start: (job.rank() * THREADS + thread) * SLOT + number * BLOCK,
            scratch_start: (rank * THREADS + thread) * SLOT + number * BLOCK,
            model: vec![0; BLOCK],
            longs: 0,
            word: 0,
            in_flight: None,
        });
        block.settle()?;
        let longest = random.choice([16, 300, 9000, BLOCK]).unwrap();
        let len = random.usize(..=longest);
        let offset = random.usize(..=(BLOCK - len).min(2 * longest));
        block.in_flight = Some(match random.u8(..6) {
            0 | 1 => block.write(&mut random, offset, len)?,
            2 | 3 => block.read(&mut random, offset, len),
            4 => block.update(&mut random),
            _ => block.scatter_or_gather(&mut random),
        });
    }
    blocks.values_mut().try_for_each(|block| {
        block.settle()?;
        yields(block.remote().get(block.start, BLOCK), block.model.clone())()
    })
}

fn random_operations_agree_with_a_model_of_memory(job: &Job) -> Checked {
    let seed = env::var("FARSIDE_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    beside_random_operations(job, seed, |_| Ok(()))
}

/// Runs `work` on this thread while others check the model. Quiesce before calling it again.
pub fn beside_random_operations(job: &Job, seed: usize, work: fn(&Job) -> Checked) -> Checked {
    let slots = job.size() * THREADS;
    if job.state::<Memory>().is_none() {
        job.set_state(Memory {
            data: job.alloc(slots * SLOT).wait()?,
            scratch: job.alloc(slots * SLOT).wait()?,
            counts: job.alloc(slots * BLOCKS + 1).wait()?,
            words: job.alloc(slots * BLOCKS).wait()?,
        })?;
    }
    let memory: &Memory = job.state().unwrap();
    memory.data.write(0, &vec![0; memory.data.len()])?;
    for words in [&memory.counts, &memory.words] {
        words.write(0, &vec![0; words.len()])?;
    }
    job.barrier().wait()?;
    thread::scope(|scope| {
        for number in 0..THREADS {
            let random = Rng::with_seed((seed * slots + job.rank() * THREADS + number) as u64);
            scope.spawn(move || exercise(job, memory, number, random));
        }
        work(job)
    })
}
