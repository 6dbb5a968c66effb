#![expect(unsafe_code, reason = "builds requests by hand")]

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use super::*;
use crate::io::method::{Check, Transfer};

const STUCK: u64 = 1000;

/// A file that every write appends to, so that it shows each call that was made.
struct Witness {
    file: File,
    path: tempfile::TempPath,
}

impl Witness {
    fn new() -> Self {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let file = File::options().append(true).open(&path).unwrap();
        Self { file, path }
    }

    /// Moves the byte `number`, from memory that is never freed.
    fn transfer(&self, number: u8) -> Transfer {
        let buffer = libc::iovec {
            iov_base: Box::into_raw(Box::new(number)).cast(),
            iov_len: 1,
        };
        Transfer {
            fd: self.file.as_raw_fd(),
            registered: None,
            offset: 0,
            buffers: Vec::leak(vec![buffer]),
            direct: false,
        }
    }

    fn write(&self, number: u8) -> Request {
        // SAFETY: the memory is leaked, and each test reaps its requests before the file closes.
        unsafe { Request::new(number.into(), Op::Write(self.transfer(number))) }
    }

    /// A request that counts its runs, and sleeps in the kernel until the sender is dropped.
    fn stuck(&self) -> (Request, mpsc::Sender<()>, Arc<AtomicU32>) {
        let (release, released) = mpsc::channel();
        let (released, runs) = (Mutex::new(released), Arc::<AtomicU32>::default());
        let counted = Arc::clone(&runs);
        // SAFETY: as in `write`.
        let mut request = unsafe { Request::new(STUCK, Op::Verify(self.transfer(0))) };
        request.check = Some(Check {
            verifier: Arc::new(move |_: u64, _: &[u8]| {
                counted.fetch_add(1, SeqCst);
                let _ = released.lock().unwrap().recv();
                Ok(())
            }),
            first_block: 0,
            block_size: 1,
            bytes: 1,
        });
        (request, release, runs)
    }

    fn calls(&self) -> Vec<u8> {
        let mut calls = fs::read(&self.path).unwrap();
        calls.sort_unstable();
        calls
    }
}

fn reap(method: &mut Uringlet, wait: bool, count: usize) -> Vec<u64> {
    let (mut done, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(30));
    while done.len() < count {
        assert!(Instant::now() < deadline, "only {done:?} completed");
        method.reap(wait, &mut done).unwrap();
        thread::yield_now();
    }
    assert!(done.iter().all(|completion| completion.result == Ok(1)));
    let mut tokens: Vec<_> = done.iter().map(|completion| completion.token).collect();
    tokens.sort_unstable();
    tokens
}

#[test]
fn later_requests_overtake_a_blocked_one_and_each_runs_once() {
    // A submitter that waits notices the block itself. Otherwise the watchdog must.
    for wait in [true, false] {
        let (mut method, witness) = (Uringlet::new().unwrap(), Witness::new());
        let (stuck, release, runs) = witness.stuck();
        method.push(stuck);
        (0..100).for_each(|number| method.push(witness.write(number)));
        method.submit().unwrap();
        assert_eq!(reap(&mut method, wait, 100), Vec::from_iter(0..100));
        drop(release);
        assert_eq!(reap(&mut method, wait, 1), [STUCK]);
        assert_eq!(runs.load(SeqCst), 1);
        assert_eq!(witness.calls(), Vec::from_iter(0..100));
    }
}

#[test]
fn at_a_cap_of_one_the_queue_waits_for_the_blocked_worker() {
    let (mut method, witness) = (Uringlet::new().unwrap(), Witness::new());
    method.set_workers(Some(1));
    let (stuck, release, _) = witness.stuck();
    method.push(stuck);
    method.push(witness.write(7));
    method.submit().unwrap();
    thread::sleep(Duration::from_millis(20));
    assert!(witness.calls().is_empty());
    drop(release);
    assert_eq!(reap(&mut method, true, 2), [7, STUCK]);
}

#[test]
fn no_request_is_lost_as_workers_fall_asleep_and_the_cap_moves() {
    let (mut method, witness) = (Uringlet::new().unwrap(), Witness::new());
    let (mut random, mut total) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..1000 {
        method.set_workers(Some(random.u32(1..5)));
        let count = random.u8(1..6);
        (0..count).for_each(|number| method.push(witness.write(number)));
        method.submit().unwrap();
        let tokens = reap(&mut method, true, count.into());
        assert_eq!(tokens, Vec::from_iter(0..count.into()));
        total += tokens.len();
        let until = Instant::now() + Duration::from_micros(random.u64(0..100));
        while Instant::now() < until {}
    }
    assert_eq!(witness.calls().len(), total);
}

#[test]
fn the_threads_end_with_the_method() {
    let (mut method, witness) = (Uringlet::new().unwrap(), Witness::new());
    method.push(witness.write(0));
    reap(&mut method, true, 1);
    let (threads, deadline) = (Arc::downgrade(&method.threads), Duration::from_secs(30));
    drop(method);
    let start = Instant::now();
    while threads.strong_count() > 0 {
        assert!(start.elapsed() < deadline);
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn more_requests_than_the_queue_holds_all_run() {
    let (mut method, witness) = (Uringlet::new().unwrap(), Witness::new());
    (0..3000).for_each(|_| method.push(witness.write(1)));
    reap(&mut method, true, 3000);
    assert_eq!(witness.calls().len(), 3000);
}
