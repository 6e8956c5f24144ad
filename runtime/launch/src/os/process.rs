//! Starting, watching and ending the processes of a job.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Resource, Signal, WaitId, WaitIdOptions};
use rustix::thread::sched_setaffinity;

use super::cores;
use super::signals::WATCHED;

/// Starts a rank in a process group of its own, bound to `cores` unless there are none, with
/// `sockets` left open. It is killed if the calling thread ends first.
pub(crate) fn spawn_rank(
    mut command: Command,
    cores: &[usize],
    sockets: [RawFd; 2],
) -> io::Result<Child> {
    let binding = (!cores.is_empty()).then_some(cores::set_of(cores)?);
    let parent = process::getpid();
    let prepare = move || {
        die_with(parent)?;
        for signal in WATCHED {
            // SAFETY: the default action runs none of our code.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        for socket in sockets {
            // SAFETY: this only clears a flag, in the child's copy of the descriptor table.
            unsafe { libc::fcntl(socket, libc::F_SETFD, 0) };
        }
        binding.map_or(Ok(()), |set| Ok(sched_setaffinity(None, &set)?))
    };
    // SAFETY: the closure makes system calls only: it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    command.process_group(0).spawn()
}

/// Starts ssh or the like. It stays in our process group so that it can ask for a password, but
/// ignores Ctrl-C and the launcher's other signals, whose orders it has to carry. It is killed if the
/// calling thread ends.
pub(crate) fn spawn_remote_shell(mut command: Command) -> io::Result<Child> {
    let parent = process::getpid();
    let prepare = move || {
        ignore(&WATCHED);
        die_with(parent)
    };
    // SAFETY: the closure makes system calls only: it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    command.spawn()
}

fn ignore(signals: &[i32]) {
    for &signal in signals {
        // SAFETY: ignoring a signal runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

fn die_with(parent: Pid) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(parent) {
        return Err(Errno::SRCH.into());
    }
    Ok(())
}

/// Signals a rank and whatever it has started. Until the rank is reaped, its id cannot be reused.
pub(crate) fn signal_group(leader: &Child, signal: i32) {
    if let Some(signal) = Signal::from_named_raw(signal) {
        let _ = process::kill_process_group(Pid::from_child(leader), signal);
    }
}

/// Blocks until a child has exited, without reaping it, and says whenever it stops or goes on.
pub(crate) fn watch(pid: u32, mut on_pause: impl FnMut(bool)) {
    let Some(pid) = Pid::from_raw(pid as i32) else {
        return;
    };
    let pauses = WaitIdOptions::STOPPED | WaitIdOptions::CONTINUED;
    let peek = pauses | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    while let Ok(Some(status)) = retry_on_intr(|| process::waitid(WaitId::Pid(pid), peek)) {
        if !status.stopped() && !status.continued() {
            return;
        }
        if let Ok(Some(status)) = process::waitid(WaitId::Pid(pid), pauses | WaitIdOptions::NOHANG)
        {
            on_pause(status.stopped());
        }
    }
}

/// A shell that outlives a killed launcher just long enough to kill the ranks' process groups.
/// The kernel would end the ranks themselves, but not the programs under a wrapper script.
pub(crate) struct Reaper(Child);

const REAPER_SCRIPT: &str = r#"live=' '
while read -r change group; do
  if [ "$change" = + ]; then live="$live$group "; else live="${live%% $group *} ${live#* $group }"; fi
done
for group in $live; do kill -s KILL -- "-$group"; done"#;

impl Reaper {
    pub(crate) fn start() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", REAPER_SCRIPT, "farside-reaper"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let prepare = || {
            ignore(&WATCHED);
            Ok(())
        };
        // SAFETY: the closure makes system calls only: it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        command.spawn().map(Self)
    }

    pub(crate) fn add(&mut self, leader: &Child) {
        self.tell('+', leader);
    }

    /// Call before reaping the leader, after which its id may be reused.
    pub(crate) fn remove(&mut self, leader: &Child) {
        self.tell('-', leader);
    }

    fn tell(&mut self, change: char, leader: &Child) {
        if let Some(input) = &mut self.0.stdin {
            let _ = input.write_all(format!("{change} {}\n", leader.id()).as_bytes());
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // `wait` closes its input first.
        let _ = self.0.wait();
    }
}

/// The launcher holds several descriptors for each rank, and a rank a socket for each peer.
pub(crate) fn raise_descriptor_limit() {
    let mut limit = process::getrlimit(Resource::Nofile);
    // Some systems allow a billion, which makes programs that close every descriptor crawl.
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 20);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        let _ = process::setrlimit(Resource::Nofile, limit);
    }
}
