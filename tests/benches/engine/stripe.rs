//! How long one row of an 8-wide stripe takes on the 1 ms disk.

use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use ringtune_tests::{pairs, product};
use uring_engine::checksum::sum_words;
use uring_engine::{Control, Engine, FileOptions, Policy, StreamOptions, Stripe};

use crate::usage::{self, Mark};

const WIDTH: u64 = 8;
const ROWS: u64 = 50;
const RIVALS: [&str; 3] = ["one member", "all at once", "one after another"];

pub fn run() -> Result<()> {
    let disk = SlowDisk::builder()
        .size(256 << 20)
        .filesystem(Filesystem::Ext4)
        .start()?;
    let mut policy = Policy::PG19;
    policy.depth = 1;
    let control = Control::new(policy);
    let engine = Engine::builder().control(&control).build()?;
    let options = FileOptions::new().direct(true).verify(|_, bytes| {
        std::hint::black_box(sum_words(bytes));
        Ok(())
    });
    let members = (0..WIDTH).map(|member| {
        let path = disk.dir().join(member.to_string());
        product::noise_file(&path, 4 << 20, member);
        engine.open_with(path, options.clone())
    });
    let members = members.collect::<Result<Vec<_>, _>>()?;
    disk.set_delay(Duration::from_millis(1))?;

    println!(
        "\n| Unit | Members | ms per row | Against one member | Latency, µs | CPU per I/O, µs | Wake-ups per I/O |"
    );
    println!("|---|---|---|---|---|---|---|");
    for unit in [1, 4, 8] {
        let stripe = Stripe::new(members.clone(), unit)?;
        let plain = StreamOptions::new().bulk(true).full(true);
        let shapes = [
            (u64::from(unit), plain),
            (stripe.row_blocks(), plain.stripe(&stripe)),
            (stripe.row_blocks(), plain),
        ];
        let mut usages = RIVALS.map(|_| Vec::new());
        let rounds = pairs::interleave(RIVALS.len(), |rival| {
            let (blocks, options) = shapes[rival];
            let (mark, start) = (Mark::now(&control), Instant::now());
            for first in (0..ROWS).map(|row| row * stripe.row_blocks()) {
                let row = (first..first + blocks).map(|number| stripe.block(number));
                for block in engine.stream(row, options) {
                    block.expect("a readable block");
                }
            }
            usages[rival].push(mark.usage(&control));
            start.elapsed().as_secs_f64() * 1e3 / ROWS as f64
        });
        for (rival, name) in RIVALS.iter().enumerate() {
            let (time, ratio) = (rounds.median(rival), rounds.ratio(rival, 0));
            let usage = usage::cells(&usages[rival]);
            println!(
                "| {} KiB | {name} | {time:.2} | {ratio} | {usage} |",
                unit * 8
            );
        }
    }
    Ok(())
}
