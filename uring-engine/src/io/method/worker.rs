//! The `worker` method, and the completion pool: threads that come and go with the load.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, LazyLock, Mutex},
    thread::{self, JoinHandle, Thread},
    time::{Duration, Instant},
};

use super::{Bell, Completion, Method, Request, inbox::Inbox};
use crate::{io::fork::Origin, lock};

/// The most threads when the policy names no cap.
const DEFAULT_CAP: usize = 8;
/// How long a thread stays without work.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// Runs requests, and their checks, in a pool of threads.
pub(crate) struct Workers {
    pool: Arc<Mutex<ThreadPool>>,
    inbox: Arc<Inbox>,
    queued: Vec<Request>,
    /// Whether the pool serves this method alone.
    private: bool,
    origin: Origin,
}

struct ThreadPool {
    name: &'static str,
    jobs: VecDeque<(Request, Arc<Inbox>)>,
    /// The latest to fall idle is the first to be woken, so that spare threads time out.
    idle: Vec<Thread>,
    threads: usize,
    /// The threads that may not have ended yet.
    started: Vec<JoinHandle<()>>,
    cap: usize,
}

impl ThreadPool {
    fn new(name: &'static str, cap: usize) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            name,
            jobs: VecDeque::new(),
            idle: Vec::new(),
            threads: 0,
            started: Vec::new(),
            cap,
        }))
    }
}

impl Workers {
    pub(super) fn new() -> Self {
        Self::with(ThreadPool::new("ringtune-io", DEFAULT_CAP), true)
    }

    /// A way into the process's completion pool, which has at most one thread for each core.
    ///
    /// It is for `Op::Verify`, which waits for nothing, so the pool never waits for itself.
    pub(crate) fn completion_pool() -> Self {
        fn pool() -> Arc<Mutex<ThreadPool>> {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            ThreadPool::new("ringtune-verify", cores)
        }
        static POOL: LazyLock<Arc<Mutex<ThreadPool>>> = LazyLock::new(pool);
        // In a child of `fork`, the shared pool counts threads that are not there.
        match Origin::FIRST.is_forked() {
            true => Self::with(pool(), false),
            false => Self::with(Arc::clone(&POOL), false),
        }
    }

    fn with(pool: Arc<Mutex<ThreadPool>>, private: bool) -> Self {
        Self {
            pool,
            inbox: Arc::default(),
            queued: Vec::new(),
            private,
            origin: Origin::here(),
        }
    }

    fn set_cap(&self, cap: usize) {
        if self.private {
            let mut pool = lock(&self.pool);
            pool.cap = cap;
            if pool.threads > cap {
                pool.idle.drain(..).for_each(|thread| thread.unpark());
            }
        }
    }

    /// Gives a request to an idle thread, else to a new one, else to the first that gets free.
    fn dispatch(pool: &Arc<Mutex<ThreadPool>>, request: Request, inbox: &Arc<Inbox>) {
        let mut state = lock(pool);
        let idle = state.idle.pop();
        if idle.is_none() && state.threads < state.cap {
            let pool = Arc::clone(pool);
            let builder = thread::Builder::new().name(state.name.into());
            if let Ok(thread) = builder.spawn(move || work(&pool)) {
                state.started.retain(|earlier| !earlier.is_finished());
                state.started.push(thread);
                state.threads += 1;
            }
        }
        if state.threads == 0 {
            // The host allows no more threads.
            drop(state);
            return inbox.post(request.run());
        }
        state.jobs.push_back((request, Arc::clone(inbox)));
        drop(state);
        if let Some(thread) = idle {
            thread.unpark();
        }
    }
}

fn work(pool: &Mutex<ThreadPool>) {
    let me = thread::current();
    let mut state = lock(pool);
    while state.threads <= state.cap {
        if let Some((request, inbox)) = state.jobs.pop_front() {
            drop(state);
            inbox.post(request.run());
            state = lock(pool);
            continue;
        }
        state.idle.push(me.clone());
        drop(state);
        let idle_since = Instant::now();
        thread::park_timeout(IDLE_LIMIT);
        state = lock(pool);
        state.idle.retain(|thread| thread.id() != me.id());
        if state.jobs.is_empty() && idle_since.elapsed() >= IDLE_LIMIT {
            break;
        }
    }
    state.threads -= 1;
}

impl Method for Workers {
    fn push(&mut self, request: Request) {
        self.queued.push(request);
    }

    fn submit(&mut self) -> io::Result<()> {
        self.origin.check()?;
        for request in self.queued.drain(..) {
            Self::dispatch(&self.pool, request, &self.inbox);
        }
        Ok(())
    }

    fn reap(&mut self, wait: bool, done: &mut Vec<Completion>) -> io::Result<()> {
        self.origin.check()?;
        if wait {
            self.submit()?;
        }
        self.inbox.take(wait, done);
        Ok(())
    }

    fn watch(&mut self, bell: &Bell) -> io::Result<()> {
        self.inbox.watch(bell);
        Ok(())
    }

    fn set_workers(&mut self, cap: Option<u32>) {
        self.set_cap(cap.map_or(DEFAULT_CAP, |cap| cap.max(1) as usize));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.set_cap(0);
        // None of them may still be ending while the process runs its exit handlers.
        if self.private && !self.origin.is_forked() {
            let started = std::mem::take(&mut lock(&self.pool).started);
            started.into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}
