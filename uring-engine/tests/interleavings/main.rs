//! Runs the engine's hand-offs between threads under shuttle, which chooses every interleaving and
//! reports a deadlock. It treats all atomics as sequentially consistent.

#[path = "../../src/io/method/inbox.rs"]
#[allow(dead_code, reason = "the bell is the kernel's, and is not modelled")]
mod inbox;
mod method;
#[path = "../../src/io/method/uringlet/owner.rs"]
mod owner;
mod threading;
#[path = "../../src/io/method/uringlet/threads.rs"]
#[allow(dead_code, reason = "the bell is the kernel's, and is not modelled")]
mod threads;

/// Where the included files look for these.
mod io {
    pub(crate) use crate::{method, threading};
}

use std::sync::Arc;

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::RandomScheduler;
use shuttle::sync::{Mutex, MutexGuard, mpsc};
use shuttle::{Config, Runner, thread};

use inbox::Inbox;
use method::{Completion, Request};
use threads::{Submitter, Threads};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

fn explore(scenario: fn()) {
    Runner::new(RandomScheduler::new_from_seed(1, 2000), Config::new()).run(scenario);
}

#[test]
fn an_inbox_gives_each_post_once_to_a_taker_that_waits_or_polls() {
    explore(|| {
        let inbox = Arc::new(Inbox::default());
        for first in [0, 2] {
            let inbox = Arc::clone(&inbox);
            thread::spawn(move || (first..first + 2).for_each(|token| inbox.post(token)));
        }
        let (wait, mut done) = (thread_rng().gen_bool(0.5), Vec::new());
        while done.len() < 4 {
            inbox.take(wait, &mut done);
            thread::yield_now();
        }
        done.sort_unstable();
        assert_eq!(done, [0, 1, 2, 3]);
    });
}

struct Uringlet(Arc<Threads>, Submitter, mpsc::Receiver<Completion>);

impl Uringlet {
    fn start() -> Self {
        let (threads, submitter, completions) = Threads::start().unwrap();
        Self(threads, submitter, completions)
    }

    fn submit(&mut self, requests: impl IntoIterator<Item = Request>) {
        (requests.into_iter()).for_each(|request| self.1.push(request));
        self.1.submit(&self.0);
    }

    /// Waits for `count` completions, which it sorts.
    fn reap(&mut self, count: u64) -> Vec<Completion> {
        let wait = |_| {
            let spin = thread_rng().gen_bool(0.5);
            let early = spin.then(|| self.0.watch_for(|| self.2.try_recv().ok()));
            early.flatten().unwrap_or_else(|| self.2.recv().unwrap())
        };
        let mut done = Vec::from_iter((0..count).map(wait));
        self.1.reaped(done.len(), &self.0);
        done.sort_unstable();
        done
    }
}

#[test]
fn a_uringlet_runs_each_request_once_as_workers_sleep_and_the_cap_moves() {
    explore(|| {
        let mut uringlet = Uringlet::start();
        for _ in 0..4 {
            uringlet.0.set_cap(Some(thread_rng().gen_range(1..4)));
            let count = thread_rng().gen_range(1..4);
            uringlet.submit((0..count).map(|token| Request::new(token, None)));
            assert_eq!(uringlet.reap(count), Vec::from_iter(0..count));
            (0..thread_rng().gen_range(0..30)).for_each(|_| thread::yield_now());
        }
        uringlet.0.stop();
    });
}

#[test]
fn a_uringlet_runs_the_requests_behind_one_that_is_blocked() {
    explore(|| {
        let (mut uringlet, (release, released)) = (Uringlet::start(), mpsc::channel());
        uringlet.submit([Request::new(0, Some(released))]);
        for token in 1..3 {
            uringlet.submit([Request::new(token, None)]);
            assert_eq!(uringlet.reap(1), [token]);
        }
        release.send(()).unwrap();
        assert_eq!(uringlet.reap(1), [0]);
        uringlet.0.stop();
    });
}
