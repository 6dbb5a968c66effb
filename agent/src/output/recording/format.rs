//! The bytes of a recording, as docs/recordings.md describes them.
//!
//! Each record stands alone, so whatever ends the writer, all but the last can be read.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use ringtune_model::frame::Frame;

/// What every recording starts with: a name, then the version as four little-endian bytes.
pub const HEADER: &[u8; 16] = b"ringtune rec\x01\0\0\0";
const NAME_BYTES: usize = 12;
const VERSION: u32 = 1;

/// A record's head: the body's length, the frame's time, and a CRC-32 of those two.
pub const HEAD_BYTES: usize = 16;

/// The most that one frame may take, packed or unpacked.
pub const LARGEST_FRAME_BYTES: u64 = 32 << 20;

/// The most frames in one file: half a year at one a second.
const MOST_FRAMES: usize = 1 << 24;

/// Where a frame's body lies in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: u64,
    pub length: u32,
    pub unix_ms: u64,
}

/// What follows a file's last whole record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    Clean,
    /// Part of a record, or the zeros that a crash can leave.
    Cut,
    /// Bytes that ringtune did not write.
    Damaged,
}

/// The whole records of one file.
#[derive(Debug)]
pub struct Index {
    pub entries: Vec<Entry>,
    /// The offset at which the last of them ends.
    pub end: u64,
    pub tail: Tail,
}

/// Packs a frame as one record.
pub fn encode(frame: &Frame) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(frame)?;
    ensure!(
        json.len() as u64 <= LARGEST_FRAME_BYTES,
        "the frame is larger than 32 MiB"
    );
    pack(frame.unix_ms, &json)
}

/// Compresses `json` and puts a head before it.
pub fn pack(unix_ms: u64, json: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(3));
    io::Write::write_all(&mut encoder, json)?;
    let body = encoder.finish()?;
    let mut record = u32::try_from(body.len())?.to_le_bytes().to_vec();
    record.extend(unix_ms.to_le_bytes());
    record.extend(crc32fast::hash(&record).to_le_bytes());
    record.extend(body);
    Ok(record)
}

/// Unpacks a record's body. Its zlib checksum tells damage.
pub fn decode(body: &[u8]) -> Result<Frame> {
    let mut json = Vec::new();
    let unpacked = ZlibDecoder::new(body)
        .take(LARGEST_FRAME_BYTES + 1)
        .read_to_end(&mut json)?;
    ensure!(
        unpacked as u64 <= LARGEST_FRAME_BYTES,
        "it unpacks to more than 32 MiB"
    );
    serde_json::from_slice(&json).context("it does not hold a frame")
}

/// Checks that `file` starts as a recording of this version does.
pub fn check_header(file: impl Read) -> Result<()> {
    let mut found = Vec::new();
    file.take(HEADER.len() as u64).read_to_end(&mut found)?;
    let name = &found[..found.len().min(NAME_BYTES)];
    ensure!(!found.is_empty(), "it is empty");
    ensure!(HEADER.starts_with(name), "it is not a ringtune recording");
    let Some(Ok(version)) = found.get(NAME_BYTES..).map(<[u8; 4]>::try_from) else {
        bail!("it is cut off before its first frame");
    };
    let version = u32::from_le_bytes(version);
    ensure!(
        version == VERSION,
        "it has format version {version}, and this ringtune reads version {VERSION}; use the ringtune that made it"
    );
    Ok(())
}

/// Finds the records of a file from their heads, without unpacking any.
pub fn index(mut file: impl Read + Seek) -> Result<Index> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let mut file = BufReader::new(file);
    check_header(&mut file)?;
    let mut entries = Vec::new();
    let mut end = HEADER.len() as u64;
    let tail = loop {
        let offset = end + HEAD_BYTES as u64;
        if offset > size {
            break if end >= size { Tail::Clean } else { Tail::Cut };
        }
        let mut head = [0; HEAD_BYTES];
        file.read_exact(&mut head)?;
        let length = u32::from_le_bytes(head[..4].try_into()?);
        let unix_ms = u64::from_le_bytes(head[4..12].try_into()?);
        let sound = head[12..] == crc32fast::hash(&head[..12]).to_le_bytes();
        if !sound || u64::from(length) > LARGEST_FRAME_BYTES {
            break if head == [0; HEAD_BYTES] {
                Tail::Cut
            } else {
                Tail::Damaged
            };
        }
        if offset + u64::from(length) > size {
            break Tail::Cut;
        }
        ensure!(
            entries.len() < MOST_FRAMES,
            "it holds more than {MOST_FRAMES} frames"
        );
        entries.push(Entry {
            offset,
            length,
            unix_ms,
        });
        file.seek_relative(length.into())?;
        end = offset + u64::from(length);
    };
    Ok(Index { entries, end, tail })
}
