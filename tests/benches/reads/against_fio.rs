//! The engine against fio's io_uring engine, at equal size, depth and async setting.

use std::path::Path;
use std::time::Duration;

use ringtune_tests::{fio, pairs, product};

use crate::{GIB, bytes_per_second, heading, report};

const FILE_BYTES: u64 = 1 << 30;
const SIZES_KIB: [u64; 4] = [8, 32, 128, 512];
/// Not timed, on either side. It touches the buffers and starts the workers.
const WARM_UP: Duration = Duration::from_millis(30);
const RUN: Duration = Duration::from_millis(150);
/// Runs of each of fio's set-ups, to choose the one that is the baseline.
const HEATS: usize = 2;
/// Makes glibc grow its heap in transparent huge pages, which need no reservation.
const HUGE_HEAP: &str =
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.top_pad=4194304";

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Inline,
    Async,
    Direct,
}

#[derive(Clone, Copy)]
struct Cell {
    way: Way,
    depth: u64,
    kib: u64,
}

/// What fio is free to choose within a cell.
#[derive(Clone, Copy)]
struct Setup {
    batch: u64,
    huge_pages: bool,
}

pub fn table(way: Way, depths: &[u64]) {
    let folder = product::scratch();
    let path = folder.path().join("data");
    product::noise_file(&path, FILE_BYTES, 1);
    heading(
        "Depth | Size | ringtune, GiB/s | fio, GiB/s | fio's best set-up | Ratio | Target | Variant",
    );
    for &depth in depths {
        for kib in SIZES_KIB {
            // A host may reclaim idle pages, so each cell brings the cache to its state anew.
            report(
                &path,
                if way == Way::Direct {
                    "--evict --limit 1"
                } else {
                    "--passes 2"
                },
            );
            let cell = Cell { way, depth, kib };
            let (setup, variant) = (cell.best_setup(&path), cell.variant());
            let rounds = pairs::interleave(2 + variant.iter().len(), |rival| match rival {
                0 => cell.ours(&path, ""),
                1 => cell.fio(&path, setup),
                _ => cell.ours(&path, variant.as_deref().unwrap_or_default()),
            });
            let ratio = rounds.ratio(0, 1);
            let varied = variant
                .map(|_| rounds.ratio(2, 1).to_string())
                .unwrap_or_default();
            println!(
                "| {depth} | {kib} KiB | {:.2} | {:.2} | batch {}, {} pages | {ratio} | {} | {varied} |",
                rounds.median(0) / GIB,
                rounds.median(1) / GIB,
                setup.batch,
                if setup.huge_pages { "huge" } else { "small" },
                if ratio.median >= 0.97 && ratio.high >= 1.0 {
                    "met"
                } else {
                    "missed"
                },
            );
        }
    }
}

impl Cell {
    fn best_setup(self, path: &Path) -> Setup {
        let mut batches = vec![1, self.depth];
        batches.dedup();
        let both = |batch| [false, true].map(|huge_pages| Setup { batch, huge_pages });
        let mut scores: Vec<_> = batches
            .into_iter()
            .flat_map(both)
            .map(|setup| (setup, 0.0))
            .collect();
        for _ in 0..HEATS {
            for (setup, score) in &mut scores {
                *score += self.fio(path, *setup);
            }
        }
        scores
            .into_iter()
            .max_by(|a, b| f64::total_cmp(&a.1, &b.1))
            .expect("a set-up")
            .0
    }

    /// Further options that take away a cost which fio does not have, to show its size: for inline
    /// reads the work on each block, and for async ones the wait for a preempted worker's read.
    fn variant(self) -> Option<String> {
        let cores = std::thread::available_parallelism().expect("a count of cores");
        match self.way {
            Way::Inline if self.kib > 8 && self.depth > 1 => {
                Some(format!("--block-size {}KiB --set combine=1", self.kib))
            }
            Way::Async => Some(format!("--set workers={cores}")),
            _ => None,
        }
    }

    fn ours(self, path: &Path, more: &str) -> f64 {
        let Self { way, depth, kib } = self;
        let choice = match way {
            Way::Inline => "--policy inline",
            Way::Async => "--policy async",
            Way::Direct => "--policy inline --direct",
        };
        let options = format!(
            "{choice} --workload random --read-size {kib}KiB --work 0 --set ramp=fixed \
             --set depth={depth} --set combine={} {more} --phase duration={}ms --phase duration={}ms",
            kib / 8,
            WARM_UP.as_millis(),
            RUN.as_millis(),
        );
        let report = report(path, &options);
        assert_eq!(
            report["stream"]["hits"], 0,
            "every block must come from the kernel"
        );
        bytes_per_second(&report["phases"][1])
    }

    fn fio(self, path: &Path, setup: Setup) -> f64 {
        let mut job = fio::Job::new(path)
            .set("rw", "randread")
            .set("bs", self.kib << 10)
            .set("iodepth", self.depth)
            .set("direct", u8::from(self.way == Way::Direct))
            .set("force_async", u8::from(self.way == Way::Async))
            // Each block once a pass, as ours, and everything that makes fio faster.
            .set("random_generator", "lfsr")
            .set("norandommap", 1)
            .set("fixedbufs", 1)
            .set("registerfiles", 1)
            .set("gtod_reduce", 1)
            .set("disk_util", 0)
            .set("iodepth_batch_submit", setup.batch)
            .set("iodepth_batch_complete_max", self.depth)
            .set("ramp_time", format_args!("{}ms", WARM_UP.as_millis()))
            .lasting(RUN);
        if setup.huge_pages {
            // The offset keeps the buffers page-aligned, and moves them past the heap's used part.
            job = job.set("iomem", "malloc").set("iomem_align", "4m");
        }
        let mut command = job.command();
        command.envs(setup.huge_pages.then_some(("GLIBC_TUNABLES", HUGE_HEAP)));
        let report = fio::Report::parse(&product::succeed(&mut command).stdout);
        report.expect("fio's report").read.bytes_per_second
    }
}
