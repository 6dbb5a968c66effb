//! Consecutive bytes of a file, with the memory that they are read into.
#![expect(unsafe_code, reason = "lends memory to the kernel")]

use std::{
    any::Any,
    io::{self, IoSliceMut},
    mem,
    ops::Range,
    ptr::NonNull,
    sync::Arc,
};

use bytes::Bytes;
use rustix::io::{ReadWriteFlags, preadv2};

use super::file::OpenFile;
use crate::{
    Error,
    io::{method::Check, progress::Stop},
};

/// The kernel copies several times faster between addresses that are equally far into a line.
const CACHE_LINE: usize = 64;

/// Memory that stays where it is when this moves.
pub(super) struct Room {
    start: NonNull<u8>,
    owner: Owner,
}

enum Owner {
    /// Its length is the padding before `start`.
    Heap(Vec<u8>),
    /// A `Vec` with the caller's buffer as its one item.
    Caller(Box<dyn Any + Send>),
}

// SAFETY: `start` points into what `owner` owns, which is `Send`.
unsafe impl Send for Room {}
// SAFETY: a shared reference gives out nothing but an address.
unsafe impl Sync for Room {}

impl Room {
    /// Room for `length` bytes, at an address that leaves `remainder` of `alignment`.
    fn allocate(length: usize, alignment: usize, remainder: usize) -> io::Result<Self> {
        let mut heap = Vec::<u8>::new();
        heap.try_reserve_exact(length.saturating_add(alignment))?;
        let padding = remainder.wrapping_sub(heap.as_ptr().addr()) % alignment;
        heap.resize(padding, 0);
        Ok(Self {
            start: NonNull::from(heap.spare_capacity_mut()).cast(),
            owner: Owner::Heap(heap),
        })
    }

    /// The room of a caller's buffer, and its length.
    pub(super) fn lent<B: AsMut<[u8]> + Send + 'static>(buffer: B) -> (Self, usize) {
        let mut home = vec![buffer];
        let bytes = NonNull::from(home[0].as_mut());
        let (start, owner) = (bytes.cast(), Owner::Caller(Box::new(home)));
        (Self { start, owner }, bytes.len())
    }

    /// The buffer that `lent` was given.
    pub(super) fn reclaim<B: 'static>(self) -> B {
        let home = match self.owner {
            Owner::Caller(home) => home.downcast::<Vec<B>>().ok(),
            Owner::Heap(_) => None,
        };
        (home.and_then(|mut home| home.pop())).expect("a room that was lent as this type")
    }

    pub(super) fn address(&self) -> usize {
        self.start.addr().get()
    }
}

/// Why a span was not read.
pub(super) enum Failure {
    Stopped(Stop),
    /// The reader's thread has ended, for this reason.
    Broken(Arc<str>),
}

pub(super) struct Span {
    pub(super) file: Arc<OpenFile>,
    pub(super) offset: u64,
    /// The bytes to read. The room goes on to the file's alignment.
    pub(super) length: usize,
    /// How many of them its caller has copied from the page cache.
    pub(super) copied: usize,
    /// How many ranges it serves, and their bytes.
    pub(super) serves: (u64, u64),
    /// Its caller's name for it.
    pub(super) id: usize,
    pub(super) failure: Option<Failure>,
    room: Room,
}

impl Span {
    /// A span with memory of its own, for an extent of the file that is not empty.
    pub(super) fn new(file: &Arc<OpenFile>, extent: Range<u64>) -> io::Result<Self> {
        let (length, alignment) = ((extent.end - extent.start) as usize, file.info.alignment);
        let line = alignment.max(CACHE_LINE);
        let padded = length.next_multiple_of(alignment);
        let room = Room::allocate(padded, line, extent.start as usize % line)?;
        Ok(Self::in_room(file, extent, room))
    }

