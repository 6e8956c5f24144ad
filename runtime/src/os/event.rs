//! The clock, and sleeping until a descriptor is readable.
//!
//! In tests, a thread that has started a [simulated clock](super::simulated) gets that one, and
//! descriptors that follow it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use farside_common::mapping::Handle;
use rustix::event::{EventfdFlags, eventfd};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

#[cfg(test)]
use super::simulated;
#[cfg(all(test, farside_loom))]
pub(crate) use super::simulated::until_readable;

/// Nanoseconds on a clock that never goes back. Unlike an `Instant`, it fits an atomic word.
#[inline]
pub(crate) fn now() -> u64 {
    #[cfg(test)]
    if let Some(time) = simulated::read_clock() {
        return time;
    }
    read(ClockId::Monotonic)
}

/// The nanoseconds for which the calling thread has run. It takes a system call.
pub(crate) fn cpu_time() -> u64 {
    #[cfg(test)]
    if let Some(time) = simulated::read_clock() {
        return time;
    }
    read(ClockId::ThreadCPUTime)
}

#[inline]
fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A duration on the clock of [`now`].
pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Something to sleep on.
pub(crate) enum Descriptor {
    Kernel(OwnedFd),
    #[cfg(test)]
    Simulated(simulated::Readable),
}

impl Descriptor {
    fn open(open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> io::Result<Self> {
        #[cfg(test)]
        if let Some(readable) = simulated::Readable::new() {
            return Ok(Self::Simulated(readable));
        }
        Ok(Self::Kernel(open()?))
    }

    pub fn duplicate(file: impl AsFd) -> io::Result<Self> {
        file.as_fd().try_clone_to_owned().map(Self::Kernel)
    }

    /// Empties it, and says whether it was readable.
    fn drain(&self) -> bool {
        match self {
            Self::Kernel(file) => rustix::io::read(file, &mut [0; 512]).is_ok(),
            #[cfg(test)]
            Self::Simulated(readable) => readable.take(),
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Kernel(file) => file.as_fd(),
            #[cfg(test)]
            Self::Simulated(_) => panic!("the kernel cannot watch a simulated descriptor"),
        }
    }
}

/// Sleeps until a descriptor is readable, and says whether one is. It may end early.
#[cfg(not(all(test, farside_loom)))]
pub(crate) fn until_readable<'a>(
    descriptors: impl Iterator<Item = &'a Descriptor>,
    timeout: Duration,
) -> bool {
    farside_common::poll::until_readable(descriptors.map(AsFd::as_fd), timeout)
}

/// A descriptor that turns readable at a time on the clock of [`now`].
pub(crate) struct Timer(Descriptor);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Descriptor::open(|| timerfd_create(TimerfdClockId::Monotonic, flags)).map(Self)
    }

    /// Replaces any earlier time, even one that has come.
    pub fn set(&self, time: u64) {
        #[cfg(test)]
        if let Descriptor::Simulated(readable) = &self.0 {
            return readable.set(time);
        }
        let at = |time: u64| Timespec {
            tv_sec: (time / 1_000_000_000) as _,
            tv_nsec: (time % 1_000_000_000) as _,
        };
        let setting = Itimerspec {
            it_interval: at(0),
            it_value: at(time),
        };
        // The descriptor and the time are valid, which leaves no way to fail.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting);
    }

    /// Says whether the time has come, once.
    pub fn has_expired(&self) -> bool {
        self.0.drain()
    }

    pub fn descriptor(&self) -> &Descriptor {
        &self.0
    }
}

/// A descriptor that is readable from a ring until it is cleared.
pub(crate) struct Doorbell(Descriptor);

impl Doorbell {
    /// For threads of this process.
    pub fn private() -> io::Result<Self> {
        Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)).map(Self)
    }

    /// One that other processes can open, which an eventfd cannot be. Everyone holds this pipe for
    /// both reading and writing, so ringing a dead rank raises no `SIGPIPE`.
    pub fn shared() -> io::Result<(Self, Handle)> {
        let (reader, _writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let doorbell = Self::attach(Handle::of(&reader)?)?;
        let handle = Handle::of(&doorbell.0)?;
        Ok((doorbell, handle))
    }

    pub fn attach(handle: Handle) -> io::Result<Self> {
        handle.open().map(Descriptor::Kernel).map(Self)
    }

    pub fn ring(&self) {
        match &self.0 {
            // It can only be full, and then it is readable already.
            Descriptor::Kernel(file) => _ = rustix::io::write(file, &1u64.to_ne_bytes()),
            #[cfg(test)]
            Descriptor::Simulated(readable) => readable.set(0),
        }
    }

    pub fn clear(&self) {
        self.0.drain();
    }

    pub fn descriptor(&self) -> &Descriptor {
        &self.0
    }
}
