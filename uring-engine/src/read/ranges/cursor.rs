//! A position in a file, with read-ahead, behind the usual traits.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, BufRead, Read, Seek, SeekFrom},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;

use super::{Reading, SharedFile, mail::block_on};

/// Reads a [`SharedFile`] through `Read`, `BufRead` and `Seek`, and with the `tokio` feature through
/// `AsyncRead`, `AsyncBufRead` and `AsyncSeek`.
///
/// Its reads start at one block and double up to `combine`. Each time it waits, it keeps twice as
/// many in flight, up to `depth`. A seek beyond what is ahead cancels that, and starts small again.
pub struct Cursor {
    file: SharedFile,
    position: u64,
    /// The latest read that was over, and where it starts.
    current: (u64, Bytes),
    /// Consecutive reads.
    ahead: VecDeque<Reading>,
    /// The size of the latest read, and how many to keep ahead.
    read_bytes: usize,
    distance: usize,
    waited: bool,
}

impl Cursor {
    pub(super) fn new(file: SharedFile) -> Self {
        Self {
            file,
            position: 0,
            current: (0, Bytes::new()),
            ahead: VecDeque::new(),
            read_bytes: 0,
            distance: 0,
            waited: false,
        }
    }

    /// What the latest read has from the position on.
    fn buffered(&self) -> &[u8] {
        let skip = self.position.checked_sub(self.current.0);
        let rest = skip.and_then(|skip| self.current.1.get(skip as usize..));
        rest.unwrap_or_default()
    }

    fn start_small(&mut self) {
        self.ahead.clear();
        (self.read_bytes, self.distance, self.waited) = (0, 0, false);
    }

    /// Starts reads until `count` are ahead, or the file ends. The first starts at `from`.
    fn read_ahead(&mut self, from: u64, count: usize) {
        if self.ahead.len() >= count {
            return;
        }
        let (open, connection) = (&self.file.open, &self.file.open.connection);
        let (depth, io_bytes) = connection.limits();
        let most = depth.min(connection.pool_bytes / io_bytes);
        self.distance = self.distance.min(most);
        while self.ahead.len() < count.min(most) {
            let start = self.ahead.back().map_or(from, |last| last.range().end);
            self.read_bytes = (2 * self.read_bytes).clamp(connection.block_size, io_bytes);
            let block = start - start % connection.block_size as u64;
            let end = open.clamp(block.saturating_add(self.read_bytes as u64));
            if end <= start {
                return;
            }
            let reading = self.file.read(start..end);
            // Reading ahead in the page cache gains nothing.
            self.distance -= usize::from(self.distance > 0 && !reading.was_sent());
            self.ahead.push_back(reading);
        }
    }

    /// Makes `buffered` hold something, unless the file has ended.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.buffered().is_empty() {
            let position = self.position;
            while (self
                .ahead
                .pop_front_if(|first| first.range().end <= position))
            .is_some()
            {}
            let next = self.current.0 + self.current.1.len() as u64;
            if self
                .ahead
                .front()
                .map_or(next != position, |first| first.range().start > position)
            {
                self.start_small();
            }
            self.read_ahead(position, 1);
            let Some(first) = self.ahead.front_mut() else {
                break;
            };
            let range = first.range().clone();
            let answer = Pin::new(first).poll(context);
            // The first read after a seek may be the only one.
            if answer.is_pending() && !self.waited && range.start == next && next > 0 {
                (self.waited, self.distance) = (true, (2 * self.distance).max(2));
                self.read_ahead(position, self.distance);
            }
            let answer = ready!(answer);
            self.ahead.pop_front();
            self.waited = false;
            match answer {
                Ok(bytes) => {
                    self.current = (range.start, bytes);
                    self.read_ahead(range.end, self.distance);
                }
                Err(error) => {
                    self.start_small();
                    // The blocks before the bad one can still be had, one at a time.
                    if range.end - range.start <= self.file.open.connection.block_size as u64 {
                        return Poll::Ready(Err(error.into()));
                    }
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl BufRead for Cursor {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        block_on(|context| self.poll_fill(context))?;
        Ok(self.buffered())
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount.min(self.buffered().len()) as u64;
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.file.size().checked_add_signed(step),
        };
        let why = "cannot seek to before the start of a file, or past 2^64 bytes";
        self.position = position.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        Ok(self.position)
    }
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use tokio::io::{AsyncBufRead, AsyncRead, AsyncSeek, ReadBuf};

    use super::*;

    impl AsyncBufRead for Cursor {
        fn poll_fill_buf(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
        ) -> Poll<io::Result<&[u8]>> {
            let this = self.get_mut();
            ready!(this.poll_fill(context))?;
            Poll::Ready(Ok(this.buffered()))
        }

        fn consume(self: Pin<&mut Self>, amount: usize) {
            BufRead::consume(self.get_mut(), amount);
        }
    }

    impl AsyncRead for Cursor {
        fn poll_read(
            mut self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let bytes = ready!(self.as_mut().poll_fill_buf(context))?;
            let length = bytes.len().min(buffer.remaining());
            buffer.put_slice(&bytes[..length]);
            AsyncBufRead::consume(self, length);
            Poll::Ready(Ok(()))
        }
    }

    impl AsyncSeek for Cursor {
        fn start_seek(self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
            self.get_mut().seek(to).map(drop)
        }

        fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
            Poll::Ready(Ok(self.position))
        }
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cursor = formatter.debug_struct("Cursor");
        cursor.field("file", &self.file);
        cursor.field("position", &self.position);
        cursor.finish_non_exhaustive()
    }
}
