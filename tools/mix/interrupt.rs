//! Ctrl-C, and the signals that a batch system sends at its time limit.

use std::{
    fs, io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch() -> io::Result<()> {
    let signals = [SIGINT, SIGTERM]
        .into_iter()
        .chain((!is_under_nohup()).then_some(SIGHUP));
    for signal in signals {
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}
