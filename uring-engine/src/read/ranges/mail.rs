//! How spans get to the reader's thread and back, and how a caller waits for them.

use std::{
    io, mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

use super::span::{Failure, Span};
use crate::{io::method::Bell, lock};

/// Spans that any thread sends and the reader's takes.
pub(super) struct Requests {
    state: Mutex<Sent>,
    /// Rung for these, and by the method for its completions.
    pub(super) bell: Bell,
}

#[derive(Default)]
struct Sent {
    spans: Vec<(Span, Arc<Replies>)>,
    taker_sleeps: bool,
    /// No more can come.
    closed: bool,
    /// Why no more are taken.
    broken: Option<Arc<str>>,
}

impl Requests {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            state: Mutex::default(),
            bell: Bell::new()?,
        })
    }

    pub(super) fn send(&self, spans: impl IntoIterator<Item = Span>, to: &Receiver) {
        let mut state = lock(&self.state);
        (state.spans).extend(spans.into_iter().map(|span| (span, Arc::clone(&to.0))));
        let (wake, broken) = (mem::take(&mut state.taker_sleeps), state.broken.clone());
        drop(state);
        match broken {
            Some(why) => self.refuse(why),
            None if wake => self.bell.ring(),
            None => {}
        }
    }

    pub(super) fn close(&self) {
        lock(&self.state).closed = true;
        self.bell.ring();
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    /// Appends what has been sent.
    pub(super) fn take(&self, spans: &mut Vec<(Span, Arc<Replies>)>) {
        let mut state = lock(&self.state);
        state.taker_sleeps = false;
        spans.append(&mut state.spans);
    }

    /// Whether there is nothing to take. If so, the next to send rings the bell.
    pub(super) fn may_sleep(&self) -> bool {
        let mut state = lock(&self.state);
        state.taker_sleeps = state.spans.is_empty() && !state.closed;
        state.taker_sleeps
    }

    /// Fails what has been sent, and all that will be.
    pub(super) fn refuse(&self, why: Arc<str>) {
        let mut state = lock(&self.state);
        state.broken = Some(Arc::clone(&why));
        let spans = mem::take(&mut state.spans);
        drop(state);
        for (mut span, replies) in spans {
            span.failure = Some(Failure::Broken(Arc::clone(&why)));
            replies.post(span).into_iter().for_each(Waker::wake);
        }
    }
}

/// The spans of one read or batch that are over.
#[derive(Default)]
pub(super) struct Replies {
    state: Mutex<Posted>,
    cancelled: AtomicBool,
    /// Its I/Os in flight. Only the reader's thread uses this.
    pub(super) in_flight: AtomicU32,
}

#[derive(Default)]
struct Posted {
    spans: Vec<Span>,
    waker: Option<Waker>,
    /// The only span that is worth a wake-up, if there is such a one.
    awaited: Option<usize>,
}

impl Replies {
    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Returns the waker that is now due.
    pub(super) fn post(&self, span: Span) -> Option<Waker> {
        let mut state = lock(&self.state);
        let due = state.awaited.is_none_or(|id| id == span.id);
        state.spans.push(span);
        state.waker.take_if(|_| due)
    }
}

/// The caller's end of [`Replies`]. Dropping it cancels what has not started.
#[derive(Default)]
pub(super) struct Receiver(Arc<Replies>);

impl Receiver {
    /// What has been posted. If that is nothing, `waker` waits for `awaited`, or else for any.
    pub(super) fn take(&self, waker: &Waker, awaited: Option<usize>) -> Vec<Span> {
        let waker = waker.clone();
        let mut state = lock(&self.0.state);
        state.awaited = awaited;
        let earlier = match state.spans.is_empty() {
            true => state.waker.replace(waker),
            false => state.waker.take(),
        };
        let spans = mem::take(&mut state.spans);
        // Dropping a waker runs an executor's code.
        drop((state, earlier));
        spans
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.0.cancelled.store(true, Relaxed);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls until there is an answer, and sleeps in between.
pub(super) fn block_on<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    if let Poll::Ready(answer) = poll(&mut Context::from_waker(Waker::noop())) {
        return answer;
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(answer) => return answer,
            Poll::Pending => thread::park(),
        }
    }
}
