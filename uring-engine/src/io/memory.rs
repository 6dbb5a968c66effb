//! Memory for I/O buffers.
#![expect(unsafe_code, reason = "maps and unmaps anonymous memory")]

use std::{ffi::c_void, io, ptr, ptr::NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Like `vec![value; count]`, but a lack of memory is an error.
pub(crate) fn filled<T: Clone>(value: T, count: usize) -> io::Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count)?;
    values.resize(count, value);
    Ok(values)
}

/// Zeroed, page-aligned memory for buffers, on huge pages where the kernel grants them.
///
/// It takes up no room until it is touched. The kernel copies several times more slowly into a
/// buffer that is not aligned, and direct I/O refuses one.
#[derive(Debug)]
pub struct Memory {
    mapping: *mut c_void,
    mapped: usize,
    bytes: NonNull<[u8]>,
}

// SAFETY: the mapping belongs to this value alone, and to no particular thread.
unsafe impl Send for Memory {}

impl Memory {
    /// Maps `length` bytes.
    pub fn new(length: usize) -> io::Result<Self> {
        let huge = length >= HUGE_PAGE_BYTES;
        let mapped = length.saturating_add(if huge { HUGE_PAGE_BYTES } else { 0 });
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let mapping =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), mapped, protection, MapFlags::PRIVATE) }?;
        let mut start = mapping;
        if huge {
            start = start.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
            // SAFETY: the range is inside the mapping, and the advice changes no contents. Without
            // huge pages the memory is only slower.
            let _ = unsafe { mm::madvise(start, length, Advice::LinuxHugepage) };
        }
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            mapping,
            mapped,
            bytes: NonNull::slice_from_raw_parts(start, length),
        })
    }

    /// The memory, which stays at this address until the value is dropped.
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that `new` made.
        let _ = unsafe { mm::munmap(self.mapping, self.mapped) };
    }
}
