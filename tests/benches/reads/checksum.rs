//! The PostgreSQL page checksum on each instruction set, against scalar code.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use ringtune_tests::pairs;
use uring_engine::checksum::{Instructions, PAGE_BYTES, page_checksum};

use crate::{GIB, heading};

/// As many as one full read brings, which are still in the CPU's cache when they are checked.
const PAGES: usize = 16;
const REPEATS: usize = 4000;

#[repr(align(4096))]
struct Page([u8; PAGE_BYTES]);

/// The checksum's arithmetic, one word at a time, with eight columns in registers. A relaxed atomic
/// load is a plain load that the compiler may not vectorise. Start values do not affect the speed.
fn scalar(words: &[AtomicU32; PAGE_BYTES / 4]) -> u32 {
    let mut all = 0;
    for first in (0..32).step_by(8) {
        let mut hashes = [1u32; 8];
        for row in words.as_chunks::<32>().0 {
            for (hash, word) in hashes.iter_mut().zip(&row[first..first + 8]) {
                let mixed = *hash ^ word.load(Ordering::Relaxed);
                *hash = mixed.wrapping_mul(16_777_619) ^ (mixed >> 17);
            }
        }
        all = hashes.iter().fold(all, |all, &hash| all ^ black_box(hash));
    }
    all
}

fn bytes_per_second<P>(pages: &[P], checksum: impl Fn(&P) -> u32) -> f64 {
    let start = Instant::now();
    for page in (0..REPEATS).flat_map(|_| pages) {
        black_box(checksum(black_box(page)));
    }
    (REPEATS * PAGES * PAGE_BYTES) as f64 / start.elapsed().as_secs_f64()
}

pub fn run() {
    let pages: Vec<_> = (0..PAGES)
        .map(|_| Page(std::array::from_fn(|_| fastrand::u8(..))))
        .collect();
    let words: Vec<_> = (0..PAGES)
        .map(|_| std::array::from_fn(|_| fastrand::u32(..).into()))
        .collect();
    let sets: Vec<_> = Instructions::available().collect();
    let rounds = pairs::interleave(1 + sets.len(), |rival| match rival.checked_sub(1) {
        None => bytes_per_second(&words, scalar),
        Some(set) => bytes_per_second(&pages, |page| page_checksum(&page.0, 0, sets[set]).into()),
    });
    heading("Instructions | GiB/s | Over scalar | Target 3x, for the set in use");
    println!("| scalar | {:.1} | | |", rounds.median(0) / GIB);
    for (rival, set) in (1..).zip(sets) {
        let (speed, ratio) = (rounds.median(rival) / GIB, rounds.ratio(rival, 0));
        let verdict = if set == Instructions::best() {
            ratio.against(3.0)
        } else {
            ""
        };
        println!("| {} | {speed:.1} | {ratio} | {verdict} |", set.name());
    }
}
