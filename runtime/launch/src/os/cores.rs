//! Binding to cores.

use std::{fs, io};

use rustix::thread::{CpuSet, sched_setaffinity};

pub(crate) fn pin_thread(cores: &[usize]) -> io::Result<()> {
    Ok(sched_setaffinity(None, &set_of(cores)?)?)
}

pub(super) fn set_of(cores: &[usize]) -> io::Result<CpuSet> {
    let mut set = CpuSet::new();
    for &core in cores {
        if core >= CpuSet::MAX_CPU {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        set.set(core);
    }
    Ok(set)
}

/// Sorts cores so that those of one socket, and the threads of one physical core, are adjacent.
pub(crate) fn sort_by_topology(cores: &mut [usize]) {
    let read = |core: usize, name: &str| -> Option<usize> {
        let path = format!("/sys/devices/system/cpu/cpu{core}/topology/{name}");
        let text = fs::read_to_string(path).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    cores.sort_by_cached_key(|&core| {
        let first_sibling = read(core, "thread_siblings_list");
        (read(core, "physical_package_id"), first_sibling, core)
    });
}
