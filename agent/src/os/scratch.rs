//! Scratch data, in files without names, which the kernel removes however the process ends.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::AsRawFd as _;
use std::path::{Path, PathBuf};

/// Scratch files are a whole number of these.
pub const CHUNK_BYTES: u64 = 1 << 20;

pub struct Scratch(File);

impl Scratch {
    /// Writes `bytes` of noise in `folder`, and syncs them. It stops short once `interrupted`.
    pub fn new(folder: &Path, bytes: u64, interrupted: impl Fn() -> bool) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(folder)?;
        let mut chunk = vec![0; CHUNK_BYTES as usize];
        let mut random = fastrand::Rng::new();
        random.fill(&mut chunk);
        for _ in (0..bytes.div_ceil(CHUNK_BYTES)).take_while(|_| !interrupted()) {
            // No two pages are alike, so a filesystem can neither compress nor share them.
            chunk
                .chunks_mut(4096)
                .for_each(|page| random.fill(&mut page[..8]));
            file.write_all(&chunk)?;
        }
        file.sync_data()?;
        Ok(Self(file))
    }

    /// A path by which this process, or another of the same user, can open it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

/// The bytes that are free in the filesystem of `folder`.
pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail * disk.f_frsize)
}
