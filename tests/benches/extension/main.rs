//! PostgreSQL 18 with the extension and without. docs/benchmarks/extension.md gives the method.
//!
//! The parts are `cold`, `reports`, `tuned`, `own-disk`, `cached`, `pgbench`, `capped` and `agent`.
//! The name of a query measures only that one, cold.

mod agent;
mod capped;
mod queries;
mod rig;

use std::time::Duration;

use anyhow::Result;
use queries::{BITMAP_SCAN, INSERT, Query, REPORTS, SCATTERED, SHAPES};
use rig::{Disk, HINTED, Rig, Rival, STOCK, time};
use ringtune_model::Ratio;
use ringtune_tests::pairs::{interleave, rounds, wanted};
use ringtune_tests::postgres::extension::Counts;
use ringtune_tests::postgres::pgbench;
use ringtune_tests::product;

/// The extension, and the strongest settings of the server's own for a bitmap scan.
const TUNED: [Rival; 4] = [
    HINTED,
    Rival {
        name: "32 workers",
        settings: "io_workers = 32\neffective_io_concurrency = 1000",
        ..STOCK
    },
    Rival {
        name: "io_uring",
        settings: "io_method = io_uring\neffective_io_concurrency = 1000",
        ..STOCK
    },
    Rival {
        name: "sync",
        settings: "io_method = sync\neffective_io_concurrency = 1000",
        ..STOCK
    },
];

/// The first rival is the one with the extension.
fn cold(rig: &Rig, disk: Disk, query: Query, rivals: &[Rival]) {
    let mut counts = None;
    let mut run = |rival: Rival| {
        rig.restart(rival)?;
        let mut session = rig.session(rival, disk, query)?;
        rig.evict(disk)?;
        let took = time(&mut session, query.text);
        if rival.is_hinted {
            counts = Some(Counts::of(&mut session)?);
        }
        took
    };
    let times = interleave(rivals.len(), |rival| run(rivals[rival]).expect("a run"));
    let Counts {
        hinted,
        wasted,
        saved_ms,
        ..
    } = counts.expect("a hinted run");
    for (place, rival) in rivals.iter().enumerate().skip(1) {
        println!(
            "{}: {} {:.1} ms, ringtune {:.1} ms, {}; {wasted} of {hinted} hints wasted; \
             estimated saving {saved_ms:.0} ms",
            query.name,
            rival.name,
            times.median(place),
            times.median(0),
            times.ratio(place, 0)
        );
    }
}

/// The two sessions of a pair take many short turns, since the difference sought is small.
fn cached_pair(rig: &Rig, query: Query, before_each: &str) -> Result<f64> {
    let mut sessions = [
        rig.session(STOCK, Disk::Own, query)?,
        rig.session(HINTED, Disk::Own, query)?,
    ];
    let mut run = |rival: usize| {
        sessions[rival].run(before_each)?;
        time(&mut sessions[rival], query.text)
    };
    let first_ms = run(0)?.min(run(1)?);
    let turns = (100.0 / first_ms).clamp(3.0, 30.0) as usize;
    let ratios = (0..turns).map(|turn| {
        let mut times = [0.0; 2];
        for rival in [turn % 2, 1 - turn % 2] {
            times[rival] = run(rival)?;
        }
        Ok(times[0] / times[1])
    });
    Ok(Ratio::of(ratios.collect::<Result<Vec<_>>>()?)
        .expect("a ratio")
        .median)
}

fn cached(rig: &Rig, query: Query) -> Result<()> {
    for (source, before_each) in [
        ("shared buffers", ""),
        ("page cache", "SELECT pg_buffercache_evict_all()"),
    ] {
        let pairs = (0..rounds()).map(|_| cached_pair(rig, query, before_each));
        let ratio = Ratio::of(pairs.collect::<Result<Vec<_>>>()?).expect("a ratio");
        println!("{}, from {source}: {ratio}", query.name);
    }
    Ok(())
}

fn transactions(rig: &Rig, builtin: &str) {
    let mut tails = [Vec::new(), Vec::new()];
    let means = interleave(2, |rival| {
        let library = ["".into(), rig.library.to_string_lossy()];
        let preload = format!(
            "ALTER ROLE postgres SET session_preload_libraries = '{}'",
            library[rival]
        );
        let reset = "ALTER ROLE postgres RESET session_preload_libraries";
        rig.cluster
            .sql(if rival == 0 { reset } else { &preload })
            .expect("a setting");
        let latencies = pgbench(
            &rig.cluster,
            Duration::from_secs(1),
            &["--builtin", builtin],
        )
        .expect("a run");
        rig.cluster.sql(reset).expect("a setting");
        tails[rival].push(latencies[latencies.len() * 99 / 100]);
        latencies.iter().sum::<f64>() / latencies.len() as f64
    });
    let tail = Ratio::of(
        tails[0]
            .iter()
            .zip(&tails[1])
            .map(|(stock, ours)| stock / ours),
    );
    println!(
        "pgbench {builtin}: {}; p99 {}",
        means.ratio(0, 1),
        tail.expect("a ratio")
    );
}

fn main() -> Result<()> {
    product::require_root();
    let rig = Rig::start()?;
    eprintln!("The tables are ready.");
    for (part, queries) in [("cold", SHAPES), ("cold", &[INSERT]), ("reports", REPORTS)] {
        for query in queries
            .iter()
            .filter(|query| wanted(part) || wanted(query.name))
        {
            cold(&rig, Disk::Slow, *query, &[HINTED, STOCK]);
        }
    }
    if wanted("tuned") {
        cold(&rig, Disk::Slow, BITMAP_SCAN, &TUNED);
    }
    if wanted("capped") {
        capped::measure(&rig, [STOCK, HINTED])?;
    }
    if wanted("agent") {
        agent::measure(&rig)?;
    }
    if wanted("own-disk") {
        cold(
            &rig,
            Disk::Own,
            Query {
                name: "scattered, own disk",
                ..SCATTERED
            },
            &[HINTED, STOCK],
        );
    }
    rig.restart(STOCK)?;
    if wanted("cached") {
        SHAPES.iter().try_for_each(|query| cached(&rig, *query))?;
    }
    if wanted("pgbench") {
        for builtin in ["select-only", "tpcb-like"] {
            transactions(&rig, builtin);
        }
    }
    Ok(())
}
