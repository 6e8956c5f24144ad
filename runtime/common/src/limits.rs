//! This process's resource limits, named as the cause of what they make fail.

use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// A step that fails has given back what it took, so a limit this near is a likely cause.
const FEW_DESCRIPTORS: u64 = 64;
const LITTLE_ADDRESS_SPACE: u64 = 128 << 20;

/// Whether `message` gives one of these limits as its cause.
pub fn is_named_in(message: &str) -> bool {
    message.contains("(ulimit -")
}

/// As in `1.5 GiB`.
pub fn name_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", number.trim_end_matches(".0"))
}

/// Refuses a size that the kernel would answer with SIGXFSZ, which ends the process.
pub(crate) fn check_file_size(len: usize) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if len as u64 > limit => Err(io::Error::other(format!(
            "{} is over the file size limit of {} (ulimit -f), which FARSIDE_SHM=0 avoids",
            name_bytes(len as u64),
            name_bytes(limit)
        ))),
        _ => Ok(()),
    }
}

/// For the error of a call that opens a descriptor.
pub(crate) fn explain_opening(cause: Errno) -> io::Error {
    match getrlimit(Resource::Nofile).current {
        Some(limit) if cause == Errno::MFILE => io::Error::other(format!(
            "the limit of {limit} descriptors (ulimit -n) is reached"
        )),
        _ => cause.into(),
    }
}

/// For the error of mapping `len` bytes.
pub(crate) fn explain_mapping(cause: Errno, len: usize) -> io::Error {
    let limits = [
        (Resource::As, "VmSize:", "address space", 'v'),
        (Resource::Data, "VmData:", "data", 'd'),
    ];
    let explain = |(resource, field, name, flag)| {
        let limit = getrlimit(resource).current?;
        (used(field)?.saturating_add(len as u64) > limit).then(|| {
            let (len, limit) = (name_bytes(len as u64), name_bytes(limit));
            format!("{len} more is over the {name} limit of {limit} (ulimit -{flag})")
        })
    };
    let text = (cause == Errno::NOMEM).then(|| limits.into_iter().find_map(explain));
    text.flatten().map_or(cause.into(), io::Error::other)
}

/// The bytes in a `field` of this process's status.
fn used(field: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn descriptors_left(limit: u64) -> Option<u64> {
    match fs::read_dir("/proc/self/fd") {
        // The listing itself takes one.
        Ok(open) => Some((limit + 1).saturating_sub(open.count() as u64)),
        Err(cause) => (Errno::from_io_error(&cause) == Some(Errno::MFILE)).then_some(0),
    }
}

fn name_descriptors(left: u64, limit: u64) -> String {
    format!("has {left} of its {limit} descriptors left (ulimit -n)")
}

/// A phrase that begins with "has", if no descriptor can be opened. It is cheap when one can.
pub fn out_of_descriptors() -> Option<String> {
    let limit = getrlimit(Resource::Nofile).current?;
    // The kernel gives out the lowest number that is free.
    fs::symlink_metadata(format!("/proc/self/fd/{}", limit.checked_sub(1)?)).ok()?;
    (descriptors_left(limit)? == 0).then(|| name_descriptors(0, limit))
}

/// A phrase that begins with "has", for a limit that is near and that `cause` does not name.
/// libfabric seldom says that it has met one.
pub fn near(cause: &str) -> Option<String> {
    let descriptors = || {
        let limit = getrlimit(Resource::Nofile).current?;
        let left = descriptors_left(limit)?;
        (left < FEW_DESCRIPTORS).then(|| name_descriptors(left, limit))
    };
    let address_space = || {
        let limit = getrlimit(Resource::As).current?;
        let left = limit.saturating_sub(used("VmSize:")?);
        (left < LITTLE_ADDRESS_SPACE).then(|| {
            let (left, limit) = (name_bytes(left), name_bytes(limit));
            format!("has {left} of its {limit} of address space left (ulimit -v)")
        })
    };
    (!is_named_in(cause)).then(|| descriptors().or_else(address_space))?
}
