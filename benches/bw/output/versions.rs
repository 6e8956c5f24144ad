//! Tells whether another process has replaced this run's result files.

use std::{fs::File, os::unix::fs::MetadataExt, path::Path, time::SystemTime};

use crate::flags::Flags;

/// The inode and the time of each result file, where there is one.
#[derive(PartialEq)]
pub struct FileVersions(Vec<Option<(u64, SystemTime)>>);

impl FileVersions {
    pub fn now(flags: &Flags) -> Self {
        let own = flags.bad_hosts.iter().chain(&flags.out).map(AsRef::as_ref);
        Self(
            flags
                .common
                .outputs
                .paths()
                .chain(own)
                .map(version)
                .collect(),
        )
    }
}

fn version(path: &Path) -> Option<(u64, SystemTime)> {
    // Opening a pipe would block. Opening a file makes NFS ask its server.
    let file = (path.is_file() || path.is_dir()).then(|| File::open(path))?;
    let found = file.and_then(|it| it.metadata()).ok()?;
    Some((found.ino(), found.modified().ok()?))
}
