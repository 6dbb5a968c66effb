//! Odd sizes, short reads, bad disks, and streams that end early.

use std::cell::Cell;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, mem, thread};

use uring_engine::{
    Access, BlockId, Error, FileId, FileOptions, Memory, MethodKind, Policy, Pool, Slot,
    StreamOptions,
};

use crate::rig::{self, BLOCK, Data, METHODS, counters, engine, policy};

fn writable(data: &Data) -> fs::File {
    fs::File::options().write(true).open(&data.path).unwrap()
}

#[test]
fn files_of_odd_sizes_give_exactly_their_bytes() {
    for size in [0, 1, 4095, 4097, (1 << 20) + 1] {
        let data = Data::of_bytes(size);
        for method in METHODS {
            for direct in [true, false] {
                let engine = engine(method, Policy::PG19);
                let file = data.open(&engine, direct);
                let stream = engine.stream(file.all_blocks(), StreamOptions::new());
                let bytes: Vec<u8> = stream.flat_map(|block| block.unwrap().to_vec()).collect();
                assert!(bytes == data.bytes, "{size} by {method}, direct {direct}");
            }
        }
    }
}

/// The file is short while the kernel reads it, and whole again when the engine sees the result.
#[test]
fn a_short_read_of_the_last_chunk_at_depth_1_is_resumed_and_stays_aligned() {
    for method in [MethodKind::IoUring, MethodKind::Worker] {
        for direct in [true, false] {
            let reissued = (0..50).find_map(|_| read_through_a_cut(method, direct));
            assert_eq!(reissued, Some(1), "{method}, direct {direct}");
        }
    }
}

/// Gives how many reads were issued again, unless the timing was missed: the engine saw the result
/// while the file was short, or the kernel read it only once it was whole.
fn read_through_a_cut(method: MethodKind, direct: bool) -> Option<u64> {
    let cut = 5 * BLOCK + 4097;
    let data = Data::of_bytes(8 * BLOCK + 1);
    let engine = engine(method, policy(Policy::ASYNC, "depth=1"));
    let file = data.open(&engine, direct);
    let options = StreamOptions::new().full(true);
    rig::await_descriptor(&engine);
    assert_eq!(engine.stream(file.all_blocks().take(1), options).count(), 1);
    // The first read has left the descriptor readable.
    rig::await_descriptor(&engine);

    writable(&data).set_len(cut as u64).unwrap();
    let mut stream = engine.stream(file.all_blocks().skip(1), options);
    stream.prefetch();
    if counters(&engine).reissued > 0 {
        return None;
    }
    rig::await_descriptor(&engine);
    let tail = &data.bytes[cut..];
    writable(&data).write_all_at(tail, cut as u64).unwrap();

    let numbers: Vec<_> = stream.map(|block| data.check(&block.unwrap())).collect();
    assert_eq!(numbers, Vec::from_iter(1..9));
    Some(counters(&engine).reissued).filter(|reissued| *reissued > 0)
}

#[test]
fn a_file_truncated_during_a_scan_gives_named_errors_and_no_stale_bytes() {
    for method in METHODS {
        for direct in [true, false] {
            let data = Data::of_blocks(200);
            let engine = engine(method, policy(Policy::PG18, "depth=2"));
            let file = data.open(&engine, direct);
            let mut stream = engine.stream(file.all_blocks(), StreamOptions::new().bulk(true));
            for number in 0..150 {
                assert_eq!(data.check(&stream.next().unwrap().unwrap()), number);
                if number == 20 {
                    writable(&data).set_len(150 * BLOCK as u64 + 100).unwrap();
                }
            }
            for number in 150..200 {
                let message = stream.next().unwrap().unwrap_err().to_string();
                let start = format!("cannot read block {number} of {}", data.path.display());
                assert!(message.starts_with(&start), "{message}");
                assert!(message.contains("truncated"), "{message}");
            }
            assert!(stream.next().is_none());
            assert_eq!(engine.pinned(), 0);
        }
    }
}

