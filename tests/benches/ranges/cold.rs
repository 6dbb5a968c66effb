//! Ranges that are not in the page cache.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::pairs;
use rustix::fs::{Advice, fadvise};
use rustix::time::{ClockId, clock_gettime};
use uring_engine::{Control, FileOptions, Reader};

use crate::{evict, offsets, print_rows, seconds};

const BATCH: usize = 32;
const BATCHES: usize = 50;

fn open(path: &Path, advice: Advice) -> File {
    let file = File::open(path).expect("a file");
    fadvise(&file, 0, None, advice).expect("advice");
    file
}

/// One range at a time, each rival into a buffer that it uses again.
pub fn large(disks: &[(&str, &Path)]) -> Result<()> {
    const RIVALS: [&str; 4] = [
        "reader",
        "`pread`",
        "`pread`, `FADV_RANDOM`",
        "reader, `FADV_RANDOM`",
    ];
    println!("\n| Disk, range | Rival | ms per range | The reader's lead |\n|---|---|---|---|");
    let mut random = fastrand::Rng::with_seed(0);
    for (disk, path) in disks {
        for mebibytes in [1, 2, 4, 8] {
            let plain = [Advice::Normal, Advice::Random].map(|advice| open(path, advice));
            let adopt = |advice| Reader::new()?.adopt(open(path, advice), FileOptions::new());
            let files = [adopt(Advice::Normal)?, adopt(Advice::Random)?];
            let mut buffer = vec![1; mebibytes << 20];
            let rounds = pairs::interleave(RIVALS.len(), |rival| {
                let starts = offsets(&mut random, 16 << 20, 32 / mebibytes.max(2));
                evict(path);
                let time = seconds(|| {
                    for start in starts.iter().map(|start| start + 100) {
                        if rival % 3 == 0 {
                            let reading =
                                files[rival / 3].read_into(start, std::mem::take(&mut buffer));
                            buffer = reading.wait().expect("a read");
                        } else {
                            (plain[rival - 1].read_exact_at(&mut buffer, start)).expect("a read");
                        }
                    }
                });
                time / starts.len() as f64
            });
            print_rows(&format!("{disk}, {mebibytes} MiB"), &RIVALS, &rounds, 1e-3);
        }
    }
    Ok(())
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Times each batch. Gives the first one's time, the mean, and the mean processor time.
fn time_batches(starts: &[u64], mut read: impl FnMut(&[u64])) -> [f64; 3] {
    let cpu = cpu_seconds();
    let times = Vec::from_iter(starts.chunks(BATCH).map(|batch| seconds(|| read(batch))));
    let (count, cpu) = (times.len() as f64, cpu_seconds() - cpu);
    [times[0], times.iter().sum::<f64>() / count, cpu / count]
}

fn with_threads(path: &Path, starts: &[u64]) -> [f64; 3] {
    let (file, (done, finished)) = (&open(path, Advice::Random), mpsc::channel());
    thread::scope(|scope| {
        let threads = [(); BATCH].map(|()| {
            let ((ask, asked), done) = (mpsc::channel(), done.clone());
            scope.spawn(move || {
                let mut buffer = [0; 4096];
                for start in asked {
                    let read = file.read_exact_at(&mut buffer, start);
                    done.send(read).expect("a waiter");
                }
            });
            ask
        });
        thread::sleep(Duration::from_millis(20));
        time_batches(starts, |batch| {
            for (thread, &start) in threads.iter().zip(batch) {
                thread.send(start).expect("a thread");
            }
            (finished.iter().take(BATCH)).for_each(|read| read.expect("a read"));
        })
    })
}

/// Each round has a new reader, or new threads, which have started and are idle.
pub fn batches(path: &Path) -> Result<()> {
    const RIVALS: [&str; 2] = ["reader", "32 threads"];
    let mut random = fastrand::Rng::with_seed(0);
    let mut figures = RIVALS.map(|_| Vec::new());
    pairs::interleave(RIVALS.len(), |rival| {
        let starts = offsets(&mut random, 256 << 10, BATCH * BATCHES);
        evict(path);
        figures[rival].push(if rival == 0 {
            let file = Reader::new().and_then(|reader| reader.open(path));
            let file = file.expect("a file");
            thread::sleep(Duration::from_millis(20));
            time_batches(&starts, |batch| {
                for (_, bytes) in file.read_ranges(batch.iter().map(|&start| start..start + 4096)) {
                    bytes.expect("a read");
                }
            })
        } else {
            with_threads(path, &starts)
        });
        0.0
    });
    println!("\n| Figure | Rival | ms per batch | The reader's lead |\n|---|---|---|---|");
    for (figure, name) in ["first batch", "first 50", "CPU"].iter().enumerate() {
        let mut each = figures.each_ref().map(|rounds| rounds.iter());
        let rounds = pairs::interleave(2, |rival| each[rival].next().expect("a round")[figure]);
        print_rows(name, &RIVALS, &rounds, 1e-3);
    }
    Ok(())
}

/// A reader that lives for 200 ms, with and without the profile of an earlier one.
pub fn short_lived(path: &Path, profile: &Path) -> Result<()> {
    const RIVALS: [&str; 2] = ["with its profile", "without"];
    let mut random = fastrand::Rng::with_seed(0);
    let mut live = |with_profile: bool, life: Duration| {
        let starts = offsets(&mut random, 16 << 10, usize::MAX);
        evict(path);
        let born = Instant::now();
        let control = match with_profile {
            true => Control::tuned_with_profile(profile)?,
            false => Control::tuned()?,
        };
        let reader = Reader::builder().control(&control).build()?;
        let file = reader.open_with(path, FileOptions::new().direct(true))?;
        let ranges = starts.iter().cycle().map(|&start| start..start + 4096);
        let reads = file.read_ranges(ranges).into_iter();
        let reads = reads.map(|(_, bytes)| bytes.expect("a read"));
        let count = reads.take_while(|_| born.elapsed() < life).count();
        anyhow::Ok(life.as_secs_f64() / count as f64)
    };
    live(true, Duration::from_secs(4))?;
    let life = Duration::from_millis(200);
    let rounds = pairs::interleave(2, |rival| live(rival == 0, life).expect("a reader"));
    println!("\n| Load | Reader | µs per read | The profile's lead |\n|---|---|---|---|");
    print_rows("direct 4 KiB, 200 ms", &RIVALS, &rounds, 1e-6);
    Ok(())
}
