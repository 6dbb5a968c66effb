//! The write stream: when blocks are written, and what a checkpoint promises.

use std::{
    ffi::CString,
    fmt, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
};

use ringtune_model::Complete;
use rustix::io::Errno;

use super::{
    Builder, WriteFile,
    buffer::{Buffer, Lent, Spare},
    dirty::Dirty,
    file::Files,
    folders::{Folders, folder_of},
    job::{Outcomes, Run, Work, WriteJob},
};
use crate::{
    Error, FileOptions, MethodKind,
    io::{queue::Queue, tally::Started},
    tune::handover::Handover,
};

/// Holds dirty blocks, and writes them in sorted runs of at most `combine`, `depth` at a time.
///
/// A block that is being written cannot change: asking for it waits for its write. A failure is
/// reported by the call that meets it, and the blocks of that write stay dirty, to be tried again.
/// A failed sync is final. Nothing is durable before a [`checkpoint`](Self::checkpoint) succeeds,
/// and dropping the stream discards the blocks whose writes have not started.
pub struct WriteStream {
    pub(super) queue: Queue<WriteJob>,
    outcomes: Outcomes,
    pub(super) dirty: Dirty<Buffer>,
    pub(crate) block_size: usize,
    spare: Spare,
    /// Empty lists of buffers, so that a write does not allocate one.
    lists: Vec<Vec<Buffer>>,
    /// How many blocks the runs in flight have.
    writing: usize,
    pub(super) files: Rc<Files>,
    pub(super) folders: Folders,
    /// The first sync to fail.
    lost: Option<(PathBuf, Errno)>,
    /// Set by a log, which counts bytes as they are acknowledged, and takes its syncs from here.
    pub(super) synced: Option<Vec<(WriteFile, u64)>>,
    /// Cleared while a log writes zeros of its own.
    pub(super) verifying: bool,
    handover: Handover,
    bulk: bool,
}

