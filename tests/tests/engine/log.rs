//! A log that many threads share, on real files.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use ringtune_tests::product;
use rustix::process::Resource;
use tempfile::TempDir;
use uring_engine::write::{Commit, Log, LogReader, SharedLog, WriteStream};
use uring_engine::{Error, FileOptions, MethodKind};

use crate::rig::{self, METHODS};

const PATIENCE: Duration = Duration::from_secs(60);

fn scratch() -> (PathBuf, TempDir) {
    let folder = product::scratch();
    (folder.path().join("log"), folder)
}

fn start(path: &Path, method: MethodKind, options: FileOptions) -> SharedLog {
    let path = path.to_owned();
    let make = move || {
        let mut stream = WriteStream::builder().method(method).build()?;
        let file = stream.create(path, options)?;
        Log::framed(stream, file)
    };
    SharedLog::start(make).unwrap()
}

/// A log whose thread is held in its first flush until the sender is dropped.
fn held(path: &Path) -> (SharedLog, mpsc::Sender<()>) {
    let ((release, released), (arrive, arrived)) = (mpsc::channel(), mpsc::channel());
    let released = Mutex::new(released);
    let options = FileOptions::new().verify(move |_, _| {
        let _ = (
            arrive.send(()),
            released.lock().unwrap().recv_timeout(PATIENCE),
        );
        Ok(())
    });
    let log = start(path, MethodKind::Sync, options);
    drop(log.append("held"));
    arrived.recv_timeout(PATIENCE).unwrap();
    (log, release)
}

fn records(path: &Path) -> Vec<Vec<u8>> {
    Vec::from_iter(LogReader::open(path).unwrap().map(|it| it.unwrap().bytes))
}

fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn is_pending(commit: &mut Commit, wake: impl Fn() + Send + Sync + 'static) -> bool {
    let waker = Waker::from(Arc::new(OnWake(wake)));
    Pin::new(commit)
        .poll(&mut Context::from_waker(&waker))
        .is_pending()
}

#[test]
fn every_committers_records_are_at_the_places_that_it_was_told() {
    for (method, direct) in METHODS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (path, _folder) = scratch();
        let log = start(&path, method, FileOptions::new().direct(direct));
        let committer = |number: u8| {
            let (log, mut random) = (log.clone(), fastrand::Rng::with_seed(number.into()));
            let commit = move |_| {
                let record = vec![number; [0, 10, 300, 200_000][random.usize(..4)]];
                (log.append(&*record).wait().unwrap(), record)
            };
            thread::spawn(|| Vec::from_iter((0..6).map(commit)))
        };
        let threads = Vec::from_iter((0..8).map(committer));
        let mut seen = 0;
        while !threads.iter().all(|thread| thread.is_finished()) {
            let now = records(&path).len();
            assert!(now >= std::mem::replace(&mut seen, now));
        }
        let mut told = Vec::from_iter(threads.into_iter().flat_map(|it| it.join().unwrap()));
        told.sort_by_key(|(place, _)| place.start);
        let found = LogReader::open(&path).unwrap().map(Result::unwrap);
        assert!(found.map(|it| (it.place, it.bytes)).eq(told), "{method}");
    }
}

#[test]
fn records_are_written_with_nobody_calling_and_a_drop_waits_for_the_rest() {
    let (path, _folder) = scratch();
    let expected = Vec::from_iter((0..3000_u32).map(|number| number.to_le_bytes().to_vec()));
    for (life, part) in expected.chunks(1000).enumerate() {
        let log = SharedLog::open(&path).unwrap();
        let error = SharedLog::open(&path).unwrap_err();
        assert!(error.to_string().contains("locked"), "{error}");
        part[..500].iter().for_each(|it| drop(log.append(&**it)));
        eventually(|| records(&path).len() == life * 1000 + 500);
        part[500..].iter().for_each(|it| drop(log.append(&**it)));
    }
    assert!(records(&path) == expected);
}

#[test]
fn records_that_arrive_during_a_flush_share_the_next_and_wake_their_tasks() {
    let (path, _folder) = scratch();
    let ((log, release), (wake, woken)) = (held(&path), mpsc::channel());
    let mut commits = Vec::from_iter((0..50).map(|_| log.append("grouped")));
    assert!(is_pending(&mut commits[49], || panic!("an outdated waker")));
    assert!(is_pending(&mut commits[49], move || wake.send(()).unwrap()));
    drop(release);
    woken.recv_timeout(PATIENCE).unwrap();
    let mut end = 2 * 8192;
    for mut commit in commits {
        let polled = Pin::new(&mut commit).poll(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(polled, Poll::Ready(Ok(place)) if place == (end..end + 31)));
        end += 31;
    }
}

