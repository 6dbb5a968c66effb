//! The `sync` method: blocking calls, made when their result is waited for.

use std::{collections::VecDeque, io, os::fd::RawFd};

use super::{Bell, Completion, Method, Op, Request};

#[derive(Default)]
pub(super) struct Blocking {
    queue: VecDeque<Request>,
    /// Where the latest read ends.
    position: Option<(RawFd, u64)>,
}

impl Method for Blocking {
    fn push(&mut self, request: Request) {
        if let Op::Read(read) = request.op() {
            // The kernel's own read-ahead serves sequential reads better than hints do, and a read
            // at the head of the queue is about to be made anyway.
            let sequential = self.position == Some((read.fd, read.offset));
            if !sequential && !read.direct && !self.queue.is_empty() {
                request.hint();
            }
            self.position = Some((read.fd, read.offset + request.bytes() as u64));
        }
        self.queue.push_back(request);
    }

    fn submit(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        if wait {
            done.extend(self.queue.pop_front().map(Request::run));
        }
        Ok(())
    }

    fn watch(&mut self, _bell: &Bell) -> io::Result<()> {
        Ok(())
    }

    fn overlaps(&self) -> bool {
        false
    }
}
