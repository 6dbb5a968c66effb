//! The reader's thread: cuts spans into I/Os as the policy says, and sends them back when done.
#![expect(unsafe_code, reason = "lends the memory of spans to the I/O method")]

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsRawFd, RawFd},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Waker,
};

use ringtune_model::{Direction, Policy};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{
    mail::{Replies, Requests},
    span::{Failure, Span},
};
use crate::{
    Control, Error, MethodKind,
    io::{
        fork::Origin,
        method::{Method, Op, Opened, Request, Transfer},
        progress::{Progress, Stop},
        queue::{Job, Queue},
        settings::Settings,
        tally::{Started, Tally},
    },
    tune::handover::Handover,
};

/// The most that a caller copies in one go, which takes some hundreds of microseconds.
const MOST_COPIED: usize = 4 << 20;
/// With I/O in flight, the ring is looked at this often. The method leaves no completion without a
/// ring of the bell, but some kernels drop a ring that they have had to put off.
const LONGEST_WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// The callers' end of a [`Driver`], which stops when this is dropped.
pub(crate) struct Connection {
    pub(super) requests: Arc<Requests>,
    pub(super) tally: Arc<Tally>,
    pub(super) block_size: usize,
    pub(super) pool_bytes: usize,
    pub(crate) most_copied: usize,
    pub(super) method: MethodKind,
    pub(super) notes: Vec<String>,
    control: Control,
    origin: Origin,
}

impl Connection {
    pub(super) fn check(&self) -> Result<(), Error> {
        match self.origin.is_forked() {
            true => Err(Error::Forked),
            false => Ok(()),
        }
    }

    /// The policy's `depth`, and the most bytes in one I/O.
    pub(super) fn limits(&self) -> (usize, usize) {
        let policy = self.control.policy(Direction::Read);
        let io_bytes = io_bytes(&policy, self.block_size, self.pool_bytes);
        (policy.depth as usize, io_bytes)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.origin.is_forked() {
            self.requests.close();
        }
    }
}

fn io_bytes(policy: &Policy, block_size: usize, pool_bytes: usize) -> usize {
    (policy.combine as usize).min(pool_bytes / block_size) * block_size
}

/// A span that the driver has.
struct Active {
    span: Span,
    replies: Arc<Replies>,
    /// Where its next I/O starts.
    next: usize,
    in_flight: u32,
    /// What the statistics still lack of the bytes that it serves.
    uncounted: u64,
}

impl Active {
    fn has_more(&self) -> bool {
        self.next < self.span.length && self.span.failure.is_none() && !self.replies.is_cancelled()
    }
}

/// One I/O, for a part of a span.
struct Part {
    key: usize,
    fd: RawFd,
    offset: u64,
    /// All of its memory, and what is left. The kernel may look at that after the job has moved.
    whole: libc::iovec,
    left: Vec<libc::iovec>,
    length: usize,
    alignment: usize,
    direct: bool,
    hand_over: bool,
    progress: Progress,
    stop: Option<Stop>,
}

/// The parts that are over: the key of each one's span, its length, and how it failed.
type Ended = Vec<(usize, usize, Option<Stop>)>;

impl Job for Option<Part> {
    type Context<'a> = Ended;

    fn request(&mut self, token: usize, _: &mut Ended) -> Request {
        let part = self.as_mut().expect("a job in flight has a part");
        let done = part.progress.done;
        part.left.clear();
        part.left.push(libc::iovec {
            iov_base: part.whole.iov_base.wrapping_byte_add(done),
            iov_len: part.whole.iov_len - done,
        });
        let transfer = Transfer {
            fd: part.fd,
            registered: None,
            offset: part.offset + done as u64,
            buffers: &raw mut part.left[..],
            direct: part.direct,
        };
        // SAFETY: the driver keeps the span, with its file and memory, until all its parts have
        // ended, or else leaks it. No two parts overlap.
        let mut request = unsafe { Request::new(token as u64, Op::Read(transfer)) };
        request.hand_over = part.hand_over;
        request
    }

    fn advance(&mut self, result: Result<usize, Errno>, _: &mut Ended) -> bool {
        let part = self.as_mut().expect("a job in flight has a part");
        let advanced = part.progress.advance(result, part.length, part.alignment);
        part.stop = advanced.err();
        part.stop.is_none() && part.progress.done < part.length
    }

    fn finish(&mut self, _: bool, ended: &mut Ended, _: &mut dyn Method) {
        ended.extend(self.take().map(|part| (part.key, part.length, part.stop)));
    }
}

