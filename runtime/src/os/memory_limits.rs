//! How much memory this process's machine and its cgroups allow.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Memory and swap that all processes of a machine, or of a cgroup, have together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemoryLimit {
    pub bytes: u64,
    /// The inode of its directory, which is the same in every namespace. `None` for the machine.
    pub cgroup: Option<u64>,
}

/// Bytes of memory and swap in this machine.
pub(crate) fn machine_memory() -> u64 {
    let (memory, swap) = memory_and_swap();
    memory.saturating_add(swap)
}

fn memory_and_swap() -> (u64, u64) {
    let machine = rustix::system::sysinfo();
    let bytes = |units: u128| (units * u128::from(machine.mem_unit)) as u64;
    (
        bytes(machine.totalram.into()),
        bytes(machine.totalswap.into()),
    )
}

/// The machine's, and any lower ones of this process's cgroup and those above it.
pub(crate) fn memory_limits() -> Vec<MemoryLimit> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (bytes, swap) = (machine_memory(), memory_and_swap().1);
    let mut limits = cgroup_limits(
        &read("/proc/self/cgroup"),
        &read("/proc/self/mountinfo"),
        swap,
    );
    limits.retain(|limit| limit.bytes < bytes);
    limits.push(MemoryLimit {
        bytes,
        cgroup: None,
    });
    limits
}

/// `memberships` and `mounts` are as in `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn cgroup_limits(memberships: &str, mounts: &str, swap: u64) -> Vec<MemoryLimit> {
    let found = mounts.lines().filter_map(|it| locate(it, memberships));
    let limits_above = |(top, own): (PathBuf, PathBuf)| {
        let directories = own.ancestors().take_while(|it| it.starts_with(&top));
        Vec::from_iter(directories.filter_map(|it| limit_of(it, swap)))
    };
    found.flat_map(limits_above).collect()
}

/// If `mount` is of the memory controller: where it is, and this process's directory in it.
fn locate(mount: &str, memberships: &str) -> Option<(PathBuf, PathBuf)> {
    let has_memory = |list: &str| list.split(',').any(|it| it == "memory");
    let (place, source) = mount.split_once(" - ")?;
    let is_unified = match source.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if has_memory(options) => false,
        _ => return None,
    };
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_it = if is_unified {
            controllers.is_empty()
        } else {
            has_memory(controllers)
        };
        is_it.then_some(Path::new(path))
    })?;
    let mut fields = place.split(' ').skip(3);
    let (root, top) = (fields.next()?, Path::new(fields.next()?));
    Some((top.into(), top.join(own.strip_prefix(root).ok()?)))
}

fn limit_of(cgroup: &Path, machine_swap: u64) -> Option<MemoryLimit> {
    // No limit is "max" in version 2, and a huge number in version 1.
    let read = |file| {
        fs::read_to_string(cgroup.join(file))
            .ok()?
            .trim()
            .parse::<u64>()
            .ok()
    };
    let memory = read("memory.max").or_else(|| read("memory.limit_in_bytes"))?;
    let swap = read("memory.swap.max")
        .or_else(|| Some(read("memory.memsw.limit_in_bytes")?.saturating_sub(memory)));
    Some(MemoryLimit {
        bytes: memory.saturating_add(swap.unwrap_or(u64::MAX).min(machine_swap)),
        cgroup: Some(fs::metadata(cgroup).ok()?.ino()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)], membership: &str, root: &str, source: &str) -> Vec<u64> {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let top = top.path().display();
        let mounts = format!("1 0 0:1 / / rw - ext4 disk rw\n2 1 0:2 {root} {top} rw - {source}");
        let found = cgroup_limits(&format!("7:cpu:/other\n{membership}\n"), &mounts, 50);
        found.iter().map(|limit| limit.bytes).collect()
    }

    #[test]
    fn every_limited_cgroup_above_the_process_counts_with_its_swap() {
        let unified = [
            ("job/memory.max", "1000"),
            ("job/step/memory.max", "max"),
            ("job/step/task/memory.max", "300"),
            ("job/step/task/memory.swap.max", "0"),
            ("other/memory.max", "1"),
        ];
        let found = limits(&unified, "0::/job/step/task", "/", "cgroup2 none rw");
        assert_eq!(found, [300, 1050]);

        // As in a container, only its own part of the hierarchy is mounted.
        let first_version = [
            ("memory.limit_in_bytes", "700"),
            ("memory.memsw.limit_in_bytes", "720"),
        ];
        let found = |source| limits(&first_version, "4:memory:/pod/a", "/pod/a", source);
        assert_eq!(found("cgroup none rw,memory"), [720]);
        assert_eq!(found("cgroup none rw,cpu"), [0u64; 0]);
    }
}
