//! A private PostgreSQL cluster: an unprivileged user's, on a Unix socket in its own folder.

pub mod advice;
pub mod extension;
mod pgbench;
mod requests;
mod session;
mod steer;

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

pub use pgbench::pgbench;
pub use requests::Requests;
pub use session::Session;
pub use steer::Steer;

use crate::product::{self, NOBODY};

/// Makes the planner choose bitmap heap scans.
pub const BITMAP_SCANS: &str = "SET enable_seqscan = off; SET enable_indexscan = off";

/// Who runs the server when the tests run as root.
pub const USER: &str = "nobody";

/// Only names the socket, since the server listens on no TCP port.
const PORT: &str = "54318";

/// The bin folder that `scripts/postgres` finds or installs. Panics with "not run" if it cannot.
pub fn bin() -> &'static Path {
    static BIN: OnceLock<PathBuf> = OnceLock::new();
    BIN.get_or_init(|| bin_of(18))
}

/// The same for any major version that is tested.
pub fn bin_of(major: u32) -> PathBuf {
    let mut script = Command::new(product::checkout().join("scripts/postgres"));
    let folder = output(script.arg(major.to_string()));
    PathBuf::from(folder.unwrap_or_else(|error| panic!("not run: {error:#}")))
}

/// Runs a command and gives its trimmed output, or an error with all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_owned();
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {name:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name:?}: {stdout}{stderr}");
    Ok(stdout.trim().to_owned())
}

/// A data folder. Dropping it stops the server and removes the folder.
pub struct Cluster {
    bin: PathBuf,
    folder: TempDir,
}

impl Cluster {
    /// Runs the `initdb` of PostgreSQL 18, and sets `io_method=io_uring`. The server is not started.
    pub fn create() -> Result<Self> {
        let cluster = Self::with_default_io(bin())?;
        cluster.configure("io_method = io_uring")?;
        Ok(cluster)
    }

    /// Runs the `initdb` in `bin`. The server is not started.
    pub fn with_default_io(bin: &Path) -> Result<Self> {
        // /tmp may be a tmpfs, from which nothing can be read cold.
        let folder = TempDir::with_prefix_in("ringtune-postgres-", "/var/tmp")?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        if is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        let bin = bin.to_owned();
        let cluster = Self { bin, folder };
        let options = "--no-sync --auth=trust --username=postgres --no-locale --encoding=UTF8";
        output(cluster.command("initdb").args(options.split(' ')))?;
        cluster.configure(&format!(
            "listen_addresses = ''\n\
             port = {PORT}\n\
             unix_socket_directories = '{}'\n\
             max_connections = 20\n\
             autovacuum = off\n\
             fsync = off\n\
             wal_level = minimal\n\
             max_wal_senders = 0\n\
             jit = off",
            cluster.folder().display()
        ))?;
        Ok(cluster)
    }

    /// The folder that holds the socket, the log and the data folder. The server's user owns it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The data folder.
    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// Where the server logs.
    pub fn log(&self) -> PathBuf {
        self.folder().join("log")
    }

    /// Appends lines to `postgresql.conf`.
    pub fn configure(&self, lines: &str) -> Result<()> {
        let path = self.data().join("postgresql.conf");
        let mut file = OpenOptions::new().append(true).open(path)?;
        Ok(writeln!(file, "{lines}")?)
    }

