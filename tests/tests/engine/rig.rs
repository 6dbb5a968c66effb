//! Files with known contents, and engines to read them.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringtune_tests::product;
use ringtune_tests::slow_disk::SlowDisk;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use tempfile::TempDir;
use uring_engine::{
    Block, Builder, Control, Counters, Direction, Engine, File, FileOptions, MethodKind, Policy,
    StreamOptions,
};

pub const BLOCK: usize = 8192;
pub const METHODS: [MethodKind; 4] = [
    MethodKind::IoUring,
    MethodKind::Sync,
    MethodKind::Worker,
    MethodKind::Uringlet,
];

/// A file of noise on a real disk, and its bytes.
pub struct Data {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    _folder: TempDir,
}

impl Data {
    pub fn of_bytes(bytes: usize) -> Self {
        let folder = product::scratch();
        let path = folder.path().join("data");
        product::noise_file(&path, bytes as u64, fastrand::u64(..));
        Self {
            bytes: fs::read(&path).unwrap(),
            path,
            _folder: folder,
        }
    }

    pub fn of_blocks(blocks: usize) -> Self {
        Self::of_bytes(blocks * BLOCK)
    }

    pub fn open(&self, engine: &Engine, direct: bool) -> File {
        let options = FileOptions::new().direct(direct);
        engine.open_with(&self.path, options).unwrap()
    }

    /// Reads the whole file, and checks it.
    #[track_caller]
    pub fn scan(&self, engine: &Engine, direct: bool) {
        let file = self.open(engine, direct);
        let stream = engine.stream(file.all_blocks(), StreamOptions::new());
        let checked = stream.map(|block| self.check(&block.unwrap()));
        assert!(checked.eq(0..file.blocks()));
    }

    /// Asserts that `block` has the right bytes, and returns its number.
    #[track_caller]
    pub fn check(&self, block: &Block) -> u64 {
        let number = block.id().number;
        let expected = self.bytes.chunks(BLOCK).nth(number as usize);
        assert!(expected == Some(block), "block {number} has wrong bytes");
        number
    }
}

/// A bare 16 MiB disk with this latency.
pub fn slow_disk(delay: Duration) -> SlowDisk {
    let builder = SlowDisk::builder().size(16 << 20).delay(delay);
    builder.limit(Duration::from_secs(120)).start().unwrap()
}

/// `base` with settings such as `depth=1 ramp=fixed`.
pub fn policy(mut base: Policy, settings: &str) -> Policy {
    for (key, value) in settings.split(' ').filter_map(|pair| pair.split_once('=')) {
        base.set(key.parse().unwrap(), value).unwrap();
    }
    base
}

pub fn builder(method: MethodKind, policy: Policy) -> Builder {
    let builder = Engine::builder().method(method).pool_bytes(8 << 20);
    builder.control(&Control::new(policy))
}

pub fn engine(method: MethodKind, policy: Policy) -> Engine {
    builder(method, policy).build().unwrap()
}

pub fn counters(engine: &Engine) -> Counters {
    engine.control().counters(Direction::Read)
}

/// Waits until the engine's descriptor is readable, and acknowledges that.
pub fn await_descriptor(engine: &Engine) {
    let descriptor = engine.descriptor().unwrap();
    let descriptor = descriptor.as_fd();
    let limit = Timespec::try_from(Duration::from_secs(30)).unwrap();
    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
    let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&limit)));
    assert_eq!(ready, Ok(1), "the descriptor never became readable");
    engine.acknowledge();
}

/// Runs `test` in a child of `fork`, where it may change the process. It fails if that hangs.
#[expect(unsafe_code, reason = "forks")]
#[track_caller]
pub fn in_a_child(test: impl FnOnce()) {
    // SAFETY: the tests run one at a time, and the child never returns to the harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        // The harness would keep the message in the child's memory.
        panic::set_hook(Box::new(|why| drop(writeln!(io::stderr(), "{why}"))));
        let failed = panic::catch_unwind(AssertUnwindSafe(test)).is_err();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(failed.into()) };
    }
    let child = Pid::from_raw(child.max(0)).expect("a child");
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some((_, status)) = process::waitpid(Some(child), WaitOptions::NOHANG).unwrap() {
            return assert_eq!(status.exit_status(), Some(0), "the child failed or hung");
        }
        if Instant::now() > deadline {
            process::kill_process(child, Signal::KILL).unwrap();
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Lowers a limit of this process, for good.
pub fn limit(resource: Resource, to: u64) {
    let (current, maximum) = (Some(to), Some(to));
    process::setrlimit(resource, Rlimit { current, maximum }).unwrap();
}
