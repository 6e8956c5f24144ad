//! What simulated ranks run: random operations of every kind from several tasks, beside random
//! collectives, with every byte checked.

use std::sync::{Arc, Mutex};

use farside_common::locked;
use fastrand::Rng;

use super::ledger::{LONGEST, Ledger, SEGMENT, contents};
use super::rank::{Executor, compute};
use super::regroup::regroup;
use super::{MILLISECOND, PEER_TIMEOUT};
use crate::os::event::nanoseconds;
use crate::{
    Builder, Context, Error, Group, Job, MAX_MEDIUM, Message, Reduction, ReplyId, RequestId,
    Result, Rpc, Segment, Strided, Team,
};

const ECHO: RequestId = RequestId::new("echo");
const ECHOED: ReplyId = ReplyId::new("echoed");
const NOTE: Rpc<(u64, Bytes), ()> = Rpc::new("note");
const MIRROR: Rpc<(u64, Bytes), Bytes> = Rpc::new("mirror");
/// A message's number, and how many more ranks it goes on to.
const RELAY: Rpc<(u64, u8), ()> = Rpc::new("relay");

const OPERATIONS_PER_TASK: usize = 3;
const COLLECTIVES: usize = 3;
// Indexes in the segment of words.
const SUM: usize = 0;
const SIGNALS: usize = 1;

/// Travels as one block, where serde would take a `Vec<u8>` byte by byte.
struct Bytes(Vec<u8>);

impl serde::Serialize for Bytes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for Bytes {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
    }
}

/// The segment that Longs go to, for as long as the program runs.
type Landing = Arc<Mutex<Option<Segment<u8>>>>;

fn landing(context: &Context) -> Option<Segment<u8>> {
    locked(context.job().state::<Landing>()?).clone()
}

/// Checks a Medium or a Long, and gives its phase.
fn take(ledger: &Ledger, context: &Context, message: &Message<'_>) -> u8 {
    let mut bytes = message.payload().to_vec();
    if let Some(landed) = message.landed() {
        bytes.resize(landed.len(), 0);
        let segment = landing(context).expect("a Long comes after the barrier");
        segment.read(landed.start, &mut bytes).unwrap();
    }
    ledger.handle(message.args()[0], context.job().rank(), &bytes)
}

pub(super) fn handlers(ledger: &Ledger) -> Builder {
    let [echo, echoed, note, mirror, relay] = [(); 5].map(|()| ledger.clone());
    Job::builder()
        .on_request(ECHO, move |context, message, reply| {
            let (phase, sender) = (take(&echo, context, message), context.sender());
            let len = message.args()[1] as usize;
            let id = echo.send(sender, len, phase);
            // It fails only if the sender has.
            let _ = match message
                .landed()
                .and_then(|_| echo.write(sender, contents(id, len)))
            {
                Some(at) => reply.long(
                    ECHOED,
                    &[id],
                    contents(id, len),
                    &landing(context).unwrap(),
                    at,
                ),
                None if len <= MAX_MEDIUM => reply.medium(ECHOED, &[id], contents(id, len)),
                None => Ok(_ = echo.handle(id, sender, contents(id, len))),
            };
        })
        .on_reply(ECHOED, move |context, message| {
            _ = take(&echoed, context, message)
        })
        .on(NOTE, move |context, (id, bytes)| {
            _ = note.handle(id, context.job().rank(), &bytes.0)
        })
        .on(MIRROR, move |context, (id, bytes)| {
            mirror.handle(id, context.job().rank(), &bytes.0);
            bytes
        })
        .on_async(RELAY, move |context, (id, hops)| {
            let (ledger, job) = (relay.clone(), context.job().clone());
            async move {
                compute(id % 7 * MILLISECOND / 4).await;
                let (phase, next) = (ledger.handle(id, job.rank(), &[]), id as usize % job.size());
                if let Some(hops) = hops.checked_sub(1) {
                    let _ = job
                        .call(next, RELAY, &(ledger.send(next, 0, phase), hops))
                        .await;
                }
            }
        })
}

/// A length that is usually short, and now and then needs fragments or RMA.
fn length(random: &mut Rng) -> usize {
    let longest = [0, 8, 8, 100, 100, 1500, MAX_MEDIUM, 40_000][random.usize(..8)];
    random.usize(longest / 2..=longest)
}

#[derive(Clone)]
struct Worker {
    job: Job,
    ledger: Ledger,
    bytes: Segment<u8>,
    words: Segment<u64>,
    phase: u8,
    /// For longer than the peer timeout.
    may_pause: bool,
}

