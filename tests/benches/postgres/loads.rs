//! The loads that the server is measured under.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::postgres::{BITMAP_SCANS, Cluster, Session, evict, output, pgbench};

/// Times in milliseconds, so less is better.
pub type Figures = Vec<f64>;

pub struct Load {
    pub name: &'static str,
    /// What each figure is, and the gain over stock that it should reach.
    pub figures: &'static [(&'static str, f64)],
    /// Lines for postgresql.conf, where it departs from the defaults.
    pub settings: &'static str,
    /// Options of `steer` that are measured besides none. A fixed policy shows what there is to gain.
    pub also: &'static [&'static str],
    pub measure: fn(&Cluster, Duration) -> Result<Figures>,
}

pub const ALL: &[Load] = &[
    Load {
        name: "bitmap",
        figures: &[("cold bitmap heap scan", 1.7)],
        settings: "",
        also: &["--policy inline"],
        measure: |cluster, length| Ok(vec![BITMAP.repeat(cluster, length)?]),
    },
    Load {
        name: "bitmap-slow",
        figures: &[("cold bitmap heap scan, 1 ms disk", 1.7)],
        settings: "",
        also: &["--policy inline"],
        measure: |cluster, length| {
            Ok(vec![
                Scan {
                    table: "slow",
                    ..BITMAP
                }
                .repeat(cluster, length)?,
            ])
        },
    },
    Load {
        name: "prewarm",
        figures: &[("warm pg_prewarm", 1.15)],
        settings: "",
        also: &["--tune-workers", "--policy async"],
        measure: |cluster, length| Ok(vec![PREWARM.repeat(cluster, length)?]),
    },
    Load {
        name: "prewarm-deep",
        figures: &[("warm pg_prewarm, max_connections = 20", 1.15)],
        settings: "max_connections = 20",
        also: &[],
        measure: |cluster, length| Ok(vec![PREWARM.repeat(cluster, length)?]),
    },
    Load {
        name: "seq-warm",
        figures: &[("warm sequential scan", 0.97)],
        settings: "",
        also: &[],
        measure: |cluster, length| Ok(vec![SEQUENTIAL.repeat(cluster, length)?]),
    },
    Load {
        name: "seq-cold",
        figures: &[("cold sequential scan", 0.97)],
        settings: "",
        also: &[],
        measure: |cluster, length| {
            Ok(vec![
                Scan {
                    cold: true,
                    ..SEQUENTIAL
                }
                .repeat(cluster, length)?,
            ])
        },
    },
    Load {
        name: "vacuum",
        figures: &[("cold vacuum", 0.97)],
        settings: "",
        also: &[],
        measure: |cluster, length| Ok(vec![VACUUM.repeat(cluster, length)?]),
    },
    Load {
        name: "pgbench",
        figures: &[("pgbench transaction", 0.97)],
        settings: "",
        also: &[],
        measure: |cluster, length| {
            let latencies = pgbench(cluster, length, &[])?;
            Ok(vec![latencies.iter().sum::<f64>() / latencies.len() as f64])
        },
    },
    Load {
        name: "mixed",
        figures: &[
            ("cold bitmap heap scan", 1.0),
            ("warm pg_prewarm", 1.0),
            ("p99 of pgbench", 1.0),
        ],
        settings: "",
        also: &[],
        measure: mixed,
    },
];

pub fn prepare(cluster: &Cluster, slow_disk: &Path) -> Result<()> {
    cluster.configure("max_parallel_workers_per_gather = 0")?;
    cluster.start()?;
    cluster.fill("cold", 500_000)?;
    cluster.fill("warm", 400_000)?;
    cluster.fill("slow", 150_000)?;
    cluster.add_tablespace("slow", slow_disk)?;
    cluster.sql("ALTER TABLE slow SET TABLESPACE slow")?;
    output(
        cluster
            .command("pgbench")
            .args(["--initialize", "--scale=10"]),
    )?;
    cluster.stop()?;
    // So that no write-back runs beside the measurements.
    Ok(rustix::fs::syncfs(fs::File::open(cluster.folder())?)?)
}

#[derive(Clone, Copy)]
struct Scan {
    setup: &'static str,
    /// `{}` stands for the table.
    statement: &'static str,
    table: &'static str,
    /// Whether the table leaves the page cache before each scan. It always leaves shared buffers.
    cold: bool,
}

const BITMAP: Scan = Scan {
    setup: BITMAP_SCANS,
    statement: "SELECT sum(i) FROM {} WHERE k < 20",
    table: "cold",
    cold: true,
};
const PREWARM: Scan = Scan {
    setup: "",
    statement: "SELECT pg_prewarm('{}')",
    table: "warm",
    cold: false,
};
const SEQUENTIAL: Scan = Scan {
    statement: "SELECT sum(i) FROM {}",
    ..PREWARM
};
const VACUUM: Scan = Scan {
    setup: "",
    statement: "VACUUM (DISABLE_PAGE_SKIPPING) {}",
    ..BITMAP
};

impl Scan {
    /// The mean time of a scan in one session, after one that is not counted. The mean, so that the
    /// scans which the tuner spends on trials count.
    fn repeat(self, cluster: &Cluster, length: Duration) -> Result<f64> {
        let file = cluster.relation_file(self.table)?;
        let mut session = Session::open(cluster)?;
        let mut time = |statement: &str| {
            let started = Instant::now();
            session.run(statement).map(|_| started.elapsed())
        };
        time(self.setup)?;
        let mut scan = || {
            time(&format!(
                "SELECT pg_buffercache_evict_relation('{}')",
                self.table
            ))?;
            if self.cold {
                evict(&file)?;
            }
            time(&self.statement.replace("{}", self.table))
        };
        scan()?;
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < length {
            times.push(scan()?);
        }
        Ok(times.iter().sum::<Duration>().as_secs_f64() * 1e3 / times.len() as f64)
    }
}

fn mixed(cluster: &Cluster, length: Duration) -> Result<Figures> {
    // Long enough for a thousand transactions, and so for a 99th percentile.
    let length = length.max(Duration::from_secs(2));
    std::thread::scope(|scope| {
        let scans = [BITMAP, PREWARM].map(|scan| scope.spawn(move || scan.repeat(cluster, length)));
        let latencies = pgbench(cluster, length, &["--rate=500"])?;
        let scans = scans.into_iter().map(|scan| scan.join().expect("a scan"));
        scans
            .chain([Ok(latencies[latencies.len() * 99 / 100])])
            .collect()
    })
}
