//! What a block costs when the pool has it: asking the source, finding, pinning and unpinning.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use ringtune_model::Ratio;
use ringtune_tests::{pairs, product};
use uring_engine::{Control, Direction, Engine, Policy, Ramp, StreamOptions};

/// Enough to fill three quarters of the default pool.
const FILE_BYTES: u64 = 96 << 20;
/// A stride that visits every block, and is too long for the processor to fetch ahead.
const SCATTER: u64 = 7591;
const HITS: usize = 4_000_000;

pub fn run() -> Result<()> {
    let folder = product::scratch();
    let path = folder.path().join("data");
    product::noise_file(&path, FILE_BYTES, 1);
    let control = Control::default();
    let engine = Engine::builder().control(&control).build()?;
    let file = engine.open(&path)?;
    for block in engine.stream(file.all_blocks(), StreamOptions::new()) {
        block?;
    }
    let before = control.counters(Direction::Read);

    println!("\n| Order | Ramp | ns per hit | Under 30 ns |\n|---|---|---|---|");
    for (name, stride) in [("sequential", 1), ("scattered", SCATTER)] {
        for &ramp in Ramp::ALL {
            let mut policy = Policy::PG19;
            policy.ramp = ramp;
            control.set_policy(Direction::Read, policy);
            let rounds = (0..pairs::rounds()).map(|_| {
                let (count, mut number) = (file.blocks(), 0);
                let blocks = (0..HITS).map(|_| {
                    number += stride;
                    number -= count * u64::from(number >= count);
                    file.block(number)
                });
                let start = Instant::now();
                for block in engine.stream(blocks, StreamOptions::new()) {
                    black_box(block.expect("a block of the pool").as_ptr());
                }
                start.elapsed().as_nanos() as f64 / HITS as f64
            });
            let Ratio {
                median, low, high, ..
            } = Ratio::of(rounds).expect("a round");
            let verdict = if high < 30.0 { "yes" } else { "no" };
            println!("| {name} | {ramp} | {median:.1} ({low:.1} to {high:.1}) | {verdict} |");
        }
    }
    let reads = control.counters(Direction::Read).since(&before).ios;
    ensure!(reads == 0, "{reads} blocks were not hits");
    Ok(())
}
