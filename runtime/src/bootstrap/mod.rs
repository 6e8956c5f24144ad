//! How a rank learns its place in the job, and swaps a few values with the others at start.

mod deaths;
pub(crate) mod line;
pub(crate) mod origin;
pub(crate) mod pmi;
mod pmix;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::env;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(crate) use deaths::{Complaint, Deaths};
use origin::Origin;

use crate::os::inherit;
use crate::{Error, Result};

/// Names the socket on which our launcher reports deaths.
pub(crate) const DEATHS_VARIABLE: &str = "FARSIDE_DEATHS_FD";
/// The host's name as it was given to our launcher.
pub(crate) const HOST_VARIABLE: &str = "FARSIDE_HOST";
pub(crate) const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(300);
/// Our own launcher knows which rank is late, so a rank lets it give up first.
const LAUNCHERS_HEAD_START: Duration = Duration::from_secs(10);

/// A launcher serves each process once.
static JOINED: AtomicBool = AtomicBool::new(false);

/// A launcher's key-value store.
pub(crate) trait Store: Send {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>>;
    fn finalize(&mut self) -> Result<()>;
}

/// This rank's connection to whatever started it.
pub(crate) struct Bootstrap {
    rank: usize,
    size: usize,
    host_name: Option<String>,
    /// `None` once finalised.
    store: Option<Box<dyn Store>>,
    deaths: Option<Deaths>,
}

/// Whether a launcher started this process, even one that offers no usable bootstrap.
pub(crate) fn is_rank() -> bool {
    JOINED.load(Ordering::Relaxed) || Origin::detect() != Origin::Alone
}

/// How long ranks wait for each other, and a launcher for a host, while a job starts.
pub(crate) fn start_timeout() -> Result<Option<Duration>> {
    let text = env::var("FARSIDE_START_TIMEOUT").unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(None);
    }
    match humantime::parse_duration(text.trim()) {
        Ok(timeout) if !timeout.is_zero() => Ok(Some(timeout)),
        _ => Err(Error::Setting(format!(
            "FARSIDE_START_TIMEOUT is {text:?}, not a duration such as 90s"
        ))),
    }
}

impl Bootstrap {
    pub(crate) fn connect() -> Result<Self> {
        if JOINED.load(Ordering::Relaxed) {
            return Err(joined_twice());
        }
        match Origin::detect() {
            Origin::Alone => {
                crate::launch::become_launcher_if_asked()?;
                Ok(Self::new(0, 1, LoneStore::default()))
            }
            Origin::Stranded(why) => Err(Error::Launch(why)),
            Origin::Pmi { fd, rank, size } => {
                Self::join(|timeout| Self::pmi(fd, rank, size, timeout))
            }
            Origin::Pmix => Self::join(|timeout| {
                let (client, rank, size) = pmix::Client::open(timeout)?;
                Ok(Self::new(rank, size, client))
            }),
        }
    }

    fn new(rank: usize, size: usize, store: impl Store + 'static) -> Self {
        Self {
            rank,
            size,
            host_name: None,
            store: Some(Box::new(store)),
            deaths: None,
        }
    }

    fn join(open: impl FnOnce(Duration) -> Result<Self>) -> Result<Self> {
        let timeout = start_timeout()?.unwrap_or(DEFAULT_START_TIMEOUT);
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(joined_twice());
        }
        inherit::mark_as_rank().map_err(Error::system("mark this process as a rank"))?;
        let mut bootstrap = open(timeout)?;
        bootstrap.host_name = env::var(HOST_VARIABLE).ok().or_else(|| {
            // Under mpirun in an allocation, the variable may be a copy from the first host.
            let from_srun = env::var("SLURM_PROCID").ok()? == bootstrap.rank.to_string();
            env::var("SLURMD_NODENAME").ok().filter(|_| from_srun)
        });
        Ok(bootstrap)
    }

    fn pmi(fd: RawFd, rank: usize, size: usize, timeout: Duration) -> Result<Self> {
        let socket = inherit::take_socket(fd).ok_or_else(joined_twice)?;
        let deaths = env::var(DEATHS_VARIABLE)
            .ok()
            .and_then(|fd| inherit::take_socket(fd.parse().ok()?))
            .map(|socket| Deaths::new(socket, size))
            .transpose()
            .map_err(Error::system("set up the launcher's socket"))?;
        let margin = deaths.as_ref().map(|_| LAUNCHERS_HEAD_START);
        let timeout = timeout.saturating_add(margin.unwrap_or_default());
        socket
            .set_nonblocking(false)
            .and_then(|()| socket.set_read_timeout(Some(timeout)))
            .map_err(Error::system("set up the launcher's socket"))?;
        Ok(Self {
            deaths,
            ..Self::new(rank, size, pmi::Client::open(socket, rank)?)
        })
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The name under which the launcher knows this host.
    pub(crate) fn host_name(&self) -> Option<String> {
        self.host_name.clone()
    }

    /// Stores a value of any size under this rank. Each key is put once, and is a short word.
    pub(crate) fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.store()?.put(key, value)
    }

    /// Waits for every rank, after which their earlier puts can be read.
    pub(crate) fn fence(&mut self) -> Result<()> {
        self.store()?.fence()
    }

    pub(crate) fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        let size = self.size;
        if rank >= size {
            return Err(Error::NoSuchRank { rank, size });
        }
        self.store()?.get(rank, key)
    }

    /// Tells the launcher that this rank's exit is no longer a death. Waits for no other rank.
    pub(crate) fn finalize(&mut self) -> Result<()> {
        self.store
            .take()
            .map_or(Ok(()), |mut store| store.finalize())
    }

    /// Only our own launcher reports deaths.
    pub(crate) fn take_deaths(&mut self) -> Option<Deaths> {
        self.deaths.take()
    }

    fn store(&mut self) -> Result<&mut Box<dyn Store>> {
        self.store.as_mut().ok_or(Error::Finished)
    }
}

fn joined_twice() -> Error {
    Error::Launch(
        "this process has already joined its launcher's job; start one Job and clone it".into(),
    )
}

#[derive(Default)]
struct LoneStore(HashMap<String, Vec<u8>>);

impl Store for LoneStore {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.0.insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn get(&mut self, _rank: usize, key: &str) -> Result<Vec<u8>> {
        let value = self.0.get(key).cloned();
        value.ok_or_else(|| Error::Launch(format!("no value was put under `{key}`")))
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }
}
