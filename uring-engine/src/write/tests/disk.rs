//! A simulated disk behind a page cache, which reorders, fails and loses power as a seed says.
#![expect(
    unsafe_code,
    reason = "reads the buffers of requests, as the kernel would"
)]

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    fs, io,
    os::{fd::RawFd, unix::fs::MetadataExt},
    path::Path,
    rc::Rc,
    slice,
};

use rustix::io::Errno;

use crate::{
    MethodKind,
    method::{Bell, Completion, Method, Op, Opened, Request},
    write::{Builder, WriteStream},
};

/// What goes wrong. A chance is in 1,000 requests.
#[derive(Clone, Copy, Default)]
pub(super) struct Faults {
    /// A write is cut short or interrupted.
    pub(super) short: u32,
    pub(super) write: u32,
    /// A sync loses what it was to make durable.
    pub(super) sync: u32,
    /// The power goes after this many requests have ended.
    pub(super) cut_after: Option<u64>,
    /// Syncs are answered without being made, as if the code had none.
    pub(super) no_sync: bool,
}

#[derive(Default)]
struct Image {
    durable: Vec<u8>,
    /// The time, the offset and the bytes of each write that is only in the cache.
    cached: Vec<(u64, usize, Vec<u8>)>,
    /// How often data has been lost. Each descriptor is told once, as in Linux.
    losses: u64,
}

struct Started {
    request: Request,
    time: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) faults: Faults,
    /// The offset and length of every write, in the order of their start.
    pub(super) writes: Vec<(u64, usize)>,
    pub(super) syncs: usize,
    /// The most writes, and the most syncs, that were in flight at once.
    pub(super) most_at_once: [usize; 2],
    random: fastrand::Rng,
    time: u64,
    images: HashMap<u64, Image>,
    told: HashMap<(RawFd, u64), u64>,
    /// The inodes whose names are durable.
    named: HashSet<u64>,
    queued: Vec<Request>,
    started: Vec<Started>,
    ended: Vec<Completion>,
}

#[derive(Clone)]
pub(super) struct Disk(pub(super) Rc<RefCell<State>>);

fn path_of(fd: RawFd) -> String {
    format!("/proc/self/fd/{fd}")
}

fn inode(path: impl AsRef<Path>) -> u64 {
    fs::metadata(path).expect("the file is open").ino()
}

fn contents(request: &Request) -> Vec<u8> {
    // SAFETY: the request has not completed, so its buffers are valid.
    let part =
        |part: &libc::iovec| unsafe { slice::from_raw_parts(part.iov_base.cast(), part.iov_len) };
    let parts: Vec<&[u8]> = request.buffers().iter().map(part).collect();
    parts.concat()
}

impl Disk {
    pub(super) fn new(seed: u64, faults: Faults) -> Self {
        Self(Rc::new(RefCell::new(State {
            faults,
            random: fastrand::Rng::with_seed(seed),
            ..State::default()
        })))
    }

    pub(super) fn stream(&self, settings: Builder) -> WriteStream {
        let opened = Opened {
            method: Box::new(self.clone()),
            kind: MethodKind::IoUring,
            notes: Vec::new(),
        };
        settings.build_with(|_| Ok(opened)).unwrap()
    }

    /// What a file holds after a power cut, or `None` if its name is gone.
    pub(super) fn survivor(&self, path: &Path) -> Option<Vec<u8>> {
        let (state, inode) = (self.0.borrow(), inode(path));
        let durable = state.images.get(&inode).map(|image| image.durable.clone());
        (state.named.contains(&inode)).then(|| durable.unwrap_or_default())
    }
}

impl State {
    fn happens(&mut self, chance: u32) -> bool {
        self.random.u32(..1000) < chance
    }

