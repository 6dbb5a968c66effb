//! Byte ranges through a reader, on real files and the slow disk.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ringtune_tests::product;
use rustix::fs::{Advice, fadvise};
use uring_engine::{
    Batch, Control, Counters, Cursor, Direction, Engine, Error, FileOptions, Policy, Reader,
    Reading, SharedFile, StreamOptions, Verify, VerifyError,
};

use crate::rig::{self, BLOCK, Data, METHODS, policy};

const KIB: u64 = 1024;

fn reader(settings: &str) -> Reader {
    let control = Control::new(policy(Policy::INLINE, settings));
    Reader::builder().control(&control).build().unwrap()
}

fn counters(reader: &Reader) -> Counters {
    reader.control().counters(Direction::Read)
}

fn direct() -> FileOptions {
    FileOptions::new().direct(true)
}

fn evict(data: &Data) {
    let file = fs::File::open(&data.path).unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn any_range_is_read_by_every_method_from_many_threads_cold_cached_and_direct() {
    fn shared<T: Send + Sync>() {}
    shared::<(Reader, SharedFile, Reading, Cursor)>();
    fn sent<T: Send>() {}
    sent::<Batch<'_>>();

    let data = Data::of_bytes((9 << 20) + 77);
    let size = data.bytes.len() as u64;
    let ranges = [
        0..size,
        0..0,
        size..size,
        1..2,
        4095..4097,
        3..700_001,
        size - 1..size,
    ];
    for method in METHODS {
        let reader = Reader::builder().method(method).build().unwrap();
        for (options, cold) in [
            (direct(), false),
            (FileOptions::new(), true),
            (FileOptions::new(), false),
        ] {
            let file = reader.open_with(&data.path, options).unwrap();
            if cold {
                evict(&data);
            }
            thread::scope(|scope| {
                for range in &ranges {
                    let expected = &data.bytes[range.start as usize..range.end as usize];
                    let file = file.clone();
                    scope.spawn(move || {
                        let own = file.read_into(range.start, vec![0; expected.len()]);
                        assert!(file.read(range.clone()).wait().unwrap() == expected);
                        assert!(own.wait().unwrap() == expected, "{method} {range:?}");
                    });
                }
            });
        }
    }
}

#[test]
fn a_range_past_the_end_is_named_and_a_file_may_grow_or_shrink() {
    let data = Data::of_bytes(10_000);
    let resize = |size| {
        fs::File::options()
            .write(true)
            .open(&data.path)?
            .set_len(size)
    };
    for options in [FileOptions::new(), direct()] {
        resize(10_000).unwrap();
        let file = reader("").open_with(&data.path, options).unwrap();
        let error = file.read(9_990..10_001).wait().unwrap_err();
        let text = error.to_string();
        assert!(
            text.contains("9990..10001") && text.contains("has 10000 bytes"),
            "{text}"
        );
        assert_eq!(io::Error::from(error).kind(), io::ErrorKind::UnexpectedEof);
        assert!(file.read_into(u64::MAX, [0; 2]).wait().is_err());
        #[expect(clippy::reversed_empty_ranges, reason = "it is the bad input")]
        let batch = file.read_ranges([0..1, 5..u64::MAX, 9..3, 1..2]);
        let read = Vec::from_iter(batch.into_iter().map(|(_, bytes)| bytes.is_ok()));
        assert_eq!(read, [true, false, false, true]);

        resize(20_000).unwrap();
        assert_eq!(file.read(19_000..20_000).wait().unwrap(), vec![0; 1000]);
        resize(5_000).unwrap();
        let shrunk = file.read(4_000..9_000).wait();
        assert!(
            matches!(shrunk, Err(Error::RangePastEnd { size: 5_000, .. })),
            "{shrunk:?}"
        );
    }
}

#[test]
fn near_ranges_merge_and_large_ones_split() {
    let (data, reader) = (Data::of_blocks(1024), reader("combine=16"));
    let file = reader.open_with(&data.path, direct()).unwrap();
    let ios = |ranges: &[_]| {
        let before = counters(&reader);
        for (index, bytes) in file.read_ranges(ranges.iter().cloned()) {
            let range: &std::ops::Range<u64> = &ranges[index];
            assert!(bytes.unwrap() == data.bytes[range.start as usize..range.end as usize]);
        }
        counters(&reader).since(&before).ios
    };
    assert_eq!(ios(&[5000..6000, 100..200, 9000..9001, 150..5500]), 1);
    assert_eq!(ios(&[0..10, 100 * KIB..101 * KIB]), 2);
    assert_eq!(ios(&[0..1024 * KIB, 4096 * KIB..4097 * KIB]), 9);
}

#[test]
fn an_endless_batch_reads_ahead_only_as_many_bytes_as_the_pool_allows() {
    let data = Data::of_blocks(1024);
    let control = Control::new(policy(Policy::INLINE, "depth=1024 combine=128"));
    let builder = Reader::builder().control(&control).block_size(1 << 20);
    let reader = builder.pool_bytes(4 << 20).build().unwrap();
    let file = reader.open_with(&data.path, direct()).unwrap();
    let asked = AtomicU64::new(0);
    let list = std::iter::repeat_with(|| {
        let start = (asked.fetch_add(1, SeqCst) % 2) << 22;
        start..start + (3 << 20)
    });
    for (index, bytes) in file.read_ranges(list).into_iter().take(20) {
        bytes.unwrap();
        // One is being read, and the next was asked for and does not fit.
        assert!(asked.load(SeqCst) <= index as u64 + 3);
    }
}

#[test]
fn an_unordered_batch_does_not_wait_for_a_slow_range() {
    let (data, disk) = (
        Data::of_blocks(1),
        rig::slow_disk(Duration::from_millis(300)),
    );
    let reader = reader("");
    let slow = reader.open_with(disk.device(), direct()).unwrap();
    let fast = reader.open_with(&data.path, direct()).unwrap();
    let batch = || reader.read_ranges([(slow.clone(), 0..1), (fast.clone(), 0..1)]);
    let order = |batch: Batch<'_>| Vec::from_iter(batch.into_iter().map(|item| item.0));
    assert_eq!(order(batch()), [0, 1]);
    assert_eq!(order(batch().unordered()), [1, 0]);
}

#[test]
fn a_dropped_read_starts_no_more_and_keeps_its_buffer_while_the_kernel_has_it() {
    struct Buffer(Vec<u8>, mpsc::Sender<u8>);
    impl AsMut<[u8]> for Buffer {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Buffer {
        fn drop(&mut self) {
            self.1.send(self.0[0]).unwrap();
        }
    }
    let disk = rig::slow_disk(Duration::from_secs(1));
    let reader = reader("depth=2");
    let (control, (dropped, drop_seen)) = (reader.control().clone(), mpsc::channel());
    let file = reader.open(disk.device()).unwrap();
    let mut reading = file.read_into(0, Buffer(vec![1; 12 << 20], dropped));
    let context = &mut Context::from_waker(Waker::noop());
    assert!(std::pin::Pin::new(&mut reading).poll(context).is_pending());
    eventually(|| counters(&reader).ios == 2);
    drop((reading, file, reader));
    assert!(drop_seen.try_recv().is_err(), "it was freed, or waited for");
    assert_eq!(drop_seen.recv(), Ok(0), "the disk's zeros came first");
    eventually(|| control.counters(Direction::Read).engines == 0);
    assert_eq!(control.counters(Direction::Read).ios, 2);
}

#[test]
fn a_bad_sector_fails_only_the_range_that_has_it() {
    let disk = rig::slow_disk(Duration::ZERO);
    disk.fail_reads(8192..8704).unwrap();
    let file = reader("").open_with(disk.device(), direct()).unwrap();
    let batch = file.read_ranges([0..4096, 8200..8300, 12_288..13_000]);
    let errors = batch
        .into_iter()
        .map(|(_, bytes)| Some(bytes.err()?.to_string()));
    let errors = Vec::from_iter(errors);
    assert!(matches!(&errors[..], [None, Some(text), None] if text.contains("8200..8300")));
    let (mut cursor, mut before) = (file.cursor(), Vec::new());
    assert!(cursor.read_to_end(&mut before).is_err());
    assert_eq!(before.len(), 8192);
}

#[test]
fn a_cursor_reads_ahead_and_behaves_as_a_file_does() {
    let (data, reader) = (Data::of_bytes((8 << 20) + 5), reader(""));
    let mut ours = reader.open_with(&data.path, direct()).unwrap().cursor();
    let mut all = Vec::new();
    ours.read_to_end(&mut all).unwrap();
    let read = counters(&reader);
    assert!(all == data.bytes && read.ios < 80, "{read:?}");

    let mut theirs = io::Cursor::new(&data.bytes);
    theirs.set_position(all.len() as u64);
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..400 {
        let to = match random.u8(..4) {
            0 => SeekFrom::Start(random.u64(..9 << 20)),
            1 => SeekFrom::End(random.i64(-9 << 20..100)),
            _ => SeekFrom::Current(random.i64(-50_000..50_000)),
        };
        assert_eq!(ours.seek(to).ok(), theirs.seek(to).ok());
        let length = random.u64(..100_000);
        let take = |from: &mut dyn BufRead| {
            let mut bytes = Vec::new();
            from.read_until(0, &mut bytes).unwrap();
            from.take(length).read_to_end(&mut bytes).unwrap();
            bytes
        };
        assert!(take(&mut ours) == take(&mut theirs), "{to:?}");
    }

    let disk = rig::slow_disk(Duration::from_millis(20));
    let mut cursor = reader.open_with(disk.device(), direct()).unwrap().cursor();
    let before = counters(&reader);
    cursor.read_exact(&mut vec![0; 2 << 20]).unwrap();
    let ahead = counters(&reader).since(&before).io_blocks * BLOCK as u64 - (2 << 20);
    assert!(ahead > 0, "nothing was read ahead");
}

#[test]
fn an_open_descriptor_with_no_name_is_read_with_a_verifier_of_the_callers_own_type() {
    struct Refuses(u64);
    impl Verify for Refuses {
        fn verify(&self, number: u64, _: &[u8]) -> Result<(), VerifyError> {
            (number != self.0).then_some(()).ok_or("refused".into())
        }
    }
    let data = Data::of_blocks(3);
    let mut file = fs::File::open(&data.path).unwrap();
    let write_only = fs::File::options().write(true).open(&data.path).unwrap();
    fs::remove_file(&data.path).unwrap();
    file.seek(SeekFrom::Start(7)).unwrap();
    let (engine, reader) = (Engine::builder().build().unwrap(), reader(""));
    let options = FileOptions::new().verify_with(Refuses(1));
    let fd = || file.try_clone().unwrap();

    let blocks = engine.adopt(fd(), options.clone()).unwrap().all_blocks();
    let blocks = engine.stream(blocks, StreamOptions::new());
    let numbers = Vec::from_iter(blocks.map(|block| Some(data.check(&block.ok()?))));
    assert_eq!(numbers, [Some(0), None, Some(2)]);
    let ranges = reader.adopt(fd(), options).unwrap();
    assert_eq!(ranges.read(1..8192).wait().unwrap(), data.bytes[1..8192]);
    let refused = ranges.read(1..8193).wait();
    assert!(matches!(refused, Err(Error::Verify { block: 1, .. })));

    let refusal = |fd, options| reader.adopt(fd, options).unwrap_err().to_string();
    assert!(refusal(fd(), direct()).contains("O_DIRECT"));
    assert!(refusal(write_only, FileOptions::new()).contains("not open for reading"));
    assert!(refusal(fs::File::open("/").unwrap(), FileOptions::new()).contains("a folder"));
    assert_eq!(file.stream_position().unwrap(), 7);
}

#[test]
fn a_reader_from_before_a_fork_gives_errors_in_the_child() {
    let disk = rig::slow_disk(Duration::from_millis(200));
    let file = Reader::new().unwrap().open(disk.device()).unwrap();
    let mut inherited = Some((file.read(0..1), file.read_ranges([1 << 20..2 << 20, 0..0])));
    rig::in_a_child(|| {
        let (reading, batch) = inherited.take().unwrap();
        assert!(matches!(reading.wait(), Err(Error::Forked)));
        assert!(matches!(
            batch.into_iter().next(),
            Some((0, Err(Error::Forked)))
        ));
        assert!(matches!(file.read(0..1).wait(), Err(Error::Forked)));
    });
    assert_eq!(inherited.unwrap().0.wait().unwrap(), [0][..]);
}

#[test]
fn the_server_example_sends_ranges_and_a_slow_client_holds_its_reads_back() {
    const SIZE: u64 = 1 << 30;
    let data = Data::of_bytes(1 << 20);
    let file = fs::File::options().write(true).open(&data.path).unwrap();
    file.set_len(SIZE).unwrap();
    evict(&data);
    let mut server = Command::new(product::program("examples/serve"));
    let mut server = server
        .arg(&data.path)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (pid, output) = (server.id(), server.stdout.take().unwrap());
    let talked = thread::spawn(move || {
        let address = BufReader::new(output).lines().next().unwrap().unwrap();
        let (mut client, mut bytes) = (TcpStream::connect(address).unwrap(), vec![0; 900_010]);
        write!(client, "5 10\n77 900000\n0 {SIZE}\n").unwrap();
        client.read_exact(&mut bytes).unwrap();
        assert!(bytes == [&data.bytes[5..15], &data.bytes[77..900_077]].concat());
        // The client takes nothing for now, and then all of the rest.
        thread::sleep(Duration::from_millis(500));
        let taken = io::copy(&mut (&client).take(200 << 20), &mut io::sink());
        assert_eq!(taken.unwrap(), 200 << 20);
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let peak_kib: u64 = peak.unwrap().trim_end_matches("kB").trim().parse().unwrap();
        assert!(peak_kib < 160 * KIB, "it took {peak_kib} KiB");
    });
    let talked = talked.join();
    server.kill().and_then(|()| server.wait()).unwrap();
    talked.unwrap();
}
