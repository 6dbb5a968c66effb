//! Shows that the agent stays the same size while thousands of processes and rings come and go.
//!
//! It runs for 30 minutes, or for `RINGTUNE_SOAK`, such as `2m`, and fails if anything grows.

use std::collections::VecDeque;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringtune_model::{Ratio, units};
use ringtune_tests::postgres::Requests;
use ringtune_tests::product::{self, NOBODY};
use ringtune_tests::service::{Agent, Dialogue, Usage, wait_until};
use rustix::process::Signal;
use uring_engine::{Engine, StreamOptions};

const TICK: Duration = Duration::from_millis(100);
const SAMPLES: u32 = 60;
/// Each figure, and by how much the median of the last third may pass that of the middle third.
/// The first third is for whatever has a bound to reach it.
const FIGURES: [(&str, f64); 4] = [
    ("memory, MB", 1.0),
    ("descriptors", 4.0),
    ("threads", 2.0),
    ("map entries", 32.0),
];

/// The load, and how much of it there has been.
struct Churn {
    agent: Agent,
    requests: Requests,
    environment: Vec<(String, String)>,
    steered: VecDeque<Dialogue>,
    embedder: Option<(Instant, Dialogue)>,
    ticks: u64,
    processes: u64,
    rings: u64,
}

impl Churn {
    fn tick(&mut self) {
        let Self { agent, ticks, .. } = self;
        *ticks += 1;

        // A process that never opted in, and is gone in a millisecond.
        let [program, arguments @ ..] = self.requests.arguments("batch", 2);
        product::succeed(Command::new(program).args(arguments).stdout(Stdio::null()));
        self.processes += 1;

        // Steered processes that read for about a second, and are killed.
        if *ticks % 3 == 0 {
            self.steered
                .push_back(Dialogue::liburing(&self.requests, &self.environment));
            self.steered.drain(..self.steered.len().saturating_sub(3));
            self.processes += 1;
        }
        for program in &mut self.steered {
            program.hands_over();
        }

        // An embedder with a name of its own each time, which is killed in the middle of its reads.
        self.embedder
            .take_if(|(started, _)| started.elapsed() > TICK);
        if *ticks % 8 == 0 {
            self.embedder = Some((
                Instant::now(),
                Dialogue::embedder(agent, NOBODY, &format!("e{ticks}")),
            ));
            self.processes += 1;
        }

        // A ring that ends while its process goes on.
        let engine = Engine::builder()
            .pool_bytes(1 << 20)
            .build()
            .expect("a ring");
        let file = engine.open(agent.path("agent.toml")).expect("a small file");
        assert_eq!(
            engine
                .stream(file.all_blocks(), StreamOptions::new())
                .count(),
            1
        );
        self.rings += 1;

        match *ticks % 100 {
            10 | 60 => drop(agent.metrics()),
            20 => drop(agent.ask("freeze")),
            25 => drop(agent.ask("off")),
            30 => drop(agent.ask("thaw")),
            40 => agent.signal(Signal::HUP),
            50 => drop(product::succeed(agent.command("top").args([
                "--plain",
                "--interval=50ms",
                "--duration=120ms",
            ]))),
            _ => {}
        }
    }
}

fn figures(agent: &Agent) -> [f64; 4] {
    let usage = Usage::of(agent.pid());
    let megabytes = (usage.resident_bytes + usage.kernel_bytes) as f64 / 1e6;
    [
        megabytes,
        usage.descriptors as f64,
        usage.threads as f64,
        usage.map_entries() as f64,
    ]
}

fn main() -> ExitCode {
    let length = std::env::var("RINGTUNE_SOAK").unwrap_or_else(|_| "30m".into());
    let length = units::parse_duration(&length).expect("RINGTUNE_SOAK is a duration");
    let agent = Agent::running("metrics = 0\nrecord_limit = '1MiB'\nsave_interval = '10s'");
    let (idle, environment) = (figures(&agent), agent.environment());
    let requests = Requests::build(&[]);
    let mut churn = Churn {
        agent,
        requests,
        environment,
        steered: VecDeque::new(),
        embedder: None,
        ticks: 0,
        processes: 0,
        rings: 0,
    };
    // The first to run makes the data file, which must be one that `nobody` can open.
    Dialogue::liburing(&churn.requests, &[]).hands_over();

    let (start, mut samples) = (Instant::now(), Vec::new());
    for sample in 1..=SAMPLES {
        while start.elapsed() < length * sample / SAMPLES {
            let began = Instant::now();
            churn.tick();
            sleep(TICK.saturating_sub(began.elapsed()));
        }
        let now = figures(&churn.agent);
        eprintln!(
            "{:5}s {:6} processes {now:7.1?}",
            start.elapsed().as_secs(),
            churn.processes
        );
        samples.push(now);
    }

    let Churn {
        mut agent,
        processes,
        rings,
        steered,
        embedder,
        ..
    } = churn;
    drop((steered, embedder));
    wait_until("the agent has let every program go", || {
        let status = agent.ask("status");
        status["host"]["steered"] == 0 && status["tuned"].as_array().is_some_and(Vec::is_empty)
    });
    sleep(Duration::from_secs(3));
    let after = figures(&agent);
    let lost = agent
        .metric("ringtune_lost_events_total")
        .expect("the probes are attached");
    let troubles = agent.ask("status")["host"]["troubles"].take();
    println!(
        "{length:?}: {processes} processes, {} rings, {lost} events lost, troubles: {troubles}\n",
        processes + rings
    );

    println!(
        "| Figure | Before | Middle third | Last third | Highest | After | Verdict |\n|---|---|---|---|---|---|---|"
    );
    let mut sound = agent.stop(Signal::TERM).success() && troubles == serde_json::json!({});
    for (index, (name, allowance)) in FIGURES.into_iter().enumerate() {
        let series: Vec<_> = samples.iter().map(|sample| sample[index]).collect();
        let third = |number| {
            Ratio::of(
                series
                    .chunks(series.len() / 3)
                    .nth(number)
                    .expect("three")
                    .iter()
                    .copied(),
            )
            .expect("samples")
            .median
        };
        let (middle, last, highest) = (
            third(1),
            third(2),
            series.iter().copied().fold(0.0, f64::max),
        );
        let flat = last <= middle + allowance;
        sound &= flat;
        let verdict = if flat { "flat" } else { "GROWS" };
        println!(
            "| {name} | {:.1} | {middle:.1} | {last:.1} | {highest:.1} | {:.1} | {verdict} |",
            idle[index], after[index]
        );
    }
    if sound {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
