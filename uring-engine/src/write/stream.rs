//! The write stream: when blocks are written, and what a checkpoint promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    fmt, fs, io, mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ringtune_model::Complete;
use rustix::io::Errno;

use super::{
    Builder, WriteFile,
    buffer::{Buffer, Spare},
    dirty::Dirty,
    file::folder_of,
    job::{Run, Work},
    queue::Queue,
};
use crate::{Block, Error, FileOptions, MethodKind, handover::Handover, meter::Started};

/// Holds dirty blocks, and writes them in sorted runs of at most `combine`, `depth` at a time.
///
/// A block that is being written cannot change: asking for it waits for its write. A failure is
/// reported by the call that meets it, and the blocks of that write stay dirty, to be tried again.
/// A failed sync is final. Nothing is durable before a [`checkpoint`](Self::checkpoint) succeeds,
/// and dropping the stream discards the blocks whose writes have not started.
pub struct WriteStream {
    pub(super) queue: Queue,
    pub(super) dirty: Dirty<Buffer>,
    pub(super) block_size: usize,
    spare: Spare,
    /// Empty lists of buffers, so that a write does not allocate one.
    lists: Vec<Vec<Buffer>>,
    /// How many blocks the runs in flight have.
    writing: usize,
    /// What the next checkpoint syncs. It includes the file of every dirty block.
    files: BTreeMap<u64, WriteFile>,
    folders: BTreeSet<PathBuf>,
    /// The first sync to fail.
    lost: Option<(PathBuf, Errno)>,
    /// Set by a log, which counts bytes as they are acknowledged, and takes its syncs from here.
    pub(super) synced: Option<Vec<(WriteFile, u64)>>,
    handover: Handover,
    bulk: bool,
    method: MethodKind,
    notes: Vec<String>,
}

