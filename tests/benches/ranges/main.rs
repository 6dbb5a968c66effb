//! The reader against its rivals. Name some of `large`, `batch`, `cached`, `parquet` and `profile`,
//! or none for all.

mod cached;
mod cold;
mod columns;

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use ringtune_tests::{pairs, product};
use rustix::fs::{Advice, fadvise};

const FILE_BYTES: u64 = 512 << 20;

fn main() -> Result<()> {
    keep_freed_memory();
    let folder = product::scratch();
    let disk = SlowDisk::builder().filesystem(Filesystem::Ext4).start()?;
    let [fast, slow] = [folder.path(), disk.dir()].map(|folder| folder.join("noise"));
    product::noise_file(&fast, FILE_BYTES, 0);
    product::noise_file(&slow, FILE_BYTES, 0);
    if pairs::wanted("parquet") {
        columns::write(disk.dir())?;
    }
    disk.set_delay(Duration::from_millis(1))?;
    if pairs::wanted("large") {
        cold::large(&[("the machine's", &fast), ("1 ms", &slow)])?;
    }
    if pairs::wanted("batch") {
        cold::batches(&slow)?;
    }
    if pairs::wanted("profile") {
        cold::short_lived(&slow, &folder.path().join("profile"))?;
    }
    if pairs::wanted("cached") {
        cached::run(&fast)?;
    }
    if pairs::wanted("parquet") {
        columns::run(disk.dir())?;
    }
    Ok(())
}

/// Otherwise a rival that allocates in another thread would pay for fresh pages at every read.
#[expect(unsafe_code, reason = "calls mallopt")]
fn keep_freed_memory() {
    // SAFETY: it only sets the allocator's thresholds, before any other thread starts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
    }
}

/// Drops one file from the page cache.
fn evict(path: &Path) {
    let file = File::open(path).expect("a file");
    fadvise(file, 0, None, Advice::DontNeed).expect("an eviction");
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// `count` different offsets, in a random order, that are multiples of `step`.
fn offsets(random: &mut fastrand::Rng, step: u64, count: usize) -> Vec<u64> {
    let mut all = Vec::from_iter((0..FILE_BYTES / step).map(|number| number * step));
    random.shuffle(&mut all);
    all.truncate(count);
    all
}

/// Prints a row for each rival: its median time in this unit, and how much faster the first is.
fn print_rows(load: &str, rivals: &[&str], rounds: &pairs::Rounds, unit: f64) {
    for (rival, name) in rivals.iter().enumerate() {
        let lead = (rival > 0).then(|| rounds.ratio(rival, 0).to_string());
        let (time, lead) = (rounds.median(rival) / unit, lead.unwrap_or_default());
        println!("| {load} | {name} | {time:.2} | {lead} |");
    }
}
