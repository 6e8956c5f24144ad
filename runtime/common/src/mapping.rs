//! Zeroed pages, private or shared with ranks on this host. None has a name in the file system.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use crate::Memory;
use crate::limits::{check_file_size, explain_mapping, explain_opening};

/// How another process of this user opens one of our descriptors.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Handle {
    process: u32,
    descriptor: u32,
    inode: u64,
}

impl Handle {
    /// Names `file`, for as long as this process keeps that descriptor open.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self {
            process: std::process::id(),
            descriptor: file.as_fd().as_raw_fd() as u32,
            inode: fs::fstat(file)?.st_ino,
        })
    }

    /// Opens the file for reading and writing.
    pub fn open(self) -> io::Result<OwnedFd> {
        // The owner may be dead and its number reused: look at the file before opening it.
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let found = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let found = found.map_err(explain_opening)?;
        if fs::fstat(&found)?.st_ino != self.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let path = format!("/proc/self/fd/{}", found.as_raw_fd());
        fs::open(path, flags, Mode::empty()).map_err(explain_opening)
    }
}

/// Memory that processes can share, and that cannot shrink. It takes no address space itself.
pub struct SharedFile {
    file: OwnedFd,
    len: usize,
}

impl SharedFile {
    /// Other processes can [`open`](Self::open) it with the handle, for as long as it lives.
    pub fn create(len: usize) -> io::Result<(Self, Handle)> {
        check_file_size(len)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("farside", flags).map_err(explain_opening)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let handle = Handle::of(&file)?;
        Ok((Self { file, len }, handle))
    }

    /// A peer's file, which must be `len` long.
    pub fn open(handle: Handle, len: usize) -> io::Result<Self> {
        let file = handle.open()?;
        // The seal first, since only then can the size not fall. Pages past the end raise SIGBUS.
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("it is not sealed against shrinking"));
        }
        if fs::fstat(&file)?.st_size as u64 != len as u64 {
            return Err(io::Error::other("it does not have the agreed size"));
        }
        Ok(Self { file, len })
    }

    /// Maps `len` bytes from `offset`, which need not be on a page. They outlive this value.
    pub fn map(&self, offset: usize, len: usize) -> io::Result<Mapping> {
        if offset > self.len || len > self.len - offset {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Mapping::map(len, Some((&self.file, offset)))
    }
}

/// Owns mapped pages, which take up memory only once they are touched, or else [borrows](Self::borrowed) memory.
pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
    /// The bytes of the first page that lie before `base`. `None` if the memory is borrowed.
    lead: Option<usize>,
    /// Kept open for peers that map it later.
    _file: Option<SharedFile>,
}

// SAFETY: pages belong to no thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared mapping only gives out the address.
unsafe impl Sync for Mapping {}

