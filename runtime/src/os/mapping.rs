//! Zeroed pages, private or shared with ranks on this host. None has a name in the file system.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use farside_fabric::Memory;
use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// How another process of this user opens one of our descriptors.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Handle {
    process: u32,
    descriptor: u32,
    inode: u64,
}

impl Handle {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let descriptor = file.as_fd().as_raw_fd() as u32;
        Ok(Self {
            process: std::process::id(),
            descriptor,
            inode: fs::fstat(file)?.st_ino,
        })
    }

    pub fn open(self) -> io::Result<OwnedFd> {
        // The owner may be dead and its number reused: look at the file before opening it.
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let found = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        if fs::fstat(&found)?.st_ino != self.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(fs::open(
            format!("/proc/self/fd/{}", found.as_raw_fd()),
            flags,
            Mode::empty(),
        )?)
    }
}

pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    /// Kept open for peers that map it later.
    _file: Option<OwnedFd>,
}

// SAFETY: pages belong to no thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared mapping only gives out the address.
unsafe impl Sync for Mapping {}

// SAFETY: the pages stay mapped and writable until drop; a shared file is sealed against shrinking.
unsafe impl Memory for Mapping {
    #[inline]
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    #[inline]
    fn size(&self) -> usize {
        self.len
    }
}

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        Self::map(len, None)
    }

    pub fn shared(len: usize) -> io::Result<(Self, Handle)> {
        let file = fs::memfd_create("farside", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let (mut mapping, handle) = (Self::map(len, Some(&file))?, Handle::of(&file)?);
        mapping._file = Some(file);
        Ok((mapping, handle))
    }

    /// Maps a peer's shared pages, which must be `len` long.
    pub fn attach(handle: Handle, len: usize) -> io::Result<Self> {
        let file = handle.open()?;
        if fs::fstat(&file)?.st_size as u64 != len as u64 {
            return Err(io::Error::other("it does not have the agreed size"));
        }
        Self::map(len, Some(&file))
    }

    fn map(len: usize, file: Option<&OwnedFd>) -> io::Result<Self> {
        let (anywhere, mapped) = (std::ptr::null_mut(), len.max(1));
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a fresh address, and the advice concerns only that range.
        let base = unsafe {
            let base = match file {
                Some(file) => mm::mmap(anywhere, mapped, access, MapFlags::SHARED, file, 0)?,
                None => mm::mmap_anonymous(anywhere, mapped, access, MapFlags::PRIVATE)?,
            };
            if file.is_none() {
                // Only a hint: fewer faults and TLB misses where the kernel allows it.
                let _ = mm::madvise(base, mapped, Advice::LinuxHugepage);
            }
            base
        };
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self {
            base,
            len,
            _file: None,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` made, and every view of it borrows `self`.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len.max(1)) };
    }
}

/// Bytes of memory and swap in this machine.
pub(crate) fn machine_memory() -> u128 {
    let machine = rustix::system::sysinfo();
    (machine.totalram as u128 + machine.totalswap as u128) * u128::from(machine.mem_unit)
}
