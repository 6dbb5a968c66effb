//! Runs one of the user's statements: alone, read-only, under a timeout, and rolled back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::{text, units};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::connect::Address;
use super::host::{self, LocalServer};
use super::libpq::{Connection, Failure, Rows};
use super::search::{Run, Stop};
use super::server::{SETTINGS_QUERY, Server, Settings};

/// How long past its own timeout the server may stay silent.
const GRACE: Duration = Duration::from_secs(5);
const QUERY_CANCELED: &str = "57014";

/// EXPLAIN takes nothing but a query, so no statement can end the transaction. It also keeps the
/// rows, and the time that the network would take over them, on the server.
const EXPLAIN: &str = "EXPLAIN (ANALYZE, BUFFERS, SERIALIZE, TIMING OFF, COSTS OFF, FORMAT JSON)";

/// A transaction keeps its locks, so they name what it read, even inside functions.
const RELATIONS_QUERY: &str = "\
    SELECT DISTINCT c.oid, pg_catalog.pg_relation_filepath(c.oid), t.spcname, \
        (SELECT option_value FROM pg_catalog.pg_options_to_table(t.spcoptions) \
         WHERE option_name = 'effective_io_concurrency') \
    FROM pg_catalog.pg_locks l \
    JOIN pg_catalog.pg_class c ON c.oid = l.relation \
    JOIN pg_catalog.pg_database d ON d.datname = pg_catalog.current_database() \
    JOIN pg_catalog.pg_tablespace t ON t.oid = coalesce(nullif(c.reltablespace, 0), d.dattablespace) \
    WHERE l.pid = pg_catalog.pg_backend_pid() AND c.oid >= 16384 AND c.relkind IN ('r', 'i', 'm', 't')";

const EVICTOR_QUERY: &str = "\
    SELECT p.oid::regproc FROM pg_catalog.pg_proc p \
    JOIN pg_catalog.pg_depend d ON d.objid = p.oid AND d.deptype = 'e' \
    JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'pg_buffercache' \
    WHERE p.proname = 'pg_buffercache_evict_relation' AND current_setting('is_superuser')::bool";

/// A table or index that a statement uses.
pub struct Relation {
    oid: u32,
    file: String,
    /// Its tablespace's name and `effective_io_concurrency`, if the tablespace has its own.
    pub overridden: Option<(String, String)>,
}

pub struct Session {
    connection: Connection,
    interrupted: Arc<AtomicBool>,
    timeout: Duration,
    deadline: Instant,
    pub server: Server,
    pub local: Option<LocalServer>,
    /// The function that drops a relation from shared buffers, if this role has one.
    pub evictor: Option<String>,
}

