//! Files, buffers and folders that are used a second time, on real files.

use std::{fs, os::unix::fs::symlink, path::Path};

use fastrand::Rng;
use tempfile::TempDir;

use crate::{
    Engine, Error, FileOptions, StreamOptions,
    write::{Log, WriteFile, WriteStream},
};

const BLOCK: usize = 8192;

fn folder() -> TempDir {
    tempfile::tempdir_in("/var/tmp").unwrap()
}

fn stream() -> WriteStream {
    WriteStream::builder().build().unwrap()
}

fn direct() -> FileOptions {
    FileOptions::new().direct(true)
}

fn log(
    path: &Path,
    start: impl FnOnce(WriteStream, WriteFile) -> Result<Log, Error>,
) -> Result<Log, Error> {
    let mut stream = stream();
    let file = stream.open(path, direct())?;
    start(stream, file)
}

fn commit(log: &mut Log, record: &[u8]) -> u64 {
    let place = log.append(record).unwrap();
    while log.wait().unwrap() < place.end {}
    place.start
}

/// The bytes of a file that are not zeros.
fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap().replace('\0', "")
}

#[test]
fn a_log_is_overwritten_only_when_that_is_asked_for() {
    let folder = folder();
    let path = folder.path().join("log");
    fs::write(&path, [0; 4 * BLOCK]).unwrap();
    let mut first = log(&path, Log::new).unwrap();
    let said = log(&path, Log::new).unwrap_err().to_string();
    assert!(said.contains("locked"), "{said}");
    assert_eq!(commit(&mut first, b"one torn"), 0);
    commit(&mut first, b"stray");
    drop(first);

    let said = log(&path, Log::new).unwrap_err().to_string();
    assert!(said.contains("Log::resume") && text(&path) == "one tornstray");
    let resume = |end| log(&path, |stream, file| Log::resume(stream, file, end));
    assert!(resume(1 << 20).is_err());
    assert_eq!(commit(&mut resume(4).unwrap(), b"two"), BLOCK as u64);
    assert_eq!(text(&path), "one two");

    commit(&mut log(&path, Log::overwrite).unwrap(), b"new");
    assert_eq!(text(&path), "new");
}

#[test]
fn no_old_record_follows_the_new_ones_after_a_rewind() {
    let (mut stream, folder) = (stream(), folder());
    let path = folder.path().join("log");
    let no_zeros = FileOptions::new().verify(|_, block| match block[0] {
        0 => Err("no record".into()),
        _ => Ok(()),
    });
    let file = stream.create(&path, no_zeros).unwrap();
    let mut log = Log::new(stream, file).unwrap();
    (0..5).for_each(|_| _ = commit(&mut log, b"old"));
    log.rewind().unwrap();
    assert_eq!(commit(&mut log, b"new"), 0);
    assert_eq!(text(&path), "new");
}

#[test]
fn a_file_that_is_open_twice_is_never_cut_short() {
    for name in ["data", "hard", "soft", "another stream"] {
        let (mut other, mut stream, folder) = (stream(), stream(), folder());
        let at = |name| folder.path().join(name);
        let first = stream.create(at("data"), direct()).unwrap();
        fs::hard_link(at("data"), at("hard")).unwrap();
        symlink("data", at("soft")).unwrap();
        stream.write(&first, 0, b"header").unwrap();
        assert!(stream.open(at("hard"), FileOptions::new()).is_err());
        assert!(other.write(&first, 0, b"foreign").is_err());
        let (writer, path) = match name {
            "another stream" => (&mut other, at("data")),
            _ => (&mut stream, at(name)),
        };
        let second = writer.open(path, direct()).unwrap();
        (1..100).for_each(|number| writer.buffer(&second, number).unwrap().fill(7));
        writer.checkpoint().unwrap();
        first.reserve(10..10).unwrap();
        stream.checkpoint().unwrap();
        let bytes = fs::read(at("data")).unwrap();
        assert!(bytes.starts_with(b"header"), "{name}");
        assert!(bytes[BLOCK..] == vec![7; 99 * BLOCK], "{name}");
    }
}

#[test]
fn a_buffer_holds_nothing_of_another_file() {
    let (mut stream, folder) = (stream(), folder());
    let mut create = |name| stream.create(folder.path().join(name), direct()).unwrap();
    let (secret, public) = (create("secret"), create("public"));
    stream.buffer(&secret, 0).unwrap().fill(b's');
    stream.flush().unwrap();
    stream.buffer(&public, 0).unwrap()[..4].copy_from_slice(b"part");
    stream.flush().unwrap();
    assert_eq!(text(public.path()), "part");
}

#[test]
fn forwarding_gives_the_same_bytes_for_any_sizes_of_blocks_and_pools() {
    let folder = folder();
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let [from, to] = ["from", "to"].map(|name| folder.path().join(format!("{name}-{seed}")));
        let mut bytes = vec![0; random.usize(1..300_000)];
        random.fill(&mut bytes);
        fs::write(&from, &bytes).unwrap();
        let [read, written] = [0; 2].map(|_| 4096 << random.u32(..3));
        let engine = Engine::builder().block_size(read);
        let engine = engine.pool_bytes(read * random.usize(1..20));
        let settings = WriteStream::builder().block_size(written);
        let settings = settings.pool_bytes(written * random.usize(1..40));
        let (engine, stream) = (engine.build(), settings.bulk(random.bool()).build());
        let (engine, mut stream) = (engine.unwrap(), stream.unwrap());
        let options = FileOptions::new().direct(random.bool());
        let (source, copy) = (engine.open(&from).unwrap(), stream.create(&to, options));
        let (copy, mut blocks) = (copy.unwrap(), Vec::from_iter(source.all_blocks()));
        if random.bool() {
            random.shuffle(&mut blocks);
        }
        for block in engine.stream(blocks.into_iter(), StreamOptions::new()) {
            let block = block.unwrap();
            stream.forward(&copy, block.id().number, block).unwrap();
        }
        stream.checkpoint().unwrap();
        assert!(fs::read(&to).unwrap() == bytes, "seed {seed}");
    }
}

#[test]
fn checkpoints_outlive_their_folders() {
    let (mut stream, root) = (stream(), folder());
    for number in 0..100 {
        let folder = root.path().join(number.to_string());
        fs::create_dir_all(folder.join("inner")).unwrap();
        stream.create(folder.join("inner/file"), direct()).unwrap();
        match number % 2 {
            0 => fs::remove_dir_all(&folder).unwrap(),
            _ => fs::rename(&folder, folder.with_extension("moved")).unwrap(),
        }
    }
    stream.checkpoint().unwrap();
    stream.checkpoint().unwrap();
}