    fn start(&mut self, request: Request) {
        match *request.op() {
            Op::Write(at) => self.writes.push((at.offset, request.bytes())),
            Op::Sync { fd, .. } => {
                self.syncs += 1;
                if self.happens(self.faults.sync) {
                    let image = self.images.entry(inode(path_of(fd))).or_default();
                    image.cached.clear();
                    image.losses += 1;
                }
            }
            other => panic!("{other:?} is not simulated"),
        }
        self.started.push(Started {
            bytes: contents(&request),
            time: self.time,
            request,
        });
        let writes = self
            .started
            .iter()
            .filter(|it| !it.bytes.is_empty())
            .count();
        self.most_at_once[0] = self.most_at_once[0].max(writes);
        self.most_at_once[1] = self.most_at_once[1].max(self.started.len() - writes);
    }

    fn end(&mut self, started: Started) {
        let Started {
            request,
            time,
            bytes,
        } = started;
        assert!(
            contents(&request) == bytes,
            "a block changed while it was written"
        );
        self.time += 1;
        let result = match *request.op() {
            _ if self.faults.cut_after.is_some_and(|cut| self.time > cut) => Err(Errno::IO),
            Op::Write(at) => self.write(at.fd, at.offset as usize, bytes),
            Op::Sync { fd, .. } if !self.faults.no_sync => self.sync(fd, time),
            _ => Ok(0),
        };
        self.ended.push(Completion {
            token: request.token(),
            result,
            verified: false,
        });
    }

    fn write(&mut self, fd: RawFd, offset: usize, mut bytes: Vec<u8>) -> Result<usize, Errno> {
        if self.happens(self.faults.write) {
            return Err(Errno::NOSPC);
        }
        if self.happens(self.faults.short) {
            if self.random.bool() {
                return Err(Errno::INTR);
            }
            bytes.truncate(self.random.usize(1..=bytes.len()));
        }
        let (image, count) = (self.images.entry(inode(path_of(fd))), bytes.len());
        image.or_default().cached.push((self.time, offset, bytes));
        Ok(count)
    }

    /// Covers only the writes that had ended when it started.
    fn sync(&mut self, fd: RawFd, started: u64) -> Result<usize, Errno> {
        let inode = inode(path_of(fd));
        let image = self.images.entry(inode).or_default();
        for (_, offset, bytes) in image.cached.extract_if(.., |write| write.0 <= started) {
            let end = offset + bytes.len();
            image.durable.resize(image.durable.len().max(end), 0);
            image.durable[offset..end].copy_from_slice(&bytes);
        }
        if self.told.insert((fd, inode), image.losses).unwrap_or(0) < image.losses {
            return Err(Errno::IO);
        }
        let entries = fs::read_dir(path_of(fd)).into_iter().flatten();
        self.named
            .extend(entries.map(|entry| entry.unwrap().metadata().unwrap().ino()));
        Ok(0)
    }

    fn step(&mut self, done: &mut Vec<Completion>) {
        if !self.started.is_empty() && self.random.bool() {
            let started = self
                .started
                .swap_remove(self.random.usize(..self.started.len()));
            self.end(started);
        } else if !self.ended.is_empty() {
            done.push(
                self.ended
                    .swap_remove(self.random.usize(..self.ended.len())),
            );
        }
    }
}

impl Method for Disk {
    fn push(&mut self, request: Request) {
        self.0.borrow_mut().queued.push(request);
    }

    fn submit(&mut self) -> io::Result<()> {
        let mut state = self.0.borrow_mut();
        let queued = std::mem::take(&mut state.queued);
        queued.into_iter().for_each(|request| state.start(request));
        Ok(())
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        if wait {
            self.submit()?;
        }
        let (mut state, before) = (self.0.borrow_mut(), done.len());
        let outstanding = state.started.len() + state.ended.len();
        assert!(!wait || outstanding > 0, "this wait would never end");
        while state.random.bool() || (wait && done.len() == before) {
            state.step(done);
        }
        Ok(())
    }

    fn watch(&mut self, _: &Bell) -> io::Result<()> {
        Ok(())
    }
}
