//! `ringtune advise postgres`: its options, and the course of one run.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ringtune_bpf::{Options, Target};
use ringtune_model::{text, units};

use crate::advise::connect::Address;
use crate::advise::evidence::FEWEST_PAIRS;
use crate::advise::queries::Queries;
use crate::advise::report::Report;
use crate::advise::search::{Search, Stop};
use crate::advise::session::Session;
use crate::advise::statements::{self, Statement};
use crate::advise::workers::Workers;
use crate::collect::Collector;
use crate::{os, output};

const MOST_FILE_BYTES: u64 = 16 << 20;

#[derive(clap::Subcommand)]
pub enum Subject {
    /// Find what holds your queries' reads back, measure what would help, and print the SQL for it
    ///
    /// Each query is run many times, alone, in a read-only transaction that is rolled back. One that
    /// could change something is refused. Settings and ringtune's extension are tried in one session;
    /// only --try-io-workers changes the server's configuration, and it restores that.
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
    /// Measure io_workers too, by ALTER SYSTEM and a reload, which every session feels; it is restored afterwards
    #[arg(long)]
    try_io_workers: bool,
    /// Do not watch the server with the probes
    #[arg(long)]
    no_probes: bool,
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    format: output::Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.address.protect_password()?;
    os::saving::spare([&args.queries])?;
    let printer = args.format.open()?;
    let statements = read_statements(args)
        .with_context(|| format!("cannot use {}", text::path(&args.queries)))?;
    let session = Session::open(&args.address, args.timeout, args.budget)?;
    output::note("Each query runs many times, in a read-only transaction that is rolled back.");
    let count = statements.len();
    let mut search = Search::new(count, session.server.present, fastrand::Rng::new());
    let workers = (args.try_io_workers)
        .then(|| Workers::new(&args.address, &session.server, session.local))
        .transpose();
    let mut queries = Queries::new(session, statements, args.evict);
    let mut notes = Vec::new();
    match workers {
        Ok(workers) => queries.workers = workers,
        Err(why) => notes.push(format!("io_workers cannot be measured: {why:#}")),
    }
    notes.iter().for_each(|note| output::note(note));
    queries.session.catch_signals(queries.workers.is_some())?;

    let collector = attach(args, &queries.session);
    let ending = queries.survey(&mut search.evidence.queries).and_then(|()| {
        let candidates = queries.candidates();
        search.run(&mut queries, &candidates, args.pairs.into())
    });
    let restored = queries.workers.as_mut().map_or(Ok(()), Workers::restore);
    let mut report = Report::new(&queries, search, collector.collected());
    drop(collector);

    match ending {
        Ok(()) => {}
        Err(Stop::Budget) => {
            notes.push("the time ran out before every pair was measured; raise --budget".into())
        }
        Err(Stop::Statement(error) | Stop::Failed(error)) => report.stopped = Some(error),
    }
    report.notes.extend(notes);
    report
        .notes
        .extend(restored.as_ref().err().map(|error| format!("{error:#}")));
    let printed = printer.report(&report, &report.to_string());
    restored.and(printed)?;
    if let Some(cause) = report.stopped {
        return Err(anyhow!(
            "stopped early, and reported the results so far: {cause}"
        ));
    }
    let failed = report.failures();
    ensure!(
        failed == 0,
        "{failed} of {count} statements failed; the report says why"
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
