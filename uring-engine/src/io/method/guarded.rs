//! Keeps a child of `fork` away from its parent's ring and threads.

use std::{io, mem, os::fd::BorrowedFd, ptr::NonNull};

use super::{Bell, Completion, Method, Request};
use crate::{Error, io::fork::Origin};

/// In the process that made it, the method itself. In a child it starts nothing, fails every wait,
/// and is leaked rather than dropped.
pub(super) struct Guarded<M> {
    /// `None` only during the drop.
    method: Option<M>,
    origin: Origin,
}

impl<M: Method + 'static> Guarded<M> {
    pub(super) fn boxed(method: M) -> Box<dyn Method> {
        Box::new(Self {
            method: Some(method),
            origin: Origin::here(),
        })
    }

    #[inline]
    fn get(&mut self) -> io::Result<&mut M> {
        let method = self.method.as_mut().filter(|_| !self.origin.is_forked());
        method.ok_or_else(|| io::Error::other(Error::Forked))
    }
}

impl<M: Method + 'static> Method for Guarded<M> {
    fn push(&mut self, request: Request) {
        if let Ok(method) = self.get() {
            method.push(request);
        }
    }

    fn submit(&mut self) -> io::Result<()> {
        self.get()?.submit()
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        self.get()?.reap(wait, done)
    }

    fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.get()?.watch(bell)
    }

    fn overlaps(&self) -> bool {
        self.method.as_ref().is_some_and(M::overlaps)
    }

    fn has_workers(&self) -> bool {
        self.method.as_ref().is_some_and(M::has_workers)
    }

    fn lacked_workers(&self) -> bool {
        self.method.as_ref().is_some_and(M::lacked_workers)
    }

    fn set_workers(&mut self, cap: Option<u32>) {
        if let Ok(method) = self.get() {
            method.set_workers(cap);
        }
    }

    fn register_file(&mut self, index: u32, fd: BorrowedFd<'_>) -> bool {
        (self.get()).is_ok_and(|method| method.register_file(index, fd))
    }

    fn unregister_file(&mut self, index: u32) {
        if let Ok(method) = self.get() {
            method.unregister_file(index);
        }
    }

    fn register_memory(&mut self, memory: NonNull<[u8]>) -> io::Result<()> {
        self.get()?.register_memory(memory)
    }
}

impl<M> Drop for Guarded<M> {
    fn drop(&mut self) {
        if self.origin.is_forked() {
            mem::forget(self.method.take());
        }
    }
}
