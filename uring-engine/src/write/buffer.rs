//! The memory of dirty blocks. A buffer has one owner, so one that is being written cannot change.
#![expect(unsafe_code, reason = "cuts one mapping into buffers")]

use std::{io, ops::Deref, ptr::NonNull, rc::Rc};

use crate::Memory;

/// Bytes that belong to something else, such as a block of a read stream.
pub(crate) type Lent = Box<dyn Deref<Target = [u8]>>;

/// Room for one block.
pub(super) struct Buffer {
    room: NonNull<[u8]>,
    /// What is written in place of `room`.
    pub(super) lent: Option<Lent>,
    /// How much of it belongs in the file. The rest is zeros.
    pub(super) length: usize,
    _memory: Rc<Memory>,
}

impl Buffer {
    /// The whole block.
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is kept mapped, and no other buffer has this part of it.
        (self.lent.as_deref()).map_or(unsafe { self.room.as_ref() }, Deref::deref)
    }

    /// The whole block, for a caller who overwrites all of it.
    pub(super) fn blank(&mut self) -> &mut [u8] {
        self.lent = None;
        self.bytes_mut()
    }

    /// The whole block, which stops being a lent one.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        let room = unsafe { self.room.as_mut() };
        if let Some(block) = self.lent.take() {
            room.copy_from_slice(&block);
        }
        room
    }

    /// Where `bytes` begins. An address in the mapping is good for its neighbours too.
    pub(super) fn address(&self) -> *mut u8 {
        let lent = self.lent.as_ref().map(|block| block.as_ptr().cast_mut());
        lent.unwrap_or(self.room.as_ptr().cast())
    }
}

/// The buffers that hold nothing. The latest to come back goes out first, so that a stream which
/// needs few keeps to a small ring of them.
pub(super) struct Spare {
    memory: Rc<Memory>,
    block_size: usize,
    /// Bytes of the memory that have been given out at some time.
    cut: usize,
    returned: Vec<Buffer>,
}

impl Spare {
    pub(super) fn new(block_size: usize, blocks: usize) -> io::Result<Self> {
        Ok(Self {
            memory: Rc::new(Memory::new(block_size * blocks)?),
            block_size,
            cut: 0,
            returned: Vec::new(),
        })
    }

    pub(super) fn take(&mut self) -> Option<Buffer> {
        self.returned.pop().or_else(|| self.cut_another())
    }

    fn cut_another(&mut self) -> Option<Buffer> {
        let all = self.memory.bytes();
        if self.cut == all.len() {
            return None;
        }
        // SAFETY: the memory is a whole number of blocks, and `cut` is short of its end.
        let start = unsafe { all.cast::<u8>().add(self.cut) };
        self.cut += self.block_size;
        Some(Buffer {
            room: NonNull::slice_from_raw_parts(start, self.block_size),
            lent: None,
            length: 0,
            _memory: Rc::clone(&self.memory),
        })
    }

    /// Takes back the buffers of a run, so that they go out in the same order again.
    pub(super) fn restore(&mut self, run: &mut Vec<Buffer>) {
        run.iter_mut().for_each(|buffer| buffer.lent = None);
        self.returned.extend(run.drain(..).rev());
    }
}
