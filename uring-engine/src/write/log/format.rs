//! The stored format of a framed log. docs/writing.md describes it, and it does no I/O.

use std::{io, ops::Range};

use crate::write::file::refusal;

const MAGIC: [u8; 8] = *b"\x89RTLOG\r\n";
const VERSION: u32 = 1;
/// What a disk writes whole or not at all. The header has the first, and each flush begins at one.
pub(super) const SECTOR_BYTES: usize = 512;
/// The header up to the end of its first copy of the pass.
const FIRST_COPY_BYTES: u64 = 20;
pub(super) const FRAME_BYTES: usize = 24;

/// Tells the records since the last rewind from older ones, and from those of other logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pass(u32);

impl Pass {
    pub(super) fn random() -> Self {
        Self(fastrand::u32(..))
    }

    pub(super) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    fn checked(self) -> [u8; 8] {
        let checksum = crc32fast::hash(&[&MAGIC[..], &self.0.to_le_bytes()].concat());
        (u64::from(checksum) << 32 | u64::from(self.0)).to_le_bytes()
    }

    /// The pass is there twice, so that a write of it may stop at any byte.
    pub(super) fn header(self) -> Vec<u8> {
        let (version, copy) = (VERSION.to_le_bytes(), self.checked());
        let mut header = [&MAGIC[..], &version, &copy, &copy].concat();
        header.resize(SECTOR_BYTES, 0);
        header
    }

    /// The pass of a file that begins with `header`, or `None` if no log was ever started in it.
    /// `used_bytes` gives the offset after the file's last byte that is not zero.
    pub(super) fn of(
        header: &[u8; SECTOR_BYTES],
        used_bytes: impl FnOnce() -> io::Result<u64>,
    ) -> io::Result<Option<Self>> {
        let version = word(header, 8);
        let copy = |at: usize| {
            Some(Self(word(header, at))).filter(|pass| header[at..].starts_with(&pass.checked()))
        };
        let pass = copy(12).or_else(|| copy(20));
        if is_framed(header) && version == VERSION && pass.is_some() {
            return Ok(pass);
        }
        let used = used_bytes()?;
        let fixed = used.min(12) as usize;
        if used < FIRST_COPY_BYTES && header[..fixed] == Self(0).header()[..fixed] {
            return Ok(None);
        }
        Err(refusal(&match version {
            _ if !is_framed(header) => "it holds data, but no framed log; give another file".into(),
            0 | VERSION => "the header of its log is damaged; restore it from a copy".into(),
            _ => format!(
                "its log has format version {version}, and this library reads {VERSION}; \
                 use a newer uring-engine"
            ),
        }))
    }
}

/// Whether a file that begins with these bytes is a framed log, of any version.
pub(super) fn is_framed(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

/// What stands before each record.
#[derive(Debug)]
pub(super) struct Frame {
    /// The bytes of the frame and its record.
    pub(super) place: Range<u64>,
    /// The CRC-32 of the record.
    pub(super) checksum: u32,
    /// Where the record before it ends. This tells padding from a lost write.
    pub(super) previous_end: u64,
    /// Where the last durable record ended when it was appended. This tells damage from a power cut.
    pub(super) durable_end: u64,
}

impl Frame {
    pub(super) fn encode(&self, pass: Pass) -> [u8; FRAME_BYTES] {
        let length = (self.place.end - self.place.start - FRAME_BYTES as u64) as u32;
        let padding = (self.place.start - self.previous_end) as u32;
        let mut bytes = [0; FRAME_BYTES];
        bytes[4..8].copy_from_slice(&length.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.checksum.to_le_bytes());
        bytes[12..16].copy_from_slice(&padding.to_le_bytes());
        bytes[16..].copy_from_slice(&self.durable_end.to_le_bytes());
        let checksum = frame_checksum(pass, self.place.start, &bytes);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// The frame in `bytes`, if they were written at this offset in this pass.
    pub(super) fn decode(pass: Pass, offset: u64, bytes: &[u8]) -> Option<Self> {
        let frame = Self {
            place: offset..offset + FRAME_BYTES as u64 + u64::from(word(bytes, 4)),
            checksum: word(bytes, 8),
            previous_end: offset.checked_sub(word(bytes, 12).into())?,
            durable_end: u64::from(word(bytes, 20)) << 32 | u64::from(word(bytes, 16)),
        };
        // Zeros never pass this, whatever their checksum.
        let possible = (SECTOR_BYTES as u64..=frame.previous_end).contains(&frame.durable_end);
        (possible && word(bytes, 0) == frame_checksum(pass, offset, bytes)).then_some(frame)
    }
}

fn frame_checksum(pass: Pass, offset: u64, frame: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&pass.0.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    hasher.update(&frame[4..FRAME_BYTES]);
    hasher.finalize()
}
