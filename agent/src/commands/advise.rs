//! `ringtune advise postgres`: its options, and the course of one run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ringtune_bpf::{Options, Target};
use ringtune_model::{text, units};

use crate::advise::FEWEST_BLOCKS;
use crate::advise::connect::Address;
use crate::advise::report::{QueryReport, Report};
use crate::advise::restart;
use crate::advise::search::{FEWEST_PAIRS, Run, Runner, Search, Stop};
use crate::advise::server::Settings;
use crate::advise::session::{Relation, Session};
use crate::advise::statements::{self, Statement};
use crate::collect::Collector;
use crate::{os, output};

const MOST_FILE_BYTES: u64 = 16 << 20;

#[derive(clap::Subcommand)]
pub enum Subject {
    /// Try effective_io_concurrency and io_combine_limit on your queries, in one session
    ///
    /// Each query is run many times, alone, in a read-only transaction that is rolled back. One that
    /// could change something is refused. The server's configuration is never changed.
    #[command(disable_help_flag = true)]
    Postgres(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// A file of queries, each ending in a semicolon
    #[arg(short = 'f', long, value_name = "FILE")]
    queries: PathBuf,
    /// The longest that one run of a query may take
    #[arg(long, value_name = "T", default_value = "30s", value_parser = units::parse_duration)]
    timeout: Duration,
    /// The longest that all the runs together may take
    #[arg(long, value_name = "T", default_value = "5m", value_parser = units::parse_duration)]
    budget: Duration,
    /// Pairs of runs that measure the gain
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = clap::value_parser!(u16).range(FEWEST_PAIRS as i64..=1000))]
    pairs: u16,
    /// Drop a query's tables and indexes from the caches before each run, which slows other sessions
    #[arg(long)]
    evict: bool,
    /// Do not watch the server with the probes
    #[arg(long)]
    no_probes: bool,
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    format: output::Format,
}

struct Query {
    statement: Statement,
    relations: Vec<Relation>,
    /// The run that showed whether it reads.
    survey: Option<Run>,
}

struct Queries {
    session: Session,
    list: Vec<Query>,
    evict: bool,
}

impl Runner for Queries {
    fn run(&mut self, query: usize, settings: Settings) -> Result<Run, Stop> {
        let query = &self.list[query];
        if self.evict {
            self.session.evict(&query.relations)?;
        }
        self.session.run(&query.statement.text, settings)
    }

    fn time_left(&self) -> Duration {
        self.session.time_left()
    }

    fn progress(&mut self, line: &str) {
        output::note(line);
    }
}

