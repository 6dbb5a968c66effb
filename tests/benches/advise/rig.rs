//! A PostgreSQL 18 at its default settings, with one table on a 1 ms disk.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::{Context, Result};
use ringtune_model::Ratio;
use ringtune_tests::postgres::advice::{self, Statements};
use ringtune_tests::postgres::{Cluster, Session, bin, evict, extension, output};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};

/// The default of `--pairs`.
const ADVISE_PAIRS: usize = 11;

/// The lines of `postgresql.auto.conf`.
#[derive(Clone, Default, PartialEq)]
pub struct Setup(pub Vec<String>);

impl Setup {
    pub fn needs_restart(&self) -> bool {
        *self != self.without_restart()
    }

    pub fn without_restart(&self) -> Self {
        let lines = self.0.iter().filter(|line| !line.starts_with("io_method"));
        Self(lines.cloned().collect())
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

pub struct Rig {
    cluster: Cluster,
    library: PathBuf,
    tablespace: PathBuf,
    running: RefCell<Option<Setup>>,
    _disk: SlowDisk,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let disk = SlowDisk::builder().filesystem(Filesystem::Ext4);
        let disk = disk.limit(Duration::from_secs(3600)).start()?;
        let cluster = Cluster::with_default_io(bin())?;
        let library = extension::install(&cluster)?;
        fs::copy(&library, library.with_extension("built"))?;
        cluster.configure(
            "max_connections = 100\nwal_level = replica\nmax_wal_senders = 10\n\
             enable_seqscan = off\nenable_sort = off\nmax_parallel_workers_per_gather = 0",
        )?;
        cluster.start()?;
        let tablespace = advice::fill(&cluster, disk.dir(), "slow", 200_000)?;
        // So that no write-back runs beside the measurements.
        rustix::fs::syncfs(fs::File::open(cluster.folder())?)?;
        disk.set_delay(Duration::from_millis(1))?;
        Ok(Self {
            cluster,
            library,
            tablespace,
            running: RefCell::default(),
            _disk: disk,
        })
    }

    pub fn install(&self, is_installed: bool) -> Result<()> {
        self.configure(&Setup::default())?;
        let _ = fs::remove_file(&self.library);
        if is_installed {
            fs::copy(self.library.with_extension("built"), &self.library)?;
        }
        Ok(())
    }

    /// Restarts the server with these settings, unless it has them.
    pub fn configure(&self, setup: &Setup) -> Result<()> {
        if self.running.replace(Some(setup.clone())).as_ref() == Some(setup) {
            return Ok(());
        }
        self.cluster.stop()?;
        fs::write(self.auto_conf(), setup.0.join("\n"))?;
        self.cluster.start()
    }

    /// The settings that a default server has after all the printed statements are pasted.
    pub fn follow_advice(&self, query: &str, options: &[&str]) -> Result<Setup> {
        self.configure(&Setup::default())?;
        let started = Instant::now();
        let mut advise = advice::command(&self.cluster, query, ADVISE_PAIRS)?;
        let printed = output(advise.arg("--evict").args(options))?;
        eprintln!("{printed}\n\nThat took {:.0?}.\n", started.elapsed());
        self.running.take();
        advice::paste(&self.cluster, "postgres", &Statements::of(&printed).apply)?;
        let written = fs::read_to_string(self.auto_conf())?;
        let lines = written.lines().filter(|line| !line.starts_with('#'));
        Ok(Setup(lines.map(str::to_owned).collect()))
    }

    /// The median of cold runs in a new session, in milliseconds, until they have taken `for_ms`.
    pub fn time(&self, query: &str, first: &str, for_ms: f64) -> Result<f64> {
        let mut session = Session::open(&self.cluster)?;
        session.run(&format!("{first}; EXPLAIN {query}"))?;
        let mut times = Vec::new();
        while times.is_empty() || times.iter().sum::<f64>() < for_ms {
            session.run("SELECT pg_buffercache_evict_relation(name) FROM unnest('{t, t_k_idx}'::regclass[]) name")?;
            evict(&self.tablespace)?;
            let started = Instant::now();
            session.run(query)?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        Ok(Ratio::of(times).context("no run")?.median)
    }

    fn auto_conf(&self) -> PathBuf {
        self.cluster.data().join("postgresql.auto.conf")
    }
}
