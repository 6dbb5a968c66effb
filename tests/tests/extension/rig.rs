//! A server with the extension in every session, and the tables of `tables.sql`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtune_tests::postgres::extension::{self, Counts};
use ringtune_tests::postgres::{Cluster, Session, bin_of, evict, output};
use ringtune_tests::product::{self, checkout};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use serde_json::Value;

pub const INDEX: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off";
pub const BITMAP: &str = "SET enable_seqscan = off; SET enable_indexscan = off";
pub const LOOP: &str = "SET enable_hashjoin = off; SET enable_mergejoin = off; \
    SET enable_bitmapscan = off; SET enable_material = off; SET join_collapse_limit = 1";
pub const PARALLEL: &str = "SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; \
    SET parallel_tuple_cost = 0; SET min_parallel_index_scan_size = 0; \
    SET min_parallel_table_scan_size = 0; SET cpu_tuple_cost = 10";

/// Looks ahead of every scan, so that a test need not wait for a disk.
pub const ALWAYS: &str = "ringtune.debug_always = on";

fn data(name: &str) -> PathBuf {
    checkout().join("tests/data/extension").join(name)
}

/// Compiles one of the tests' C files, which can include the extension's.
pub fn compile(name: &str, options: &[&str], to: &Path) {
    let mut compiler = Command::new("cc");
    compiler.current_dir(checkout().join("postgres"));
    compiler.args(["-Wall", "-Werror", "-iquote.", "-idirafter", "compat"]);
    product::succeed(compiler.args(options).arg(data(name)).arg("-o").arg(to));
}

/// A cluster that is not started. Its buffers are so few that nearly every block must be read.
pub fn configured(major: u32, compiler_options: &str, settings: &str) -> Cluster {
    product::require_root();
    let cluster = Cluster::with_default_io(&bin_of(major)).unwrap();
    let library = extension::build(&cluster, compiler_options).unwrap();
    let lines = format!(
        "session_preload_libraries = '{}'\nshared_buffers = 1MB\nrandom_page_cost = 1\n\
         max_parallel_workers_per_gather = 0\nsynchronize_seqscans = off\n{settings}",
        library.display()
    );
    cluster.configure(&lines).unwrap();
    cluster
}

pub fn fill(cluster: &Cluster) {
    extension::create(cluster).unwrap();
    let tables = fs::read_to_string(data("tables.sql")).unwrap();
    Session::open(cluster).unwrap().run(&tables).unwrap();
}

pub fn server(major: u32, settings: &str) -> Cluster {
    let cluster = configured(major, "", settings);
    cluster.start().unwrap();
    fill(&cluster);
    cluster
}

/// A server whose tables lie on a disk that can be made slow.
pub struct SlowServer {
    pub cluster: Cluster,
    tablespace: PathBuf,
    pub disk: SlowDisk,
}

impl SlowServer {
    pub fn start(major: u32) -> Self {
        let disk = SlowDisk::builder()
            .size(128 << 20)
            .filesystem(Filesystem::Ext4);
        let disk = disk.start().unwrap();
        let cluster = configured(major, "", "default_tablespace = slow");
        cluster.start().unwrap();
        let tablespace = cluster.add_tablespace("slow", disk.dir()).unwrap();
        fill(&cluster);
        cluster.sql("CHECKPOINT").unwrap();
        evict(&tablespace).unwrap();
        disk.set_delay(std::time::Duration::from_millis(1)).unwrap();
        Self {
            cluster,
            tablespace,
            disk,
        }
    }

    pub fn evict(&self) {
        evict(&self.tablespace).unwrap();
    }
}

/// One statement under EXPLAIN ANALYZE, in a session of its own.
pub struct Run {
    pub plan: Value,
    pub counts: Counts,
}

impl Run {
    pub fn of(cluster: &Cluster, setup: &str, statement: &str) -> Self {
        let mut session = Session::open(cluster).unwrap();
        session.run(&format!("BEGIN; {setup}")).unwrap();
        let explain = format!("EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) {statement}");
        let plans: Value = serde_json::from_str(&session.run(&explain).unwrap()).unwrap();
        let counts = Counts::of(&mut session).unwrap();
        let plan = plans[0]["Plan"].clone();
        Self { plan, counts }
    }

    /// The blocks that the statement read from outside shared buffers.
    pub fn reads(&self) -> u64 {
        self.plan["Shared Read Blocks"].as_u64().unwrap()
    }

    /// The plan's nodes, each before those under it.
    pub fn nodes(&self) -> Vec<&Value> {
        let (mut nodes, mut unvisited) = (Vec::new(), vec![&self.plan]);
        while let Some(node) = unvisited.pop() {
            nodes.push(node);
            unvisited.extend(node["Plans"].as_array().into_iter().flatten().rev());
        }
        nodes
    }

    pub fn has(&self, node_type: &str) -> bool {
        self.nodes()
            .iter()
            .any(|node| node["Node Type"] == node_type)
    }
}

/// The folder of a server's headers, as an option for the compiler.
pub fn headers(major: u32) -> String {
    let mut config = Command::new(bin_of(major).join("pg_config"));
    format!("-I{}", output(config.arg("--includedir-server")).unwrap())
}
