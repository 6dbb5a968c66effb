//! What the agent costs while idle and beside many processes, and what a dashboard adds.

use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringtune_model::Ratio;
use ringtune_tests::postgres::Requests;
use ringtune_tests::ring::{Request, Ring};
use ringtune_tests::service::{Agent, Dialogue, Usage, cpu_ns, wait_until};
use ringtune_tests::tmux::Tmux;
use ringtune_tests::{pairs, product};

/// Long enough to take in the agent's rarer chores.
const WINDOW: Duration = Duration::from_secs(10);
/// The agent looks more often for this long after a steered process has read.
const ALERT: Duration = Duration::from_secs(11);
const ENDED_PROCESSES: u32 = 500;
const SLEEPERS: usize = 200;
const CROWD: usize = 1000;
const NEW_EACH_SECOND: u32 = 2000;
const MEGABYTE: f64 = 1e6;

/// One window. Times are in percent of a core.
struct Cost {
    processes: f64,
    probes: f64,
    probe_runs_a_second: f64,
}

fn main() {
    if pairs::wanted("crowd") {
        beside_a_crowd();
    }
    if pairs::wanted("churn") {
        beside_new_processes();
    }
    if pairs::wanted("idle") {
        idle();
    }
    if pairs::wanted("sleepers") {
        beside_sleepers();
    }
}

/// A stream of new processes, each of which reads once and ends.
fn beside_new_processes() {
    let agent = Agent::running("metrics = 0");
    let file = File::open(agent.path("agent.toml")).expect("the settings");
    let (mut ring, read) = (Ring::new(1, 0), Request::read(&file, 1, 0));
    let (before, before_ns, start) = (submitted(&agent), cpu_ns(agent.pid()), Instant::now());
    let processes = NEW_EACH_SECOND * WINDOW.as_secs() as u32;
    for number in 0..processes {
        sleep((number * WINDOW / processes).saturating_sub(start.elapsed()));
        ring.run_in_child(read);
    }
    let seconds = start.elapsed().as_secs_f64();
    let percent = (cpu_ns(agent.pid()) - before_ns) as f64 / seconds / 1e7;
    // The metrics follow the frames.
    sleep(Duration::from_millis(2500));
    println!(
        "{processes} new processes, {:.0} a second: {} requests counted, {} events lost; {percent:.1}% of a core",
        f64::from(processes) / seconds,
        submitted(&agent) - before,
        agent.metric("ringtune_lost_events_total").expect("a count"),
    );
}

/// Many steered processes, each of which reads four times a second.
fn beside_a_crowd() {
    let agent = Agent::running("metrics = 0");
    let (requests, environment) = (Requests::build(&[]), agent.environment());
    let mut readers: Vec<_> = (0..CROWD)
        .map(|_| Dialogue::liburing(&requests, &environment))
        .collect();
    let recorded =
        || std::fs::metadata(agent.path("agent.state/agent.rec")).map_or(0, |file| file.len());
    let mut window = || {
        let (before_ns, before_bytes, start) = (cpu_ns(agent.pid()), recorded(), Instant::now());
        for round in 1..=12 {
            readers
                .iter_mut()
                .for_each(|reader| _ = reader.hands_over());
            sleep((round * Duration::from_millis(250)).saturating_sub(start.elapsed()));
        }
        let seconds = start.elapsed().as_secs_f64();
        let percent = (cpu_ns(agent.pid()) - before_ns) as f64 / seconds / 1e7;
        (percent, (recorded() - before_bytes) as f64 / seconds / 1e3)
    };
    window();
    let (cpu, bytes): (Vec<_>, Vec<_>) = (0..pairs::rounds()).map(|_| window()).unzip();
    product::require(
        agent.ask("status")["host"]["steered"] == CROWD,
        "some are not steered",
    );
    show(
        &format!("{CROWD} readers, % of a core (at most 5)"),
        Ratio::of(cpu).expect("a round"),
    );
    show(
        "  recorded, kB a second (at most 6.2)",
        Ratio::of(bytes).expect("a round"),
    );
    show_memory("  memory", &agent);
}

