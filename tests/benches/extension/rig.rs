//! A PostgreSQL 18 at its default settings, with the same tables on two disks.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringtune_tests::postgres::{Cluster, Session, bin, evict, extension, output};
use ringtune_tests::product::checkout;
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};

use crate::queries::Query;

const DEFAULT_IO: &str = "io_method = worker\nio_workers = 3\neffective_io_concurrency = 16\n\
    ringtune.agent_socket = ''";

/// Each disk has a schema of this name.
#[derive(Clone, Copy, PartialEq)]
pub enum Disk {
    Slow,
    Own,
}

/// A way of running the server.
#[derive(Clone, Copy)]
pub struct Rival {
    pub name: &'static str,
    pub is_hinted: bool,
    pub settings: &'static str,
}

pub const STOCK: Rival = Rival {
    name: "stock",
    is_hinted: false,
    settings: "",
};
pub const HINTED: Rival = Rival {
    name: "ringtune",
    is_hinted: true,
    settings: "",
};

pub struct Rig {
    pub cluster: Cluster,
    pub library: PathBuf,
    tablespace: PathBuf,
    pub disk: SlowDisk,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let disk = SlowDisk::builder().filesystem(Filesystem::Ext4);
        let disk = disk.limit(Duration::from_secs(7200)).start()?;
        let cluster = Cluster::with_default_io(bin())?;
        let library = extension::build(&cluster, "")?;
        cluster.configure("max_connections = 100")?;
        cluster.start()?;
        extension::create(&cluster)?;
        cluster.sql(
            "CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm; CREATE SCHEMA slow",
        )?;
        let tablespace = cluster.add_tablespace("slow", disk.dir())?;
        let script = |name| fs::read_to_string(checkout().join("tests/data/extension").join(name));
        let (shapes, shop) = (script("bench.sql")?, script("shop.sql")?);
        let on_slow = "SET search_path = slow; SET default_tablespace = slow";
        Session::open(&cluster)?.run(&format!("{shapes}{on_slow}; {shapes}{shop}"))?;
        for options in ["", "-c search_path=slow -c default_tablespace=slow"] {
            let mut pgbench = cluster.command("pgbench");
            output(
                pgbench
                    .args(["--initialize", "--scale=10"])
                    .env("PGOPTIONS", options),
            )?;
        }
        cluster.sql("VACUUM (FREEZE, ANALYZE)")?;
        cluster.sql("CHECKPOINT")?;
        // So that no write-back runs beside the measurements.
        rustix::fs::syncfs(fs::File::open(cluster.folder())?)?;
        evict(&tablespace)?;
        disk.set_delay(Duration::from_millis(1))?;
        Ok(Self {
            cluster,
            library,
            tablespace,
            disk,
        })
    }

    /// Empties shared buffers, and makes the extension forget what it has learned.
    pub fn restart(&self, rival: Rival) -> Result<()> {
        self.cluster.stop()?;
        self.cluster
            .configure(&format!("{DEFAULT_IO}\n{}", rival.settings))?;
        self.cluster.start()?;
        // A server that has run for a while has touched its buffers' memory.
        let touch =
            "SELECT pg_prewarm('wide', last_block => 8000); SELECT pg_buffercache_evict_all()";
        self.cluster.sql(touch).map(drop)
    }

    /// A session that has planned the query, so that its catalogs are loaded.
    pub fn session(&self, rival: Rival, disk: Disk, query: Query) -> Result<Session> {
        let mut session = Session::open(&self.cluster)?;
        if rival.is_hinted {
            session.run(&format!("LOAD '{}'", self.library.display()))?;
        }
        let schema = if disk == Disk::Slow {
            "slow, public"
        } else {
            "public"
        };
        session.run(&format!(
            "SET search_path = {schema}; {}; EXPLAIN {}",
            query.plan, query.text
        ))?;
        Ok(session)
    }

    pub fn evict(&self, disk: Disk) -> Result<()> {
        match disk {
            Disk::Slow => evict(&self.tablespace),
            Disk::Own => ["wide", "wide_scattered_idx"]
                .iter()
                .try_for_each(|name| evict(&self.cluster.relation_file(name)?)),
        }
    }
}

/// The milliseconds that a client waits for a statement.
pub fn time(session: &mut Session, statement: &str) -> Result<f64> {
    let started = Instant::now();
    session.run(statement)?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}
