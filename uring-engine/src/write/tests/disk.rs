//! A simulated disk behind a page cache, which reorders, fails and loses power as a seed says.
#![expect(
    unsafe_code,
    reason = "reads the buffers of requests, as the kernel would"
)]

use std::{
    cell::RefCell,
    collections::HashMap,
    ffi::OsString,
    fs, io,
    os::{
        fd::RawFd,
        unix::fs::{DirEntryExt, FileExt, MetadataExt},
    },
    path::Path,
    rc::Rc,
    slice,
};

use rustix::io::Errno;

use crate::{
    MethodKind,
    io::method::{Bell, Completion, Method, Op, Opened, Request},
    write::{Builder, WriteStream},
};

/// What reaches the disk whole or not at all.
pub(super) const SECTOR: usize = 512;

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
    /// The length of the file that a sync is of.
    length: usize,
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
    /// The durable entries of each folder.
    entries: HashMap<u64, HashMap<OsString, u64>>,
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
        self.survivor_in(path.parent()?, path.file_name()?.as_ref())
    }

    /// The same for a path from a folder that is sure to survive.
    pub(super) fn survivor_in(&self, root: &Path, path: &Path) -> Option<Vec<u8>> {
        let state = self.0.borrow();
        let step = |folder, name| state.entries.get(&folder)?.get(name).copied();
        let image = state.images.get(&path.iter().try_fold(inode(root), step)?);
        Some(image.map(|image| image.durable.clone()).unwrap_or_default())
    }

    /// Cuts the power and restores it for so many requests. The file is left with what was durable,
    /// and with any of the sectors of its other writes.
    pub(super) fn restart(&self, path: &Path, requests: u64) {
        let state = &mut *self.0.borrow_mut();
        let image = state.images.entry(inode(path)).or_default();
        let cache = fs::read(path).unwrap();
        for (_, offset, bytes) in std::mem::take(&mut image.cached) {
            let sectors = offset / SECTOR..(offset + bytes.len()).div_ceil(SECTOR);
            for start in sectors
                .filter(|_| state.random.bool())
                .map(|sector| sector * SECTOR)
            {
                image.store(start, &cache[start..cache.len().min(start + SECTOR)]);
            }
        }
        image.losses = 0;
        fs::write(path, &image.durable).unwrap();
        state.told.clear();
        state.faults.cut_after = Some(state.time + requests);
    }
}

impl Image {
    fn store(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.durable.resize(self.durable.len().max(end), 0);
        self.durable[offset..end].copy_from_slice(bytes);
    }
}

impl State {
    fn happens(&mut self, chance: u32) -> bool {
        self.random.u32(..1000) < chance
    }

    fn start(&mut self, request: Request) {
        let mut length = 0;
        match *request.op() {
            Op::Write(at) => self.writes.push((at.offset, request.bytes())),
            Op::Sync { fd, .. } => {
                self.syncs += 1;
                length = fs::metadata(path_of(fd)).unwrap().len() as usize;
                if self.happens(self.faults.sync) {
                    let image = self.images.entry(inode(path_of(fd))).or_default();
                    image.cached.clear();
                    image.losses += 1;
                }
            }
            Op::Unlink { .. } => {}
            other => panic!("{other:?} is not simulated"),
        }
        self.started.push(Started {
            bytes: contents(&request),
            time: self.time,
            length,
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
            length,
        } = started;
        assert!(
            contents(&request) == bytes,
            "a block changed while it was written"
        );
        self.time += 1;
        let token = request.token();
        let result = match *request.op() {
            _ if self.faults.cut_after.is_some_and(|cut| self.time > cut) => Err(Errno::IO),
            Op::Write(at) => self.write(at.fd, at.offset as usize, bytes),
            Op::Sync { fd, .. } if !self.faults.no_sync => self.sync(fd, time, length),
            Op::Unlink { .. } => request.run().result,
            _ => Ok(0),
        };
        self.ended.push(Completion {
            token,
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
        // The real file stands for the page cache.
        let file = fs::File::options().write(true).open(path_of(fd)).unwrap();
        file.write_all_at(&bytes, offset as u64).unwrap();
        let (image, count) = (self.images.entry(inode(path_of(fd))), bytes.len());
        image.or_default().cached.push((self.time, offset, bytes));
        Ok(count)
    }

    /// Covers only the writes that had ended when it started.
    fn sync(&mut self, fd: RawFd, started: u64, length: usize) -> Result<usize, Errno> {
        let inode = inode(path_of(fd));
        let image = self.images.entry(inode).or_default();
        let covered = Vec::from_iter(image.cached.extract_if(.., |write| write.0 <= started));
        covered
            .iter()
            .for_each(|(_, offset, bytes)| image.store(*offset, bytes));
        image.store(length, &[]);
        if self.told.insert((fd, inode), image.losses).unwrap_or(0) < image.losses {
            return Err(Errno::IO);
        }
        if let Ok(entries) = fs::read_dir(path_of(fd)) {
            // The ancestors of a test's folder change under other tests.
            let named = (entries.flatten()).map(|entry| (entry.file_name(), entry.ino()));
            self.entries.insert(inode, named.collect());
        }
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
