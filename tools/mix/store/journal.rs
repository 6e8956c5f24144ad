//! Which folder holds each case of a command that has not finished, so that it can resume.

use std::{
    collections::HashMap,
    fs::{self, File, OpenOptions},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};

pub struct Journal {
    data: PathBuf,
    path: PathBuf,
    file: File,
    /// From the data folder.
    folders: HashMap<String, PathBuf>,
}

/// It names the journals that releases left, so neither it nor what it hashes may change.
pub fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Journal {
    /// `identity` is the same for commands that would measure the same things.
    pub fn open(data: &Path, identity: &str, restart: bool) -> io::Result<Self> {
        let mut number = 0;
        let (path, file) = loop {
            let path = data.join(format!(".unfinished-{identity}-{number}"));
            let file = OpenOptions::new()
                .read(true)
                .append(true)
                .create(true)
                .open(&path)?;
            // A locked journal belongs to the same command in another batch job.
            match flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => number += 1,
                _ => break (path, file),
            }
        };
        if restart {
            file.set_len(0)?;
        }
        let text = io::read_to_string(&file)?;
        let entries = text.lines().filter_map(|line| line.split_once('\t'));
        let folders = entries
            .map(|(key, folder)| (key.into(), folder.into()))
            .collect();
        Ok(Self {
            data: data.into(),
            path,
            file,
            folders,
        })
    }

    pub fn folder(&self, key: &str) -> Option<PathBuf> {
        Some(self.data.join(self.folders.get(key)?))
    }

    /// The folders of every case whose key starts with `prefix`.
    pub fn folders(&self, prefix: &str) -> impl Iterator<Item = PathBuf> {
        let entries = self
            .folders
            .iter()
            .filter(move |(key, _)| key.starts_with(prefix));
        entries.map(|(_, folder)| self.data.join(folder))
    }

    pub fn note(&mut self, key: &str, folder: &Path) -> io::Result<()> {
        let folder = folder.strip_prefix(&self.data).unwrap_or(folder);
        self.folders.insert(key.into(), folder.into());
        self.file
            .write_all(format!("{key}\t{}\n", folder.display()).as_bytes())?;
        self.file.sync_all()
    }

    /// Nothing is left to resume: the same command will measure afresh.
    pub fn close(self) -> io::Result<()> {
        fs::remove_file(self.path)
    }
}
