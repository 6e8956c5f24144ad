//! Finding the processes of a job that a signal would not end.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

/// Sends `signal` to each process of these process groups that catches it, blocks it or waits for
/// signals. Its default action would end the others.
pub(crate) fn signal_listeners(groups: &BTreeSet<u32>, signal: i32) {
    let Some(named) = Signal::from_named_raw(signal) else {
        return;
    };
    for process in entries(Path::new("/proc")) {
        let number = process.file_name().and_then(|it| it.to_str()?.parse().ok());
        if let Some(pid) = number.and_then(Pid::from_raw)
            && let Some(state) = SignalState::of(&process)
            && groups.contains(&state.group)
            && (state.handles(signal) || waits_for(signal, &process))
        {
            let _ = kill_process(pid, named);
        }
    }
}

struct SignalState {
    group: u32,
    blocked: u64,
    caught: u64,
}

impl SignalState {
    fn of(process: &Path) -> Option<Self> {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        // proc(5) numbers the fields from 1, and the second is a name that may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            group: field(5)?.try_into().ok()?,
            blocked: field(32)?,
            caught: field(34)?,
        })
    }

    fn handles(&self, signal: i32) -> bool {
        // Shells and the C library block every signal for a moment, to start a process or thread.
        let blocks_all = has(self.blocked, libc::SIGILL);
        has(self.caught, signal) || (has(self.blocked, signal) && !blocks_all)
    }
}

/// Whether it has a signalfd for `signal`, or a thread in `sigwait`, whose set cannot be seen.
fn waits_for(signal: i32, process: &Path) -> bool {
    let read = |file: PathBuf| fs::read_to_string(file).unwrap_or_default();
    let is_in_sigwait = |thread: PathBuf| read(thread.join("wchan")).contains("sigtimedwait");
    let takes_it = |descriptor| {
        let facts = read(descriptor);
        let mask = facts.lines().find_map(|it| it.strip_prefix("sigmask:"));
        mask.is_some_and(|it| u64::from_str_radix(it.trim(), 16).is_ok_and(|it| has(it, signal)))
    };
    entries(&process.join("task")).any(is_in_sigwait)
        || entries(&process.join("fdinfo")).any(takes_it)
}

fn has(mask: u64, signal: i32) -> bool {
    mask >> (signal - 1) & 1 == 1
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocking_every_signal_is_not_handling_one() {
        let handles = |blocked, caught| {
            let state = SignalState {
                group: 1,
                blocked,
                caught,
            };
            state.handles(libc::SIGUSR1)
        };
        let (one, all) = (1 << (libc::SIGUSR1 - 1), u64::MAX);
        assert!(handles(one, 0) && handles(0, one) && handles(all, one));
        assert!(!handles(0, 0) && !handles(all, 0) && !handles(one << 1, one << 1));
    }
}
