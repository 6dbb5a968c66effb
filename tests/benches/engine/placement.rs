//! Verification in the caller, in the completion pool, and where the tuner puts it.

use std::hint::black_box;
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, iter, thread};

use anyhow::Result;
use ringtune_tests::{pairs, product};
use uring_engine::checksum::sum_words;
use uring_engine::tune::{Autopilot, Config, KeySet, Memory, Tuner};
use uring_engine::{
    Complete, Control, Direction, Engine, FileOptions, Key, Policy, Ramp, StreamOptions,
};

use crate::usage::{self, Mark, Usage};

const FILE_BYTES: u64 = 512 << 20;
const JOBS: [usize; 5] = [1, 4, 16, 64, 256];
const RIVALS: [&str; 3] = ["caller", "pool", "tuned"];
/// How long the tuner has to itself before the rounds. It goes on exploring during them.
const LEARNING: Duration = Duration::from_secs(3);
const SETTLING: Duration = Duration::from_millis(80);
const SLICE: Duration = Duration::from_millis(350);

/// Random runs of blocks. The verifier takes the CRC-32 of each block, and the consumer sums it.
struct Load {
    name: &'static str,
    direct: bool,
    run_blocks: u64,
    depth: u32,
}

const LOADS: [Load; 2] = [
    Load {
        name: "direct, 8 KiB",
        direct: true,
        run_blocks: 1,
        depth: 4,
    },
    Load {
        name: "cached, 128 KiB",
        direct: false,
        run_blocks: 16,
        depth: 8,
    },
];

pub fn run() -> Result<()> {
    let folder = product::scratch();
    let path = folder.path().join("data");
    product::noise_file(&path, FILE_BYTES, 1);
    println!(
        "\n| Load | Jobs | Placement | MiB/s | Against the better fixed | In the pool | Latency, µs | CPU per I/O, µs | Wake-ups per I/O |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for load in &LOADS {
        for jobs in JOBS {
            if !load.direct {
                io::copy(&mut fs::File::open(&path)?, &mut io::sink())?;
            }
            let control = Control::new(load.policy(Complete::Caller));
            let (ready, halt) = (Barrier::new(jobs + 1), AtomicBool::new(false));
            thread::scope(|scope| {
                for _ in 0..jobs {
                    scope.spawn(|| load.job(&path, &control, &ready, &halt));
                }
                ready.wait();
                load.compare(&control, jobs);
                halt.store(true, Ordering::Relaxed);
            });
        }
    }
    Ok(())
}

impl Load {
    fn policy(&self, complete: Complete) -> Policy {
        let mut policy = Policy::INLINE;
        (policy.ramp, policy.depth, policy.complete) = (Ramp::Fixed, self.depth, complete);
        policy
    }

    fn job(&self, path: &Path, control: &Control, ready: &Barrier, halt: &AtomicBool) {
        let options = FileOptions::new().direct(self.direct).verify(|_, bytes| {
            black_box(crc32fast::hash(bytes));
            Ok(())
        });
        let builder = Engine::builder().control(control).pool_bytes(2 << 20);
        let opened = builder
            .build()
            .and_then(|engine| Ok((engine.open_with(path, options)?, engine)));
        ready.wait();
        let (file, engine) = opened.expect("an engine and its file");
        let runs = file.blocks() / self.run_blocks;
        let blocks = iter::repeat_with(|| fastrand::u64(..runs) * self.run_blocks)
            .flat_map(|first| first..first + self.run_blocks)
            .map(|number| file.block(number));
        for block in engine.stream(blocks, StreamOptions::new().bulk(true)) {
            black_box(sum_words(&block.expect("a readable block")));
            if halt.load(Ordering::Relaxed) {
                break;
            }
        }
    }

    fn compare(&self, control: &Control, jobs: usize) {
        let config = Config::new(
            self.policy(Complete::Caller),
            KeySet::from_iter([Key::Complete]),
        );
        let mut tuner = Some(Tuner::new(config, Memory::default()));
        let mut tuned = |during: &dyn Fn() -> Usage| {
            let resting = tuner.take().expect("the tuner is put back");
            let autopilot = Autopilot::start(control, Direction::Read, resting).expect("a thread");
            let usage = during();
            tuner = Some(autopilot.stop());
            usage
        };
        let measure = |time| {
            thread::sleep(SETTLING);
            let mark = Mark::now(control);
            thread::sleep(time);
            mark.usage(control)
        };
        tuned(&|| measure(LEARNING));

        let mut usages = RIVALS.map(|_| Vec::new());
        let rounds = pairs::interleave(RIVALS.len(), |rival| {
            let usage = match [Complete::Caller, Complete::Pool].get(rival) {
                Some(&fixed) => {
                    control.set_policy(Direction::Read, self.policy(fixed));
                    measure(SLICE)
                }
                None => tuned(&|| measure(SLICE)),
            };
            usages[rival].push(usage);
            usage.bytes_per_second / f64::from(1 << 20)
        });
        let better = usize::from(rounds.ratio(1, 0).median > 1.0);
        for (rival, name) in RIVALS.iter().enumerate() {
            println!(
                "| {} | {jobs} | {name} | {:.0} | {} | {:.0}% | {} |",
                self.name,
                rounds.median(rival),
                rounds.ratio(rival, better),
                usage::median(&usages[rival], |usage| usage.pooled) * 100.0,
                usage::cells(&usages[rival]),
            );
        }
    }
}
