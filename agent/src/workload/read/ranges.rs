//! `--ranges` and `--unordered`: a job's passes as batches of a reader.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::ops::Range;

use anyhow::Result;
use uring_engine::{Error, FileOptions, Reader, SharedFile};

use super::consumer::Consumer;
use super::order::Order;
use super::plan::Phase;

/// A longer range is delivered in parts, so that its length does not decide the memory it takes.
const PART_BYTES: u64 = 8 << 20;
/// The most files to keep open for later ranges.
const KEPT_FILES: usize = 128;

/// Some bytes of one of the input's files, and whether they are the last of their step.
type Part = (usize, Range<u64>, bool);

pub struct Batches<'a> {
    reader: Reader,
    phase: &'a Phase,
    part_bytes: u64,
    files: HashMap<usize, SharedFile>,
}

impl<'a> Batches<'a> {
    pub fn new(reader: &Reader, phase: &'a Phase, pool_bytes: u64) -> Self {
        Self {
            reader: reader.clone(),
            phase,
            part_bytes: PART_BYTES.min(pool_bytes),
            files: HashMap::new(),
        }
    }

    fn open(&mut self, number: usize) -> Result<SharedFile, Error> {
        if let Some(file) = self.files.get(&number) {
            return Ok(file.clone());
        }
        if self.files.len() == KEPT_FILES {
            self.files.clear();
        }
        let options = FileOptions::new().direct(self.phase.load.direct);
        let file = (self.reader).open_with(&self.phase.input.paths[number], options)?;
        Ok(self.files.entry(number).or_insert(file).clone())
    }

    /// Reads at most `limit` ranges or blocks of `steps` as one batch, and returns how many, from
    /// the first on, were delivered.
    pub fn scan(&mut self, steps: Range<u64>, limit: u64, consumer: &mut Consumer) -> Result<u64> {
        let (phase, part_bytes, reader) = (self.phase, self.part_bytes, self.reader.clone());
        let parts = || parts(phase, steps.clone(), limit, part_bytes);
        let mut failure = Ok(());
        let list = parts().map_while(|(file, range, _)| {
            let file = self.open(file).map_err(|error| failure = Err(error));
            Some((file.ok()?, range))
        });
        let batch = reader.read_ranges(list.fuse());
        let batch = match phase.load.unordered {
            true => batch.unordered(),
            false => batch,
        };
        // The CRC is in the order of the list, so a part that comes early has its own until then.
        let (mut early, mut due, mut taken) = (BTreeMap::new(), parts().enumerate().peekable(), 0);
        for (index, bytes) in batch {
            if consumer.halted() {
                break;
            }
            let is_due = due.peek().is_some_and(|(due, _)| *due == index);
            let before = (!is_due).then(|| mem::take(&mut consumer.tally.crc));
            consumer.consume(&bytes?);
            early.insert(
                index,
                before.map(|crc| mem::replace(&mut consumer.tally.crc, crc)),
            );
            while let Some(crc) = due.peek().and_then(|(index, _)| early.remove(index)) {
                if let Some(crc) = crc.filter(|_| consumer.wants_crc) {
                    consumer.tally.crc.combine(&crc);
                }
                taken += u64::from(due.next().is_some_and(|(_, (.., is_last))| is_last));
            }
        }
        Ok(failure.map(|()| taken)?)
    }
}

fn parts(
    phase: &Phase,
    steps: Range<u64>,
    limit: u64,
    part_bytes: u64,
) -> impl Iterator<Item = Part> + Send {
    let Phase { order, input, .. } = phase;
    let ranges: Box<dyn Iterator<Item = Range<u64>> + Send> = match order {
        Order::Ranges(list) => Box::new(steps.map(|step| list.at(step))),
        _ => Box::new(
            order
                .runs(steps)
                .flatten()
                .map(|block| input.bytes_of(block)),
        ),
    };
    ranges.take(limit as usize).flat_map(move |range| {
        let mut parts = input.parts(range, part_bytes).peekable();
        std::iter::from_fn(move || {
            let (file, range) = parts.next()?;
            Some((file, range, parts.peek().is_none()))
        })
    })
}
