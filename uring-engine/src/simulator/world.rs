//! One engine with its files, streams and held blocks, and the properties that they must keep.

use std::{
    cell::RefCell,
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use fastrand::Rng;
use ringtune_model::{Complete, Ramp};
use tempfile::TempDir;

use super::{
    consumer::Consumer,
    faulty::{Faults, Faulty},
};
use crate::{
    Block, BlockId, Control, Counters, Direction, Engine, Error, File, FileOptions, MethodKind,
    Policy, StreamOptions,
};

pub(super) const BLOCK: usize = 4096;
const FILE_BYTES: [usize; 3] = [200 * BLOCK, 90 * BLOCK + 1, 150 * BLOCK - 700];
/// The verifier refuses this block of its files.
pub(super) const DAMAGED: u64 = 33;

/// Files of noise, which all seeds share.
#[derive(Clone)]
pub(super) struct Disk(Arc<(TempDir, [Vec<u8>; 3])>);

impl Disk {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let mut random = Rng::with_seed(0);
        let contents = FILE_BYTES.map(|bytes| Vec::from_iter((0..bytes).map(|_| random.u8(..))));
        for (index, bytes) in contents.iter().enumerate() {
            fs::write(folder.path().join(index.to_string()), bytes).unwrap();
        }
        Self(Arc::new((folder, contents)))
    }

    pub(super) fn contents(&self, file: usize) -> &[u8] {
        &self.0.1[file]
    }

    fn block(&self, file: usize, number: u64) -> Option<&[u8]> {
        self.0.1[file].chunks(BLOCK).nth(number as usize)
    }

    /// All files but the first have a verifier, which must only ever be shown the right bytes.
    pub(super) fn options(&self, file: usize, direct: bool) -> (PathBuf, FileOptions) {
        let (disk, mut options) = (self.clone(), FileOptions::new().direct(direct));
        if file > 0 {
            options = options.verify(move |number, bytes| match number {
                _ if disk.block(file, number) != Some(bytes) => Err("shown wrong bytes".into()),
                DAMAGED => Err("damaged".into()),
                _ => Ok(()),
            });
        }
        (self.0.0.path().join(file.to_string()), options)
    }
}

pub(super) fn random_policy(random: &mut Rng) -> Policy {
    let mut pick = |values: &[u32]| values[random.usize(..values.len())];
    let mut policy = Policy::PG19;
    policy.depth = pick(&[1, 2, 3, 16, 300]);
    policy.combine = pick(&[1, 2, 5, 16, 128]);
    policy.async_blocks = Some(pick(&[0, 1, 4])).filter(|&blocks| blocks > 0);
    policy.async_depth = Some(pick(&[0, 1, 5])).filter(|&depth| depth > 0);
    policy.async_share = f64::from(pick(&[0, 3, 10])) / 10.0;
    policy.workers = Some(pick(&[0, 1, 3])).filter(|&workers| workers > 0);
    policy.ramp = Ramp::ALL[pick(&[0, 1, 2]) as usize];
    policy
}

pub(super) struct World {
    random: Rng,
    disk: Disk,
    faults: Rc<RefCell<Faults>>,
    engine: Engine,
    slots: usize,
    complete: Complete,
    files: Vec<File>,
    consumers: Vec<Consumer>,
    held: Vec<Block>,
    /// The numbers of the blocks that have had a bad sector.
    ever_bad: HashSet<u64>,
}

impl World {
    pub(super) fn new(disk: &Disk, kind: MethodKind, complete: Complete, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let slots = [1, 2, 3, 7, 20, 64, 500][random.usize(..7)];
        let faults = Rc::default();
        let builder = Engine::builder().control(&Control::default()).method(kind);
        let builder = builder.block_size(BLOCK).pool_bytes(slots * BLOCK);
        let engine =
            builder.build_with(|kind| Ok(Faulty::open(kind, random.fork(), Rc::clone(&faults))));
        let engine = engine.unwrap();
        let files = (0..3).map(|file| {
            let (path, options) = disk.options(file, random.u8(..12) == 0);
            engine.open_with(path, options).unwrap()
        });
        Self {
            files: files.collect(),
            random,
            disk: disk.clone(),
            faults,
            engine,
            slots,
            complete,
            consumers: Vec::new(),
            held: Vec::new(),
            ever_bad: HashSet::new(),
        }
    }

