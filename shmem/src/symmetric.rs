//! Symmetric memory: the heap and the executable's variables, and which segment and offset an address means.
#![allow(unsafe_code)]

use std::ops::Range;

use farside::{Job, Reduction, Remote, Result, Segment};

use crate::exit::fail;
use crate::image::Image;

/// A range of addresses that every PE has.
struct Area {
    start: usize,
    len: usize,
    segment: Segment<u8>,
}

/// Symmetric bytes, on no PE in particular.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    area: &'a Area,
    offset: usize,
}

impl<'a> Object<'a> {
    /// The part on `rank`, and the offset in it.
    #[inline(always)]
    pub fn on(self, rank: usize) -> (Remote<'a, u8>, usize) {
        (self.area.segment.at(rank), self.offset)
    }

    /// The same on every PE.
    pub fn offset(self) -> usize {
        self.offset
    }
}

pub struct Symmetric {
    heap: Area,
    /// The heap starts at a multiple of this on every PE, so no block can be aligned to more.
    max_alignment: usize,
    /// None unless all PEs run the same executable.
    variables: Vec<Area>,
    image: Image,
}

impl Symmetric {
    /// Collective. The heap has the largest size that any PE asks for.
    #[track_caller]
    pub fn new(job: &Job, heap_size: usize) -> Result<Self> {
        let (world, image) = (job.world(), Image::of_executable());
        let own = [heap_size as u64, image.layout(), !image.layout()];
        let most = world.all_reduce(&own, Reduction::max()).wait()?;
        let len = most[0] as usize;
        let segment = job.alloc::<u8>(len).wait()?;
        let start = segment.as_ptr().expose_provenance();
        let zeros = world
            .all_reduce(&[start.trailing_zeros()], Reduction::min())
            .wait()?;
        let heap = Area {
            start,
            len,
            segment,
        };

        let mut variables = Vec::new();
        for range in image.variables().iter().filter(|_| most[1] == !most[2]) {
            let (start, len) = (range.start, range.len());
            // SAFETY: the executable stays loaded, and C's rules for symmetric objects are those of a segment.
            let segment =
                unsafe { world.register(std::ptr::with_exposed_provenance_mut(start), len) }
                    .wait()?;
            variables.push(Area {
                start,
                len,
                segment,
            });
        }
        Ok(Self {
            heap,
            max_alignment: 1 << zeros[0],
            variables,
            image,
        })
    }

    pub fn heap(&self) -> Range<usize> {
        self.heap.start..self.heap.start + self.heap.len
    }

    pub fn max_alignment(&self) -> usize {
        self.max_alignment
    }

    /// The lowest rank that shares memory with this one.
    pub fn first_neighbour(&self) -> Result<usize> {
        let mut rank = 0;
        while self.heap.segment.at(rank).as_ptr()?.is_none() {
            rank += 1;
        }
        Ok(rank)
    }

    #[inline(always)]
    pub fn find(&self, address: *const u8, len: usize) -> Option<Object<'_>> {
        let within = |area: &'_ Area| {
            let offset = address.addr().wrapping_sub(area.start);
            (offset < area.len && len <= area.len - offset).then_some(offset)
        };
        if let Some(offset) = within(&self.heap) {
            return Some(Object {
                area: &self.heap,
                offset,
            });
        }
        (self.variables.iter()).find_map(|area| within(area).map(|offset| Object { area, offset }))
    }

    /// Whether the bytes are read-only in the executable, and so the same on every PE.
    pub fn is_constant(&self, address: *const u8, len: usize) -> bool {
        !self.variables.is_empty()
            && self.image.contains(address.addr(), len)
            && self.find(address, 1).is_none()
    }

    /// As [`Self::find`], but it ends the job if the argument of this `name` is not symmetric.
    #[inline(always)]
    #[track_caller]
    pub fn locate(&self, name: &str, address: *const u8, len: usize) -> Object<'_> {
        match self.find(address, len) {
            Some(object) => object,
            None => self.refuse(name, address, len),
        }
    }

    /// For what is only read. `None` if it is [constant](Self::is_constant).
    #[inline(always)]
    #[track_caller]
    pub fn locate_source(&self, address: *const u8, len: usize) -> Option<Object<'_>> {
        let found = self.find(address, len);
        if found.is_none() && !self.is_constant(address, len) {
            self.refuse("source", address, len);
        }
        found
    }

    #[cold]
    #[track_caller]
    fn refuse(&self, name: &str, address: *const u8, len: usize) -> ! {
        let why = match self.find(address, 1) {
            _ if address.is_null() => "is a null pointer".into(),
            Some(_) if len == usize::MAX => "has more elements than any memory holds".into(),
            Some(_) if self.heap().contains(&address.addr()) => format!("has {len} bytes, which go past the end of the symmetric heap"),
            Some(_) => format!("has {len} bytes, which go past the end of the program's variables"),
            None if self.is_constant(address, 1) => "is a constant".into(),
            None if self.image.contains(address.addr(), 1) => "is not symmetric, as the PEs run different executables".into(),
            None => "is not symmetric: it is neither from shmem_malloc, nor a global or static variable of the executable".into(),
        };
        fail(format!("{name} ({address:p}) {why}"))
    }

    pub fn describe(&self) -> String {
        let area = |area: &Area| format!("{} bytes at {:#x}", area.len, area.start);
        let variables: Vec<_> = self.variables.iter().map(area).collect();
        format!(
            "the heap has {}, and the variables [{}]",
            area(&self.heap),
            variables.join(", ")
        )
    }
}
