//! A log that any thread may commit to, and the thread that writes it.

use std::{
    fmt, io, mem, panic,
    path::Path,
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
};

use super::{
    Commit, Log,
    commit::Reply,
    server::{Request, Server},
};
use crate::{
    Error, FileOptions, MethodKind, io::fork::Origin, lock, no_thread, write::WriteStream,
};

/// While this much waits for the log's thread, an append blocks.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// About what a request takes beside its record.
const REQUEST_BYTES: usize = 256;

/// A [`Log`] for many committers. Clones share it, and any thread or task may use one.
///
/// A thread of its own writes the records, whether or not anyone waits. Those that arrive during
/// one flush share the next. Dropping the last clone waits for them all, and unlocks the file.
/// In a child of `fork`, calls give [`Error::Forked`], and a drop leaves the parent's log alone.
///
/// ```
/// use uring_engine::write::{LogReader, SharedLog};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("log");
/// let log = SharedLog::open(&path)?;
/// for record in LogReader::open(&path)? {
///     println!("replay {:?}", record?.bytes);
/// }
/// log.append("a commit").wait()?; // Or `.await`.
/// # assert_eq!(LogReader::open(&path)?.next().unwrap()?.bytes, b"a commit");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SharedLog(Arc<Owner>);

struct Owner {
    queue: Arc<Queue>,
    /// `None` only during the drop.
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    has_work: Condvar,
    has_room: Condvar,
}

#[derive(Default)]
struct Waiting {
    requests: Vec<(Request, Reply)>,
    bytes: usize,
    /// The last handle has gone, or the thread has.
    closed: bool,
}

impl SharedLog {
    /// Opens the [framed](Log::framed) log at `path` and goes on after its last whole record, or
    /// creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        Self::start(move || {
            let mut stream = WriteStream::builder().method(MethodKind::Auto).build()?;
            let file = match stream.create(&path, FileOptions::new()) {
                Err(Error::Create { error, .. })
                    if error.kind() == io::ErrorKind::AlreadyExists =>
                {
                    stream.open(&path, FileOptions::new())
                }
                created => created,
            }?;
            Log::framed(stream, file)
        })
    }

    /// Shares the log that `make` returns, for other settings or for records without frames.
    ///
    /// A log belongs to one thread, so `make` runs in the new one.
    ///
    /// ```
    /// use uring_engine::{FileOptions, write::{Log, SharedLog, WriteStream}};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("log");
    /// let log = SharedLog::start(move || {
    ///     let mut stream = WriteStream::builder().block_size(4096).build()?;
    ///     let file = stream.create(path, FileOptions::new())?;
    ///     Log::new(stream, file)
    /// })?;
    /// assert_eq!(log.append("no frame").wait()?, 0..8);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start(
        make: impl FnOnce() -> Result<Log, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (queue, (tell, made)) = (Arc::<Queue>::default(), mpsc::channel());
        let taker = Taker(Arc::clone(&queue));
        let run = move || match make() {
            Ok(log) => {
                let _ = tell.send(Ok(()));
                taker.serve(Server::new(log));
            }
            Err(error) => drop(tell.send(Err(error))),
        };
        let thread = thread::Builder::new().name("ringtune-log".into());
        let thread = thread.spawn(run).map_err(|error| Error::Host {
            action: "share a log".into(),
            error: no_thread("its writes", error),
        })?;
        let Ok(made) = made.recv() else {
            panic::resume_unwind(thread.join().expect_err("only a panic sends nothing"));
        };
        let (thread, origin) = (Some(thread), Origin::here());
        let owner = Owner {
            queue,
            thread,
            origin,
        };
        made.map(|()| Self(Arc::new(owner)))
    }

    /// Adds a record after all that were appended before. It blocks only while 16 MiB wait for the
    /// log's thread. Once a write or a sync has failed, so does every commit that is not yet durable.
    pub fn append(&self, record: impl Into<Vec<u8>>) -> Commit {
        let record = record.into();
        self.send(record.capacity(), Request::Append(record))
    }

    /// Waits for the records that any clone has appended so far, and then discards them all, as
    /// [`Log::rewind`] does.
    pub fn rewind(&self) -> Result<(), Error> {
        self.send(0, Request::Rewind).wait().map(drop)
    }

    fn send(&self, bytes: usize, request: Request) -> Commit {
        let Owner { queue, origin, .. } = &*self.0;
        let (commit, reply) = Commit::new(*origin);
        if origin.is_forked() {
            return commit;
        }
        let full = |waiting: &mut Waiting| waiting.bytes >= MOST_WAITING_BYTES;
        let waiting = queue.has_room.wait_while(lock(&queue.waiting), full);
        let mut waiting = waiting.unwrap_or_else(PoisonError::into_inner);
        if !waiting.closed {
            waiting.bytes += bytes + REQUEST_BYTES;
            waiting.requests.push((request, reply));
            if waiting.requests.len() == 1 {
                queue.has_work.notify_one();
            }
        }
        commit
    }
}

impl fmt::Debug for SharedLog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedLog").finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.origin.is_forked() {
            // The thread is the parent's, and may have held any of the locks.
            return mem::forget(thread);
        }
        lock(&self.queue.waiting).closed = true;
        self.queue.has_work.notify_one();
        // A waker that the thread drops may have held the last handle.
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

/// The thread's end of the queue. However the thread ends, nobody is left waiting for it.
struct Taker(Arc<Queue>);

impl Taker {
    fn serve(&self, mut server: Server) {
        loop {
            let requests = self.take(server.is_idle());
            if requests.is_empty() && server.is_idle() {
                return;
            }
            server.turn(requests);
        }
    }

    /// All that waits. With `wait` that is nothing only once the queue is closed.
    fn take(&self, wait: bool) -> Vec<(Request, Reply)> {
        let idle = |waiting: &mut Waiting| wait && waiting.requests.is_empty() && !waiting.closed;
        let waiting = self.0.has_work.wait_while(lock(&self.0.waiting), idle);
        let mut waiting = waiting.unwrap_or_else(PoisonError::into_inner);
        if mem::take(&mut waiting.bytes) >= MOST_WAITING_BYTES {
            self.0.has_room.notify_all();
        }
        mem::take(&mut waiting.requests)
    }
}

impl Drop for Taker {
    fn drop(&mut self) {
        lock(&self.0.waiting).closed = true;
        self.take(false);
    }
}
