//! Reads files back for `--verify`, by plain calls that share nothing with the streams.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crc32fast::Hasher;
use ringtune_model::text;
use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Verify {
    /// Read the files back from the disk, compare them, and report their CRC-32
    Crc32,
}

/// Opens a file so that reads leave its access time alone, if this user may ask for that.
pub fn open(path: &Path) -> Result<File> {
    let file = File::open(path).with_context(|| cannot_read(path))?;
    let _ = fcntl_setfl(&file, OFlags::NOATIME);
    Ok(file)
}

/// Opens a file that this command made and synced, so that reads come from the disk.
pub fn uncached(path: &Path) -> Result<File> {
    let file = open(path)?;
    fadvise(&file, 0, None, Advice::DontNeed).with_context(|| cannot_read(path))?;
    Ok(file)
}

/// The CRC-32 of the rest of `file`, which is called `path`.
pub fn crc32(mut file: &File, path: &Path, stopped: &dyn Fn() -> bool) -> Result<Hasher> {
    let (mut crc, mut chunk) = (Hasher::new(), vec![0; 128 << 10]);
    loop {
        ensure!(
            !stopped(),
            "stopped before {} was verified",
            text::path(path)
        );
        match file.read(&mut chunk) {
            Ok(0) => return Ok(crc),
            Ok(count) => crc.update(&chunk[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error).with_context(|| cannot_read(path)),
        }
    }
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", text::path(path))
}