impl WriteStream {
    /// The settings for a new stream.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn new(
        settings: &Builder,
        queue: Queue,
        spare: Spare,
        method: MethodKind,
        notes: Vec<String>,
    ) -> Self {
        Self {
            queue,
            dirty: Dirty::new(),
            block_size: settings.block_size,
            spare,
            lists: Vec::new(),
            writing: 0,
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
            lost: None,
            synced: None,
            handover: Handover::default(),
            bulk: settings.bulk,
            method,
            notes,
        }
    }

    /// The method in use, which is never `Auto`.
    pub fn method(&self) -> MethodKind {
        self.method
    }

    /// What the host has refused, and what the stream does instead.
    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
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
        let file = WriteFile::open(path, true, options, self.block_size);
        let file = file.map_err(|error| Error::Create {
            path: path.to_owned(),
            error,
        })?;
        self.folders.insert(folder_of(path).to_owned());
        self.files.insert(file.0.serial, file.clone());
        Ok(file)
    }

    /// Opens a regular file that exists, to change it. Open each file once.
    pub fn open(
        &mut self,
        path: impl AsRef<Path>,
        options: FileOptions,
    ) -> Result<WriteFile, Error> {
        let path = path.as_ref();
        WriteFile::open(path, false, options, self.block_size).map_err(|error| Error::Open {
            path: path.to_owned(),
            error,
        })
    }

    /// Makes a block dirty and returns its buffer, all of which the caller must fill. It holds
    /// what some earlier block left in it.
    pub fn buffer(&mut self, file: &WriteFile, number: u64) -> Result<&mut [u8], Error> {
        Ok(self.claim(file, number, self.block_size)?.bytes_mut())
    }

    /// Makes a block dirty with a copy of `bytes`. If they are fewer than a block, the rest of it is
    /// zeros, as far as the file reaches.
    pub fn write(&mut self, file: &WriteFile, number: u64, bytes: &[u8]) -> Result<(), Error> {
        if !(1..=self.block_size).contains(&bytes.len()) {
            let (given, most) = (bytes.len(), self.block_size);
            let why = format!("a block cannot be {given} bytes; give from 1 to {most}");
            return Err(Error::Invalid(why));
        }
        let buffer = self.claim(file, number, bytes.len())?.bytes_mut();
        let (head, rest) = buffer.split_at_mut(bytes.len());
        head.copy_from_slice(bytes);
        rest.fill(0);
        Ok(())
    }

    /// Like [`write`](Self::write), but a whole block is not copied: it stays pinned until it is
    /// written. So give the engine that read it a larger pool than this stream.
    pub fn forward(&mut self, file: &WriteFile, number: u64, block: Block) -> Result<(), Error> {
        if block.len() != self.block_size {
            return self.write(file, number, &block);
        }
        self.claim(file, number, self.block_size)?.lent = Some(block);
        Ok(())
    }

    fn claim(
        &mut self,
        file: &WriteFile,
        number: u64,
        length: usize,
    ) -> Result<&mut Buffer, Error> {
        let (place, block_size) = ((file.0.serial, number), self.block_size as u64);
        if number >= i64::MAX as u64 / block_size {
            return Err(Error::Write {
                path: file.path().to_owned(),
                block: number,
                error: Errno::FBIG.into(),
            });
        }
        self.begin();
        while self.bulk && self.dirty.waiting() >= self.queue.meter.policy().combine as usize {
            if !self.start_run() {
                self.wait()?;
            } else if self.queue.has_batch() {
                self.turn(false)?;
            }
        }
        while self.dirty.is_being_written(place) {
            self.wait()?;
        }
        let mut buffer = loop {
            match self.dirty.remove(place).or_else(|| self.spare.take()) {
                Some(buffer) => break buffer,
                None => self.write_some()?,
            }
        };
        let offset = number * block_size;
        file.0.size.set(file.size().max(offset + length as u64));
        buffer.length = (file.size() - offset).min(block_size) as usize;
        self.files.entry(place.0).or_insert_with(|| file.clone());
        Ok(self.dirty.insert(place, buffer))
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
        let file = self.files[&serial].clone();
        let (blocks, in_flight) = (buffers.len() as u32, self.dirty.runs() as u32);
        self.writing += buffers.len();
        let run = Run {
            hand_over: !file.0.direct && self.handover.decide(policy, blocks, in_flight),
            pooled: policy.complete == Complete::Pool,
            file,
            first,
            buffers,
        };
        if run.padded_length() > run.length() {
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
        self.queue.push(Work::Write(run));
        true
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
        let mut result = self.queue.turn(wait);
        while let Some((work, outcome)) = self.queue.outcome() {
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
        self.queue.push(work);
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
        for file in self.files.values().filter(|file| file.0.padded.get()) {
            (file.0.file.set_len(file.size())).map_err(|error| Error::Write {
                path: file.path().to_owned(),
                block: file.size() / self.block_size as u64,
                error,
            })?;
            file.0.padded.set(false);
        }
        Ok(())
    }

    /// Flushes, and then syncs every file and folder that has changed, `depth` at a time.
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
        let (files, folders) = (mem::take(&mut self.files), mem::take(&mut self.folders));
        let opened = folders.iter().map(|path| match fs::File::open(path) {
            Ok(folder) => Ok(WriteFile::for_sync(folder, path)),
            Err(error) => Err(Error::Open {
                path: path.clone(),
                error,
            }),
        });
        // Folders come last, so that a failing disk is reported against the file that it cost.
        let synced = (self.sync(files.values().cloned().map(Ok))).and_then(|()| self.sync(opened));
        if synced.is_err() {
            (self.files, self.folders) = (files, folders);
        }
        synced
    }

    fn sync(
        &mut self,
        mut files: impl Iterator<Item = Result<WriteFile, Error>>,
    ) -> Result<(), Error> {
        self.settle(|stream| {
            files.try_for_each(|file| {
                stream.push(Work::Sync {
                    file: file?,
                    data_only: false,
                    mark: 0,
                })
            })
        })
    }

    /// Removes files, `depth` at a time, and stops at the first that cannot be removed. The next
    /// checkpoint makes it durable.
    pub fn unlink(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<(), Error> {
        self.settle(|stream| {
            paths.into_iter().try_for_each(|path| {
                let path = path.as_ref();
                let name = CString::new(path.as_os_str().as_bytes());
                let name = name.map_err(|error| Error::Remove {
                    path: path.to_owned(),
                    error: io::Error::from(error),
                })?;
                if !stream.folders.contains(folder_of(path)) && folder_of(path).is_dir() {
                    stream.folders.insert(folder_of(path).to_owned());
                }
                stream.push(Work::Unlink(name))
            })
        })
    }
}

impl Drop for WriteStream {
    fn drop(&mut self) {
        self.rest();
    }
}

impl fmt::Debug for WriteStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stream = formatter.debug_struct("WriteStream");
        stream.field("method", &self.method);
        stream.field("dirty", &self.dirty()).finish_non_exhaustive()
    }
}
