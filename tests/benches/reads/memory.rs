//! Peak memory and allocations, against the size of the input and the length of the run.

use std::fs::File;

use ringtune_tests::product;

use crate::{footprint, heading};

const POOL_BYTES: u64 = 128 << 20;

pub fn run() {
    let folder = product::scratch();
    let path = folder.path().join("data");
    heading("Input | Options | Peak beyond the pool, MB | Target 20 MB");
    for gib in [1, 10] {
        // Memory cannot depend on what the blocks hold, so the file is one hole.
        File::create(&path)
            .and_then(|file| file.set_len(gib << 30))
            .expect("a sparse file");
        let long = (gib == 1).then_some("--workload prewarm --duration 10s");
        let runs = [
            "--workload prewarm",
            "--workload index-random",
            "--workload prewarm --no-probes",
        ];
        for options in runs.into_iter().chain(long) {
            // These workloads fill the whole pool, so that none of it hides other memory.
            let all = format!("{options} --direct --pool {POOL_BYTES}");
            let peak = footprint::peak_bytes(&mut crate::run(&path, &all));
            let beyond = (peak as f64 - POOL_BYTES as f64) / 1e6;
            let verdict = if beyond <= 20.0 { "met" } else { "missed" };
            println!("| {gib} GiB | `{options}` | {beyond:.1} | {verdict} |");
        }
    }

    println!();
    heading("Reads | Allocations in the whole process");
    for reads in [1000, 400_000] {
        // Both are paced to take 2 s, since the tuner's thread allocates as time passes.
        let options = format!(
            "--workload random --direct --limit {reads} --rate {}KiB --no-probes --interval 1m",
            reads * 8 / 2
        );
        let mut command = crate::run(&path, &format!("{options} --policy pg19"));
        println!("| {reads} | {} |", footprint::allocations(&mut command));
    }
}
