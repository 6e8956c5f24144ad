//! How a rank learns its place in the job, and swaps a few values with the others at start.

mod detect;
mod notices;
mod pmi;
mod pmix;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::env;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside_common::variables::{
    DEFAULT_START_TIMEOUT, HOST_VARIABLE, NOTICES_VARIABLE, start_timeout,
};
use farside_common::{error, host};

use detect::LauncherKind;
pub(crate) use notices::{FailureNotices, Notice, Reports};

use crate::os::inherit;
use crate::{Error, Result};

/// Our own launcher knows which rank is late, so a rank times out after it does.
const LAUNCHER_TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

/// A launcher serves each process once.
static JOINED: AtomicBool = AtomicBool::new(false);

/// A launcher's key-value store.
pub(crate) trait Store: Send {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>>;
    fn finalize(&mut self) -> Result<()>;

    fn barrier(&mut self) -> Result<()> {
        self.fence()
    }

    fn abort(&mut self, _status: i32) -> Result<()> {
        Ok(())
    }

    fn retire(&mut self, _key: &str) -> Result<()> {
        Ok(())
    }
}

/// This rank's connection to whatever started it.
pub(crate) struct Bootstrap {
    rank: usize,
    size: usize,
    host: String,
    /// `None` once finalised.
    store: Option<Box<dyn Store>>,
    notices: Option<FailureNotices>,
}

/// Whether a launcher started this process, even one that offers no usable bootstrap.
pub(crate) fn is_rank() -> bool {
    JOINED.load(Ordering::Relaxed) || LauncherKind::detect() != LauncherKind::Alone
}

impl Bootstrap {
    pub(crate) fn connect() -> Result<Self> {
        if JOINED.load(Ordering::Relaxed) {
            return Err(joined_twice());
        }
        match LauncherKind::detect() {
            LauncherKind::Alone => {
                farside_launch::become_launcher_if_asked()?;
                Ok(Self::new(0, 1, LoneStore::default()))
            }
            LauncherKind::Stranded(why) => Err(Error::Launch(why)),
            LauncherKind::Pmi { fd, rank, size } => {
                Self::join(|timeout| Self::pmi(fd, rank, size, timeout))
            }
            LauncherKind::Pmix => Self::join(|timeout| {
                let (client, rank, size) = pmix::PmixClient::open(timeout)?;
                Ok(Self::new(rank, size, client))
            }),
        }
    }

    fn new(rank: usize, size: usize, store: impl Store + 'static) -> Self {
        Self {
            rank,
            size,
            host: host::name(),
            store: Some(Box::new(store)),
            notices: None,
        }
    }

    fn join(open: impl FnOnce(Duration) -> Result<Self>) -> Result<Self> {
        let timeout = start_timeout()?.unwrap_or(DEFAULT_START_TIMEOUT);
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(joined_twice());
        }
        inherit::mark_as_rank().map_err(error::system("mark this process as a rank"))?;
        let mut bootstrap = open(timeout)?;
        let given_name = env::var(HOST_VARIABLE).ok().or_else(|| {
            // Under mpirun in an allocation, the variable may be a copy from the first host.
            let from_srun = env::var("SLURM_PROCID").ok()? == bootstrap.rank.to_string();
            env::var("SLURMD_NODENAME").ok().filter(|_| from_srun)
        });
        bootstrap.host = given_name.unwrap_or(bootstrap.host);
        Ok(bootstrap)
    }

    fn pmi(fd: RawFd, rank: usize, size: usize, timeout: Duration) -> Result<Self> {
        let socket = inherit::take_socket(fd).ok_or_else(joined_twice)?;
        let notices = env::var(NOTICES_VARIABLE)
            .ok()
            .and_then(|fd| inherit::take_socket(fd.parse().ok()?))
            .map(|socket| FailureNotices::new(socket, size))
            .transpose()
            .map_err(error::system("set up the launcher's socket"))?;
        let margin = notices.as_ref().map(|_| LAUNCHER_TIMEOUT_MARGIN);
        let timeout = timeout.saturating_add(margin.unwrap_or_default());
        socket
            .set_nonblocking(false)
            .and_then(|()| socket.set_read_timeout(Some(timeout)))
            .map_err(error::system("set up the launcher's socket"))?;
        Ok(Self {
            notices,
            ..Self::new(rank, size, pmi::PmiClient::open(socket, rank)?)
        })
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The name under which the launcher knows this host, or else its own.
    pub(crate) fn host(&self) -> &str {
        &self.host
    }

    /// Stores a value of any size under this rank. Each key is put once, and is a short word.
    pub(crate) fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.store()?.put(key, value)
    }

    /// Waits for every rank, after which their earlier puts can be read.
    pub(crate) fn fence(&mut self) -> Result<()> {
        self.store()?.fence()
    }

    /// Waits for every rank, and need not make any put readable. That is far cheaper on PMIx.
    pub(crate) fn barrier(&mut self) -> Result<()> {
        self.store()?.barrier()
    }

    /// Says that no rank will read this rank's `key` again, so later fences need not carry it.
    pub(crate) fn retire(&mut self, key: &str) -> Result<()> {
        self.store()?.retire(key)
    }

    pub(crate) fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        if rank >= self.size {
            return Err(error::no_such_rank(rank, self.size));
        }
        self.store()?.get(rank, key)
    }

    /// Asks the launcher to end every rank, and to exit with `status`.
    pub(crate) fn abort(&mut self, status: i32) -> Result<()> {
        self.store()?.abort(status)
    }

    /// Tells the launcher that this rank's exit is no longer a death. Waits for no other rank.
    pub(crate) fn finalize(&mut self) -> Result<()> {
        self.store.take().map_or(Ok(()), |mut it| it.finalize())
    }

    /// Only our own launcher sends failure notices.
    pub(crate) fn take_failure_notices(&mut self) -> Option<FailureNotices> {
        self.notices.take()
    }

    fn store(&mut self) -> Result<&mut Box<dyn Store>> {
        self.store.as_mut().ok_or(Error::Finished)
    }
}

fn joined_twice() -> Error {
    let why = "this process has already joined its launcher's job; start one Job and clone it";
    Error::Launch(why.into())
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