impl WriteStream {
    /// The settings for a new stream.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn new(builder: &Builder, queue: Queue<WriteJob>, spare: Spare) -> Self {
        Self {
            queue,
            outcomes: Outcomes::new(),
            dirty: Dirty::new(),
            block_size: builder.settings.block_size,
            spare,
            lists: Vec::new(),
            writing: 0,
            files: Rc::default(),
            folders: Folders::default(),
            lost: None,
            synced: None,
            verifying: true,
            handover: Handover::default(),
            bulk: builder.bulk,
        }
    }

    /// The method in use, which is never `Auto`.
    pub fn method(&self) -> MethodKind {
        self.queue.kind
    }

    /// What the host has refused, and what the stream does instead.
    pub fn notes(&self) -> Vec<String> {
        self.queue.all_notes()
    }

    /// How many blocks are dirty, with those that are being written.
    pub fn dirty(&self) -> usize {
        self.dirty.waiting() + self.writing
    }

    /// Creates a file where there is none. The next checkpoint makes its name durable too.
    ///
    /// A verifier in `options` checks each block after its write, where the policy's `complete`
    /// says. A block that it refuses stays dirty.
    pub fn create(
        &mut self,
        path: impl AsRef<Path>,
        options: FileOptions,
    ) -> Result<WriteFile, Error> {
        let path = path.as_ref();
        self.make_room_for_folder()?;
        let file = (self.folders.add(path))
            .and_then(|()| WriteFile::open(&self.files, path, true, options, self.block_size));
        let file = file.map_err(|error| Error::Create {
            path: path.to_owned(),
            error,
        })?;
        file.mark_changed();
        Ok(file)
    }

    /// Opens a regular file that exists, to change it.
    ///
    /// If the stream has the file open already, by any name, this gives the same handle, or fails
    /// if `options` differ.
    pub fn open(
        &mut self,
        path: impl AsRef<Path>,
        options: FileOptions,
    ) -> Result<WriteFile, Error> {
        let path = path.as_ref();
        let file = WriteFile::open(&self.files, path, false, options, self.block_size);
        file.map_err(|error| Error::Open {
            path: path.to_owned(),
            error,
        })
    }

    /// Makes a whole block dirty, and returns its buffer, which holds zeros.
    pub fn buffer(&mut self, file: &WriteFile, number: u64) -> Result<&mut [u8], Error> {
        let bytes = self.claim(file, number, self.block_size)?.blank();
        bytes.fill(0);
        Ok(bytes)
    }

    /// Makes a block dirty with a copy of `bytes`. If they are fewer than a block, the rest of it is
    /// zeros, as far as the file reaches.
    pub fn write(&mut self, file: &WriteFile, number: u64, bytes: &[u8]) -> Result<(), Error> {
        if !(1..=self.block_size).contains(&bytes.len()) {
            let (given, most) = (bytes.len(), self.block_size);
            let why = format!("a block cannot be {given} bytes; give from 1 to {most}");
            return Err(Error::Invalid(why));
        }
        let buffer = self.claim(file, number, bytes.len())?.blank();
        let (head, rest) = buffer.split_at_mut(bytes.len());
        head.copy_from_slice(bytes);
        rest.fill(0);
        Ok(())
    }

    /// Makes a block dirty without a copy of `bytes`, which are a whole block.
    pub(crate) fn lend(&mut self, file: &WriteFile, number: u64, bytes: Lent) -> Result<(), Error> {
        self.claim(file, number, self.block_size)?.lent = Some(bytes);
        Ok(())
    }

    /// Changes part of one block, and keeps the rest of it.
    pub(crate) fn patch(
        &mut self,
        file: &WriteFile,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let size = self.block_size as u64;
        let (number, start) = (offset / size, (offset % size) as usize);
        let (mut buffer, was_dirty) = self.take(file, number)?;
        if !was_dirty && let Err(error) = file.read(buffer.blank(), number * size) {
            self.spare.restore(&mut vec![buffer]);
            let path = file.path().to_owned();
            return Err(Error::Read {
                path,
                block: number,
                error,
            });
        }
        let end = start + bytes.len();
        buffer.bytes_mut()[start..end].copy_from_slice(bytes);
        self.put(file, number, end, buffer);
        Ok(())
    }

    fn claim(
        &mut self,
        file: &WriteFile,
        number: u64,
        length: usize,
    ) -> Result<&mut Buffer, Error> {
        let (buffer, _) = self.take(file, number)?;
        Ok(self.put(file, number, length, buffer))
    }

    /// A buffer for a block, and whether it holds that block already.
    fn take(&mut self, file: &WriteFile, number: u64) -> Result<(Buffer, bool), Error> {
        file.require_among(&self.files)?;
        if number >= i64::MAX as u64 / self.block_size as u64 {
            return Err(file.cannot_write(number, Errno::FBIG.into()));
        }
        let place = (file.0.serial, number);
        self.begin();
        while self.bulk
            && self.dirty.waiting() >= self.queue.meter.policy().combine as usize
            && !self.dirty.is_waiting(place)
        {
            if !self.start_run() {
                self.wait()?;
            } else if self.queue.has_batch(self.queue.in_flight() as u32) {
                self.turn(false)?;
            }
        }
        while self.dirty.is_being_written(place) {
            self.wait()?;
        }
        loop {
            if let Some(buffer) = self.dirty.remove(place) {
                return Ok((buffer, true));
            }
            match self.spare.take() {
                Some(buffer) => return Ok((buffer, false)),
                None => self.write_some()?,
            }
        }
    }

    /// Makes a block dirty, and the file long enough for its first `length` bytes.
    fn put(
        &mut self,
        file: &WriteFile,
        number: u64,
        length: usize,
        mut buffer: Buffer,
    ) -> &mut Buffer {
        let block_size = self.block_size as u64;
        let offset = number * block_size;
        file.0.size.set(file.size().max(offset + length as u64));
        buffer.length = (file.size() - offset).min(block_size) as usize;
        file.mark_changed();
        self.dirty.insert((file.0.serial, number), buffer)
    }

    /// Notes that there is work to do, and picks up a changed policy.
    pub(super) fn begin(&mut self) {
        self.queue.refresh();
        if self.queue.meter.streams() == 0 {
            self.queue.meter.open();
        }
    }

    /// Notes that there is none, so that a tuner does not score the time until there is.
    pub(super) fn rest(&mut self) {
        if self.queue.meter.streams() > 0 {
            self.queue.meter.close();
        }
    }

    fn depth(&self) -> usize {
        self.queue.meter.policy().depth as usize
    }

    /// Queues the next run, and returns whether there was one and `depth` allowed it.
    pub(super) fn start_run(&mut self) -> bool {
        if self.dirty.runs() >= self.depth() || self.dirty.waiting() == 0 {
            return false;
        }
        let (policy, block_size) = (self.queue.meter.policy(), self.block_size);
        let mut buffers = self.lists.pop().unwrap_or_default();
        let whole = |buffer: &Buffer| buffer.length == block_size;
        let first = (self.dirty).begin_run(policy.combine as usize, whole, &mut buffers);
        let (serial, first) = first.expect("a block waits");
        let file = self.files.changed.borrow()[&serial].clone();
        let (blocks, in_flight) = (buffers.len() as u32, self.dirty.runs() as u32);
        self.writing += buffers.len();
        let run = Run {
            hand_over: !file.0.direct && self.handover.decide(policy, blocks, in_flight),
            pooled: policy.complete == Complete::Pool,
            verifying: self.verifying,
            file,
            first,
            buffers,
        };
        if run.padded_length() > run.length() {
            // If this fails, so does the trimming, which measures again.
            let _ = run.file.measure();
            run.file.0.padded.set(true);
        }
        self.queue.meter.record_io(Started {
            blocks,
            in_flight,
            distance: self.writing as u32,
            direct: run.file.0.direct,
            handed_over: run.hand_over,
            full: blocks == policy.combine,
        });
        self.start(Work::Write(run));
        true
    }

    /// Queues `work`, whatever `depth` says.
    pub(super) fn start(&mut self, work: Work) {
        self.queue.next_job(WriteJob::default).begin(work);
        self.queue.start(&mut self.outcomes);
    }

    /// Starts as many writes as `depth` allows, and waits for one.
    pub(super) fn write_some(&mut self) -> Result<(), Error> {
        self.queue.refresh();
        while self.start_run() {}
        self.wait()
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.queue.meter.waits.add(1);
        self.turn(true)
    }

    /// Submits, and deals with every job that is over. Returns the first failure among them.
    pub(super) fn turn(&mut self, wait: bool) -> Result<(), Error> {
        let turned = match wait && self.queue.in_flight() > 0 {
            true => self.queue.reap(true, &mut self.outcomes),
            false => self.queue.submit(&mut self.outcomes),
        };
        let mut result = turned.map_err(|error| Error::Host {
            action: "submit writes or wait for them".into(),
            error,
        });
        while let Some((work, outcome)) = self.outcomes.pop_front() {
            match (work, &outcome) {
                (Work::Write(run), _) => self.end_run(run, outcome.is_ok()),
                (_, Err(Error::Sync { path, error })) => {
                    let errno = Errno::from_io_error(error).unwrap_or(Errno::IO);
                    self.lost.get_or_insert((path.clone(), errno));
                }
                (Work::Sync { file, mark, .. }, Ok(())) => {
                    self.synced
                        .iter_mut()
                        .for_each(|log| log.push((file.clone(), mark)));
                }
                _ => {}
            }
            result = result.and(outcome);
        }
        result
    }

    fn end_run(&mut self, mut run: Run, written: bool) {
        let (meter, blocks) = (&self.queue.meter, run.buffers.len());
        self.writing -= blocks;
        if written {
            meter.blocks.add(blocks as u64);
            if self.synced.is_none() {
                meter.bytes.add(run.length() as u64);
            }
            self.spare.restore(&mut run.buffers);
        } else {
            meter.errors.add(blocks as u64);
        }
        (self.dirty).end_run((run.file.0.serial, run.first), run.buffers.drain(..));
        self.lists.push(run.buffers);
    }

    /// Runs `work`, and then waits for every job, so that no failure is left for a later call.
    fn settle(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        self.begin();
        let mut result = work(self);
        while self.queue.in_flight() > 0 {
            match self.turn(true) {
                Err(broken @ Error::Host { .. }) => return Err(broken),
                turned => result = result.and(turned),
            }
        }
        self.rest();
        result
    }

    /// Queues a sync or an unlink as soon as `depth` allows.
    fn push(&mut self, work: Work) -> Result<(), Error> {
        self.queue.refresh();
        while self.queue.in_flight() >= self.depth() {
            self.turn(true)?;
        }
        self.start(work);
        Ok(())
    }

    /// Writes every dirty block, and waits for the writes. It syncs nothing.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.dirty.rewind();
        self.settle(|stream| {
            while stream.dirty.waiting() > 0 {
                stream.write_some()?;
            }
            Ok(())
        })?;
        (self.files.changed.borrow().values()).try_for_each(|file| {
            let last = file.size() / self.block_size as u64;
            file.trim().map_err(|error| file.cannot_write(last, error))
        })
    }

    /// Flushes, and then syncs every file that was written or reserved, and every folder in which
    /// `create` or `unlink` acted, `depth` at a time. If such a folder has been renamed or removed,
    /// its ancestors are synced too.
    ///
    /// Once a sync has failed, so does every later checkpoint. The kernel has dropped the data by
    /// then, and would report a second sync as a success.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        if let Some((path, errno)) = &self.lost {
            return Err(Error::Sync {
                path: path.clone(),
                error: (*errno).into(),
            });
        }
        self.flush()?;
        let files = Vec::from_iter(self.files.changed.borrow().values().cloned());
        self.sync(files)?;
        self.files.changed.take();
        // Folders come last, so that a failing disk is reported against the file that it cost.
        self.sync_folders()
    }

    fn sync(&mut self, files: Vec<WriteFile>) -> Result<(), Error> {
        self.settle(|stream| {
            files.into_iter().try_for_each(|file| {
                stream.push(Work::Sync {
                    file,
                    data_only: false,
                    mark: 0,
                })
            })
        })
    }

    fn sync_folders(&mut self) -> Result<(), Error> {
        self.sync(self.folders.to_sync()?)?;
        self.folders = Folders::default();
        Ok(())
    }

    fn make_room_for_folder(&mut self) -> Result<(), Error> {
        if self.folders.is_full() {
            // A folder's sync covers only the unlinks that are over.
            self.settle(|_| Ok(()))?;
            self.sync_folders()?;
            self.begin();
        }
        Ok(())
    }

    /// Removes files, `depth` at a time, and stops at the first that cannot be removed. The next
    /// checkpoint makes it durable.
    pub fn unlink(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<(), Error> {
        let mut folder = PathBuf::new();
        self.settle(|stream| {
            paths.into_iter().try_for_each(|path| {
                let path = path.as_ref();
                let cannot = |error: io::Error| Error::Remove {
                    path: path.to_owned(),
                    error,
                };
                let name = CString::new(path.as_os_str().as_bytes());
                let name = name.map_err(|error| cannot(error.into()))?;
                if folder_of(path) != folder {
                    stream.make_room_for_folder()?;
                    stream.folders.add(path).map_err(cannot)?;
                    folder = folder_of(path).to_owned();
                }
                stream.push(Work::Unlink(name))
            })
        })
    }
}

impl Drop for WriteStream {
    fn drop(&mut self) {
        self.rest();
        // A write that has started is seen through, however short its results.
        while self.queue.in_flight() > 0 && self.queue.reap(true, &mut self.outcomes).is_ok() {}
    }
}

impl fmt::Debug for WriteStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stream = formatter.debug_struct("WriteStream");
        stream.field("method", &self.queue.kind);
        stream.field("dirty", &self.dirty()).finish_non_exhaustive()
    }
}