fn idle() {
    let _counting = count_probe_time();
    let agent = Agent::running("metrics = 0");
    show_memory("memory at the start", &agent);
    age(&agent);
    sleep(WINDOW);
    let submitted_before = submitted(&agent);
    let (mut alone, mut added) = (Vec::new(), Vec::new());
    let rounds = pairs::interleave(2, |rival| {
        if rival == 0 {
            alone.push(measure(&agent, &[]));
            return alone
                .last()
                .map_or(0.0, |cost| cost.processes + cost.probes);
        }
        let top = Tmux::start(
            120,
            40,
            &[
                &product::program("ringtune"),
                &"top",
                &"--socket",
                &agent.path("agent.sock"),
            ],
        );
        top.wait_for("agent on");
        let cost = measure(&agent, &[top.pid().cast_unsigned()]);
        added.push(Usage::of(top.pid().cast_unsigned()).resident_bytes as f64 / MEGABYTE);
        cost.processes + cost.probes
    });
    product::require(
        submitted(&agent) == submitted_before,
        "something used io_uring meanwhile",
    );

    let of = |figure: fn(&Cost) -> f64| Ratio::of(alone.iter().map(figure)).expect("a round");
    show(
        "agent and probes, % of a core (at most 0.5)",
        of(|cost| cost.processes + cost.probes),
    );
    show("  the agent's threads", of(|cost| cost.processes));
    show("  the probes", of(|cost| cost.probes));
    show(
        "  runs of a probe a second",
        of(|cost| cost.probe_runs_a_second),
    );
    show(
        "  nanoseconds a run",
        of(|cost| cost.probes * 1e7 / cost.probe_runs_a_second),
    );
    show("top adds, % of a core (at most 2)", rounds.difference(1, 0));
    show(
        "top's resident memory, MB",
        Ratio::of(added).expect("a round"),
    );
    show_memory("memory at the end (at most 30 MB)", &agent);
}

/// A database host at night: many steered processes that have read, and now sleep on their rings.
fn beside_sleepers() {
    let (_counting, agent) = (count_probe_time(), &Agent::running("metrics = 0"));
    age(agent);
    let (requests, environment) = (Requests::build(&[]), agent.environment());
    let mut sleepers: Vec<_> = (0..SLEEPERS)
        .map(|_| Dialogue::liburing(&requests, &environment))
        .collect();
    wait_until("they are all steered", || {
        for sleeper in &mut sleepers {
            sleeper.hands_over();
        }
        agent.ask("status")["host"]["steered"] == SLEEPERS
    });
    sleep(ALERT);
    let costs = (0..pairs::rounds()).map(|_| measure(agent, &[]));
    let cost = Ratio::of(costs.map(|cost| cost.processes + cost.probes));
    show(
        &format!("with {SLEEPERS} idle rings, % of a core"),
        cost.expect("a round"),
    );
    show_memory("  memory", agent);
}

/// An agent that has run for a while keeps rows for ended processes, and each frame pays for them.
fn age(agent: &Agent) {
    let requests = Requests::build(&[]);
    let [program, arguments @ ..] = requests.arguments("batch", 2);
    for _ in 0..ENDED_PROCESSES {
        product::succeed(Command::new(&program).args(&arguments));
    }
    wait_until("they are all seen to have ended", || {
        agent.ask("status")["host"]["rings"] == 0
    });
}

/// The requests that the metrics show, under every name.
fn submitted(agent: &Agent) -> u64 {
    let metrics = agent.metrics();
    let has_probes = metrics.contains("ringtune_lost_events_total");
    product::require(has_probes, "the agent has no probes");
    let counts = (metrics.lines())
        .filter(|line| line.starts_with("ringtune_uring_submitted_total"))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    counts.sum()
}

fn show_memory(label: &str, agent: &Agent) {
    let usage = Usage::of(agent.pid());
    let [resident, kernel, peak] = [usage.resident_bytes, usage.kernel_bytes, usage.peak_bytes]
        .map(|bytes| bytes as f64 / MEGABYTE);
    println!(
        "{label}: {:.1} MB = {resident:.1} resident + {kernel:.1} of maps and programs; most ever resident {peak:.1}",
        resident + kernel
    );
}

fn measure(agent: &Agent, others: &[u32]) -> Cost {
    let processes_ns = || cpu_ns(agent.pid()) + others.iter().copied().map(cpu_ns).sum::<u64>();
    let (before, before_ns, start) = (Usage::of(agent.pid()), processes_ns(), Instant::now());
    sleep(WINDOW);
    let (after_ns, after, seconds) = (
        processes_ns(),
        Usage::of(agent.pid()),
        start.elapsed().as_secs_f64(),
    );
    let percent = |nanoseconds: u64| nanoseconds as f64 / seconds / 1e7;
    Cost {
        processes: percent(after_ns - before_ns),
        probes: percent(after.probe_ns - before.probe_ns),
        probe_runs_a_second: (after.probe_runs - before.probe_runs) as f64 / seconds,
    }
}

fn show(label: &str, figure: Ratio) {
    println!(
        "{label:<46} {:8.3} ({:.3} to {:.3}, {} rounds)",
        figure.median, figure.low, figure.high, figure.pairs
    );
}

/// Has the kernel time BPF programs for as long as the descriptor is open.
#[expect(unsafe_code, reason = "no wrapper for BPF_ENABLE_STATS")]
fn count_probe_time() -> OwnedFd {
    const BPF_ENABLE_STATS: libc::c_long = 32;
    let run_time = 0u32;
    // SAFETY: the kernel reads four bytes, and gives a descriptor that nothing else owns.
    unsafe {
        let descriptor = libc::syscall(
            libc::SYS_bpf,
            BPF_ENABLE_STATS,
            &raw const run_time,
            size_of::<u32>(),
        );
        product::require(descriptor >= 0, "timing the probes needs CAP_SYS_ADMIN");
        OwnedFd::from_raw_fd(descriptor as i32)
    }
}
