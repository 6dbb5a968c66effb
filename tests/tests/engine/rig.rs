//! Files with known contents, and engines to read them.

use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use ringtune_tests::product;
use ringtune_tests::slow_disk::SlowDisk;
use rustix::event::{PollFd, PollFlags, Timespec};
use tempfile::TempDir;
use uring_engine::{
    Block, Builder, Control, Counters, Direction, Engine, File, FileOptions, MethodKind, Policy,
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