impl Worker {
    async fn work(self, mut random: Rng) -> Result<()> {
        for _ in 0..OPERATIONS_PER_TASK {
            let to = random.usize(..self.job.size());
            match random.u8(..100) {
                0 if self.may_pause => compute(2 * nanoseconds(PEER_TIMEOUT)).await,
                0..10 => compute(random.u64(..3 * MILLISECOND)).await,
                10..55 => self.message(to, &mut random).await?,
                _ => self.access(to, &mut random).await?,
            }
        }
        Ok(())
    }

    async fn message(&self, to: usize, random: &mut Rng) -> Result<()> {
        let (job, phase) = (&self.job, self.phase);
        let new = |len| {
            let id = self.ledger.send(to, len, phase);
            (id, Bytes(contents(id, len).to_vec()))
        };
        let len = if random.u8(..100) == 0 {
            LONGEST
        } else {
            length(random)
        };
        match random.u8(..6) {
            0 => {
                let echo = |_| {
                    let (id, bytes) = new(length(random).min(MAX_MEDIUM) / 4);
                    job.request_medium(
                        to,
                        ECHO,
                        &[id, length(random).min(MAX_MEDIUM) as u64],
                        &bytes.0,
                    )
                };
                (0..6).map(echo).collect::<Group>().await?;
            }
            1 => (0..4).for_each(|nth| drop(job.send(to, NOTE, &new(len >> (4 * nth))))),
            2 => job.send(to, NOTE, &new(len)).await?,
            3 => {
                let message = new(len);
                assert!(job.call(to, MIRROR, &message).await?.0 == message.1.0);
            }
            4 => drop(job.send(to, RELAY, &(new(0).0, random.u8(..4)))),
            _ => {
                let ((id, bytes), reply) = (new(len), length(random) as u64);
                match self.ledger.write(to, &bytes.0) {
                    Some(at) => {
                        job.request_long(to, ECHO, &[id, reply], &bytes.0, &self.bytes, at)
                            .await?
                    }
                    None => job.send(to, NOTE, &(id, bytes)).await?,
                }
            }
        }
        Ok(())
    }

    async fn access(&self, to: usize, random: &mut Rng) -> Result<()> {
        let (remote, own) = (self.bytes.at(to), self.job.rank());
        let data = contents(random.u64(..1 << 20), length(random) / 4 * 4);
        let len = data.len();
        let Some(at) = self.ledger.write(to, data) else {
            return Ok(());
        };
        let way = random.u8(..7);
        let here = (way == 0).then(|| self.ledger.write(own, data)).flatten();
        match (way, here) {
            (_, Some(here)) => {
                self.bytes.write(here, data)?;
                remote.put_from(at, &self.bytes, here..here + len).await?;
            }
            (1, _) => assert!(remote.put_owned(at, data.to_vec()).await? == data),
            (2, _) => {
                let layout = Strided::new(at, len / 4).repeat(1, 0).repeat(4, len / 4);
                remote.put_strided(layout, data).await?;
            }
            (3, _) => {
                self.ledger.add(to, SIGNALS, 1);
                remote.put_signal(at, data, &self.words, SIGNALS).await?;
            }
            (4, _) => {
                self.ledger.add(to, SUM, len as u64);
                drop(self.words.at(to).atomic(SUM).fetch_add(len as u64));
                drop(remote.put(at, data));
                return Ok(());
            }
            _ => remote.put(at, data).await?,
        }
        match random.u8(..4) {
            0 if len > 0 => assert_eq!(remote.get_one(at + len - 1).await?, data[len - 1]),
            1 => {
                if let Some(here) = self.ledger.write(own, data) {
                    remote.get_to(at, &self.bytes, here..here + len).await?;
                }
            }
            _ => assert!(remote.get(at, len).await? == data),
        }
        Ok(())
    }

    fn check_memory(&self) -> Result<()> {
        let (bytes, words) = self.ledger.expected(self.job.rank());
        let (mut found, mut found_words) = (vec![0; bytes.len()], [0; 2]);
        self.bytes.read(0, &mut found)?;
        self.words.read(0, &mut found_words)?;
        assert!(found == bytes, "the segment is damaged");
        assert_eq!(found_words, words);
        Ok(())
    }
}

