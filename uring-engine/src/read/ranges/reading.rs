//! The read of one range.

use std::{
    fmt,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;

use super::{
    driver::Connection,
    file::OpenFile,
    mail::{Receiver, block_on},
    span::{self, Room, Span},
};
use crate::Error;

/// A read that has started. [`wait`](Self::wait) for it, or `.await` it under any executor.
///
/// Dropping it cancels what has not reached the kernel, and never blocks. The reader frees the
/// memory once the kernel is done with it.
#[must_use = "dropping a read cancels it"]
pub struct Reading<T = Bytes> {
    range: Range<u64>,
    /// `None` once it has given its answer.
    stage: Option<Stage<T>>,
    /// The caller's buffer, if the span has another.
    buffer: Option<T>,
    finish: Finish<T>,
}

/// Makes the answer of a span that is over.
type Finish<T> = fn(Span, &Range<u64>, Option<T>) -> Result<T, Error>;

enum Stage<T> {
    Sent(Receiver, Arc<Connection>),
    Over(Result<T, Error>),
}

fn bytes_of(span: Span, range: &Range<u64>) -> Result<Bytes, Error> {
    let offset = span.offset;
    Ok(span::cut(&span.into_bytes(range)?, offset, range))
}

fn allocate(file: &Arc<OpenFile>, range: &Range<u64>) -> Result<Span, Error> {
    Span::new(file, file.extent(range)).map_err(|error| file.cannot_read(range, error))
}

impl Reading {
    pub(super) fn new(file: &Arc<OpenFile>, range: Range<u64>) -> Self {
        let reading = Self::idle(range.clone(), |span, range, _| bytes_of(span, range));
        match file.check(&range) {
            Ok(()) if range.is_empty() => reading.over(Ok(Bytes::new())),
            checked => reading.start(checked.and_then(|()| allocate(file, &range))),
        }
    }
}

impl<B: AsMut<[u8]> + Send + 'static> Reading<B> {
    pub(super) fn into_buffer(file: &Arc<OpenFile>, offset: u64, buffer: B) -> Self {
        let (room, length) = Room::lent(buffer);
        let range = offset..offset.saturating_add(length as u64);
        let mut reading = Self::idle(range.clone(), |span, range, buffer| match buffer {
            None => Ok(span.into_room(range)?.reclaim()),
            Some(mut buffer) => {
                buffer.as_mut().copy_from_slice(&bytes_of(span, range)?);
                Ok(buffer)
            }
        });
        let aligned =
            (offset as usize | length | room.address()).is_multiple_of(file.info.alignment);
        match file.check(&range) {
            Err(error) => reading.over(Err(error)),
            Ok(()) if range.is_empty() => reading.over(Ok(room.reclaim())),
            Ok(()) if aligned && file.info.verifier.is_none() => {
                reading.start(Ok(Span::in_room(file, range, room)))
            }
            Ok(()) => {
                reading.buffer = Some(room.reclaim());
                reading.start(allocate(file, &range))
            }
        }
    }
}

impl<T> Reading<T> {
    fn idle(range: Range<u64>, finish: Finish<T>) -> Self {
        Self {
            range,
            stage: None,
            buffer: None,
            finish,
        }
    }

    fn over(mut self, answer: Result<T, Error>) -> Self {
        self.stage = Some(Stage::Over(answer));
        self
    }

    fn start(mut self, span: Result<Span, Error>) -> Self {
        let mut span = match span {
            Ok(span) => span,
            Err(error) => return self.over(Err(error)),
        };
        span.serves = (1, self.range.end - self.range.start);
        if span.copy_cached() {
            let answer = (self.finish)(span, &self.range, self.buffer.take());
            return self.over(answer);
        }
        let (receiver, connection) = (Receiver::default(), Arc::clone(&span.file.connection));
        connection.requests.send([span], &receiver);
        self.stage = Some(Stage::Sent(receiver, connection));
        self
    }

    pub(super) fn range(&self) -> &Range<u64> {
        &self.range
    }

    /// Whether it needs the reader's thread.
    pub(super) fn was_sent(&self) -> bool {
        matches!(self.stage, Some(Stage::Sent(..)))
    }

    /// Blocks until the read is over.
    pub fn wait(mut self) -> Result<T, Error> {
        block_on(|context| Pin::new(&mut self).poll(context))
    }
}

/// Nothing in it is ever pinned: a buffer that the kernel has is on the heap.
impl<T> Unpin for Reading<T> {}

impl<T> Future for Reading<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = &mut *self;
        let (receiver, connection) = match this.stage.take() {
            Some(Stage::Over(answer)) => return Poll::Ready(answer),
            Some(Stage::Sent(receiver, connection)) => (receiver, connection),
            None => return Poll::Ready(Err(Error::Invalid("a read has only one answer".into()))),
        };
        connection.check()?;
        match receiver.take(context.waker(), None).pop() {
            Some(span) => Poll::Ready((this.finish)(span, &this.range, this.buffer.take())),
            None => {
                this.stage = Some(Stage::Sent(receiver, connection));
                Poll::Pending
            }
        }
    }
}

impl<T> fmt::Debug for Reading<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Reading").field(&self.range).finish()
    }
}