    /// `room` must hold the extent, padded to the file's alignment.
    pub(super) fn in_room(file: &Arc<OpenFile>, extent: Range<u64>, room: Room) -> Self {
        let length = extent.end - extent.start;
        Self {
            file: Arc::clone(file),
            offset: extent.start,
            length: length as usize,
            copied: 0,
            serves: (1, length),
            id: 0,
            failure: None,
            room,
        }
    }

    /// The part of the room that takes these bytes of the span.
    pub(super) fn vector(&self, part: Range<usize>) -> libc::iovec {
        let end = part.end.next_multiple_of(self.file.info.alignment);
        libc::iovec {
            iov_base: self.room.start.as_ptr().wrapping_add(part.start).cast(),
            iov_len: end - part.start,
        }
    }

    /// Copies what the page cache has of its beginning, and never waits for a device. Returns
    /// whether that was all of it.
    pub(super) fn copy_cached(&mut self) -> bool {
        let connection = &self.file.connection;
        if self.file.info.direct || connection.most_copied == 0 {
            return false;
        }
        let vector = self.vector(0..self.length.min(connection.most_copied));
        // SAFETY: `IoSliceMut` has the layout of `iovec`. The room is ours, and only the kernel
        // looks through the slice, to write.
        let mut list = [unsafe { mem::transmute::<libc::iovec, IoSliceMut<'_>>(vector) }];
        // Any error is met again by the reader's thread.
        let copied = preadv2(
            &self.file.file,
            &mut list,
            self.offset,
            ReadWriteFlags::NOWAIT,
        );
        self.copied = copied.unwrap_or(0);
        if self.copied == self.length {
            connection.tally.record_cached(self.serves.0, self.serves.1);
        }
        self.copied == self.length
    }

    /// Gives up the memory for good, since the kernel may yet write to it.
    pub(super) fn leak(&mut self) {
        mem::forget(mem::replace(&mut self.room.owner, Owner::Heap(Vec::new())));
        mem::forget(Arc::clone(&self.file));
    }

    /// The room of a span that is over, if that is full. The error is about `range`.
    pub(super) fn into_room(self, range: &Range<u64>) -> Result<Room, Error> {
        let error = match self.failure {
            None => return Ok(self.room),
            Some(Failure::Stopped(Stop::Failed(errno))) => errno.into(),
            Some(Failure::Broken(why)) => io::Error::other(why.to_string()),
            Some(Failure::Stopped(Stop::Empty)) => {
                self.file.measure();
                self.file.check(range)?;
                let why = "the file was truncated during the read";
                io::Error::new(io::ErrorKind::UnexpectedEof, why)
            }
        };
        Err(self.file.cannot_read(range, error))
    }

    /// The verified bytes of a span that `new` made and that is over. The error is about `range`.
    pub(super) fn into_bytes(self, range: &Range<u64>) -> Result<Bytes, Error> {
        let (file, offset, length) = (Arc::clone(&self.file), self.offset, self.length);
        let Owner::Heap(mut heap) = self.into_room(range)?.owner else {
            unreachable!("`new` allocates its room");
        };
        let padding = heap.len();
        // SAFETY: the capacity was reserved, and a span with no failure has been filled.
        unsafe { heap.set_len(padding + length) };
        let bytes = Bytes::from(heap).slice(padding..);
        if let Some(verifier) = &file.info.verifier {
            let block_size = file.connection.block_size;
            let check = Check {
                verifier: Arc::clone(verifier),
                first_block: offset / block_size as u64,
                block_size,
                bytes: length,
            };
            for (index, block) in bytes.chunks(block_size).enumerate() {
                check.block(index, block).map_err(|error| Error::Verify {
                    path: file.info.path.clone(),
                    block: check.first_block + index as u64,
                    error,
                })?;
            }
        }
        Ok(bytes)
    }
}

/// The part that is `range` of `bytes`, which begin at `offset` in the file.
pub(super) fn cut(bytes: &Bytes, offset: u64, range: &Range<u64>) -> Bytes {
    bytes.slice((range.start - offset) as usize..(range.end - offset) as usize)
}