#[test]
fn a_bad_sector_fails_its_own_block_alone_and_is_read_again_once_mended() {
    let disk = rig::slow_disk(Duration::ZERO);
    for method in METHODS {
        let engine = engine(method, Policy::PG19);
        let options = FileOptions::new().direct(true);
        let file = engine.open_with(disk.device(), options).unwrap();
        let errors = || {
            let stream = engine.stream(file.all_blocks().take(100), StreamOptions::new());
            Vec::from_iter(stream.filter_map(Result::err))
        };
        let sector = 70 * BLOCK as u64 + 512;
        disk.fail_reads(sector..sector + 512).unwrap();
        match &errors()[..] {
            [
                Error::Read {
                    path, block, error, ..
                },
            ] => {
                assert_eq!((&**path, *block), (disk.device(), 70));
                assert_eq!(error.raw_os_error(), Some(libc::EIO));
            }
            other => panic!("{method}: {other:?}"),
        }
        disk.heal().unwrap();
        assert!(errors().is_empty());
        assert_eq!((counters(&engine).hits, engine.pinned()), (99, 0));
    }
}

const POISON: u8 = 0xA5;

/// Uses each slot once. Where another pool would free its memory, this one poisons it.
struct PoisoningPool {
    memory: Rc<Memory>,
    used: u32,
    dropped: Rc<Cell<bool>>,
}

#[expect(unsafe_code, reason = "a pool vouches for its memory")]
// SAFETY: the memory is a fixed mapping, untouched until the drop, and no slot is given out twice.
unsafe impl Pool for PoisoningPool {
    fn block_size(&self) -> usize {
        BLOCK
    }

    fn memory(&self) -> NonNull<[u8]> {
        self.memory.bytes()
    }

    fn find(&mut self, _: BlockId, _: Access) -> Option<Slot> {
        None
    }

    fn claim(&mut self, _: BlockId, count: usize, _: Access, slots: &mut Vec<Slot>) {
        let first = self.used;
        self.used = (first + count as u32).min((self.memory().len() / BLOCK) as u32);
        slots.extend((first..self.used).map(Slot));
    }

    fn release(&mut self, _: Slot) {}

    fn invalidate(&mut self, _: FileId, _: Range<u64>) {}
}

#[expect(unsafe_code, reason = "writes to the pool's memory")]
impl Drop for PoisoningPool {
    fn drop(&mut self) {
        // SAFETY: the engine has let go of the memory.
        unsafe { self.memory().as_mut() }.fill(POISON);
        self.dropped.set(true);
    }
}

#[test]
#[expect(unsafe_code, reason = "looks at the memory of a pool that is gone")]
fn a_stream_dropped_or_forgotten_with_reads_in_flight_never_writes_to_freed_memory() {
    let delay = Duration::from_millis(40);
    let disk = rig::slow_disk(delay);
    for method in METHODS {
        for forget in [false, true] {
            let (memory, dropped) = (Rc::new(Memory::new(1 << 20).unwrap()), Rc::default());
            let pool = PoisoningPool {
                memory: Rc::clone(&memory),
                used: 0,
                dropped: Rc::clone(&dropped),
            };
            let policy = policy(Policy::PG19, "ramp=fixed depth=4");
            let engine = rig::builder(method, policy).pool(pool).build().unwrap();
            let options = FileOptions::new().direct(true);
            let file = engine.open_with(disk.device(), options).unwrap();
            let mut stream = engine.stream(file.all_blocks(), StreamOptions::new());
            stream.prefetch();
            assert_eq!(stream.ahead().ios_in_flight, 4);
            drop((file, engine));
            if forget {
                mem::forget(stream);
                assert!(
                    !dropped.get(),
                    "{method} freed a pool that is being read into"
                );
                continue;
            }
            drop(stream);
            assert!(dropped.get());
            thread::sleep(3 * delay);
            // SAFETY: the mapping is alive, and nothing is to write to it any more.
            let bytes = unsafe { memory.bytes().as_ref() };
            assert!(bytes.iter().all(|&byte| byte == POISON), "{method}");
        }
    }
}