#[test]
fn a_slow_disk_holds_committers_back() {
    let (path, _folder) = scratch();
    let ((log, release), taken) = (held(&path), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..5 {
                drop(log.append(vec![1; 4 << 20]));
                taken.fetch_add(1, SeqCst);
            }
        });
        eventually(|| taken.load(SeqCst) >= 4);
        thread::sleep(Duration::from_millis(100));
        assert_eq!(taken.load(SeqCst), 4);
        drop(release);
    });
    drop(log);
    assert_eq!(records(&path).len(), 6);
}

#[test]
fn a_rewind_discards_what_was_appended_before_it_even_under_a_reader() {
    let (path, _folder) = scratch();
    let log = SharedLog::open(&path).unwrap();
    for _ in 0..4 {
        log.append(vec![1; 300_000]).wait().unwrap();
    }
    let (mut reader, last) = (LogReader::open(&path).unwrap(), log.append("last"));
    reader.next().unwrap().unwrap();
    log.rewind().unwrap();
    last.wait().unwrap();
    assert!(records(&path).is_empty());
    log.append(vec![2; 400_000]).wait().unwrap();
    assert!(reader.next().is_none());
    assert!(records(&path) == [vec![2; 400_000]]);
}

#[test]
fn a_full_disk_fails_every_later_commit_and_the_log_opens_again() {
    for method in METHODS {
        let (path, _folder) = scratch();
        rig::in_a_child(|| {
            // SAFETY: ignoring a signal installs no handler.
            #[expect(unsafe_code, reason = "a write past the limit must fail, and not kill")]
            unsafe {
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
            };
            rig::limit(Resource::Fsize, 100_000);
            let log = start(&path, method, FileOptions::new());
            log.append("kept").wait().unwrap();
            let commits = [200_000, 1, 0].map(|length| log.append(vec![1; length]));
            let failed = commits.map(|commit| commit.wait().map(drop));
            for result in failed.into_iter().chain([log.rewind()]) {
                let Err(Error::Write { error, .. }) = result else {
                    panic!("{method}: {result:?}");
                };
                assert_eq!(error.raw_os_error(), Some(libc::EFBIG));
            }
        });
        SharedLog::open(&path)
            .unwrap()
            .append("next")
            .wait()
            .unwrap();
        assert_eq!(records(&path), [b"kept", b"next"]);
    }
}

#[test]
fn what_cannot_be_a_log_is_an_error_and_a_panic_passes_through() {
    let (path, folder) = scratch();
    fs::write(&path, "a table").unwrap();
    for path in [&path, folder.path(), &folder.path().join("no/log")] {
        for error in [
            SharedLog::open(path).unwrap_err(),
            LogReader::open(path).unwrap_err(),
        ] {
            assert!(
                error.to_string().contains(path.to_str().unwrap()),
                "{error}"
            );
        }
    }
    assert_eq!(fs::read(&path).unwrap(), b"a table");
    let panicked = panic::catch_unwind(|| SharedLog::start(|| panic!("mine")));
    assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&"mine"));
}

#[test]
fn nobody_waits_for_a_thread_that_has_panicked() {
    let (path, _folder) = scratch();
    let (log, release) = held(&path);
    let (mut first, second) = (log.append("first"), log.append("second"));
    assert!(is_pending(&mut first, || panic!("a broken executor")));
    drop(release);
    for error in [
        second.wait().unwrap_err(),
        log.append("later").wait().unwrap_err(),
    ] {
        assert!(error.to_string().contains("panicked"), "{error}");
    }
}

#[test]
fn the_logs_own_thread_may_drop_the_last_handle() {
    let (path, _folder) = scratch();
    let (log, release) = held(&path);
    let (mut first, second) = (log.append("first"), log.append("second"));
    assert!(is_pending(&mut first, move || drop(log.clone())));
    drop(release);
    second.wait().unwrap();
    eventually(|| SharedLog::open(&path).is_ok());
}

#[test]
fn a_child_gets_errors_and_leaves_its_parents_log_alone() {
    let (path, folder) = scratch();
    let (log, release) = held(&path);
    let mut inherited = Some((log.append("before"), log));
    rig::in_a_child(|| {
        let (mut commit, log) = inherited.take().unwrap();
        assert!(!is_pending(&mut commit, || ()));
        assert!(matches!(commit.wait(), Err(Error::Forked)));
        assert!(matches!(log.append("child").wait(), Err(Error::Forked)));
        assert!(matches!(log.rewind(), Err(Error::Forked)));
        drop(log);
        assert!(SharedLog::open(&path).is_err());
        let own = SharedLog::open(folder.path().join("own")).unwrap();
        own.append("child").wait().unwrap();
    });
    drop(release);
    let (commit, log) = inherited.unwrap();
    commit
        .wait()
        .and_then(|_| log.append("after").wait())
        .unwrap();
    assert_eq!(records(&path), [&b"held"[..], b"before", b"after"]);
}
