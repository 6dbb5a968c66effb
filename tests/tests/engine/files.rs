//! Many files, few descriptors, and sources that own their files.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ringtune_tests::product;
use rustix::process::Resource;
use tempfile::TempDir;
use uring_engine::{BlockId, Engine, Error, File, MethodKind, Policy, StreamOptions, Yielding};

use crate::rig::{self, BLOCK, METHODS, policy};

/// Files that each hold their own name, repeated to fill `bytes`.
struct Folder {
    paths: Vec<PathBuf>,
    bytes: usize,
    folder: TempDir,
}

impl Folder {
    fn new(files: usize, bytes: usize) -> Self {
        let folder = product::scratch();
        let paths = (0..files).map(|file| folder.path().join(file.to_string()));
        let made = Self {
            paths: paths.collect(),
            bytes,
            folder,
        };
        (0..files).for_each(|file| fs::write(&made.paths[file], made.contents(file)).unwrap());
        made
    }

    fn contents(&self, file: usize) -> Vec<u8> {
        (file as u32).to_le_bytes().repeat(self.bytes / 4)
    }

    fn all(&self) -> Vec<u8> {
        Vec::from_iter((0..self.paths.len()).map(|file| self.contents(file))).concat()
    }

    fn open(&self, engine: &Engine) -> Vec<File> {
        let files = self.paths.iter().map(|path| engine.open(path));
        files.collect::<Result<_, _>>().unwrap()
    }
}

fn read(engine: &Engine, blocks: impl Iterator<Item = BlockId>) -> Vec<u8> {
    let stream = engine.stream(blocks, StreamOptions::new().bulk(true));
    Vec::from_iter(stream.map(|block| block.unwrap().to_vec())).concat()
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn an_engine_reads_100_000_files_with_1024_descriptors() {
    let folder = Folder::new(100, 4);
    rig::in_a_child(|| {
        rig::limit(Resource::Nofile, 1024);
        let engine = rig::engine(MethodKind::IoUring, Policy::PG19);
        let files = Vec::from_iter((0..1000).flat_map(|_| folder.open(&engine)));
        assert!(
            read(&engine, files.iter().flat_map(File::all_blocks)) == folder.all().repeat(1000)
        );
        assert!(descriptors() < 600, "the program is left too few");
    });
}

#[test]
fn threads_that_would_each_have_more_reads_in_flight_than_there_are_descriptors_get_their_bytes() {
    let folder = Folder::new(400, 4);
    for method in METHODS {
        rig::in_a_child(|| {
            rig::limit(Resource::Nofile, 64);
            let job = || {
                let engine = rig::engine(method, policy(Policy::ASYNC, "ramp=fixed depth=512"));
                let files = folder.open(&engine);
                assert!(read(&engine, files.iter().flat_map(File::all_blocks)) == folder.all());
            };
            std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(job))));
        });
    }
}

#[test]
fn three_descriptors_that_the_program_has_left_are_enough() {
    let folder = Folder::new(100, 4);
    rig::in_a_child(|| {
        rig::limit(Resource::Nofile, 256);
        let engine = rig::engine(MethodKind::IoUring, policy(Policy::ASYNC, "ramp=fixed"));
        let mut taken = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/").ok()));
        let refusal = engine.open(&folder.paths[0]).unwrap_err().to_string();
        assert!(refusal.contains("ulimit -n"), "{refusal}");
        taken.truncate(taken.len() - 3);
        let files = folder.open(&engine);
        assert!(read(&engine, files.iter().flat_map(File::all_blocks)) == folder.all());
    });
}

#[test]
fn a_file_that_is_replaced_is_read_as_it_was_or_named_and_never_mistaken() {
    let folder = Folder::new(200, 4);
    rig::in_a_child(|| {
        rig::limit(Resource::Nofile, 64);
        let engine = rig::engine(MethodKind::IoUring, Policy::PG19);
        let files = folder.open(&engine);
        assert_eq!(rustix::fs::fstat(&files[1]).unwrap().st_size, 4);
        // The first has lost its descriptor, so the new file may even get its inode's number.
        for file in [0, 1, 199] {
            fs::remove_file(&folder.paths[file]).unwrap();
            fs::write(&folder.paths[file], "else").unwrap();
        }
        let blocks = files.iter().flat_map(File::all_blocks);
        let mut stream = engine.stream(blocks, StreamOptions::new());
        let message = stream.next().unwrap().unwrap_err().to_string();
        assert!(message.contains("/0: another file has taken"), "{message}");
        let rest = Vec::from_iter(stream.map(|block| block.unwrap().to_vec()));
        assert!(rest.concat() == folder.all()[4..]);
    });
}

#[test]
fn run_reads_5000_files_with_1024_descriptors() {
    let folder = Folder::new(5000, 4);
    let crc = format!("{:08x}", crc32fast::hash(&folder.all()));
    let mut command = Command::new("prlimit");
    (command.arg("--nofile=1024:1024")).arg(product::program("ringtune"));
    command.args(["run", "--no-probes", "--verify=crc32", "--json"]);
    command.args((0..5000).map(|file| file.to_string()));
    let report = product::json(command.current_dir(&folder.folder)).to_string();
    assert!(report.contains(&crc), "{report}");
}

#[test]
fn a_source_may_drop_each_file_as_soon_as_it_has_named_its_blocks() {
    for (method, bytes) in METHODS
        .into_iter()
        .zip([5 * BLOCK + 4, 4, BLOCK, 40 * BLOCK])
    {
        let folder = Folder::new(30, bytes);
        let engine = rig::engine(method, Policy::PG19);
        let before = descriptors();
        let files = || folder.open(&engine).into_iter();
        assert!(read(&engine, files().flat_map(|file| file.all_blocks())) == folder.all());
        let listed = files().flat_map(|file| Vec::from_iter(file.all_blocks()));
        assert!(read(&engine, listed) == folder.all());

        let cached = Vec::from_iter(files());
        let blocks = cached.iter().flat_map(File::all_blocks).take(500);
        engine.stream(blocks, StreamOptions::new()).for_each(drop);
        let listed = (cached.into_iter()).flat_map(|file| Vec::from_iter(file.all_blocks()));
        assert!(read(&engine, listed) == folder.all());

        let leaves = files().map(|file| file.all_blocks().map(|block| (Some(block), ())));
        let mut scan = engine.index_scan(leaves, Yielding::Never, StreamOptions::new());
        let rows = std::iter::from_fn(|| Some(scan.next_row()?.unwrap().1?.to_vec()));
        assert!(Vec::from_iter(rows).concat() == folder.all());
        drop(scan);
        assert_eq!((descriptors(), engine.pinned()), (before, 0));
    }
}

#[test]
fn a_stream_lets_go_of_the_files_that_it_has_passed() {
    let folder = Folder::new(300, 4);
    let engine = rig::engine(MethodKind::IoUring, policy(Policy::PG19, "depth=4"));
    let (before, mut first) = (descriptors(), None);
    let blocks = (folder.paths.iter()).map(|path| engine.open(path).unwrap().block(0));
    for block in engine.stream(blocks, StreamOptions::new()) {
        first.get_or_insert(block.unwrap().id());
        assert!(descriptors() < before + 20);
    }
    let again = engine
        .stream(first.into_iter(), StreamOptions::new())
        .next();
    assert!(matches!(again, Some(Err(Error::Closed { .. }))));
}
