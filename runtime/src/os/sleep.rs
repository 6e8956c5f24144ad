//! The clock, sleeping on descriptors, and bells that end such a sleep.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, clock_gettime,
    timerfd_create, timerfd_settime,
};

use farside_common::mapping::Handle;

/// Nanoseconds on a clock that never goes back. Unlike an `Instant`, it fits an atomic word.
#[inline]
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A descriptor that turns readable at a time on the clock of [`now`].
pub(crate) struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, flags)?))
    }

    /// Replaces any earlier time, even one that has come.
    pub fn set(&self, time: u64) {
        let at = |time| Timespec {
            tv_sec: (time / 1_000_000_000) as _,
            tv_nsec: (time % 1_000_000_000) as _,
        };
        let setting = Itimerspec {
            it_interval: at(0u64),
            it_value: at(time),
        };
        // The descriptor and the time are valid, which leaves no way to fail.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting);
    }

    /// Says whether the time has come, once.
    pub fn has_rung(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from a ring until it is silenced.
pub(crate) struct Bell(OwnedFd);

impl Bell {
    /// A bell for threads of this process.
    pub fn private() -> io::Result<Self> {
        Ok(Self(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?))
    }

    /// A bell that other processes can open, which an eventfd cannot be. Everyone holds this pipe
    /// for both reading and writing, so ringing a dead rank raises no `SIGPIPE`.
    pub fn shared() -> io::Result<(Self, Handle)> {
        let (reader, _writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let bell = Self::attach(Handle::of(&reader)?)?;
        let handle = Handle::of(&bell)?;
        Ok((bell, handle))
    }

    pub fn attach(handle: Handle) -> io::Result<Self> {
        handle.open().map(Self)
    }

    pub fn ring(&self) {
        // It can only be full, and then it is ringing already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        // It can only be empty, and then it is silent already.
        let _ = rustix::io::read(&self.0, &mut [0; 512]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
