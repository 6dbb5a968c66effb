//! Runs one of the user's statements: alone, read-only, under a timeout, and rolled back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringtune_model::{text, units};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use super::connect::Address;
use super::host::{self, LocalServer};
use super::libpq::{Connection, Failure, Rows};
use super::plan::Run;
use super::relations::{EVICTOR_QUERY, Evictor, RELATIONS_QUERY, Relation};
use super::search::Stop;
use super::server::Server;
use super::settings::Settings;
use super::sqlstate::QUERY_CANCELED;
use super::workers;

/// How long past its own timeout the server may stay silent.
const GRACE: Duration = Duration::from_secs(5);

const SIDE_EFFECTS_QUERY: &str = include_str!("side_effects.sql");

/// A transaction is given an id when it first writes.
const WROTE_QUERY: &str = "SELECT WHERE pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL";

pub struct Session {
    connection: Connection,
    interrupted: Arc<AtomicBool>,
    timeout: Duration,
    deadline: Instant,
    pub server: Server,
    pub local: Option<LocalServer>,
    /// What drops a relation from shared buffers, if this role has that.
    pub evictor: Option<Evictor>,
    /// What became of a setting that a killed run left changed.
    pub recovery: Option<String>,
}

impl Session {
    pub fn open(address: &Address, timeout: Duration, budget: Duration) -> Result<Self> {
        let connecting_since = host::uptime();
        let connection = address.connect()?;
        let backend = connection.value("SELECT pg_catalog.pg_backend_pid()")?;
        let local = LocalServer::find(backend.unwrap_or_default().parse()?, connecting_since)
            .context("cannot look for the server in /proc")?;
        let recovery = workers::recover(&connection, local)?;
        let server = Server::read(&connection).context("cannot use this server")?;
        let evictor = Evictor::among(connection.ask(EVICTOR_QUERY)?);
        Ok(Self {
            connection,
            interrupted: Arc::default(),
            timeout,
            deadline: Instant::now() + budget,
            server,
            local,
            evictor,
            recovery,
        })
    }

    /// A signal then ends the work, and keeps the results so far. A second ends the process, unless
    /// there will be something to restore.
    pub fn catch_signals(&self, must_restore: bool) -> Result<()> {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            if !must_restore {
                flag::register_conditional_default(signal, Arc::clone(&self.interrupted))?;
            }
            flag::register(signal, Arc::clone(&self.interrupted))?;
        }
        Ok(())
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Refuses, without running it, a statement that could change something. A read-only transaction
    /// is not enough: under EXPLAIN it lets a table be created, and many functions ignore it.
    /// Gives the relations that its plan names.
    pub fn admit(&self, statement: &str) -> Result<Vec<Relation>, Stop> {
        let check = || {
            self.refuse_side_effects(statement)?;
            // A cursor takes only a query that just reads, and does not run it.
            self.ask(&format!("DECLARE ringtune CURSOR FOR {statement}"))?;
            // The plan also shows the calls that views and row security add.
            let plan = self.ask(&format!("EXPLAIN (VERBOSE, COSTS OFF) {statement}"))?;
            self.refuse_side_effects(&plan.concat().join("\n"))?;
            self.ask(RELATIONS_QUERY).map(Relation::all)
        };
        self.in_transaction(self.server.present, check)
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

    /// Runs a statement for the first time, and sees what it uses.
    pub fn survey(&self, statement: &str, relations: &mut Vec<Relation>) -> Result<Run, Stop> {
        self.in_transaction(self.server.present, || {
            let run = self.explain(statement, relations)?;
            *relations = Relation::all(self.ask(RELATIONS_QUERY)?);
            Ok(run)
        })
    }

    /// Drops relations from whichever caches are within reach.
    pub fn evict(&self, relations: &[Relation]) -> Result<(), Stop> {
        if let Some(evictor) = &self.evictor {
            let evict = || self.ask(&evictor.statement(relations));
            self.in_transaction(self.server.present, evict)?;
        }
        for Relation { file, .. } in relations {
            if let Some(Err(error)) = self.local.map(|local| local.evict(file)) {
                let file = text::safe(file);
                return Err(Stop::Failed(format!(
                    "cannot evict {file}: {error}; run as root or as the server's user"
                )));
            }
        }
        Ok(())
    }

    /// The caller sees to `io_workers`, which no session can set.
    pub fn run(
        &self,
        statement: &str,
        relations: &[Relation],
        settings: Settings,
    ) -> Result<Run, Stop> {
        self.in_transaction(settings, || self.explain(statement, relations))
    }

    fn explain(&self, statement: &str, relations: &[Relation]) -> Result<Run, Stop> {
        // This fetches the rows' TOAST values, as sending them would.
        let serialize = if self.server.setup.major() >= 17 {
            ", SERIALIZE"
        } else {
            ""
        };
        let device_bytes = || self.local?.device_bytes().ok();
        let before = device_bytes();
        let rows = self.ask(&format!(
            "EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, COSTS OFF, FORMAT JSON{serialize}) {statement}"
        ))?;
        let after = device_bytes();
        let explained: Value = serde_json::from_str(&rows.concat().concat())
            .map_err(|error| Stop::Statement(format!("its plan cannot be read: {error}")))?;
        let is_btree = |name: &str| {
            relations
                .iter()
                .all(|index| index.name != name || index.is_btree)
        };
        let mut run = Run::of(&explained, &is_btree)
            .ok_or(Stop::Statement("the server did not run it".into()))?;
        run.device_bytes = (after.zip(before)).map(|(after, before)| after.saturating_sub(before));
        Ok(run)
    }

    fn in_transaction<T>(
        &self,
        settings: Settings,
        work: impl FnOnce() -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        if self.is_interrupted() {
            return Err(Stop::Failed("interrupted".into()));
        }
        if self.time_left().is_zero() {
            return Err(Stop::Budget);
        }
        let timeout_ms = self
            .statement_timeout()
            .as_millis()
            .min(i32::MAX as u128 - 1)
            + 1;
        self.ask("BEGIN READ ONLY")?;
        let server = &self.server;
        let rows = [
            ("statement_timeout", Some(timeout_ms as u32)),
            (
                "effective_io_concurrency",
                Some(settings.effective_io_concurrency),
            ),
            ("io_combine_limit", settings.io_combine_limit),
            (
                "ringtune.enabled",
                server.has_extension().then_some(settings.extension.into()),
            ),
            ("track_io_timing", server.setup.may_time_reads.then_some(1)),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some(format!("SET LOCAL {name} = {}", value?)))
        .try_for_each(|statement| self.ask(&statement).map(drop))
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