    pub(super) fn run(mut self, steps: u32) -> Counters {
        self.change_policy();
        for _ in 0..steps {
            self.step();
            self.engine.core().audit();
        }
        self.consumers.clear();
        for block in std::mem::take(&mut self.held) {
            self.check_bytes(&block);
        }
        assert_eq!(
            (self.engine.pinned(), self.faults.borrow().in_flight),
            (0, 0)
        );

        // Whatever has failed, every slot can be used again.
        self.faults.borrow_mut().bad = 0..0;
        let blocks = self.files[0].all_blocks().take(self.slots.min(64));
        let stream = self.engine.stream(blocks, StreamOptions::new());
        for block in Vec::from_iter(stream) {
            self.check_bytes(&block.unwrap());
        }
        self.engine.control().counters(Direction::Read)
    }

    fn step(&mut self) {
        let file = &self.files[self.random.usize(..3)];
        let number = self.random.u64(..file.blocks());
        match self.random.u8(..200) {
            0..4 => self.change_policy(),
            4 => file.invalidate(),
            5..8 => file.invalidate_block(number),
            8..10 => {
                let start = number * BLOCK as u64;
                self.faults.borrow_mut().bad = start..start + 512;
                self.ever_bad.insert(number);
            }
            10 => drop(self.consumers.pop()),
            11..25 if !self.held.is_empty() => {
                let block = self.held.swap_remove(self.random.usize(..self.held.len()));
                self.check_bytes(&block);
            }
            roll if self.consumers.is_empty() || (roll < 28 && self.consumers.len() < 4) => {
                let consumer = Consumer::new(&self.engine, &self.files, &mut self.random);
                self.consumers.push(consumer);
            }
            _ => self.consume(),
        }
    }

    fn change_policy(&mut self) {
        let mut policy = random_policy(&mut self.random);
        if self.random.bool() {
            policy.balance();
        }
        policy.complete = self.complete;
        self.engine.control().set_policy(Direction::Read, policy);
    }

    fn consume(&mut self) {
        let control = self.engine.control();
        let (policy, before) = (
            control.policy(Direction::Read),
            control.counters(Direction::Read),
        );
        let index = self.random.usize(..self.consumers.len());
        self.faults.borrow_mut().longest = 0;
        let delivered = self.consumers[index].act(&policy, &mut self.random);
        // A reissue is as long as the policy of its time allowed.
        if control.counters(Direction::Read).reissued == before.reissued {
            assert!(self.faults.borrow().longest <= policy.combine as usize * BLOCK);
        }
        assert!(self.engine.pinned() <= self.slots);
        match delivered {
            Some((due, Ok(block))) => {
                assert_eq!(block.id(), due);
                self.check_bytes(&block);
                if self.held.len() < self.slots / 3 && self.random.u8(..8) == 0 {
                    self.held.push(block.clone());
                }
            }
            Some((due, Err(error))) => self.check_error(due, &error),
            None => {}
        }
        self.consumers.retain_mut(|consumer| !consumer.is_done());
    }

    fn index_of(&self, id: BlockId) -> usize {
        let position = self.files.iter().position(|file| file.id() == id.file);
        position.expect("a file of this world")
    }

    fn check_bytes(&self, block: &Block) {
        let (file, number) = (self.index_of(block.id()), block.id().number);
        assert!(
            self.disk.block(file, number) == Some(block),
            "{block:?} has wrong bytes"
        );
        assert!(file == 0 || number != DAMAGED, "{block:?} was not verified");
    }

    fn check_error(&self, due: BlockId, error: &Error) {
        let file = &self.files[self.index_of(due)];
        let (path, block, justified): (&Path, _, _) = match error {
            Error::Read { path, block, error } => {
                let injected = error.raw_os_error() == Some(libc::EIO);
                (path, block, injected && self.ever_bad.contains(block))
            }
            Error::Verify { path, block, error } => (path, block, error.to_string() == "damaged"),
            Error::PastEnd { path, block, .. } => (path, block, *block >= file.blocks()),
            // Each of up to four streams needs room, beside the blocks that are held.
            Error::PoolFull { path, block, .. } => (path, block, self.slots <= 7),
            _ => panic!("{error}"),
        };
        assert!(justified, "{error}");
        assert_eq!((path, *block), (file.path(), due.number));
    }
}
