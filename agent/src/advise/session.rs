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
use super::sqlstate::QUERY_CANCELED;

/// How long past its own timeout the server may stay silent.
const GRACE: Duration = Duration::from_secs(5);

/// It keeps the rows, and the time that the network would take over them, on the server.
const EXPLAIN: &str = "EXPLAIN (ANALYZE, BUFFERS, SERIALIZE, TIMING OFF, COSTS OFF, FORMAT JSON)";

const SIDE_EFFECTS_QUERY: &str = include_str!("side_effects.sql");

/// A transaction is given an id when it first writes.
const WROTE_QUERY: &str = "SELECT WHERE pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL";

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
            let rows = connection.query(query, None, || Instant::now() > patience);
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
        let local = LocalServer::find(backend, connecting_since)
            .context("cannot look for the server in /proc")?;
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

    /// Refuses, without running it, a statement that could change something. A read-only transaction
    /// is not enough: under EXPLAIN it lets a table be created, and many functions ignore it.
    pub fn admit(&self, statement: &str) -> Result<(), Stop> {
        let check = || {
            self.refuse_side_effects(statement)?;
            // A cursor takes only a query that just reads, and does not run it.
            self.ask(&format!("DECLARE ringtune CURSOR FOR {statement}"))?;
            // The plan also shows the calls that views and row security add.
            let plan = self.ask(&format!("EXPLAIN (VERBOSE, COSTS OFF) {statement}"))?;
            self.refuse_side_effects(&plan.concat().join("\n"))?;
            Ok(plan)
        };
        self.in_transaction(self.server.present, check).map(drop)
    }

    fn refuse_side_effects(&self, sql: &str) -> Result<(), Stop> {
        let rows = self.send(SIDE_EFFECTS_QUERY, Some(sql));
        match rows.map_err(|failure| self.stop(failure))?.concat().pop() {
            None => Ok(()),
            Some(function) => Err(Stop::Statement(format!(
                "it calls {}, which can change things even in a read-only transaction; remove the \
                 call, or declare the function STABLE if it changes nothing",
                text::safe(&function)
            ))),
        }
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
        .and_then(|()| work())
        .and_then(|rows| match self.ask(WROTE_QUERY)?.is_empty() {
            true => Ok(rows),
            false => Err(Stop::Statement(
                "a function that it calls wrote in spite of the read-only transaction, which was \
                 rolled back; remove the call"
                    .into(),
            )),
        });
        if !matches!(rows, Err(Stop::Failed(_))) {
            self.ask("ROLLBACK")?;
        }
        rows
    }

    fn statement_timeout(&self) -> Duration {
        self.timeout.min(self.time_left())
    }

    fn ask(&self, query: &str) -> Result<Rows, Stop> {
        self.send(query, None).map_err(|failure| self.stop(failure))
    }

    fn send(&self, query: &str, parameter: Option<&str>) -> Result<Rows, Failure> {
        let patience = Instant::now() + self.statement_timeout() + GRACE;
        let give_up = || self.is_interrupted() || Instant::now() > patience;
        self.connection.query(query, parameter, give_up)
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn stop(&self, failure: Failure) -> Stop {
        match &failure {
            _ if self.is_interrupted() => Stop::Failed("interrupted".into()),
            Failure::Refused(code) if code != QUERY_CANCELED => {
                Stop::Statement(failure.to_string())
            }
            Failure::Refused(_) if self.time_left().is_zero() => Stop::Budget,
            Failure::Refused(_) => {
                let timeout = units::time(self.timeout.as_nanos() as f64);
                Stop::Statement(format!("{failure}; --timeout is {timeout}"))
            }
            _ => Stop::Failed(failure.to_string()),
        }
    }
}
