//! Changes `io_workers` for a measurement, and puts it back.
//!
//! The record of the earlier value is a line in `postgresql.auto.conf` itself, written before the
//! change. So the next run finds it after a kill, whoever makes that run and from whichever host.
//!
//! `ALTER SYSTEM` rewrites that file, without its comments and in another order. Where the data
//! folder is within reach, a hard link keeps the old file, which is put back if it still says the same.

use std::fs;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::connect::Address;
use super::host::LocalServer;
use super::libpq::{Connection, PATIENCE};
use super::script::literal;
use super::server::Server;
use crate::output;

pub const MOST_WORKERS: u32 = 32;

/// Holds the file's earlier value, or [`UNSET`].
const RECORD: &str = "ringtune_advise.io_workers_before";
const UNSET: &str = "unset";
/// Tells a record whose run is still going from one whose run was killed.
const APPLICATION: &str = "ringtune advise: io_workers";
const AUTO_CONF: &str = "postgresql.auto.conf";
/// The link's name goes on with the digest of the file's settings.
const LINK: &str = "postgresql.auto.conf.ringtune-";
const AUTO_LINES: &str =
    "pg_catalog.pg_file_settings WHERE sourcefile LIKE '%/postgresql.auto.conf'";

const BY_HAND: &str =
    "io_workers may still be changed; run advise again as a superuser, which restores it";

/// Dropping it restores the setting.
pub struct Workers<'a> {
    address: &'a Address,
    /// Its own, since Ctrl-C abandons the one that runs the queries.
    connection: Connection,
    local: Option<LocalServer>,
    present: u32,
    now: u32,
    is_recorded: bool,
}

impl<'a> Workers<'a> {
    /// Changes nothing yet. The error says why the setting cannot be measured.
    pub fn new(address: &'a Address, server: &Server, local: Option<LocalServer>) -> Result<Self> {
        let present = (server.present.io_workers)
            .context("only PostgreSQL 18 has it, under io_method = worker")?;
        if let Some(why) = server.setup.bars_alter_system("io_workers") {
            anyhow::bail!(why);
        }
        ensure!(
            !server.setup.has_pending_edits,
            "a reload would also apply edits that wait in the configuration files; reload first"
        );
        let connection = address.connect()?;
        connection.ask(&format!("SET application_name = '{APPLICATION}'"))?;
        ensure!(
            !is_another_running(&connection)?,
            "another advise is measuring it"
        );
        Ok(Self {
            address,
            connection,
            local,
            present,
            now: present,
            is_recorded: false,
        })
    }

    /// Returns when the server has that many.
    pub fn set(&mut self, count: u32) -> Result<()> {
        if count == self.now {
            return Ok(());
        }
        let connection = &self.connection;
        if !self.is_recorded {
            self.is_recorded = true;
            if let Some(local) = self.local {
                // Without it the settings are still restored.
                let _ = fs::hard_link(
                    local.data_folder().join(AUTO_CONF),
                    link(connection, local)?,
                );
            }
            let earlier = written(connection, "io_workers")?.unwrap_or(UNSET.into());
            connection.ask(&format!(
                "ALTER SYSTEM SET {RECORD} = {}",
                literal(&earlier)
            ))?;
        }
        // The sign tells this value from one that an administrator sets after a kill.
        connection.ask(&format!("ALTER SYSTEM SET io_workers = '+{count}'"))?;
        self.now = count;
        reload(connection)
    }

    pub fn restore(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_recorded) {
            restore(&self.connection, self.local)
                .or_else(|_| restore(&self.address.connect()?, self.local))
                .context(BY_HAND)?;
            output::note(&format!("io_workers is {} again", self.present));
        }
        Ok(())
    }
}

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            output::note(&format!("{error:#}"));
        }
    }
}

