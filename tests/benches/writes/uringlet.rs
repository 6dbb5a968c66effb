//! uringlet against io_uring, inline and handed over, through the same streams.

use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::product::{noise_file, scratch};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use rustix::fs::{Advice, fadvise};
use uring_engine::write::WriteStream;
use uring_engine::{
    Control, Direction, Engine, FileOptions, MethodKind, Policy, Ramp, StreamOptions,
};

use crate::measure::{Sample, cost_of, header, race};

const NAMES: [&str; 3] = ["io_uring, inline", "io_uring, async", "uringlet"];
const RIVALS: [(MethodKind, Policy); 3] = [
    (MethodKind::IoUring, Policy::INLINE),
    (MethodKind::IoUring, Policy::ASYNC),
    (MethodKind::Uringlet, Policy::INLINE),
];
const WARM_UP: Duration = Duration::from_millis(20);
const MEASURED: Duration = Duration::from_millis(150);

/// The published case: buffered random writes of 1 KiB to a file of 10 MB, on XFS.
pub fn writes() -> Result<()> {
    const BLOCKS: u64 = 10 << 10;
    let disk = SlowDisk::builder()
        .size(512 << 20)
        .filesystem(Filesystem::Xfs)
        .start()?;
    let path = disk.dir().join("data");
    noise_file(&path, BLOCKS << 10, 0);
    header("Depth");
    for depth in [1, 2, 4, 8, 16, 32] {
        contest(&depth.to_string(), depth, |method, control| {
            let stream = WriteStream::builder().method(method).control(control);
            let mut stream = stream
                .block_size(1024)
                .pool_bytes(1 << 20)
                .bulk(true)
                .build()?;
            let file = stream.open(&path, FileOptions::new())?;
            let mut random = fastrand::Rng::with_seed(0);
            sample(control, Direction::Write, || {
                Ok(stream.write(&file, random.u64(..BLOCKS), &[7; 1024])?)
            })
        });
    }
    Ok(())
}

/// Random reads of 8 KiB, whose consumer sums each block.
pub fn reads() -> Result<()> {
    const BYTES: u64 = 256 << 20;
    let (dir, disk) = (scratch(), crate::slow_disk()?);
    let [cached, slow] = [dir.path(), disk.dir()].map(|folder| folder.join("data"));
    for path in [&cached, &slow] {
        noise_file(path, BYTES, 0);
    }
    header("Source, depth");
    for (source, path, direct) in [
        ("cached", &cached, false),
        ("1 ms, buffered", &slow, false),
        ("1 ms, direct", &slow, true),
    ] {
        for depth in [1, 8, 32] {
            contest(&format!("{source}, {depth}"), depth, |method, control| {
                let engine = Engine::builder().method(method).control(control);
                let engine = engine.pool_bytes(2 << 20).build()?;
                let file = engine.open_with(path, FileOptions::new().direct(direct))?;
                match path == &cached {
                    true => warm(path)?,
                    false => fadvise(&file, 0, None, Advice::DontNeed)?,
                }
                let mut numbers = Vec::from_iter(0..file.blocks());
                fastrand::Rng::with_seed(0).shuffle(&mut numbers);
                let blocks = numbers.iter().cycle().map(|&number| file.block(number));
                let mut stream = engine.stream(blocks, StreamOptions::new().bulk(true));
                sample(control, Direction::Read, || {
                    let block = stream.next().expect("the blocks go round")?;
                    let words = block
                        .as_chunks()
                        .0
                        .iter()
                        .map(|word| u64::from_le_bytes(*word));
                    std::hint::black_box(words.fold(0, u64::wrapping_add));
                    Ok(())
                })
            });
        }
    }
    Ok(())
}

fn warm(path: &Path) -> Result<()> {
    std::io::copy(&mut File::open(path)?, &mut std::io::sink())?;
    Ok(())
}

/// Gives each run a thread of its own, so that none inherits kernel workers.
fn contest(cell: &str, depth: u32, run: impl Fn(MethodKind, &Control) -> Result<Sample> + Sync) {
    race(cell, "I/Os", &NAMES, 2, |rival| {
        let (method, mut policy) = RIVALS[rival];
        (policy.depth, policy.combine, policy.ramp) = (depth, 1, Ramp::Fixed);
        // A read that is handed over holds a worker while it waits for the disk.
        policy.workers = Some(64);
        let ran = thread::scope(|scope| scope.spawn(|| run(method, &Control::new(policy))).join());
        ran.expect("no run panics").expect("the run succeeds")
    });
}

fn sample(
    control: &Control,
    direction: Direction,
    mut step: impl FnMut() -> Result<()>,
) -> Result<Sample> {
    let mut repeat = |duration| -> Result<f64> {
        let start = Instant::now();
        while start.elapsed() < duration {
            (0..16).try_for_each(|_| step())?;
        }
        Ok(start.elapsed().as_secs_f64())
    };
    repeat(WARM_UP)?;
    let before = control.stats(direction);
    let (seconds, cpu_ns, wakeups) = cost_of(libc::RUSAGE_SELF, || repeat(MEASURED));
    let stats = control.stats(direction).since(&before);
    let ios = stats.counters.ios as f64;
    Ok(Sample {
        rate: ios / seconds?,
        latency_ns: stats.latency_ns.mean().unwrap_or(f64::NAN),
        cpu_ns: cpu_ns / ios,
        wakeups: wakeups / ios,
    })
}
