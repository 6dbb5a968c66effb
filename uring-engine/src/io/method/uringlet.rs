//! The `uringlet` method: one worker at a time owns the submission queue, and runs its requests as
//! plain blocking calls. When a call blocks, the worker stays with it and another takes the queue.
//!
//! User space is not told when a thread blocks, so a call counts as blocked once it lasts. The
//! submitter notices while it waits, and a watchdog when it does not. While calls keep blocking, the
//! owner gives the queue up before each.

mod owner;
#[cfg(test)]
mod tests;
mod threads;

use std::{
    io,
    sync::{Arc, mpsc::Receiver},
};

use super::{Bell, Completion, Method, Op, Request};
use threads::{Submitter, Threads};

pub(super) struct Uringlet {
    threads: Arc<Threads>,
    submitter: Submitter,
    completions: Receiver<Completion>,
}

impl Uringlet {
    pub(super) fn new() -> io::Result<Self> {
        let (threads, submitter, completions) = Threads::start()?;
        Ok(Self {
            threads,
            submitter,
            completions,
        })
    }

    fn wait(&self) -> io::Result<Completion> {
        match self.threads.watch_for(|| self.completions.try_recv().ok()) {
            Some(completion) => Ok(completion),
            None => self.completions.recv().map_err(io::Error::other),
        }
    }
}

impl Method for Uringlet {
    fn push(&mut self, mut request: Request) {
        // Verifying would hold up the queue. The policy's `complete` says where it runs instead.
        if !matches!(request.op(), Op::Verify(_)) {
            request.check = None;
        }
        self.submitter.push(request);
    }

    fn submit(&mut self) -> io::Result<()> {
        self.submitter.submit(&self.threads);
        Ok(())
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        let before = done.len();
        if wait {
            self.submit()?;
            done.push(self.wait()?);
        }
        done.extend(self.completions.try_iter());
        self.submitter.reaped(done.len() - before, &self.threads);
        Ok(())
    }

    fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.threads.ring_from_now_on(bell);
        Ok(())
    }

    fn set_workers(&mut self, cap: Option<u32>) {
        self.threads.set_cap(cap);
    }
}

impl Drop for Uringlet {
    fn drop(&mut self) {
        self.threads.stop();
    }
}
