//! A hash map that is spread over a team. It is a library: it registers nothing when the job starts,
//! and a program can have as many as it likes, of any types.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Mutex;

use farside::{Object, Op, Result, Rpc, Team};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) trait Data: Serialize + DeserializeOwned + Clone + Send + 'static {}
impl<T: Serialize + DeserializeOwned + Clone + Send + 'static> Data for T {}

pub(crate) struct DistributedMap<K, V>(Object<Mutex<HashMap<K, V>>>);

impl<K: Data + Hash + Eq, V: Data> DistributedMap<K, V> {
    const INSERT: Rpc<(K, V), Option<V>> = Rpc::new("insert");
    const GET: Rpc<K, Option<V>> = Rpc::new("get");

    /// Collective.
    pub async fn new(team: &Team) -> Result<Self> {
        let shards = Object::builder(team, Mutex::new(HashMap::new()))
            .on(Self::INSERT, |_, shard, (key, value)| {
                shard.lock().unwrap().insert(key, value)
            })
            .on(Self::GET, |_, shard, key| {
                shard.lock().unwrap().get(&key).cloned()
            });
        shards.create().await.map(Self)
    }

    fn owner(&self, key: &K) -> usize {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        hash as usize % self.0.team().size()
    }

    /// Gives the value that the key had.
    pub fn insert(&self, key: K, value: V) -> Op<Option<V>> {
        self.0.call(self.owner(&key), Self::INSERT, &(key, value))
    }

    pub fn get(&self, key: &K) -> Op<Option<V>> {
        self.0.call(self.owner(key), Self::GET, key)
    }

    /// Collective.
    pub fn release(self) -> Op<()> {
        self.0.release()
    }
}
