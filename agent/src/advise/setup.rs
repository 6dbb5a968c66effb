//! How a server is configured, from where, and what this role may change.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::libpq::{Connection, Failure, records};
use super::sqlstate::{INSUFFICIENT_PRIVILEGE, UNDEFINED_FILE};

const SETTINGS_QUERY: &str = "SELECT name, setting, source FROM pg_catalog.pg_settings WHERE name IN \
    ('server_version', 'server_version_num', 'effective_io_concurrency', 'io_combine_limit', \
    'io_method', 'io_workers', 'io_max_combine_limit', 'io_max_concurrency', 'debug_io_direct', \
    'shared_buffers', 'max_connections', 'autovacuum_worker_slots', 'max_worker_processes', \
    'max_wal_senders', 'allow_alter_system', 'dynamic_library_path', 'session_preload_libraries', \
    'ringtune.enabled')";

const SESSION_QUERY: &str = "SELECT quote_ident(session_user), quote_ident(current_database()), \
    current_setting('is_superuser')::bool, has_parameter_privilege('track_io_timing', 'SET'), \
    EXISTS (TABLE pg_catalog.pg_stat_replication) OR EXISTS (TABLE pg_catalog.pg_replication_slots)";

/// The last line for each setting, which is the one that counts.
const FILES_QUERY: &str = "SELECT DISTINCT ON (1) lower(name), setting, \
    sourcefile LIKE '%/postgresql.auto.conf' FROM pg_catalog.pg_file_settings \
    WHERE lower(name) IN ('effective_io_concurrency', 'io_combine_limit', 'io_method', 'io_workers', \
    'session_preload_libraries', 'ringtune.enabled') ORDER BY 1, seqno DESC";

/// `ALTER SYSTEM` is no edit here unless it was made a second or more after the last reload.
const EDITED_QUERY: &str = "SELECT FROM (SELECT sourcefile FROM pg_catalog.pg_file_settings \
    UNION SELECT setting FROM pg_catalog.pg_settings WHERE name IN ('config_file', 'hba_file', 'ident_file') \
    UNION SELECT 'postgresql.auto.conf') files (path) \
    WHERE (pg_catalog.pg_stat_file(path, true)).modification > pg_catalog.pg_conf_load_time()";

/// Whether ringtune's extension can be had.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Extension {
    Preloaded,
    /// This session has loaded it.
    Installed,
    Missing,
    /// This role may not load a library.
    Forbidden,
    /// There is such a library, and the server refused it.
    Unloadable,
}

/// A setting as this session has it.
#[derive(Clone, Debug)]
pub struct Shown {
    pub value: String,
    /// As `pg_settings` names it.
    pub source: String,
}

/// A setting as the configuration files have it now.
#[derive(Clone, Debug)]
pub struct Written {
    pub value: String,
    pub by_alter_system: bool,
}

/// What the statements to paste, and those that `advise` sends, have to fit.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// Both are quoted as SQL needs.
    pub role: String,
    pub database: String,
    pub is_superuser: bool,
    pub may_time_reads: bool,
    pub has_standbys: bool,
    /// Whether a reload would also apply someone else's edits.
    pub has_pending_edits: bool,
    pub shown: BTreeMap<String, Shown>,
    /// Only a superuser sees these.
    pub written: BTreeMap<String, Written>,
}

impl Setup {
    pub fn read(connection: &Connection) -> Result<Self> {
        let mut setup = Self::default();
        setup.read_settings(connection)?;
        let major = setup.major();
        ensure!(
            major >= 15,
            "this is PostgreSQL {major}, and advise needs 15 or later"
        );
        for [role, database, superuser, timing, standbys] in records(connection.ask(SESSION_QUERY)?)
        {
            (setup.role, setup.database) = (role, database);
            [setup.is_superuser, setup.may_time_reads, setup.has_standbys] =
                [superuser, timing, standbys].map(|truth| truth == "t");
        }
        if setup.is_superuser {
            for [name, value, auto] in records(connection.ask(FILES_QUERY)?) {
                let by_alter_system = auto == "t";
                setup.written.insert(
                    name,
                    Written {
                        value,
                        by_alter_system,
                    },
                );
            }
            setup.has_pending_edits = !connection.ask(EDITED_QUERY)?.is_empty();
        }
        Ok(setup)
    }

    fn read_settings(&mut self, connection: &Connection) -> Result<()> {
        let rows = records(connection.ask(SETTINGS_QUERY)?);
        self.shown = (rows.map(|[name, value, source]| (name, Shown { value, source }))).collect();
        Ok(())
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        Some(&self.shown.get(name)?.value)
    }

    pub fn source(&self, name: &str) -> &str {
        self.shown
            .get(name)
            .map_or("default", |shown| &shown.source)
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.value(name)?.parse().ok()
    }

    pub fn major(&self) -> u32 {
        self.number("server_version_num").unwrap_or(0) / 10_000
    }

    /// Why `ALTER SYSTEM` would not change this setting.
    pub fn bars_alter_system(&self, name: &str) -> Option<&'static str> {
        match self.source(name) {
            _ if !self.is_superuser => Some("this role is not a superuser"),
            _ if self.value("allow_alter_system") == Some("off") => {
                Some("allow_alter_system is off")
            }
            "command line" => Some("the server's command line sets it"),
            _ => None,
        }
    }

    /// A name by which every session finds the extension, if this one does. A session that cannot
    /// find a library which it is to preload is refused.
    pub fn library(&self) -> &'static str {
        match self.source("dynamic_library_path") {
            "default" | "configuration file" | "command line" => "ringtune",
            _ => "$libdir/ringtune",
        }
    }

    pub fn load_extension(&mut self, connection: &Connection) -> Result<Extension> {
        // The view leaves out a setting that no loaded library has defined.
        if self.value("ringtune.enabled").is_some() {
            return Ok(Extension::Preloaded);
        }
        match connection.ask(&format!("LOAD '{}'", self.library())) {
            Ok(_) => self
                .read_settings(connection)
                .map(|()| Extension::Installed),
            Err(Failure::Refused(code)) => Ok(match code.as_str() {
                UNDEFINED_FILE => Extension::Missing,
                INSUFFICIENT_PRIVILEGE if !self.is_superuser => Extension::Forbidden,
                _ => Extension::Unloadable,
            }),
            Err(failure) => Err(failure.into()),
        }
    }
}