impl Session {
    pub fn open(address: &Address, timeout: Duration, budget: Duration) -> Result<Self> {
        let connecting_since = host::uptime();
        let connection = address.connect()?;
        let patience = Instant::now() + 2 * GRACE;
        let ask = |query| {
            let rows = connection.query(query, || Instant::now() > patience);
            rows.context("cannot read the server's settings")
        };
        let server = Server::from_rows(ask(SETTINGS_QUERY)?)?;
        let backend = ask("SELECT pg_catalog.pg_backend_pid()")?
            .concat()
            .concat()
            .parse()?;
        let evictor = ask(EVICTOR_QUERY)?.concat().pop();
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // The first keeps the results so far; a second ends the process.
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let local = LocalServer::find(backend, connecting_since);
        let deadline = Instant::now() + budget;
        Ok(Self {
            connection,
            interrupted,
            timeout,
            deadline,
            server,
            local,
            evictor,
        })
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Runs a statement to see what it uses.
    pub fn relations_of(&self, statement: &str) -> Result<Vec<Relation>, Stop> {
        let rows = self.in_transaction(self.server.present, || {
            self.ask(&format!("{EXPLAIN} {statement}"))?;
            self.ask(RELATIONS_QUERY)
        })?;
        let relation = |[oid, file, tablespace, setting]: [String; 4]| {
            let overridden = (!setting.is_empty()).then_some((tablespace, setting));
            Some(Relation {
                oid: oid.parse().ok()?,
                file,
                overridden,
            })
        };
        Ok(rows
            .into_iter()
            .flat_map(<[String; 4]>::try_from)
            .filter_map(relation)
            .collect())
    }

    /// Drops relations from whichever caches are within reach.
    pub fn evict(&self, relations: &[Relation]) -> Result<(), Stop> {
        for Relation { oid, file, .. } in relations {
            if let Some(evictor) = &self.evictor {
                let evict = || self.ask(&format!("SELECT {evictor}({oid})"));
                self.in_transaction(self.server.present, evict)?;
            }
            if let Some(Err(error)) = self.local.map(|local| local.evict(file)) {
                let file = text::safe(file);
                return Err(Stop::Failed(format!(
                    "cannot evict {file}: {error}; run as root or as the server's user"
                )));
            }
        }
        Ok(())
    }

    pub fn run(&self, statement: &str, settings: Settings) -> Result<Run, Stop> {
        let device_bytes = || self.local?.device_bytes().ok();
        let before = device_bytes();
        let rows = self.in_transaction(settings, || self.ask(&format!("{EXPLAIN} {statement}")))?;
        let device_bytes = device_bytes()
            .zip(before)
            .map(|(after, before)| after.saturating_sub(before));
        let explained: Value = serde_json::from_str(&rows.concat().concat())
            .map_err(|error| Stop::Statement(format!("its plan cannot be read: {error}")))?;
        let blocks = |step: &str| {
            explained[0][step]["Shared Read Blocks"]
                .as_u64()
                .unwrap_or(0)
        };
        let milliseconds = explained[0]["Execution Time"].as_f64();
        let milliseconds =
            milliseconds.ok_or(Stop::Statement("the server did not run it".into()))?;
        Ok(Run {
            time_ns: (milliseconds * 1e6) as u64,
            blocks_read: blocks("Plan") + blocks("Serialization"),
            device_bytes,
        })
    }

    fn in_transaction(
        &self,
        settings: Settings,
        work: impl FnOnce() -> Result<Rows, Stop>,
    ) -> Result<Rows, Stop> {
        if self.time_left().is_zero() {
            return Err(Stop::Budget);
        }
        let timeout_ms = self
            .statement_timeout()
            .as_millis()
            .min(i32::MAX as u128 - 1)
            + 1;
        self.ask("BEGIN READ ONLY")?;
        let rows = [
            ("statement_timeout", timeout_ms as u32),
            (
                "effective_io_concurrency",
                settings.effective_io_concurrency,
            ),
            ("io_combine_limit", settings.io_combine_limit),
        ]
        .iter()
        .try_for_each(|(name, value)| self.ask(&format!("SET LOCAL {name} = {value}")).map(drop))
        .and_then(|()| work());
        if !matches!(rows, Err(Stop::Failed(_))) {
            self.ask("ROLLBACK")?;
        }
        rows
    }

    fn statement_timeout(&self) -> Duration {
        self.timeout.min(self.time_left())
    }

    fn ask(&self, query: &str) -> Result<Rows, Stop> {
        let interrupted = || self.interrupted.load(Ordering::Relaxed);
        let patience = Instant::now() + self.statement_timeout() + GRACE;
        let rows = self
            .connection
            .query(query, || interrupted() || Instant::now() > patience);
        rows.map_err(|failure| match failure {
            _ if interrupted() => Stop::Failed("interrupted".into()),
            Failure::Refused { sqlstate, .. }
                if sqlstate == QUERY_CANCELED && self.time_left().is_zero() =>
            {
                Stop::Budget
            }
            Failure::Refused { sqlstate, message } => {
                let message = text::safe(&message.chars().take(300).collect::<String>());
                let timeout = units::time(self.timeout.as_nanos() as f64);
                Stop::Statement(match sqlstate.as_str() {
                    QUERY_CANCELED => format!("{message}; --timeout is {timeout}"),
                    "42601" => format!("{message}; give only queries, each ending in a semicolon"),
                    _ => message,
                })
            }
            lost => Stop::Failed(text::safe(&lost.to_string())),
        })
    }
}
