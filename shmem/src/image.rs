//! Where the executable's global and static variables lie in this process.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;

use libc::{Elf64_Phdr, PF_R, PF_W, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

#[derive(Default)]
pub struct Image {
    /// Each starts at a multiple of 8. There are several with a large code model.
    variables: Vec<Range<usize>>,
    /// All that is loaded.
    readable: Vec<Range<usize>>,
    base: usize,
}

impl Image {
    pub fn of_executable() -> Self {
        unsafe extern "C" fn take_first(
            info: *mut dl_phdr_info,
            _: usize,
            image: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an object that it has loaded, and `image` is the one below.
            unsafe {
                let headers =
                    std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *image.cast::<Image>() = Image::new((*info).dlpi_addr as usize, headers);
            }
            1
        }
        let mut image = Self::default();
        // SAFETY: the callback keeps to its contract. The first object is the executable.
        unsafe { libc::dl_iterate_phdr(Some(take_first), (&raw mut image).cast()) };
        image
    }

    fn new(base: usize, headers: &[Elf64_Phdr]) -> Self {
        let ranges = |kind, flags| {
            let found = headers
                .iter()
                .filter(move |it| it.p_type == kind && it.p_flags & flags == flags);
            found.map(move |it| {
                base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize
            })
        };
        // The loader makes the start of the data read-only once it has relocated it.
        let relocated = ranges(PT_GNU_RELRO, 0).next().unwrap_or_default();
        let writable = |it: Range<usize>| {
            let start = if relocated.contains(&it.start) {
                relocated.end
            } else {
                it.start
            };
            (start < it.end).then_some(start & !7..it.end)
        };
        Self {
            variables: ranges(PT_LOAD, PF_W).filter_map(writable).collect(),
            readable: ranges(PT_LOAD, PF_R).collect(),
            base,
        }
    }

    pub fn variables(&self) -> &[Range<usize>] {
        &self.variables
    }

    pub fn contains(&self, start: usize, len: usize) -> bool {
        (self.readable.iter()).any(|it| it.contains(&start) && len <= it.end - start)
    }

    /// The same for the same executable, wherever it was loaded.
    pub fn layout(&self) -> u64 {
        let ends = (self.readable.iter().chain(&self.variables)).flat_map(|it| [it.start, it.end]);
        ends.fold(0, |sum, end| {
            (sum ^ (end - self.base) as u64).wrapping_mul(0x100_0000_01b3)
        })
    }
}