pub(crate) struct Driver {
    queue: Queue<Option<Part>>,
    requests: Arc<Requests>,
    block_size: usize,
    pool_bytes: usize,
    bytes_in_flight: usize,
    handover: Handover,
    /// Indexed by key.
    spans: Vec<Option<Active>>,
    vacant: Vec<usize>,
    /// The keys of the spans that may have more to start, the oldest first.
    waiting: VecDeque<usize>,
    arrived: Vec<(Span, Arc<Replies>)>,
    ended: Ended,
    wakers: Vec<Waker>,
    /// Why the method can do no more.
    broken: Option<io::Error>,
}

impl Driver {
    pub(crate) fn new(settings: &Settings, opened: Opened) -> Result<(Self, Connection), Error> {
        let (mut queue, control) = settings.queue(opened, Direction::Read);
        let requests = Requests::new().and_then(|new| queue.watch(&new.bell).map(|()| new));
        let requests = Arc::new(requests.map_err(|error| Error::Host {
            action: "make a descriptor to wait on".into(),
            error,
        })?);
        let connection = Connection {
            requests: Arc::clone(&requests),
            tally: Arc::clone(&queue.meter.tally),
            block_size: settings.block_size,
            pool_bytes: settings.pool_bytes,
            most_copied: MOST_COPIED,
            method: queue.kind,
            notes: queue.all_notes(),
            control,
            origin: Origin::here(),
        };
        let driver = Self {
            queue,
            requests,
            block_size: settings.block_size,
            pool_bytes: settings.pool_bytes,
            bytes_in_flight: 0,
            handover: Handover::default(),
            spans: Vec::new(),
            vacant: Vec::new(),
            waiting: VecDeque::new(),
            arrived: Vec::new(),
            ended: Vec::new(),
            wakers: Vec::new(),
            broken: None,
        };
        Ok((driver, connection))
    }

    /// Every span keeps the connection open, so there is none left when it closes.
    pub(super) fn run(mut self) {
        while self.broken.is_none() && !self.requests.is_closed() {
            self.broken = self.work_and_sleep().err();
        }
    }