impl Queries {
    /// Runs each query twice: the first run fills the caches, and the second shows what it still reads.
    fn survey(&mut self, search: &mut Search) -> Result<(), Stop> {
        for (index, evidence) in search.queries.iter_mut().enumerate() {
            let Statement {
                number,
                line,
                ref text,
            } = self.list[index].statement;
            let relations = self
                .session
                .admit(text)
                .and_then(|()| self.session.relations_of(text));
            let run = relations.and_then(|relations| {
                self.list[index].relations = relations;
                self.run(index, search.present)
            });
            match run {
                Ok(run) => {
                    self.list[index].survey = Some(run);
                    evidence.measured = run.blocks_read >= FEWEST_BLOCKS;
                }
                Err(Stop::Statement(error)) => {
                    output::note(&format!("query {number}, line {line}: {error}"));
                    evidence.error = Some(error);
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    /// What the user should know before believing the figures.
    fn notes(&self) -> Vec<String> {
        let Session {
            server,
            local,
            evictor,
            ..
        } = &self.session;
        let mut notes = server.clamped();
        let relations = self.list.iter().flat_map(|query| &query.relations);
        let overridden: BTreeSet<_> = relations
            .filter_map(|relation| relation.overridden.as_ref())
            .collect();
        notes.extend(overridden.into_iter().map(|(tablespace, setting)| {
            format!(
                "tablespace {} has its own effective_io_concurrency of {}, which SET does not reach; \
                 change it with ALTER TABLESPACE",
                text::safe(tablespace),
                text::safe(setting)
            )
        }));
        match local.map(|local| local.device_bytes()) {
            None => notes.push(
                "the server is remote, or behind a container or a pooler, so it cannot be probed: \
                 its device reads are unknown and its page cache cannot be evicted"
                    .into(),
            ),
            Some(Err(error)) => notes.push(format!(
                "device reads are unknown ({error}); run as root or as the server's user"
            )),
            Some(Ok(_)) => {}
        }
        if self.evict && evictor.is_none() {
            notes.push("shared buffers were not evicted: that takes a superuser and the pg_buffercache extension of PostgreSQL 18".into());
        }
        let unevicted = self
            .list
            .iter()
            .filter(|query| self.evict && query.survey.is_some() && query.relations.is_empty());
        notes.extend(unevicted.map(|query| {
            format!(
                "nothing was evicted for line {}, which holds no table of yours open",
                query.statement.line
            )
        }));
        notes
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.address.protect_password()?;
    os::saving::spare([&args.queries])?;
    let printer = args.format.open()?;
    let statements = read_statements(args)
        .with_context(|| format!("cannot use {}", text::path(&args.queries)))?;
    let session = Session::open(&args.address, args.timeout, args.budget)?;
    output::note("Each query runs many times, in a read-only transaction that is rolled back.");
    let server = session.server.clone();
    let mut search = Search::new(statements.len(), server.present, fastrand::Rng::new());
    let list = statements.into_iter().map(|statement| Query {
        statement,
        relations: Vec::new(),
        survey: None,
    });
    let mut queries = Queries {
        session,
        list: list.collect(),
        evict: args.evict,
    };

    let collector = attach(args, &queries.session);
    let ending = queries
        .survey(&mut search)
        .and_then(|()| search.run(&mut queries, server.candidates(), args.pairs.into()));
    let collected = collector.collected();
    drop(collector);

    let mut notes = queries.notes();
    let stopped = match ending {
        Ok(()) => None,
        Err(Stop::Budget) => {
            notes.push("the time ran out before every pair was measured; raise --budget".into());
            None
        }
        Err(Stop::Statement(error) | Stop::Failed(error)) => Some(error),
    };
    let reports = queries.list.iter().zip(&search.queries);
    let report = Report {
        recommended: search.recommended(),
        challenger: search.challenger,
        gain: search.gain(),
        queries: reports
            .map(|(query, evidence)| QueryReport::new(&query.statement, query.survey, evidence))
            .collect(),
        tried: search.tried,
        evicted: args.evict,
        notes,
        restart: restart::explain(&server, collected.kernel.as_ref()),
        collected,
        server,
        stopped,
    };
    printer.report(&report, &report.to_string())?;
    if let Some(cause) = report.stopped {
        return Err(anyhow!(
            "stopped early, and reported the results so far: {cause}"
        ));
    }
    let failed = report
        .queries
        .iter()
        .filter(|query| query.error.is_some())
        .count();
    ensure!(
        failed == 0,
        "{failed} of {} statements failed; the report says why",
        report.queries.len()
    );
    Ok(ExitCode::SUCCESS)
}

fn read_statements(args: &Args) -> Result<Vec<Statement>> {
    let statements = statements::split(&text::read(&args.queries, MOST_FILE_BYTES)?)?;
    ensure!(
        !statements.is_empty(),
        "it holds no statement; put your queries in it, each ending in a semicolon"
    );
    Ok(statements)
}

fn attach(args: &Args, session: &Session) -> Collector {
    match session.local.map(|local| Target::Process(local.postmaster)) {
        None if !args.no_probes => Collector::without_probes("the server is not on this host"),
        target => Collector::attach(
            !args.no_probes,
            target.unwrap_or(Target::All),
            &Options::default(),
        ),
    }
}
