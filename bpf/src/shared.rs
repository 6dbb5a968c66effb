//! A BPF array mapped into this process, so that reading it takes no system call.
#![expect(unsafe_code, reason = "aya has no wrapper for mappable arrays")]

use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use aya::maps::Map;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::layout::Plain;

pub struct Shared<T: Plain> {
    start: NonNull<T>,
    length: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached only through `&T`, which is `Sync`.
unsafe impl<T: Plain> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Plain> Sync for Shared<T> {}

impl<T: Plain> Shared<T> {
    pub fn new(map: &Map) -> io::Result<Self> {
        const {
            assert!(
                align_of::<T>() == 8,
                "the kernel lays elements out 8 bytes apart"
            )
        };
        let Map::Array(array) = map else {
            return Err(io::Error::other("it is not an array"));
        };
        let info = array.info().map_err(io::Error::other)?;
        if info.value_size() as usize != size_of::<T>() {
            return Err(io::Error::other("layout.h and layout.rs disagree"));
        }
        let length = info.max_entries() as usize;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let (bytes, fd) = (length * size_of::<T>(), array.fd().as_fd());
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let start = unsafe { mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, fd, 0) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, length })
    }

    /// Sets every byte of one element to zero. Its first word, which may be its key, goes last.
    pub fn clear(&self, index: usize) {
        let words = ptr::from_ref(&self[index]).cast::<AtomicU64>();
        // SAFETY: `T` is aligned to 8 bytes, so it is a whole number of words, all of them
        // atomics for which zero is valid.
        let words = unsafe { slice::from_raw_parts(words, size_of::<T>() / 8) };
        words.iter().rev().for_each(|word| word.store(0, Release));
    }
}

impl<T: Plain> Deref for Shared<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `length` elements until `self` is dropped. Any bytes are a
        // valid `T`, and its atomics allow the kernel to write them meanwhile.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T: Plain> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `new` made, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length * size_of::<T>()) };
    }
}
