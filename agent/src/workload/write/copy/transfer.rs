//! Joins a read stream to a write stream. Blocks are written from the memory that they were read into.

use std::io;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringtune_model::text;
use rustix::fs::{SeekFrom, fstat, seek};
use rustix::io::{Errno, pwrite};
use uring_engine::write::{WriteFile, WriteStream};
use uring_engine::{Control, Engine, Error, File, FileOptions, StreamOptions};

use super::Options;
use super::attributes::Attributes;
use super::survey::{Entry, changed, unsteady};
use crate::workload::Stop;
use crate::workload::write::read_back::cannot_read;

pub struct Transfer<'a> {
    args: &'a Options,
    attributes: &'a Attributes,
    engine: Engine,
    pub writer: WriteStream,
    /// Whether to write past the page cache, which ends once the destination has refused.
    direct_writes: bool,
    /// Whether every file so far was written past it.
    pub all_direct: bool,
}

/// A file and its copy, both open.
struct Pair {
    source: File,
    copy: WriteFile,
    /// The bytes that are not in holes, in order.
    data: Vec<Range<u64>>,
}

impl Pair {
    /// The blocks that hold any data.
    fn blocks(&self, block_bytes: u64) -> impl Iterator<Item = u64> + Clone {
        let blocks = move |next: &mut u64, bytes: &Range<u64>| {
            let first = (bytes.start / block_bytes).max(*next);
            *next = bytes.end.div_ceil(block_bytes);
            Some(first..*next)
        };
        self.data.iter().scan(0, blocks).flatten()
    }

    /// The parts of `bytes` that hold data.
    fn data_in(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.data.partition_point(|data| data.end <= bytes.start);
        let inside = self.data[first..]
            .iter()
            .take_while(move |data| data.start < bytes.end);
        inside.map(move |data| data.start.max(bytes.start)..data.end.min(bytes.end))
    }
}

impl<'a> Transfer<'a> {
    pub fn new(args: &'a Options, attributes: &'a Attributes, control: &Control) -> Result<Self> {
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
            attributes,
            direct_writes: !args.buffered,
            all_direct: !args.buffered,
        })
    }

    /// Copies a batch of files to their places under `to`, with their attributes, and syncs them.
    /// If it is halted, it leaves them unfinished.
    pub fn run(&mut self, batch: &[&Entry], from: &Path, to: &Path, halt: &Stop) -> Result<()> {
        let open = |entry: &&Entry| self.open(entry, from, to);
        let pairs = batch.iter().map(open).collect::<Result<Vec<_>>>()?;
        self.stream(&pairs, halt)?;
        if halt.is_requested() {
            return Ok(());
        }
        // Writing would move the times and clear a set-id bit, so the attributes come after it.
        self.writer.flush()?;
        for (entry, Pair { source, copy, .. }) in batch.iter().zip(&pairs) {
            require_unchanged(entry, source)?;
            (self.attributes).copy(&entry.metadata, source, copy, source.path())?;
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
        let data = data_bytes(&source).with_context(|| cannot_read(source.path()))?;
        // A block that is partly a hole is written in pieces, which need not suit direct I/O.
        let is_edge =
            |at: u64| at.is_multiple_of(self.args.engine.block_size) || at == source.size();
        let whole_blocks = data
            .iter()
            .all(|bytes| is_edge(bytes.start) && is_edge(bytes.end));
        let copy = self.create(&entry.under(to), self.direct_writes && whole_blocks)?;
        for bytes in &data {
            copy.reserve(bytes.clone())?;
        }
        if copy.size() < source.size() {
            copy.reserve(source.size()..source.size())?;
        }
        Ok(Pair { source, copy, data })
    }

    fn create(&mut self, path: &Path, direct: bool) -> Result<WriteFile> {
        self.all_direct &= direct;
        match self.writer.create(path, FileOptions::new().direct(direct)) {
            Err(Error::Create { error, .. })
                if error.kind() == io::ErrorKind::InvalidInput && direct && !self.args.direct =>
            {
                self.direct_writes = false;
                self.create(path, false)
            }
            created => Ok(created?),
        }
    }

    fn stream(&mut self, pairs: &[Pair], halt: &Stop) -> Result<()> {
        let block_bytes = self.args.engine.block_size;
        let places = (pairs.iter())
            .flat_map(|pair| pair.blocks(block_bytes).map(move |number| (pair, number)));
        let blocks = places
            .clone()
            .map(|(pair, number)| pair.source.block(number));
        let reads = self
            .engine
            .stream(blocks, StreamOptions::new().bulk(true).full(true));
        for ((pair, number), block) in places.zip(reads).take_while(|_| !halt.is_requested()) {
            let (block, start) = (block?, number * block_bytes);
            let all = start..start + block.len() as u64;
            if pair.data_in(all.clone()).next().as_ref() == Some(&all) {
                self.writer.forward(&pair.copy, number, block)?;
                continue;
            }
            for piece in pair.data_in(all) {
                let bytes = &block[(piece.start - start) as usize..(piece.end - start) as usize];
                write_all_at(&pair.copy, bytes, piece.start).with_context(|| {
                    format!(
                        "cannot write block {number} of {}",
                        text::path(pair.copy.path())
                    )
                })?;
            }
        }
        Ok(())
    }
}

fn write_all_at(file: &WriteFile, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::retry_on_intr(|| pwrite(file, bytes, offset))? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => (bytes, offset) = (&bytes[count..], offset + count as u64),
        }
    }
    Ok(())
}

fn require_unchanged(entry: &Entry, source: &File) -> Result<()> {
    let now = fstat(source).with_context(|| cannot_read(source.path()))?;
    ensure!(
        entry.matches(&now) && source.size() == entry.metadata.len(),
        unsteady(vec![changed(source.path())])
    );
    Ok(())
}

/// The runs of bytes that are not in holes. A filesystem that knows no holes gives one.
fn data_bytes(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (mut runs, mut next) = (Vec::new(), 0);
    while next < file.size() {
        let start = match seek(file, SeekFrom::Data(next)) {
            Err(Errno::NXIO) => break,
            found => found?.max(next),
        };
        next = match seek(file, SeekFrom::Hole(start))? {
            end if end > start => end.min(file.size()),
            _ => file.size(),
        };
        runs.extend((start < next).then_some(start..next));
    }
    Ok(runs)
}
