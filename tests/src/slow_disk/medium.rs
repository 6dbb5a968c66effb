//! The FUSE file behind the slow disk: its bytes, its faults and the answers that are not yet due.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant, UNIX_EPOCH};

use fuser::{
    FileAttr, FileType, KernelConfig, ReplyAttr, ReplyData, ReplyOpen, ReplyWrite, Request, consts,
};

/// `FOPEN_PARALLEL_DIRECT_WRITES`, which `fuser` has no name for.
const PARALLEL_DIRECT_WRITES: u32 = 1 << 6;

/// How long a capped disk saves up the turns that nobody takes. With none, the jitter of timers
/// would lose a third of the rate.
const BURST: Duration = Duration::from_millis(10);

/// How the disk treats the requests that arrive.
#[derive(Default)]
pub struct Behaviour {
    pub delay: Duration,
    pub bad_reads: Vec<Range<usize>>,
    pub bad_writes: Vec<Range<usize>>,
    /// The time from one read's turn to the next; zero for no cap.
    pub turn: Duration,
    last_turn: Option<Instant>,
}

impl Behaviour {
    /// How long a read that arrives now must wait for its turn.
    fn take_turn(&mut self) -> Duration {
        let now = Instant::now();
        let earliest = now - BURST;
        let turn = self
            .last_turn
            .map_or(earliest, |last| earliest.max(last + self.turn));
        self.last_turn = Some(turn);
        turn.saturating_duration_since(now)
    }
}

enum Answer {
    Read(ReplyData, Option<Range<usize>>),
    Written(ReplyWrite, Option<u32>),
}

struct Shared {
    bytes: Mutex<Vec<u8>>,
    behaviour: Mutex<Behaviour>,
    /// Ordered by when each is due.
    waiting: Mutex<VecDeque<(Instant, Answer)>>,
    first_changed: Condvar,
}

/// A handle on the file, shared by the threads that serve and steer it.
#[derive(Clone)]
pub struct Medium(Arc<Shared>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread of the server panics")
}

fn is_sound(bytes: &Range<usize>, bad: &[Range<usize>]) -> bool {
    bad.iter()
        .all(|bad| bad.end <= bytes.start || bytes.end <= bad.start)
}

impl Medium {
    pub fn new(size_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            bytes: Mutex::new(vec![0; size_bytes]),
            behaviour: Mutex::default(),
            waiting: Mutex::default(),
            first_changed: Condvar::new(),
        }))
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        lock(&self.0.behaviour)
    }

    /// Sends each delayed answer when it is due, for ever.
    pub fn answer_when_due(&self) -> ! {
        loop {
            let mut waiting = lock(&self.0.waiting);
            let now = Instant::now();
            if let Some((_, answer)) = waiting.pop_front_if(|(due, _)| *due <= now) {
                drop(waiting);
                self.send(answer);
            } else {
                let pause = waiting.front().map_or(Duration::MAX, |(due, _)| *due - now);
                drop(self.0.first_changed.wait_timeout(waiting, pause));
            }
        }
    }

    fn send_after(&self, delay: Duration, answer: Answer) {
        if delay.is_zero() {
            return self.send(answer);
        }
        let due = Instant::now() + delay;
        let mut waiting = lock(&self.0.waiting);
        let place = waiting.partition_point(|(other, _)| *other <= due);
        waiting.insert(place, (due, answer));
        drop(waiting);
        if place == 0 {
            self.0.first_changed.notify_one();
        }
    }

    fn send(&self, answer: Answer) {
        match answer {
            Answer::Read(reply, Some(bytes)) => reply.data(&lock(&self.0.bytes)[bytes]),
            Answer::Read(reply, None) => reply.error(libc::EIO),
            Answer::Written(reply, Some(count)) => reply.written(count),
            Answer::Written(reply, None) => reply.error(libc::EIO),
        }
    }
}

// The loop device keeps every request inside the file. Flushes get the default answer, "not
// implemented", which the kernel takes as success and never asks again: a flush that reached this
// server would hold up the loop device's only worker.
impl fuser::Filesystem for Medium {
    fn init(&mut self, _: &Request<'_>, config: &mut KernelConfig) -> Result<(), i32> {
        let asynchronous = config.add_capabilities(consts::FUSE_ASYNC_DIO);
        asynchronous.map_err(|_| libc::ENOSYS)?;
        config.set_max_background(4096).map_err(|_| libc::EINVAL)?;
        Ok(())
    }

    fn getattr(&mut self, _: &Request<'_>, ino: u64, _: Option<u64>, reply: ReplyAttr) {
        let size = lock(&self.0.bytes).len() as u64;
        let attributes = FileAttr {
            ino,
            size,
            blocks: size / 512,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        reply.attr(&Duration::from_secs(86_400), &attributes);
    }

    fn open(&mut self, _: &Request<'_>, _: u64, _: i32, reply: ReplyOpen) {
        reply.opened(0, consts::FOPEN_DIRECT_IO | PARALLEL_DIRECT_WRITES);
    }

    fn read(
        &mut self,
        _: &Request<'_>,
        _inode: u64,
        _handle: u64,
        offset: i64,
        size: u32,
        _flags: i32,
        _lock_owner: Option<u64>,
        reply: ReplyData,
    ) {
        let bytes = offset as usize..offset as usize + size as usize;
        let mut behaviour = self.behaviour();
        let sound = is_sound(&bytes, &behaviour.bad_reads);
        let delay = behaviour.take_turn() + behaviour.delay;
        self.send_after(delay, Answer::Read(reply, sound.then_some(bytes)));
    }

    fn write(
        &mut self,
        _: &Request<'_>,
        _inode: u64,
        _handle: u64,
        offset: i64,
        data: &[u8],
        _write_flags: u32,
        _flags: i32,
        _lock_owner: Option<u64>,
        reply: ReplyWrite,
    ) {
        let bytes = offset as usize..offset as usize + data.len();
        let behaviour = self.behaviour();
        let written = is_sound(&bytes, &behaviour.bad_writes).then(|| {
            lock(&self.0.bytes)[bytes].copy_from_slice(data);
            data.len() as u32
        });
        self.send_after(behaviour.delay, Answer::Written(reply, written));
    }
}