    /// Points a command at this cluster, and at no server that the caller's environment names.
    pub fn aim<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command
            .current_dir(self.folder())
            .env("PGDATA", self.data())
            .env("PGHOST", self.folder())
            .env("PGPORT", PORT)
            .env("PGUSER", "postgres")
            .env("PGDATABASE", "postgres")
            .env("PGPASSFILE", self.folder().join("pgpass"))
    }

    /// One of PostgreSQL's programs, aimed at this cluster and run as its user.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin.join(program));
        self.aim(&mut command).stdin(Stdio::null());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Starts the server in the background and waits until it is ready.
    pub fn start(&self) -> Result<()> {
        self.start_with(&[])
    }

    /// The same, with these variables in its environment.
    pub fn start_with(&self, variables: &[(&str, &str)]) -> Result<()> {
        let mut start = self.command("pg_ctl");
        start.envs(variables.iter().copied());
        let started = output(start.args(["start", "--log"]).arg(self.log()));
        started.map(drop).with_context(|| self.logged())
    }

    /// Starts the server as [`Self::start`] does, under `ringtune steer` with these options.
    pub fn start_steered(&self, options: &[&str]) -> Steer {
        let mut command = product::ringtune(["steer", "--user", USER]);
        self.aim(&mut command)
            .args(options)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let pg_ctl = [
            bin().join("pg_ctl"),
            "start".into(),
            "--log".into(),
            self.log(),
        ];
        let mut steer = Steer::spawn(&mut command, pg_ctl);
        let deadline = Instant::now() + Duration::from_secs(60);
        while let Err(error) = self.sql("SELECT 1") {
            let waiting = Instant::now() < deadline && matches!(steer.agent.try_wait(), Ok(None));
            assert!(
                waiting,
                "the server did not start: {error:#}\n{}{}",
                steer.said(),
                self.logged()
            );
            std::thread::sleep(Duration::from_millis(30));
        }
        steer
    }

    /// Makes a frozen table of 1 KiB rows, in which `k < N` picks N rows in 1000, scattered, by an
    /// index. Also installs `pg_prewarm` and `pg_buffercache`.
    pub fn fill(&self, table: &str, rows: u32) -> Result<()> {
        self.sql(&format!(
            "CREATE EXTENSION IF NOT EXISTS pg_prewarm; CREATE EXTENSION IF NOT EXISTS pg_buffercache; \
             CREATE TABLE {table} AS SELECT i, abs(hashint4(i) % 1000) AS k, repeat(md5(i::text), 30) AS pad \
             FROM generate_series(1, {rows}) i; CREATE INDEX ON {table} (k)"
        ))?;
        self.sql(&format!("VACUUM (FREEZE, ANALYZE) {table}"))
            .map(drop)
    }

    /// Shuts the server down cleanly, as `pg_checksums` needs.
    pub fn stop(&self) -> Result<()> {
        output(self.command("pg_ctl").args(["stop", "--mode=fast"])).map(drop)
    }

    /// psql, printing bare rows and stopping at the first error.
    pub fn psql(&self) -> Command {
        let mut psql = self.command("psql");
        psql.args(["-XqAtw", "--set=ON_ERROR_STOP=1"]);
        psql
    }

    /// Runs statements in a new session, as one transaction, and gives their rows.
    pub fn sql(&self, statements: &str) -> Result<String> {
        output(self.psql().args(["--command", statements]))
    }

    /// The first segment file of a table or index.
    pub fn relation_file(&self, relation: &str) -> Result<PathBuf> {
        let path = self.sql(&format!("SELECT pg_relation_filepath('{relation}')"))?;
        Ok(self.data().join(path))
    }

    /// Makes a tablespace in a new folder of that name under `parent`.
    pub fn add_tablespace(&self, name: &str, parent: &Path) -> Result<PathBuf> {
        let folder = parent.join(name);
        fs::create_dir(&folder)?;
        chown(&folder, Some(NOBODY), Some(NOBODY))?;
        let location = folder.display();
        self.sql(&format!("CREATE TABLESPACE {name} LOCATION '{location}'"))?;
        Ok(folder)
    }

    /// All that the server has logged.
    pub fn logged(&self) -> String {
        fs::read_to_string(self.log()).unwrap_or_default()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.data().join("postmaster.pid").exists() {
            let mut stop = self.command("pg_ctl");
            if let Err(error) = output(stop.args(["stop", "--mode=immediate"])) {
                eprintln!("the test's server did not stop: {error:#}");
            }
        }
    }
}

/// Drops the pages of one file, or of all those under a folder, from the page cache.
pub fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    let file = File::open(path)?;
    file.sync_data()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
