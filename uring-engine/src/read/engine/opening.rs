//! Opening and closing files, as far as that concerns the pool and the reads in flight.

use std::{fs, io, mem, rc::Rc};

use super::Core;
use crate::{
    FileId,
    io::{descriptors, file::FileInfo},
};

impl Core {
    pub(super) fn open_file(
        &mut self,
        open: impl Fn() -> io::Result<(fs::File, FileInfo)>,
    ) -> io::Result<(FileId, Rc<FileInfo>)> {
        let (file, info) =
            self.patiently(|core| core.files.open(&mut *core.queue.method, &open))?;
        self.enter_file(file, info)
    }

    pub(super) fn enter_file(
        &mut self,
        file: fs::File,
        info: FileInfo,
    ) -> io::Result<(FileId, Rc<FileInfo>)> {
        let info = Rc::new(info);
        let id = (self.files).insert(file, Rc::clone(&info), &mut *self.queue.method)?;
        Ok((id, info))
    }

    /// Whether a descriptor can be opened now without going over the engine's allowance.
    pub(crate) fn make_room_for_file(&mut self) -> bool {
        self.files.make_room(&mut *self.queue.method)
    }

    /// Gives a file a descriptor, unless it has one.
    pub(crate) fn reopen_file(&mut self, id: FileId) -> io::Result<()> {
        self.patiently(|core| core.files.reopen(id, &mut *core.queue.method))
    }

    pub(crate) fn lend_file(&mut self, id: FileId) -> io::Result<Rc<fs::File>> {
        self.reopen_file(id)?;
        Ok(self.files.lend(id))
    }

    /// If the process has no descriptor left, waits for the reads that keep ours open.
    fn patiently<T>(&mut self, open: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<T> {
        loop {
            match open(self) {
                Err(error) if descriptors::is_shortage(&error) && self.queue.in_flight() > 0 => {
                    self.reap(true)?;
                }
                Err(error) if descriptors::is_shortage(&error) => {
                    let message = format!("{error}; raise RLIMIT_NOFILE (ulimit -n)");
                    return Err(io::Error::new(error.kind(), message));
                }
                opened => return opened,
            }
        }
    }

    /// Takes a file's size anew, and forgets the blocks that a change affects.
    pub(crate) fn measure_file(&mut self, id: FileId) -> io::Result<u64> {
        self.reopen_file(id)?;
        let file = self.files.in_use(id);
        let size = file.measure()?;
        let earlier = mem::replace(&mut file.size, size);
        if earlier != size {
            let block_size = self.pins.block_size() as u64;
            let changed = earlier.min(size) / block_size..earlier.div_ceil(block_size);
            self.pins.invalidate(id, changed);
        }
        Ok(size)
    }

    /// Keeps a file open until `release_file`. Returns false if it is closed already.
    pub(crate) fn hold_file(&mut self, id: FileId) -> bool {
        self.files.hold(id)
    }

    pub(crate) fn release_file(&mut self, id: FileId) {
        if let Some(size) = self.files.release(id, &mut *self.queue.method) {
            let blocks = size.div_ceil(self.pins.block_size() as u64);
            self.pins.invalidate(id, 0..blocks);
        }
    }

    /// Ends the hold of a file's last `File`. That may be a source's doing, which is about to name
    /// a block of it, so while there are streams it takes effect at the next call to one.
    pub(crate) fn drop_file(&mut self, id: FileId) {
        if self.queue.meter.streams() == 0 {
            return self.release_file(id);
        }
        self.dropped.push(id);
        self.epoch += 1;
    }

    pub(crate) fn release_dropped_files(&mut self) {
        while let Some(id) = self.dropped.pop() {
            self.release_file(id);
        }
    }
}
