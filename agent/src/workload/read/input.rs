//! The files and block devices of a phase, laid end to end as one row of blocks.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::{Advice, Mode, OFlags, fadvise, fdatasync, statfs};
use rustix::io::Errno;

const MAX_FILES: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Input {
    pub paths: Vec<PathBuf>,
    /// The number of each file's first block, and then the count of all blocks.
    edges: Vec<u64>,
    /// The same in bytes, with no gap after a short block.
    byte_edges: Vec<u64>,
    pub block_bytes: u64,
}

impl Input {
    /// Checks that each path can be read, and takes its size.
    pub fn inspect(paths: &[PathBuf], block_bytes: u64) -> Result<Self> {
        ensure!(
            paths.len() <= MAX_FILES,
            "more than {MAX_FILES} paths; read them in several runs"
        );
        let (mut edges, mut byte_edges) = (vec![0], vec![0]);
        let (mut blocks, mut total) = (0, 0u64);
        for path in paths {
            let bytes = size(path).with_context(|| format!("cannot read {}", text::path(path)))?;
            blocks += bytes.div_ceil(block_bytes);
            edges.push(blocks);
            total = total.saturating_add(bytes);
            byte_edges.push(total);
        }
        Ok(Self {
            paths: paths.to_vec(),
            edges,
            byte_edges,
            block_bytes,
        })
    }

    pub fn blocks(&self) -> u64 {
        self.edges[self.paths.len()]
    }

    pub fn bytes(&self) -> u64 {
        self.byte_edges[self.paths.len()]
    }

    /// Where `block` lies among the input's bytes.
    pub fn bytes_of(&self, block: u64) -> Range<u64> {
        let (file, numbers) = self.locate(block);
        let start = self.byte_edges[file] + numbers.start * self.block_bytes;
        start..self.byte_edges[file + 1].min(start + self.block_bytes)
    }

    /// Cuts some of the input's bytes into parts of at most `most`, each within one file: its index,
    /// and its own offsets. An empty range is one part.
    pub fn parts(&self, bytes: Range<u64>, most: u64) -> impl Iterator<Item = (usize, Range<u64>)> {
        let mut next = Some(bytes.start);
        std::iter::from_fn(move || {
            let start = next?;
            let file = self.byte_edges[1..self.paths.len()].partition_point(|&edge| edge <= start);
            let end = (bytes.end.min(self.byte_edges[file + 1])).min(start.saturating_add(most));
            next = (end < bytes.end).then_some(end);
            Some((
                file,
                start - self.byte_edges[file]..end - self.byte_edges[file],
            ))
        })
    }

    /// The blocks that hold any of these bytes.
    pub fn blocks_of(&self, bytes: Range<u64>) -> impl Iterator<Item = u64> {
        let parts = self
            .parts(bytes, u64::MAX)
            .filter(|part| !part.1.is_empty());
        parts.flat_map(|(file, part)| {
            let first = self.edges[file];
            first + part.start / self.block_bytes..first + part.end.div_ceil(self.block_bytes)
        })
    }

    /// How many blocks the files have gained since they were inspected.
    pub fn blocks_added(&self, block_bytes: u64) -> u64 {
        let added = |(path, edges): (&PathBuf, &[u64])| {
            let now = size(path).map_or(0, |bytes| bytes.div_ceil(block_bytes));
            now.saturating_sub(edges[1] - edges[0])
        };
        self.paths
            .iter()
            .zip(self.edges.windows(2))
            .map(added)
            .sum()
    }

    /// The index of the file that holds `block`, and that file's own numbers from there on.
    #[inline]
    pub fn locate(&self, block: u64) -> (usize, Range<u64>) {
        let file = self.edges[1..self.paths.len()].partition_point(|&edge| edge <= block);
        (
            file,
            block - self.edges[file]..self.edges[file + 1] - self.edges[file],
        )
    }

    /// Drops these files' pages from the page cache. Only clean pages can go, so a first eviction
    /// should `flush` the dirty ones.
    pub fn evict(&self, flush: bool) -> Result<()> {
        let evict = |path| {
            let file = open(path)?;
            match flush.then(|| fdatasync(&file)) {
                // These two mean a filesystem that has nothing to write back.
                None | Some(Ok(()) | Err(Errno::INVAL | Errno::ROFS)) => {}
                Some(Err(error)) => return Err(error.into()),
            }
            io::Result::Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
        };
        self.paths.iter().try_for_each(|path| {
            evict(path).with_context(|| format!("cannot evict {}", text::path(path)))
        })
    }

    /// Whether a file lives in memory, from where nothing can evict it.
    pub fn is_in_memory(&self) -> bool {
        let on_tmpfs = |path| statfs(path).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC);
        self.paths
            .iter()
            .any(|path| path.is_file() && on_tmpfs(path))
    }
}

/// Never waits, even if the path has become a FIFO since it was inspected.
fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn size(path: &Path) -> Result<u64> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_dir() {
        bail!("it is a folder; name the files in it");
    } else if !kind.is_file() && !kind.is_block_device() {
        let what = match kind {
            _ if kind.is_fifo() => "FIFO",
            _ if kind.is_socket() => "socket",
            _ => "character device",
        };
        bail!("it is a {what}, which has no blocks; name a regular file or a block device");
    }
    let end = open(path)?.seek(SeekFrom::End(0));
    end.context("it has no size; name a file on a disk")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_run_on_across_short_and_empty_files() {
        let folder = tempfile::tempdir().unwrap();
        let paths: Vec<_> = (0..5)
            .map(|name| folder.path().join(name.to_string()))
            .collect();
        for (path, bytes) in paths.iter().zip([0, 11, 0, 10, 0]) {
            fs::write(path, vec![0; bytes]).unwrap();
        }
        let input = Input::inspect(&paths, 10).unwrap();
        assert_eq!(input.blocks(), 3);
        assert_eq!(
            [0, 1, 2].map(|block| input.locate(block)),
            [(1, 0..2), (1, 1..2), (3, 0..1)]
        );
    }
}
