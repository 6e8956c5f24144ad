//! A hash table spread over the ranks, used by many tokio tasks at once.
//!
//! ```text
//! FARSIDE_RANKS=4 cargo run --release -p farside --example hash_table
//! ```

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};

use farside::{Group, Job, Op, Reduction, Result, Rpc};
use tokio::task::JoinSet;

const TASKS: usize = 8;
const KEYS_PER_TASK: usize = 250;

const INSERT: Rpc<(String, u64), Option<u64>> = Rpc::new("insert");
const GET: Rpc<String, Option<u64>> = Rpc::new("get");
/// Moves a value to another key, which may belong to another rank.
const RENAME: Rpc<(String, String), bool> = Rpc::new("rename");

type Shard = Arc<Mutex<HashMap<String, u64>>>;

#[derive(Clone)]
struct Table(Job);

impl Table {
    fn start(shard: &Shard) -> Result<Self> {
        let [inserted, read, renamed] = [shard.clone(), shard.clone(), shard.clone()];
        let job = Job::builder()
            .on(INSERT, move |_, (key, value)| {
                inserted.lock().unwrap().insert(key, value)
            })
            .on(GET, move |_, key| read.lock().unwrap().get(&key).copied())
            // Only an async handler may make a call of its own.
            .on_async(RENAME, move |context, (from, to)| {
                let value = renamed.lock().unwrap().remove(&from);
                let table = Table(context.job().clone());
                async move {
                    match value {
                        Some(value) => table.insert(to, value).await.is_ok(),
                        None => false,
                    }
                }
            })
            .start()?;
        Ok(Self(job))
    }

    fn owner(&self, key: &str) -> usize {
        // Unlike a HashMap's own hasher, this one has the same seed in every process.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        hash as usize % self.0.size()
    }

    fn insert(&self, key: String, value: u64) -> Op<Option<u64>> {
        self.0.call(self.owner(&key), INSERT, &(key, value))
    }

    fn get(&self, key: String) -> Op<Option<u64>> {
        self.0.call(self.owner(&key), GET, &key)
    }

    fn rename(&self, from: String, to: String) -> Op<bool> {
        self.0.call(self.owner(&from), RENAME, &(from, to))
    }
}

fn key(prefix: &str, number: usize) -> String {
    format!("{prefix}-{number}")
}

async fn fill(table: Table, first: usize) -> Result<()> {
    // Every insert starts at once, so many of them share a packet.
    let numbers = first..first + KEYS_PER_TASK;
    let insert = |number| table.insert(key("draft", number), number as u64);
    let replaced = numbers.clone().map(insert).collect::<Group<_>>().await?;
    assert!(replaced.iter().all(Option::is_none));

    for number in numbers {
        let (from, to) = (key("draft", number), key("final", number));
        assert!(table.rename(from, to).await?);
    }
    Ok(())
}

#[tokio::main(worker_threads = 2)]
pub(crate) async fn main() -> Result<()> {
    let shard = Shard::default();
    let table = Table::start(&shard)?;
    let job = &table.0;
    let per_rank = TASKS * KEYS_PER_TASK;

    let firsts = (0..TASKS).map(|task| job.rank() * per_rank + task * KEYS_PER_TASK);
    let tasks: JoinSet<_> = firsts.map(|first| fill(table.clone(), first)).collect();
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    job.barrier().await?;

    let neighbour = (job.rank() + 1) % job.size();
    let numbers = neighbour * per_rank..(neighbour + 1) * per_rank;
    let get = |number| table.get(key("final", number));
    let found = numbers.clone().map(get).collect::<Group<_>>().await?;
    assert!(found.into_iter().eq(numbers.map(|n| Some(n as u64))));

    let held = shard.lock().unwrap().len();
    let total = job.world().all_reduce(&[held], Reduction::sum()).await?[0];
    assert_eq!(total, job.size() * per_rank, "a draft was left behind");
    println!("rank {} holds {held} of {total} keys", job.rank());
    job.finish().await
}
