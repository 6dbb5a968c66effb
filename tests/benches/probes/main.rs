//! What the probes cost their target, other programs and the tracer itself.
//!
//! A load runs in this process, on one core. Probes on this process make it the target; probes on
//! a sleeping child make it a bystander.

mod gauge;

use std::any::Any;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use gauge::{BURST, Case, Gauge};
use ringtune_bpf::{Options, Probes, Target};
use ringtune_model::Ratio;
use ringtune_tests::pairs::{interleave, rounds, wanted};
use ringtune_tests::product::{noise_file, program, require_root, ringtune, scratch};
use ringtune_tests::ring::{DEFERRED, Request, Ring};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const BLOCK_BYTES: u32 = 8192;
const FILE_BYTES: u64 = 256 << 20;
/// Time for the worker signs to come off, or for the kernel to free the last rival's probes.
const SETTLE: Duration = Duration::from_millis(30);
/// `trace` keeps the signs on for its first second.
const TRACE_SETTLE: Duration = Duration::from_millis(1100);
/// Light probes spend what they have saved up in the first, and rest twice in the second.
const LIGHT_TIMES: [Duration; 2] = [Duration::from_millis(400), Duration::from_millis(1060)];

fn main() {
    require_root();
    let folder = scratch();
    let path = folder.path().join("data");
    noise_file(&path, FILE_BYTES, 1);
    let file = File::open(&path).expect("the data file");
    let (sleeper, mut gauge) = (Sleeper::start(), Gauge::new());
    // The probes have a thread, and descriptors cost more in a process that has two. That is no
    // cost to a traced program, so the baseline has a second thread as well.
    thread::spawn(thread::park);

    let own = |on| move || attach(Target::ThisProcess, &signs(on));
    let other = |on| {
        let target = sleeper.target();
        move || attach(target.clone(), &signs(on))
    };
    let usual: [Case; 2] = [
        ("the target", &own(false)),
        ("another program", &other(false)),
    ];
    if wanted("full") {
        reads(&mut gauge, &file, 16, &usual);
    }
    if wanted("reads") {
        let mut timing_all = Options::default();
        timing_all.slow = Some(Duration::from_secs(1));
        let rarer: [Case; 3] = [
            ("the target, signs on", &own(true)),
            ("another program, signs on", &other(true)),
            ("the target, with --slow", &|| {
                attach(Target::ThisProcess, &timing_all)
            }),
        ];
        reads(&mut gauge, &file, 16, &rarer);
        reads(&mut gauge, &file, 1, &usual);
    }
    if let Some(earlier) = std::env::var_os("RINGTUNE_EARLIER").filter(|_| wanted("earlier")) {
        let releases: [Case; 2] = [
            ("this `trace`", &|| Tracer::start(&program("ringtune"))),
            ("the earlier one", &|| Tracer::start(Path::new(&earlier))),
        ];
        reads(&mut gauge, &file, 16, &releases);
    }
    if wanted("light") {
        light(&mut gauge, &file);
    }
    if wanted("bystanders") {
        let cases: [Case; 2] = [("signs off", &other(false)), ("signs on", &other(true))];
        bystanders(&mut gauge, &file, &cases);
    }
    if wanted("tracer") {
        tracer(&file, folder.path());
    }
}

fn attach(target: Target, options: &Options) -> Box<dyn Any> {
    let probes = Probes::attach_with(target, options).expect("the probes attach");
    thread::sleep(SETTLE);
    Box::new(probes)
}

/// The `trace` of some release, on this process.
struct Tracer(Child);

