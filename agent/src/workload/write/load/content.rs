//! The bytes that the workloads write, and how `--verify` checks them.
//!
//! A block or a record is seeded noise behind a header: its CRC-32 under `--verify`, its number,
//! and a count that makes it unlike every other that the job has written.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use ringtune_model::text;
use uring_engine::VerifyError;

use super::job::Done;
use super::plan::{Plan, Workload};
use crate::workload::write::read_back::{self, cannot_read};

pub const HEADER_BYTES: usize = 20;
const CRC_BYTES: usize = 4;

/// The CRC-32 of the latest bytes for each file and offset.
pub type Ledger = BTreeMap<(usize, u64), u32>;

pub struct Content {
    noise: Vec<u8>,
    /// The count in the latest header.
    pub count: u64,
    verify: bool,
    pub ledger: Ledger,
}

impl Content {
    pub fn new(plan: &Plan, job: u64) -> Self {
        let mut noise = vec![0; plan.block_bytes.max(plan.record_bytes) as usize];
        fastrand::Rng::with_seed(plan.seed ^ job.rotate_right(16)).fill(&mut noise);
        Self {
            noise,
            count: 0,
            verify: plan.verify,
            ledger: Ledger::new(),
        }
    }

    /// Makes `bytes` a fresh block or record.
    pub fn fill(&mut self, bytes: &mut [u8], number: u64) {
        bytes.copy_from_slice(&self.noise[..bytes.len()]);
        self.stamp(bytes, number);
    }

    /// Gives `bytes` a new header.
    pub fn stamp(&mut self, bytes: &mut [u8], number: u64) {
        self.count += 1;
        let (crc, rest) = bytes.split_at_mut(CRC_BYTES);
        rest[..8].copy_from_slice(&number.to_le_bytes());
        rest[8..16].copy_from_slice(&self.count.to_le_bytes());
        if self.verify {
            crc.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
        }
    }

    /// Notes that stamped `bytes` belong at this offset of the job's `file`-th file.
    pub fn expect(&mut self, file: usize, offset: u64, bytes: &[u8]) {
        if self.verify {
            self.ledger.insert((file, offset), stamped_crc(bytes));
        }
    }
}

fn stamped_crc(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(*bytes.first_chunk().expect("a header"))
}

/// The completion work of a write: that the block is still the one that was stamped.
pub fn check(_number: u64, bytes: &[u8]) -> Result<(), VerifyError> {
    match crc32fast::hash(&bytes[CRC_BYTES..]) == stamped_crc(bytes) {
        true => Ok(()),
        false => Err("it changed in memory while it was written".into()),
    }
}

/// Checks every block or record of the jobs' files, and returns the CRC-32 of all, in order of name.
pub fn read_back(plan: &Plan, jobs: &[Done], stopped: &dyn Fn() -> bool) -> Result<String> {
    let length = match plan.workload {
        Workload::Wal => plan.record_bytes,
        _ => plan.block_bytes,
    };
    let (mut all, mut bytes) = (crc32fast::Hasher::new(), vec![0; length as usize]);
    // Of a new file or a log, only what the job wrote has a header.
    let prepared = match plan.workload {
        Workload::Bulk | Workload::Wal => 0,
        _ => plan.file_blocks,
    };
    for (job, Done { ledger, files, .. }) in (0..).zip(jobs) {
        for (index, path) in plan.paths(job).take(*files as usize).enumerate() {
            let file = read_back::uncached(&path)?;
            all.combine(&read_back::crc32(&file, &path, stopped)?);
            let written = ledger.range((index, 0)..(index + 1, 0));
            let written = written.map(|(&(_, offset), &crc)| (offset, Some(crc)));
            let others = (0..prepared).map(|number| number * length);
            let others = others.filter(|&offset| !ledger.contains_key(&(index, offset)));
            for (offset, crc) in written.chain(others.map(|offset| (offset, None))) {
                (file.read_exact_at(&mut bytes, offset)).with_context(|| cannot_read(&path))?;
                let is_in_place = match crc {
                    Some(crc) => stamped_crc(&bytes) == crc,
                    None => bytes[CRC_BYTES..].starts_with(&(offset / length).to_le_bytes()),
                };
                ensure!(
                    is_in_place && check(0, &bytes).is_ok(),
                    "{} does not hold what was written at byte {offset}; suspect the disk",
                    text::path(&path)
                );
            }
        }
    }
    Ok(format!("{:08x}", all.finalize()))
}
