//! How a committer hears from the log's thread.

use std::{
    fmt, io,
    ops::Range,
    pin::Pin,
    sync::{Arc, Condvar, Mutex, PoisonError},
    task::{Context, Poll, Waker},
};

use crate::{Error, io::fork::Origin, lock};

type Outcome = Result<Range<u64>, Error>;

/// A record on its way to the disk. [`wait`](Self::wait) for it, or await it under any executor.
///
/// Either gives the bytes of the file that the record takes, once it and all before it are durable.
/// After an error it may be in the log or not. Dropping this does not take the record back.
#[must_use = "a record may be lost until its commit has been waited for"]
pub struct Commit {
    slot: Arc<Slot>,
    origin: Origin,
}

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    waker: Option<Waker>,
}

/// The other end of a [`Commit`]. If it is dropped unsent, the commit fails.
pub(in crate::write) struct Reply(Option<Arc<Slot>>);

impl Commit {
    pub(in crate::write) fn new(origin: Origin) -> (Self, Reply) {
        let slot = Arc::<Slot>::default();
        let reply = Reply(Some(Arc::clone(&slot)));
        (Self { slot, origin }, reply)
    }

    /// Blocks until the record is durable.
    pub fn wait(self) -> Result<Range<u64>, Error> {
        if self.origin.is_forked() {
            return Err(Error::Forked);
        }
        let mut state = lock(&self.slot.state);
        loop {
            if let Some(outcome) = state.outcome.take() {
                return outcome;
            }
            state = (self.slot.filled.wait(state)).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Future for Commit {
    type Output = Result<Range<u64>, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.origin.is_forked() {
            return Poll::Ready(Err(Error::Forked));
        }
        let mut state = lock(&self.slot.state);
        if let Some(outcome) = state.outcome.take() {
            return Poll::Ready(outcome);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Commit").finish_non_exhaustive()
    }
}

impl Reply {
    pub(super) fn send(mut self, outcome: Outcome) {
        self.fill(|| outcome);
    }

    fn fill(&mut self, outcome: impl FnOnce() -> Outcome) {
        let Some(slot) = self.0.take() else { return };
        let mut state = lock(&slot.state);
        state.outcome = Some(outcome());
        let waker = state.waker.take();
        drop(state);
        slot.filled.notify_one();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.fill(|| {
            Err(Error::Host {
                action: "commit".into(),
                error: io::Error::other("the log's thread has panicked; open the log again"),
            })
        });
    }
}
