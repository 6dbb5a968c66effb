//! A real method behind a seeded source of trouble.
#![expect(
    unsafe_code,
    reason = "spoils buffers, as the kernel may while it has them"
)]

use std::{cell::RefCell, io, ops::Range, os::fd::BorrowedFd, ptr::NonNull, rc::Rc};

use fastrand::Rng;
use rustix::io::Errno;

use crate::{
    MethodKind,
    io::method::{self, Bell, Completion, Method, Op, Opened, Request},
};

/// What a direct read is cut to a multiple of, at least.
const DIRECT_ALIGNMENT: usize = 4096;

/// What the simulator tells the method, and learns from it.
#[derive(Default)]
pub(super) struct Faults {
    /// Reads that touch these bytes of any file fail with EIO.
    pub(super) bad: Range<u64>,
    /// The length of the longest request since the simulator last looked.
    pub(super) longest: usize,
    pub(super) in_flight: usize,
}

/// Holds requests back, and then runs a few of them to their end, in any order. Their results may
/// be cut short or turned into errors. The seed alone decides, whatever the real method's timing.
pub(super) struct Faulty {
    real: Box<dyn Method>,
    random: Rng,
    faults: Rc<RefCell<Faults>>,
    /// One in this many results is spoiled.
    rarity: u32,
    /// Requests that are not handed over end at once, as reads from the page cache do.
    cached: bool,
    queued: Vec<Request>,
    submitted: Vec<Request>,
    bell: Option<Bell>,
}

/// Overwrites the buffers from byte `from` on.
fn spoil(buffers: &[libc::iovec], mut from: usize) {
    for buffer in buffers {
        let skip = from.min(buffer.iov_len);
        from -= skip;
        // SAFETY: the method owns a request's buffers until it reports the completion.
        unsafe {
            (buffer.iov_base.cast::<u8>().add(skip)).write_bytes(0xEE, buffer.iov_len - skip)
        };
    }
}

fn overlap(left: &libc::iovec, right: &libc::iovec) -> bool {
    let [left, right] = [left, right].map(|at| at.iov_base.addr()..at.iov_base.addr() + at.iov_len);
    left.start < right.end && right.start < left.end
}

impl Faulty {
    fn new(real: Box<dyn Method>, mut random: Rng, faults: Rc<RefCell<Faults>>) -> Self {
        Self {
            real,
            rarity: [2, 10, 1000][random.usize(..3)],
            cached: random.bool(),
            random,
            faults,
            queued: Vec::new(),
            submitted: Vec::new(),
            bell: None,
        }
    }

    /// The method of this kind, behind faults.
    pub(super) fn open(kind: MethodKind, random: Rng, faults: Rc<RefCell<Faults>>) -> Opened {
        let real = method::open(kind).unwrap();
        let method = Box::new(Self::new(real.method, random, faults));
        Opened { method, ..real }
    }

    /// Runs the first `count` requests together, through the real method.
    fn complete(&mut self, count: usize, done: &mut Vec<Completion>) -> io::Result<()> {
        let mut chosen = Vec::new();
        for request in self.submitted.drain(..count) {
            chosen.push((request.token(), *request.op(), request.buffers().to_vec()));
            self.real.push(request);
        }
        let mut results = Vec::new();
        while results.len() < count {
            self.real.reap(true, &mut results)?;
        }
        self.faults.borrow_mut().in_flight -= count;
        for (token, op, buffers) in chosen {
            let found = results.iter().find(|result| result.token == token);
            let mut completion = *found.expect("a completion for each request");
            if let Some(result) = self.fault(&op, completion.result?) {
                spoil(&buffers, result.unwrap_or(0));
                (completion.result, completion.verified) = (result, false);
            }
            done.push(completion);
        }
        Ok(())
    }

    /// The result to report in the place of `bytes`, if any.
    fn fault(&mut self, op: &Op, bytes: usize) -> Option<Result<usize, Errno>> {
        let Op::Read(read) = op else { return None };
        let bad = self.faults.borrow().bad.clone();
        if read.offset < bad.end && bad.start < read.offset + bytes as u64 {
            return Some(Err(Errno::IO));
        }
        let least = if read.direct { DIRECT_ALIGNMENT } else { 1 };
        (self.random.u32(..self.rarity) == 0).then(|| match self.random.u8(..4) {
            0 | 1 if bytes > least => Ok(self.random.usize(least..bytes)),
            2 => Err(Errno::INTR),
            _ => Err(Errno::AGAIN),
        })
    }
}

impl Method for Faulty {
    fn push(&mut self, request: Request) {
        let direct = matches!(request.op(), Op::Read(read) if read.direct);
        assert!(
            !(direct && request.hand_over),
            "a direct read was handed over"
        );
        let others = self.queued.iter().chain(&self.submitted);
        for other in others.flat_map(Request::buffers) {
            let shared = request.buffers().iter().any(|ours| overlap(ours, other));
            assert!(!shared, "two reads share a buffer");
        }
        spoil(request.buffers(), 0);
        let mut faults = self.faults.borrow_mut();
        faults.longest = faults.longest.max(request.bytes());
        faults.in_flight += 1;
        self.queued.push(request);
    }

    fn submit(&mut self) -> io::Result<()> {
        self.submitted.append(&mut self.queued);
        Ok(())
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        if wait {
            self.submit()?;
            assert!(!self.submitted.is_empty(), "this wait would never end");
        }
        let most = match self.random.u8(..4) {
            0 if wait || self.overlaps() => self.submitted.len(),
            _ => usize::from(wait),
        };
        let count = self.random.usize(usize::from(wait)..=most);
        if count < self.submitted.len() {
            self.bell.iter().for_each(Bell::ring);
        }
        self.random.shuffle(&mut self.submitted);
        if !self.cached || !self.overlaps() {
            return self.complete(count, done);
        }
        self.submitted.sort_by_key(|request| request.hand_over);
        let inline = self.submitted.partition_point(|request| !request.hand_over);
        self.complete(count.max(inline), done)
    }

    fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.bell = Some(bell.clone());
        self.real.watch(bell)
    }

    fn overlaps(&self) -> bool {
        self.real.overlaps()
    }

    fn set_workers(&mut self, cap: Option<u32>) {
        self.real.set_workers(cap);
    }

    fn register_file(&mut self, index: u32, fd: BorrowedFd<'_>) -> bool {
        self.real.register_file(index, fd)
    }

    fn unregister_file(&mut self, index: u32) {
        self.real.unregister_file(index);
    }

    fn register_memory(&mut self, memory: NonNull<[u8]>) -> io::Result<()> {
        self.real.register_memory(memory)
    }
}
