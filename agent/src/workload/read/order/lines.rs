//! The lines of a text file that may be too large to hold, without their `#` comments.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, ensure};

/// Far more than any line needs, apart from its comment and its padding.
const LONGEST_LINE_BYTES: usize = 4096;
const NOT_TEXT: &str = "it is not text; save it as UTF-8";

/// Gives `take` each line that has anything before its comment, and the line's number. The text is
/// UTF-8, or UTF-16 with a byte-order mark, and a line ends in LF, CRLF or CR.
pub fn each(file: impl Read, take: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
    let mut file = BufReader::with_capacity(64 << 10, file);
    let mut splitter = Splitter {
        take,
        number: 1,
        line: Vec::new(),
        in_comment: false,
        after_return: false,
    };
    match file.fill_buf()? {
        [0xff, 0xfe, ..] => splitter.feed_utf16(file, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => splitter.feed_utf16(file, u16::from_be_bytes)?,
        _ => splitter.feed_utf8(file)?,
    }
    splitter.end_line()
}

struct Splitter<F> {
    take: F,
    number: u64,
    line: Vec<u8>,
    in_comment: bool,
    after_return: bool,
}

impl<F: FnMut(u64, &str) -> Result<()>> Splitter<F> {
    fn feed_utf8(&mut self, mut file: impl BufRead) -> Result<()> {
        while let bytes @ [_, ..] = file.fill_buf()? {
            let length = bytes.len();
            self.feed(bytes)?;
            file.consume(length);
        }
        Ok(())
    }

    fn feed_utf16(&mut self, file: impl BufRead, unit: fn([u8; 2]) -> u16) -> Result<()> {
        let (mut bytes, mut outcome) = (file.bytes(), Ok(()));
        let units = std::iter::from_fn(|| {
            let low = bytes.next()?;
            let high = bytes
                .next()
                .unwrap_or_else(|| Err(io::Error::other(NOT_TEXT)));
            let pair = low.and_then(|low| Ok([low, high?]));
            pair.map(unit).map_err(|error| outcome = Err(error)).ok()
        });
        for letter in char::decode_utf16(units) {
            let letter = letter.map_err(|_| io::Error::other(NOT_TEXT))?;
            self.feed(letter.encode_utf8(&mut [0; 4]).as_bytes())?;
        }
        Ok(outcome?)
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<()> {
        for &byte in bytes {
            ensure!(byte != 0, NOT_TEXT);
            match byte {
                b'\n' if self.after_return => {}
                b'\n' | b'\r' => self.end_line()?,
                _ if self.in_comment => {}
                b'#' => self.in_comment = true,
                // One of a row of spaces or separators means as much as all of them.
                b' ' | b'\t' | b',' | b';' if self.line.last() == Some(&byte) => {}
                _ => {
                    ensure!(
                        self.line.len() < LONGEST_LINE_BYTES,
                        "line {}: it is too long; write one whole number a line",
                        self.number
                    );
                    self.line.push(byte);
                }
            }
            self.after_return = byte == b'\r';
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        if !self.line.is_empty() {
            let line = str::from_utf8(&self.line).map_err(|_| io::Error::other(NOT_TEXT))?;
            let marks: &[char] = if self.number == 1 { &['\u{feff}'] } else { &[] };
            (self.take)(self.number, line.trim_start_matches(marks))?;
            self.line.clear();
        }
        (self.number, self.in_comment) = (self.number + 1, false);
        Ok(())
    }
}