/// Restores what a killed run left changed, and says what it found.
pub fn recover(connection: &Connection, local: Option<LocalServer>) -> Result<Option<String>> {
    let is_superuser = connection.value("SHOW is_superuser")?.as_deref() == Some("on");
    let record = match is_superuser {
        true => written(connection, RECORD)?,
        false => connection.value(&format!("SELECT current_setting('{RECORD}', true)"))?,
    };
    let found = match record.filter(|record| !record.is_empty()) {
        None => return Ok(None),
        Some(_) if !is_superuser => {
            "another advise has changed io_workers; if it was killed, run advise as a superuser, which restores it"
        }
        Some(_) if is_another_running(connection)? => {
            "another advise is changing io_workers, so these figures may be wrong"
        }
        Some(_) => {
            restore(connection, local).context(BY_HAND)?;
            "an earlier advise was killed while it measured io_workers; its change has now been undone"
        }
    };
    output::note(found);
    Ok(Some(found.into()))
}

/// It can be cut short at any point and run again, since the record goes last.
fn restore(connection: &Connection, local: Option<LocalServer>) -> Result<()> {
    let is_ours = written(connection, "io_workers")?.is_some_and(|value| value.starts_with('+'));
    if let Some(earlier) = written(connection, RECORD)?.filter(|_| is_ours) {
        connection.ask(&match earlier.as_str() {
            UNSET => "ALTER SYSTEM RESET io_workers".into(),
            value => format!("ALTER SYSTEM SET io_workers = {}", literal(value)),
        })?;
    }
    let reloaded = reload(connection);
    connection.ask(&format!("ALTER SYSTEM RESET {RECORD}"))?;
    if let Some(local) = local {
        let folder = local.data_folder();
        // There is no such link if anyone has changed another setting meanwhile.
        let _ = fs::rename(link(connection, local)?, folder.join(AUTO_CONF));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(LINK.as_bytes())
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
    reloaded.and_then(|()| reload(connection))
}

fn link(connection: &Connection, local: LocalServer) -> Result<PathBuf> {
    let digest = connection.value(&format!(
        "SELECT left(encode(sha256(textsend(coalesce(string_agg(line::text, '' ORDER BY line), ''))), 'hex'), 16) \
         FROM (SELECT DISTINCT ON (1) lower(name), setting FROM {AUTO_LINES} ORDER BY 1, seqno DESC) line"
    ))?;
    let digest = u64::from_str_radix(&digest.unwrap_or_default(), 16)?;
    Ok(local.data_folder().join(format!("{LINK}{digest:016x}")))
}

/// A setting's value in `postgresql.auto.conf`.
fn written(connection: &Connection, name: &str) -> Result<Option<String>> {
    let query =
        format!("SELECT setting FROM {AUTO_LINES} AND lower(name) = '{name}' ORDER BY seqno");
    Ok(connection.value(&query)?)
}

fn is_another_running(connection: &Connection) -> Result<bool> {
    let others = connection.ask(&format!(
        "SELECT FROM pg_catalog.pg_stat_activity JOIN pg_catalog.pg_roles r ON r.oid = usesysid \
         WHERE rolsuper AND application_name = '{APPLICATION}' AND pid <> pg_backend_pid()"
    ))?;
    Ok(!others.is_empty())
}

/// Waits until the server has read its files, and started or stopped the workers.
fn reload(connection: &Connection) -> Result<()> {
    let asked =
        connection.value("SELECT extract(epoch FROM now()) WHERE pg_catalog.pg_reload_conf()")?;
    let done = format!(
        "SELECT FROM pg_catalog.pg_stat_activity WHERE backend_type = 'io worker' \
         HAVING extract(epoch FROM pg_catalog.pg_conf_load_time()) >= {} \
         AND (count(*) = current_setting('io_workers')::int OR current_setting('io_method') <> 'worker')",
        asked.context("the server refused to reload")?
    );
    let deadline = Instant::now() + PATIENCE;
    while connection.ask(&done)?.is_empty() {
        ensure!(
            Instant::now() < deadline,
            "the server did not take its new io_workers; its log says why"
        );
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