// SAFETY: the pages stay mapped and writable until drop; a shared file is sealed against shrinking.
// Whoever borrows memory vouches for it.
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
    /// Pages for this process alone: huge ones where the kernel allows, for fewer TLB misses.
    pub fn private(len: usize) -> io::Result<Self> {
        let mapping = Self::sparse(len)?;
        // SAFETY: the advice concerns only this mapping, and changes none of its bytes.
        let _ = unsafe { mm::madvise(mapping.base.as_ptr().cast(), len, Advice::LinuxHugepage) };
        Ok(mapping)
    }

    /// Private pages of which few may ever be touched, so that huge ones would waste memory.
    pub fn sparse(len: usize) -> io::Result<Self> {
        Self::map(len, None)
    }

    /// Pages that other processes can [`attach`](Self::attach) with the handle.
    pub fn shared(len: usize) -> io::Result<(Self, Handle)> {
        let (file, handle) = SharedFile::create(len)?;
        let mut mapping = file.map(0, len)?;
        mapping._file = Some(file);
        Ok((mapping, handle))
    }

    /// Maps a peer's shared pages, which must be `len` long.
    pub fn attach(handle: Handle, len: usize) -> io::Result<Self> {
        SharedFile::open(handle, len)?.map(0, len)
    }

    /// Moves fresh pages of at least 2 MiB to a multiple of the largest power of two that they cover, up to
    /// 1 GiB. They stay where they are if the address space has no room to spare.
    pub fn aligned(mut self) -> Self {
        let alignment = 1 << self.len.max(1).ilog2().min(30);
        if self.len < 2 << 20 || self.lead != Some(0) {
            return self;
        }
        let len = self.len.next_multiple_of(rustix::param::page_size());
        let (anywhere, flags) = (
            std::ptr::null_mut(),
            MapFlags::PRIVATE | MapFlags::NORESERVE,
        );
        // SAFETY: the pages move onto a reservation of this call's own, whose rest it gives back. Owning
        // `self` proves that no view of them exists.
        unsafe {
            let Ok(room) = mm::mmap_anonymous(anywhere, len + alignment, ProtFlags::empty(), flags)
            else {
                return self;
            };
            let before = room.addr().next_multiple_of(alignment) - room.addr();
            let (from, to) = (self.base.as_ptr().cast(), room.byte_add(before));
            match mm::mremap_fixed(from, len, len, MremapFlags::MAYMOVE, to) {
                Ok(moved) => self.base = NonNull::new_unchecked(moved.cast()),
                Err(_) => _ = mm::munmap(to, len),
            }
            let _ = mm::munmap(room, before);
            let _ = mm::munmap(to.byte_add(len), alignment - before);
        }
        self
    }

    /// Memory that exists already, and that dropping this leaves alone.
    ///
    /// # Safety
    /// `len` bytes from `base` must stay valid for whatever is done through this value, as [`Memory`] says.
    #[inline]
    pub unsafe fn borrowed(base: *mut u8, len: usize) -> Self {
        Self {
            base: NonNull::new(base).unwrap_or(NonNull::dangling()),
            len,
            lead: None,
            _file: None,
        }
    }

    /// Whether it is from [`borrowed`](Self::borrowed).
    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.lead.is_none()
    }

    /// Private pages, or those of a file from an offset.
    fn map(len: usize, file: Option<(&OwnedFd, usize)>) -> io::Result<Self> {
        let lead = file.map_or(0, |(_, offset)| offset % rustix::param::page_size());
        let (anywhere, mapped) = (std::ptr::null_mut(), lead + len.max(1));
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a fresh address, so nothing is replaced.
        let first_page = unsafe {
            match file {
                Some((file, offset)) => {
                    let start = (offset - lead) as u64;
                    mm::mmap(anywhere, mapped, access, MapFlags::SHARED, file, start)
                }
                None => mm::mmap_anonymous(anywhere, mapped, access, MapFlags::PRIVATE),
            }
        };
        let first_page = first_page.map_err(|cause| explain_mapping(cause, mapped))?;
        let base = first_page.cast::<u8>().wrapping_add(lead);
        Ok(Self {
            base: NonNull::new(base).ok_or(io::ErrorKind::AddrNotAvailable)?,
            len,
            lead: Some(lead),
            _file: None,
        })
    }
}

impl Drop for Mapping {
    #[inline]
    fn drop(&mut self) {
        let Some(lead) = self.lead else { return };
        // Through the C library, where libfabric watches for it. Its cache would otherwise give the
        // next mapping at this address the old pages' registration, and puts would go to those.
        let first_page = self.base.as_ptr().wrapping_sub(lead);
        // SAFETY: this is the range that `map` made, and every view of it borrows `self`.
        unsafe { libc::munmap(first_page.cast(), lead + self.len.max(1)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sealed_file_of_the_agreed_size_is_attached() {
        let (_owner, handle) = Mapping::shared(4096).unwrap();
        assert!(Mapping::attach(handle, 4096).is_ok());
        assert!(Mapping::attach(handle, 8192).is_err());

        let file = fs::memfd_create("unsealed", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&file, 4096).unwrap();
        let refusal = Mapping::attach(Handle::of(&file).unwrap(), 4096).err();
        assert!(refusal.unwrap().to_string().contains("not sealed"));
    }

    #[test]
    fn large_pages_move_to_a_multiple_of_their_size_and_stay_shared() {
        let len = (64 << 20) + 5;
        let (mapping, handle) = Mapping::shared(len).unwrap();
        let (moved, peer) = (mapping.aligned(), Mapping::attach(handle, len).unwrap());
        // SAFETY: both bytes are mapped, and nothing else uses them.
        let seen = unsafe {
            moved.base().add(len - 1).write_volatile(7);
            peer.base().add(len - 1).read_volatile()
        };
        assert_eq!((seen, moved.base().addr().get() % (64 << 20)), (7, 0));
    }

    #[test]
    fn a_part_may_begin_inside_a_page_but_not_end_past_the_file() {
        let (file, _) = SharedFile::create(200_000).unwrap();
        let (whole, part) = (file.map(0, 200_000).unwrap(), file.map(70_001, 9).unwrap());
        // SAFETY: both bytes are mapped, and nothing else uses them.
        let seen = unsafe {
            part.base().add(8).write_volatile(7);
            whole.base().add(70_009).read_volatile()
        };
        assert_eq!((seen, part.size()), (7, 9));
        assert!(file.map(199_999, 2).is_err() && file.map(usize::MAX, 2).is_err());
    }
}
