//! The datagram that a scan sends. Any user may have made it up.

use ringtune_model::scan::{ScanCounts, ScanName};

pub const BYTES: usize = 288;
const MAGIC: &[u8] = b"rtpgrep1";
/// No count or time between two reports comes near this.
const LARGEST_COUNT: u64 = 1 << 42;

pub struct Report {
    pub pid: u32,
    /// The `st_dev` of the table's folder.
    pub device: u64,
    pub name: ScanName,
    pub counts: ScanCounts,
}

impl Report {
    /// `uid` and `pid` are the sender's, from the kernel.
    pub fn parse(bytes: &[u8], uid: u32, pid: u32) -> Option<Self> {
        if bytes.len() != BYTES || !bytes.starts_with(MAGIC) {
            return None;
        }
        let word = |place: usize| u64::from_ne_bytes(bytes.as_chunks().0[place]);
        let text = |field: &[u8]| {
            let end = field.iter().position(|&byte| byte == 0)?;
            Some(String::from_utf8_lossy(&field[..end]).into_owned())
        };
        let count = |place| Some(word(place)).filter(|&count| count <= LARGEST_COUNT);
        Some(Self {
            pid,
            device: word(1),
            name: ScanName {
                uid,
                database: text(&bytes[88..152])?,
                table: text(&bytes[152..280])?,
                query_id: word(2).cast_signed(),
            },
            counts: ScanCounts {
                hinted: count(3)?,
                used: count(4)?,
                wasted: count(5)?,
                stalls: count(6)?,
                stall_ns: count(7)?,
                distance_sum: count(8)?,
                in_flight_sum: count(9)?,
                saved_ns: count(35)?,
            },
        })
    }
}