    fn work_and_sleep(&mut self) -> io::Result<()> {
        while self.turn(!self.queue.method.overlaps())? {}
        // Reaping rings the bell too, so it is silenced only now.
        self.requests.bell.silence();
        if self.turn(false)? || !self.requests.may_sleep() {
            return Ok(());
        }
        let mut bell = [PollFd::new(&self.requests.bell, PollFlags::IN)];
        let slept = match self.queue.in_flight() {
            0 => poll(&mut bell, None),
            _ if !self.queue.method.overlaps() => Ok(0),
            _ => self
                .queue
                .meter
                .wait(|| poll(&mut bell, Some(&LONGEST_WAIT))),
        };
        match slept {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Takes new spans, starts what the limits allow, and sends back what is over; with `wait`, after
    /// a completion if one is due. Returns whether an I/O has ended, which may let another start.
    pub(crate) fn turn(&mut self, wait: bool) -> io::Result<bool> {
        self.admit();
        self.queue.refresh();
        self.start();
        match wait && self.queue.in_flight() > 0 {
            true => self.queue.reap(true, &mut self.ended)?,
            false => self.queue.submit(&mut self.ended)?,
        }
        let any = !self.ended.is_empty();
        self.settle();
        self.wakers.drain(..).for_each(Waker::wake);
        Ok(any)
    }

    fn admit(&mut self) {
        self.requests.take(&mut self.arrived);
        for (span, replies) in self.arrived.drain(..) {
            let key = self.vacant.pop().unwrap_or_else(|| {
                self.spans.push(None);
                self.spans.len() - 1
            });
            self.spans[key] = Some(Active {
                next: span.copied,
                uncounted: span.serves.1,
                in_flight: 0,
                span,
                replies,
            });
            self.waiting.push_back(key);
            self.queue.meter.open();
        }
    }

    /// Gives each waiting span the I/Os that `depth` and the bound on bytes allow.
    fn start(&mut self) {
        let mut index = 0;
        while let Some(&key) = self.waiting.get(index) {
            while self.may_start(key) {
                if !self.start_part(key) {
                    return;
                }
            }
            let active = self.spans[key].as_mut().expect("a waiting span");
            if active.has_more() {
                index += 1;
            } else {
                active.next = usize::MAX;
                self.waiting.remove(index);
                self.send_back_if_over(key);
            }
        }
    }

    fn may_start(&self, key: usize) -> bool {
        let (active, depth) = (self.spans[key].as_ref(), self.queue.meter.policy().depth);
        active.is_some_and(|active| {
            active.has_more() && active.replies.in_flight.load(Relaxed) < depth
        })
    }

    /// Returns false if that would put too many bytes in flight.
    fn start_part(&mut self, key: usize) -> bool {
        let policy = *self.queue.meter.policy();
        let active = self.spans[key].as_mut().expect("a waiting span");
        let (span, start) = (&active.span, active.next);
        let most = io_bytes(&policy, self.block_size, self.pool_bytes);
        let offset = span.offset + start as u64;
        let length = match span.length - start {
            left if left <= most => left,
            // No block is shared between two I/Os.
            _ => most - offset as usize % self.block_size,
        };
        if self.bytes_in_flight + length > self.pool_bytes {
            return false;
        }
        let (blocks, direct) = (
            length.div_ceil(self.block_size) as u32,
            span.file.info.direct,
        );
        let in_flight = active.replies.in_flight.fetch_add(1, Relaxed) + 1;
        // Balancing shares out the copies of cached reads, which never come here.
        let hand_over = !direct
            && !policy.async_balanced
            && self.handover.decide(&policy, blocks, in_flight)
            && self.queue.method.has_workers();
        *self.queue.next_job(|| None) = Some(Part {
            key,
            fd: span.file.file.as_raw_fd(),
            offset,
            whole: span.vector(start..start + length),
            left: Vec::new(),
            length,
            alignment: span.file.info.alignment,
            direct,
            hand_over,
            progress: Progress::default(),
            stop: None,
        });
        active.next += length;
        active.in_flight += 1;
        self.bytes_in_flight += length;
        self.queue.meter.record_io(Started {
            blocks,
            in_flight,
            distance: in_flight * blocks,
            direct,
            handed_over: hand_over,
            full: blocks == policy.combine,
        });
        self.queue.start(&mut self.ended);
        true
    }

    fn settle(&mut self) {
        while let Some((key, length, stop)) = self.ended.pop() {
            let active = self.spans[key].as_mut().expect("a span with a part");
            self.bytes_in_flight -= length;
            active.in_flight -= 1;
            active.replies.in_flight.fetch_sub(1, Relaxed);
            match stop {
                Some(stop) => drop(active.span.failure.get_or_insert(Failure::Stopped(stop))),
                // Bytes count as they arrive, so that a tuner sees a long range progress.
                None => {
                    let bytes = active.uncounted.min(length as u64);
                    active.uncounted -= bytes;
                    self.queue.meter.bytes.add(bytes);
                }
            }
            self.send_back_if_over(key);
        }
    }

    /// A span is over when it has left `waiting`, and has no part in flight.
    fn send_back_if_over(&mut self, key: usize) {
        let over = |active: &mut Active| active.next == usize::MAX && active.in_flight == 0;
        let Some(active) = self.spans[key].take_if(over) else {
            return;
        };
        self.vacant.push(key);
        let meter = &self.queue.meter;
        meter.close();
        // A cancelled span may have gaps, and nobody may take it for a whole one.
        if active.replies.is_cancelled() {
            return;
        }
        if active.span.failure.is_some() {
            meter.errors.add(1);
        } else {
            meter.bytes.add(active.uncounted);
            meter.blocks.add(active.span.serves.0);
        }
        self.wakers.extend(active.replies.post(active.span));
    }

    /// How many spans it has, and the bytes of them that the method has.
    #[cfg(test)]
    pub(crate) fn load(&self) -> (usize, usize) {
        (self.spans.iter().flatten().count(), self.bytes_in_flight)
    }
}

/// After an error or a panic, no caller is left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        let cause = self.broken.take().map(|error| format!(": {error}"));
        let cause = cause.unwrap_or_default();
        let why = Arc::from(format!("the reader has stopped{cause}; build a new one"));
        let drained = self.queue.drain();
        for mut active in self.spans.drain(..).flatten() {
            if !drained && active.in_flight > 0 {
                active.span.leak();
            }
            active.span.failure = Some(Failure::Broken(Arc::clone(&why)));
            self.queue.meter.close();
            self.wakers.extend(active.replies.post(active.span));
        }
        self.requests.refuse(why);
        self.wakers.drain(..).for_each(Waker::wake);
    }
}
