//! The files of `--blocks` and `--ranges`: a block number, or an offset and a length, on each line.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;

use super::lines;

/// Room for about 25 million blocks.
const MAX_BYTES: u64 = 256 << 20;
const GROUP_BLOCKS: usize = 1024;

/// Numbers in groups, each number in as few bytes as the largest of its group needs.
#[derive(Debug, Default)]
pub struct List {
    groups: Vec<Box<[u8]>>,
    /// The numbers after the last full group.
    rest: Vec<u64>,
}

impl List {
    pub fn count(&self) -> u64 {
        (self.groups.len() * GROUP_BLOCKS + self.rest.len()) as u64
    }

    #[inline]
    pub fn at(&self, step: u64) -> u64 {
        let (group, within) = (step as usize / GROUP_BLOCKS, step as usize % GROUP_BLOCKS);
        let Some(group) = self.groups.get(group) else {
            return self.rest[within];
        };
        let width = group.len() / GROUP_BLOCKS;
        let bytes = group[within * width..][..width].iter();
        bytes.fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    fn push(&mut self, block: u64) {
        self.rest.push(block);
        if self.rest.len() == GROUP_BLOCKS {
            let all_bits = self.rest.iter().fold(0, |bits, block| bits | block);
            let unused = all_bits.leading_zeros() as usize / 8;
            let mut group = Vec::with_capacity(GROUP_BLOCKS * (8 - unused));
            for block in self.rest.drain(..) {
                group.extend_from_slice(&block.to_be_bytes()[unused..]);
            }
            self.groups.push(group.into());
        }
    }
}

#[derive(Debug, Default)]
pub struct Ranges {
    offsets: List,
    lengths: List,
    /// The sum of the lengths.
    pub bytes: u64,
}

impl Ranges {
    pub fn count(&self) -> u64 {
        self.offsets.count()
    }

    pub fn at(&self, step: u64) -> Range<u64> {
        let offset = self.offsets.at(step);
        offset..offset + self.lengths.at(step)
    }
}

/// Reads a list of ranges out of an input that has this many `bytes`.
pub fn read_ranges(path: &Path, bytes: u64) -> Result<Ranges> {
    let list = open(path).and_then(|file| parse_ranges(file, bytes));
    list.with_context(|| format!("cannot use the range list {}", text::path(path)))
}

/// Reads a list of blocks out of an input that has `blocks` of them.
pub fn read(path: &Path, blocks: u64) -> Result<List> {
    let list = open(path).and_then(|file| parse(file, blocks));
    list.with_context(|| format!("cannot use the block list {}", text::path(path)))
}

fn open(path: &Path) -> Result<impl Read> {
    // Opening a FIFO would wait for a writer, so look first.
    let found = fs::metadata(path)?;
    ensure!(!found.is_dir(), "it is a folder; name a regular file");
    ensure!(found.is_file(), "it is not a regular file; name one");
    ensure!(
        found.len() <= MAX_BYTES,
        "it is over the limit of 256 MiB; name a smaller file"
    );
    Ok(File::open(path)?.take(found.len()))
}

fn parse(file: impl Read, blocks: u64) -> Result<List> {
    let mut list = List::default();
    lines::each(file, |number, line| {
        // A spreadsheet may quote a cell, and ends a row with separators for its empty cells.
        let word = line.trim_end_matches(|c: char| c.is_whitespace() || c == ',' || c == ';');
        let word = word.trim_start().trim_matches('"').trim();
        if word.is_empty() {
            return Ok(());
        }
        let quoted = || text::excerpt(word);
        match word.parse() {
            Ok(block) if block < blocks => list.push(block),
            _ if word.bytes().all(|byte| byte.is_ascii_digit()) => bail!(
                "line {number}: block {} is past the end; the input has {blocks} blocks, \
                 numbered from 0",
                quoted()
            ),
            _ => bail!(
                "line {number}: `{}` is not a block number; write one whole number a line, \
                 and start a comment with #",
                quoted()
            ),
        }
        Ok(())
    })?;
    ensure!(
        list.count() > 0,
        "it holds no block numbers; write one a line"
    );
    Ok(list)
}

fn parse_ranges(file: impl Read, bytes: u64) -> Result<Ranges> {
    let mut ranges = Ranges::default();
    lines::each(file, |number, line| {
        let words = line.split(|c: char| c.is_whitespace() || [',', ';', '"'].contains(&c));
        let mut words = words
            .filter(|word| !word.is_empty())
            .map(str::parse::<u128>);
        let (offset, length) = match [(); 3].map(|()| words.next()) {
            [None, ..] => return Ok(()),
            [Some(Ok(offset)), Some(Ok(length)), None] => (offset, length),
            _ => bail!(
                "line {number}: `{}` is not a range; write its offset and length as two whole \
                 numbers of bytes, and start a comment with #",
                text::excerpt(line.trim())
            ),
        };
        ensure!(
            offset.saturating_add(length) <= bytes.into(),
            "line {number}: the range {offset} {length} reaches past the end; the input has \
             {bytes} bytes"
        );
        ranges.offsets.push(offset as u64);
        ranges.lengths.push(length as u64);
        ranges.bytes = ranges.bytes.saturating_add(length as u64);
        Ok(())
    })?;
    ensure!(
        ranges.count() > 0,
        "it holds no ranges; write an offset and a length on each line"
    );
    Ok(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(content: impl AsRef<[u8]>, blocks: u64) -> Result<Vec<u64>> {
        let list = parse(content.as_ref(), blocks)?;
        Ok((0..list.count()).map(|step| list.at(step)).collect())
    }

    #[test]
    fn numbers_of_every_width_come_back_however_the_list_was_saved() {
        let mut random = fastrand::Rng::with_seed(1);
        let number = |step: usize| random.u64(..) >> 1 >> (step / 200).min(63);
        let list: Vec<_> = (0..15_000).map(number).collect();
        for end in ["\n", "\r\n", "\r", " # \u{1f600}\n"] {
            let lines = list.iter().map(|block| format!("{block}{end}"));
            let saved = "\u{feff}".to_owned() + &lines.collect::<String>();
            let utf16 = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect();
            for bytes in [
                saved.clone().into_bytes(),
                utf16(u16::to_le_bytes),
                utf16(u16::to_be_bytes),
            ] {
                assert_eq!(numbers(bytes, u64::MAX).unwrap(), list, "{end:?}");
            }
        }
    }

    #[test]
    fn blank_lines_spaces_quotes_and_comments_change_nothing() {
        let saved = "# hot blocks\n\n 3\t\n\"0\",\n;;\n\u{a0}003 # again\n+9";
        assert_eq!(numbers(saved, 10).unwrap(), [3, 0, 3, 9]);
    }

    #[test]
    fn anything_doubtful_is_refused_with_its_line() {
        for (content, cause) in [
            ("1\n10", "line 2: block 10 is past the end"),
            ("99999999999999999999999", "is past the end"),
            ("1\n\n-1", "line 3: `-1` is not"),
            ("1\r\n\r\nx", "line 3: `x` is not"),
            ("1\0", "not text"),
            ("1,000", "`1,000` is not"),
            ("1 2", "`1 2` is not"),
            ("1.5", "`1.5` is not"),
            ("# nothing\n", "no block numbers"),
        ] {
            let error = numbers(content, 10).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
