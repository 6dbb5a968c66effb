//! What a child of `fork` inherits and cannot use.
//!
//! It has none of its parent's threads, and the rings that it sees are still the parent's. So it
//! must neither wait for them nor touch them.
#![expect(unsafe_code, reason = "registers fork handlers")]

use std::{
    io,
    ops::{Deref, DerefMut},
    sync::{
        Mutex, MutexGuard, Once, TryLockError,
        atomic::{AtomicIsize, AtomicU32, Ordering},
    },
    thread,
};

use crate::Error;

/// How many forks lie between the first process to use the library and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// How many [`Lock`]s are held. It is negative during a fork.
static HELD: AtomicIsize = AtomicIsize::new(0);

fn watch_forks() {
    extern "C" fn before() {
        let close = || HELD.compare_exchange(0, isize::MIN, Ordering::SeqCst, Ordering::SeqCst);
        while close().is_err() {
            thread::yield_now();
        }
    }
    extern "C" fn in_parent() {
        HELD.store(0, Ordering::SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        HELD.store(0, Ordering::SeqCst);
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handlers use nothing but atomics and a system call.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    /// The first process to use the library, to which statics belong.
    pub(crate) const FIRST: Self = Self(0);

    pub(crate) fn here() -> Self {
        watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the caller is in a descendant of that process.
    #[inline]
    pub(crate) fn is_forked(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> io::Result<()> {
        match self.is_forked() {
            true => Err(io::Error::other(Error::Forked)),
            false => Ok(()),
        }
    }
}

/// A mutex that no child inherits locked, since a fork waits for its release. Whoever holds it must
/// not block or run a caller's code, and must leave its data whole at every step.
#[derive(Debug)]
pub(crate) struct Lock<T>(Mutex<T>);

pub(crate) struct Guard<'a, T> {
    data: MutexGuard<'a, T>,
    _held: Held,
}

struct Held;

impl Held {
    /// Fails during a fork.
    fn try_new() -> Option<Self> {
        let add = |held| (held >= 0).then(|| held + 1);
        let added = HELD.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add);
        added.ok().map(|_| Self)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Ordering::SeqCst);
    }
}

impl<T> Lock<T> {
    pub(crate) fn new(data: T) -> Self {
        watch_forks();
        Self(Mutex::new(data))
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        loop {
            if let Some(_held) = Held::try_new() {
                let data = crate::lock(&self.0);
                return Guard { data, _held };
            }
            thread::yield_now();
        }
    }

    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        let _held = Held::try_new()?;
        let data = try_lock(&self.0)?;
        Some(Guard { data, _held })
    }
}

/// Like [`crate::lock`], but never waits.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(data) => Some(data),
        Err(TryLockError::Poisoned(data)) => Some(data.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.data
    }
}
