//! Joins a read stream to a write stream. Blocks are written from the memory that they were read into.

use std::io;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringtune_model::text;
use rustix::fs::{SeekFrom, fstat, seek};
use rustix::io::Errno;
use uring_engine::write::{WriteFile, WriteStream};
use uring_engine::{Control, Engine, Error, File, FileOptions, StreamOptions};

use super::Args;
use super::survey::Entry;
use crate::write::read_back::cannot_read;
use crate::write::session::Stop;

pub struct Transfer<'a> {
    args: &'a Args,
    engine: Engine,
    pub writer: WriteStream,
    /// Whether to write past the page cache, which ends once the destination has refused.
    pub direct_writes: bool,
}

/// A file and its copy, both open.
struct Pair {
    source: File,
    copy: WriteFile,
    /// The blocks that are not in holes.
    data: Vec<Range<u64>>,
}

impl<'a> Transfer<'a> {
    pub fn new(args: &'a Args, control: &Control) -> Result<Self> {
        let (block_size, pool_bytes) = (args.engine.block_size as usize, args.pool as usize);
        let engine = Engine::builder()
            .control(control)
            .method(args.engine.method)
            .register_buffers(false);
        let engine = engine
            .block_size(block_size)
            .pool_bytes(pool_bytes)
            .build()?;
        // Half of the pool is always left for reading.
        let writer = WriteStream::builder()
            .control(control)
            .method(engine.method());
        let writer = writer.block_size(block_size).pool_bytes(pool_bytes / 2);
        Ok(Self {
            writer: writer.bulk(true).build()?,
            engine,
            args,
            direct_writes: !args.buffered,
        })
    }

    /// Copies a batch of files to their places under `to`, with their modes, and syncs them.
    /// If it is halted, it leaves them unfinished.
    pub fn run(&mut self, batch: &[Entry], from: &Path, to: &Path, halt: &Stop) -> Result<()> {
        let open = |entry| self.open(entry, from, to);
        let pairs = batch.iter().map(open).collect::<Result<Vec<_>>>()?;
        self.stream(&pairs, halt)?;
        if halt.is_requested() {
            return Ok(());
        }
        // Writing would clear a set-id bit, so the mode comes after it.
        self.writer.flush()?;
        for (entry, Pair { source, copy, .. }) in batch.iter().zip(&pairs) {
            require_unchanged(entry, source)?;
            entry
                .give_mode_to(copy)
                .with_context(|| format!("cannot set the mode of {}", text::path(copy.path())))?;
        }
        Ok(self.writer.checkpoint()?)
    }

    fn open(&mut self, entry: &Entry, from: &Path, to: &Path) -> Result<Pair> {
        let options = FileOptions::new().direct(self.args.direct);
        let source = self.engine.open_with(entry.under(from), options)?;
        require_unchanged(entry, &source)?;
        // Such files as those of /proc would come out empty.
        ensure!(
            source.size() > 0 || rustix::io::pread(&source, &mut [0], 0) != Ok(1),
            "{} holds more than its size says; copy it with cp",
            text::path(source.path())
        );
        let data = data_blocks(&source, self.args.engine.block_size)
            .with_context(|| cannot_read(source.path()))?;
        let copy = self.create(&entry.under(to))?;
        let offset = |block: u64| source.size().min(block * self.args.engine.block_size);
        for blocks in &data {
            copy.reserve(offset(blocks.start)..offset(blocks.end))?;
        }
        if copy.size() < source.size() {
            copy.reserve(source.size()..source.size())?;
        }
        Ok(Pair { source, copy, data })
    }

    fn create(&mut self, path: &Path) -> Result<WriteFile> {
        match self
            .writer
            .create(path, FileOptions::new().direct(self.direct_writes))
        {
            Err(Error::Create { error, .. })
                if error.kind() == io::ErrorKind::InvalidInput
                    && self.direct_writes
                    && !self.args.direct =>
            {
                self.direct_writes = false;
                self.create(path)
            }
            created => Ok(created?),
        }
    }

    fn stream(&mut self, pairs: &[Pair], halt: &Stop) -> Result<()> {
        let places = pairs.iter().flat_map(|pair| {
            pair.data
                .iter()
                .cloned()
                .flatten()
                .map(move |number| (pair, number))
        });
        let blocks = places
            .clone()
            .map(|(pair, number)| pair.source.block(number));
        let reads = self
            .engine
            .stream(blocks, StreamOptions::new().bulk(true).full(true));
        for ((pair, number), block) in places.zip(reads).take_while(|_| !halt.is_requested()) {
            self.writer.forward(&pair.copy, number, block?)?;
        }
        Ok(())
    }
}

fn require_unchanged(entry: &Entry, source: &File) -> Result<()> {
    let now = fstat(source).with_context(|| cannot_read(source.path()))?;
    ensure!(
        entry.matches(&now) && source.size() == entry.metadata.len(),
        "{} changed during the copy; stop what writes to it, and try again",
        text::path(source.path())
    );
    Ok(())
}

/// The runs of blocks that hold any data. A filesystem that knows no holes gives one.
fn data_blocks(file: &File, block_bytes: u64) -> io::Result<Vec<Range<u64>>> {
    let (mut runs, mut next) = (Vec::new(), 0);
    while next < file.blocks() {
        let start = match seek(file, SeekFrom::Data(next * block_bytes)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        let end = seek(file, SeekFrom::Hole(start))?.div_ceil(block_bytes);
        let first = next.max(start / block_bytes);
        next = end.max(first + 1).min(file.blocks());
        runs.push(first.min(next)..next);
    }
    Ok(runs)
}
