//! What this process can find out about the host that it runs on.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use rustix::thread::{CapabilitySet, CpuSet, capabilities, sched_getaffinity};

/// The name that the host has for itself.
pub fn name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// The same for all processes under one running kernel, whatever their containers.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| name())
}

/// Identifies this thread's namespace of a `kind` such as "net". 0 on a kernel that has none.
pub fn namespace(kind: &str) -> u64 {
    fs::metadata(format!("/proc/thread-self/ns/{kind}")).map_or(0, |link| link.ino())
}

/// The effective user id.
pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The cores that this thread may run on. Empty if the kernel will not say.
pub fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cores = 0..CpuSet::MAX_CPU;
    cores.filter(|&core| allowed.is_set(core)).collect()
}

/// 64 bits from the kernel, which nobody can guess.
pub fn random_key() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

/// How many bytes this process may pin, as `ulimit -l` says. None if there is no limit, or if the
/// process is exempt, as root is.
pub fn locked_memory_limit() -> Option<u64> {
    let is_exempt =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock);
    limit.current.filter(|_| !is_exempt)
}
