//! Scans on a disk that is capped at 3,000 reads a second, and what they do to a neighbour's reads.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::Ratio;
use ringtune_tests::{direct, pairs};

use crate::queries::SCATTERED;
use crate::rig::{Disk, Rig, Rival};

const CAP: u32 = 3000;

/// The median latency of one direct read every 10 ms, for as long as `going` says.
fn neighbour(device: &Path, mut going: impl FnMut() -> bool) -> Result<f64> {
    let device = direct::open(device)?;
    let mut latencies = Vec::new();
    while going() {
        let started = Instant::now();
        direct::read::<4096>(&device, 0)?;
        latencies.push(started.elapsed().as_secs_f64());
        thread::sleep(Duration::from_millis(10));
    }
    Ok(Ratio::of(latencies).context("a read")?.median)
}

/// The share of the cap that the device reached, and the neighbour's latency over idle.
fn run(rig: &Rig, rival: Rival, scans: u32) -> Result<[f64; 2]> {
    let device = rig.disk.device();
    rig.restart(rival)?;
    let sessions = (0..scans).map(|_| rig.session(rival, Disk::Slow, SCATTERED));
    let sessions = sessions.collect::<Result<Vec<_>>>()?;
    rig.evict(Disk::Slow)?;
    let mut idle_reads = 0..15;
    let idle = neighbour(device, || idle_reads.next().is_some())?;
    let rows = if rival.is_hinted || scans > 1 {
        4800 / scans
    } else {
        600
    };
    thread::scope(|scope| {
        let (started, reads_before) = (Instant::now(), rig.disk.reads()?);
        let running: Vec<_> = (sessions.into_iter().zip(0..))
            .map(|(mut session, scan)| {
                let range = format!("{0} AND {0} + {rows}", scan * 100_000);
                let statement =
                    format!("SELECT sum(length(pad)) FROM wide WHERE scattered BETWEEN {range}");
                scope.spawn(move || session.run(&statement).expect("a scan"))
            })
            .collect();
        let loaded = neighbour(device, || !running.iter().any(|scan| scan.is_finished()))?;
        let rate = (rig.disk.reads()? - reads_before) as f64 / started.elapsed().as_secs_f64();
        Ok([rate / f64::from(CAP), loaded / idle])
    })
}

pub fn measure(rig: &Rig, rivals: [Rival; 2]) -> Result<()> {
    rig.disk.set_cap(Some(CAP))?;
    for scans in [1, 8] {
        let mut results = [Vec::new(), Vec::new()];
        pairs::interleave(rivals.len(), |rival| {
            results[rival].push(run(rig, rivals[rival], scans).expect("a run"));
            0.0
        });
        for (rival, runs) in rivals.iter().zip(results) {
            let [share, latency] = [0, 1]
                .map(|figure| Ratio::of(runs.iter().map(|run| run[figure])).expect("a figure"));
            println!(
                "capped, {scans} scans, {}: {share} of the cap; neighbour {latency} idle",
                rival.name
            );
        }
    }
    rig.disk.set_cap(None)
}