impl Tracer {
    fn start(program: &Path) -> Box<dyn Any> {
        let mut command = Command::new(program);
        command.args(["trace", "--interval", "1m", "--pid"]);
        command.arg(std::process::id().to_string());
        let command = command.stdout(Stdio::null()).stderr(Stdio::piped());
        let (mut tracer, mut note) = (Self(command.spawn().expect("ringtune")), String::new());
        let notes = tracer.0.stderr.as_mut().expect("it is piped");
        BufReader::new(notes).read_line(&mut note).expect("text");
        assert!(note.contains("tracing"), "{note}");
        thread::sleep(TRACE_SETTLE);
        Box::new(tracer)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A process that does nothing until its input closes.
struct Sleeper(Child);

impl Sleeper {
    fn start() -> Self {
        Self(
            Command::new("cat")
                .stdin(Stdio::piped())
                .spawn()
                .expect("cat"),
        )
    }

    fn target(&self) -> Target {
        Target::Process(self.0.id())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn median(values: impl Iterator<Item = f64>) -> Ratio {
    Ratio::of(values).expect("a finite figure")
}

fn interval(figure: Ratio, unit: &str) -> String {
    format!(
        "{:.0} {unit} ({:.0} to {:.0})",
        figure.median, figure.low, figure.high
    )
}

fn on_one_core(work: impl FnOnce()) {
    let (all, mut one) = (sched_getaffinity(None).expect("a mask"), CpuSet::new());
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).expect("one core");
    work();
    sched_setaffinity(None, &all).expect("every core");
}

/// The offsets of a scan that goes round the file.
fn scan() -> impl Iterator<Item = u64> {
    (0..FILE_BYTES).step_by(BLOCK_BYTES as usize).cycle()
}

/// The worker signs as they are while the target hands requests over, or once it has stopped.
fn signs(on: bool) -> Options {
    let mut options = Options::default();
    options.linger = Some(if on { Duration::MAX } else { SETTLE / 5 });
    options
}

/// Makes a burst of cached reads, so many to a system call.
fn reader(file: &File, batch: u64) -> impl FnMut() {
    let (mut ring, mut offsets) = (Ring::new(batch as u32, DEFERRED), scan());
    move || {
        for _ in 0..BURST / batch {
            let offsets = offsets.by_ref().take(batch as usize);
            ring.submit(offsets.map(|offset| Request::read(file, BLOCK_BYTES, offset)));
            assert_eq!(ring.reap_all(batch), batch * u64::from(BLOCK_BYTES));
        }
    }
}

fn reads(gauge: &mut Gauge, file: &File, batch: u64, cases: &[Case]) {
    let title = format!("A cached 8 KiB read, {batch} to a call");
    on_one_core(|| gauge.compare(&title, cases, reader(file, batch)));
}

/// Light probes cost only in their spells, so this takes the sum of all bursts, and not the median.
fn light(gauge: &mut Gauge, file: &File) {
    let (mut options, mut watched) = (Options::default(), Vec::new());
    options.light = true;
    let mut burst = reader(file, 16);
    let measured = interleave(2, |rival| {
        let attach = || Probes::attach_with(Target::ThisProcess, &options);
        let probes = (rival == 0).then(|| attach().expect("the probes attach"));
        let snapshot = || Some(probes.as_ref()?.snapshot().expect("a snapshot"));
        gauge.turns(LIGHT_TIMES[0], &mut burst);
        let before = snapshot();
        let turns = gauge.turns(LIGHT_TIMES[1], &mut burst);
        if let Some((after, before)) = snapshot().zip(before) {
            let seen = after.since(&before);
            watched.push(100.0 - 100.0 * seen.unwatched_ns as f64 / seen.elapsed_ns as f64);
        }
        let (steps, references): (Vec<_>, Vec<_>) = turns.into_iter().unzip();
        steps.iter().sum::<f64>() / references.iter().sum::<f64>()
    });
    for (name, figure) in [
        (
            "a cached 8 KiB read's time, over unprobed",
            measured.ratio(0, 1),
        ),
        ("% of the time that they watch", median(watched.into_iter())),
    ] {
        let Ratio {
            median, low, high, ..
        } = figure;
        println!("Light probes, {name}: {median:.4} ({low:.4} to {high:.4})");
    }
}

/// Programs that use no io_uring meet the tracepoints that stand in for fentry.
fn bystanders(gauge: &mut Gauge, file: &File, cases: &[Case]) {
    on_one_core(|| {
        let (mut from_us, mut to_peer) = io::pipe().expect("a pipe");
        let (mut from_peer, mut to_us) = io::pipe().expect("a pipe");
        let peer = thread::spawn(move || {
            while from_us.read_exact(&mut [0]).is_ok() {
                to_us.write_all(&[0]).expect("an answer");
            }
        });
        let mut burst = || {
            for _ in 0..BURST / 2 {
                to_peer.write_all(&[0]).expect("a question");
                from_peer.read_exact(&mut [0]).expect("an answer");
            }
        };
        gauge.compare("A context switch over a pipe", cases, &mut burst);
        drop(to_peer);
        peer.join().expect("the peer ends");

        let (mut block, mut offsets) = (vec![0; BLOCK_BYTES as usize], scan());
        let mut burst = || {
            for offset in offsets.by_ref().take(BURST as usize) {
                file.read_exact_at(&mut block, offset).expect("a block");
            }
        };
        gauge.compare("A cached 8 KiB pread", cases, &mut burst);
    });
}

fn tracer(file: &File, folder: &Path) {
    let attach = || Probes::attach(Target::ThisProcess).expect("the probes attach");
    let attach_ms = (0..rounds()).map(|_| {
        let began = Instant::now();
        let _probes = attach();
        began.elapsed().as_secs_f64() * 1e3
    });
    println!("Attaching: {}", interval(median(attach_ms), "ms"));

    let use_once = |ring: &mut Ring| ring.run(1, 1, |_| Request::read(file, BLOCK_BYTES, 0));
    for count in [1, 1000] {
        let probes = attach();
        let mut rings: Vec<_> = (0..count).map(|_| Ring::new(4, 0)).collect();
        rings.iter_mut().for_each(|ring| _ = use_once(ring));
        let call_ns = |call: &dyn Fn()| {
            let timed = |_| {
                let began = Instant::now();
                call();
                began.elapsed().as_nanos() as f64
            };
            median((0..101).map(timed))
        };
        let totals = call_ns(&|| _ = black_box(probes.totals()));
        let snapshot = call_ns(&|| drop(black_box(probes.snapshot())));
        println!(
            "With {count} rings: totals {}, a snapshot {}",
            interval(totals, "ns"),
            interval(snapshot, "ns")
        );
        drop(probes);

        let report = format!("--json={}", folder.join("report.json").display());
        let mut trace = ringtune(["trace", "--pid", &std::process::id().to_string(), &report]);
        let trace = trace.args(["--duration", "4s"]).stdout(Stdio::null());
        let mut trace = trace.stderr(Stdio::null()).spawn().expect("ringtune");
        let (process, mut peak_kib, mut maps_bytes) = (format!("/proc/{}", trace.id()), 0, 0);
        while trace.try_wait().expect("a status").is_none() {
            rings.iter_mut().for_each(|ring| _ = use_once(ring));
            peak_kib = peak_kib.max(figure(format!("{process}/status"), "VmHWM:"));
            maps_bytes = maps_bytes.max(kernel_bytes(&process));
            thread::sleep(Duration::from_millis(1));
        }
        let [resident, kernel] = [peak_kib * 1024, maps_bytes].map(|bytes| bytes as f64 / 1e6);
        println!(
            "  `trace --json` peaks at {resident:.1} MB resident; its maps take {kernel:.1} MB"
        );
    }
}

/// The number after `label` in a file of /proc, or 0.
fn figure(path: impl AsRef<Path>, label: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
}

/// The kernel memory of the maps that a process holds, and of its programs.
fn kernel_bytes(process: &str) -> u64 {
    let descriptors = fs::read_dir(format!("{process}/fdinfo"))
        .into_iter()
        .flatten()
        .flatten();
    descriptors
        .map(|entry| figure(entry.path(), "memlock:"))
        .sum()
}
