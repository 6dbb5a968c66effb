//! How completions get from other threads to the one that asked for them.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, OnceLock, PoisonError},
};

use rustix::event::{EventfdFlags, eventfd};

use super::Completion;
use crate::{
    io::threading::{
        Condvar, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    lock,
};

/// A descriptor that is readable from when it is rung until it is silenced.
#[derive(Clone, Debug)]
pub(crate) struct Bell(Arc<OwnedFd>);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self(Arc::new(eventfd(0, flags)?)))
    }

    pub(crate) fn ring(&self) {
        // This fails only when the count is full, and then the descriptor is readable already.
        let _ = rustix::io::write(self, &1_u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        // This fails only when the bell is silent already.
        let _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Completions that any thread posts and one thread takes.
#[derive(Default)]
pub(crate) struct Inbox {
    state: Mutex<State>,
    arrival: Condvar,
    /// Lets the taker find the inbox empty without the lock.
    has_mail: AtomicBool,
    bell: OnceLock<Bell>,
}

#[derive(Default)]
struct State {
    completions: Vec<Completion>,
    taker_sleeps: bool,
}

impl Inbox {
    pub(crate) fn post(&self, completion: Completion) {
        let mut state = lock(&self.state);
        state.completions.push(completion);
        self.has_mail.store(true, Ordering::SeqCst);
        let wake = std::mem::take(&mut state.taker_sleeps);
        drop(state);
        if wake {
            self.arrival.notify_one();
        }
        if let Some(bell) = self.bell.get() {
            bell.ring();
        }
    }

    /// Appends what has been posted; with `wait`, at least one completion.
    pub(crate) fn take(&self, wait: bool, done: &mut Vec<Completion>) {
        if !wait && !self.has_mail.load(Ordering::SeqCst) {
            return;
        }
        let mut state = lock(&self.state);
        while wait && state.completions.is_empty() {
            state.taker_sleeps = true;
            state = (self.arrival.wait(state)).unwrap_or_else(PoisonError::into_inner);
        }
        self.has_mail.store(false, Ordering::SeqCst);
        done.append(&mut state.completions);
    }

    /// Rings `bell` for every later post.
    pub(crate) fn watch(&self, bell: &Bell) {
        let _no_post_in_between = lock(&self.state);
        self.bell.get_or_init(|| bell.clone());
    }
}
