//! Plain reads that pass the page cache by.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// Opens a file or a device for direct reads.
pub fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_DIRECT).open(path)
}

/// Reads `BYTES` with `pread`, into a buffer that is aligned for direct I/O, and drops them.
pub fn read<const BYTES: usize>(file: &File, offset: u64) -> io::Result<()> {
    #[repr(align(4096))]
    struct Aligned<const BYTES: usize>([u8; BYTES]);

    file.read_exact_at(&mut Aligned([0; BYTES]).0, offset)
}