/// `random` is the same on all members.
async fn collective(team: &Team, random: &mut Rng) -> Result<()> {
    let (rank, size, root) = (team.rank(), team.size(), random.usize(..team.size()));
    let (id, len) = (random.u64(..1 << 20), length(random));
    match random.u8(..5) {
        0 => team.barrier().await?,
        1 => assert!(
            team.broadcast(root, contents(id + rank as u64, len))
                .await?
                == contents(id + root as u64, len)
        ),
        2 => {
            let values = |rank: usize| (0..len / 8).map(move |nth| (nth * (rank + 1)) as u64);
            let sums = team
                .all_reduce(&values(rank).collect::<Vec<_>>(), Reduction::sum())
                .await?;
            assert!(sums.into_iter().eq(values(size * (size + 1) / 2 - 1)));
        }
        3 => {
            let block = len / 64;
            let all = |rank: usize| contents(id + rank as u64, block * size);
            let expected: Vec<_> = (0..size)
                .map(|from| &all(from)[rank * block..][..block])
                .collect();
            assert!(team.all_to_all(all(rank)).await? == expected.concat());
        }
        _ => {
            let half = team.split(rank % 2, size - rank).await?;
            assert_eq!(
                half.all_gather(&[team.members()[rank]]).await?,
                half.members()
            );
        }
    }
    Ok(())
}

async fn before_finish(
    job: &Job,
    executor: &Executor,
    ledger: &Ledger,
    (seed, may_pause): (u64, bool),
) -> Result<()> {
    let (bytes, words) = (job.alloc(SEGMENT), job.alloc(2));
    let mut worker = Worker {
        job: job.clone(),
        ledger: ledger.clone(),
        bytes: bytes.await?,
        words: words.await?,
        phase: 1,
        may_pause,
    };
    *locked(job.state::<Landing>().unwrap()) = Some(worker.bytes.clone());
    job.barrier().await?;

    let (mut shared, mut own) = (
        Rng::with_seed(seed),
        Rng::with_seed(seed + 1 + job.rank() as u64),
    );
    let spawn = |_| executor.spawn(worker.clone().work(own.fork()));
    let workers: Vec<_> = (0..shared.usize(1..=3)).map(spawn).collect();
    for _ in 0..COLLECTIVES {
        collective(&job.world(), &mut shared).await?;
    }
    futures::future::try_join_all(workers).await?;
    let signals = ledger.expected(job.rank()).1[SIGNALS];
    assert!(worker.words.signalled(SIGNALS, signals).await? >= signals);
    job.quiesce().await?;
    ledger.check_handled(1);
    worker.check_memory()?;

    // `finish` must see the rest through.
    match shared.bool() {
        true => worker.words.clone().release().await?,
        false => job.barrier().await?,
    }
    worker.phase = 2;
    worker.message(own.usize(..job.size()), &mut own).await
}

/// Sends while `finish` is counting. A message is handled by the end, or else it is refused.
async fn race_finish(job: Job, ledger: Ledger, mut random: Rng) {
    for _ in 0..4 {
        compute(random.u64(..MILLISECOND)).await;
        let to = random.usize(..job.size());
        let id = ledger.send(to, 0, 2);
        if let Some(Err(Error::Finished)) = job.send(to, NOTE, &(id, Bytes(Vec::new()))).test() {
            ledger.handle(id, to, &[]);
        }
    }
}

/// A rank that `may_pause` computes for long, which a bound on the time to an error cannot allow.
pub(super) async fn run(
    job: Job,
    executor: Executor,
    ledger: Ledger,
    (seed, may_pause): (u64, bool),
) -> Result<()> {
    let landing = Landing::default();
    job.set_state(landing.clone())?;
    let _emptied = Emptied(landing);
    let mut outcome = ledger
        .timed(before_finish(
            &job,
            &executor,
            &ledger,
            (seed >> 1, may_pause),
        ))
        .await;
    // In some runs, some ranks go straight to `finish`.
    let mut random = Rng::with_seed(seed.wrapping_add(job.rank() as u64));
    if outcome.is_err() && (seed % 4 > 0 || random.bool()) {
        outcome = regroup(&job, &ledger).await.and(outcome);
    }
    let _racer = executor.spawn(race_finish(job.clone(), ledger.clone(), random));
    (outcome.and(ledger.timed(job.finish()).await)).map(|()| ledger.check_handled(2))
}

/// A job never drops its state, so the segment is taken out of it.
struct Emptied(Landing);

impl Drop for Emptied {
    fn drop(&mut self) {
        locked(&self.0).take();
    }
}
