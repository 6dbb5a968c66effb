//! What the probes cost their target, other programs and the tracer itself.
//!
//! A load runs in this process, on one core. Probes on this process make it the target; probes on
//! a sleeping child make it a bystander.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ringtune_bpf::{Options, Probes, Target};
use ringtune_model::Ratio;
use ringtune_tests::pairs::{interleave, rounds, wanted};
use ringtune_tests::product::{noise_file, require_root, ringtune, scratch};
use ringtune_tests::ring::{DEFERRED, Request, Ring};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const BLOCK_BYTES: u32 = 8192;
const FILE_BLOCKS: u64 = 32 << 10;
/// A measurement is the fastest burst in this time. A shared core runs at several speeds, which
/// differ by more than the probes cost.
const MEASURING: Duration = Duration::from_millis(250);
/// Long enough to have its share of timed requests.
const BURST: u64 = 512;
/// Time for the worker signs to come off, or for the kernel to free the last rival's probes.
const SETTLE: Duration = Duration::from_millis(50);

fn main() {
    require_root();
    let folder = scratch();
    let path = folder.path().join("data");
    noise_file(&path, FILE_BLOCKS * u64::from(BLOCK_BYTES), 1);
    let file = File::open(&path).expect("the data file");
    let sleeper = Sleeper::start();
    // The probes have a thread, and descriptors cost more in a process that has two. That is no
    // cost to a traced program, so the baseline has a second thread as well.
    thread::spawn(thread::park);

    if wanted("reads") {
        reads(&file, &sleeper);
    }
    if wanted("light") {
        light(&file);
    }
    if wanted("bystanders") {
        bystanders(&file, &sleeper);
    }
    if wanted("tracer") {
        tracer(&file, folder.path());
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

/// Nanoseconds for each of the `BURST` steps that `burst` takes.
fn step_ns(mut burst: impl FnMut()) -> f64 {
    let (start, mut fastest) = (Instant::now(), Duration::MAX);
    while start.elapsed() < MEASURING {
        let began = Instant::now();
        burst();
        fastest = fastest.min(began.elapsed());
    }
    fastest.as_nanos() as f64 / BURST as f64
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
    (0..FILE_BLOCKS)
        .map(|block| block * u64::from(BLOCK_BYTES))
        .cycle()
}

/// The worker signs as they are while the target hands requests over, or once it has stopped.
fn signs(on: bool) -> Options {
    let mut options = Options::default();
    options.linger = Some(if on { Duration::MAX } else { SETTLE / 5 });
    options
}

/// Prints what each kind of probing adds to the nanoseconds that `load` measures.
fn compare(title: &str, cases: &[(&str, Target, Options)], mut load: impl FnMut() -> f64) {
    let measured = interleave(cases.len() + 1, |rival| {
        let attach = |(_, target, options): &(_, Target, _)| {
            Probes::attach_with(target.clone(), options).expect("the probes attach")
        };
        let _probes = cases.get(rival).map(attach);
        thread::sleep(SETTLE);
        load()
    });
    let bare = cases.len();
    println!("{title}: {:.0} ns unprobed", measured.median(bare));
    for (rival, (name, ..)) in cases.iter().enumerate() {
        let added = interval(measured.difference(rival, bare), "ns");
        let Ratio {
            median, low, high, ..
        } = measured.ratio(rival, bare);
        println!("  {name:<28} adds {added:<24} {median:.3}x ({low:.3} to {high:.3})");
    }
}

fn reads(file: &File, sleeper: &Sleeper) {
    let mut timing_all = Options::default();
    timing_all.slow = Some(Duration::from_secs(1));
    let cases = [
        ("the target", Target::ThisProcess, signs(false)),
        ("the target, signs on", Target::ThisProcess, signs(true)),
        ("another program", sleeper.target(), signs(false)),
        ("another program, signs on", sleeper.target(), signs(true)),
        ("the target, with --slow", Target::ThisProcess, timing_all),
    ];
    for batch in [1, 16] {
        let (mut ring, mut offsets) = (Ring::new(batch as u32, DEFERRED), scan());
        let mut burst = || {
            for _ in 0..BURST / batch {
                let offsets = offsets.by_ref().take(batch as usize);
                ring.submit(offsets.map(|offset| Request::read(file, BLOCK_BYTES, offset)));
                assert_eq!(ring.reap_all(batch), batch * u64::from(BLOCK_BYTES));
            }
        };
        let title = format!("A cached 8 KiB read, {batch} to a call");
        on_one_core(|| compare(&title, &cases, || step_ns(&mut burst)));
    }
}

/// Light probes cost only in their spells, so this measures the share of the time that those take.
fn light(file: &File) {
    let mut options = Options::default();
    options.light = true;
    let probes = Probes::attach_with(Target::ThisProcess, &options).expect("the probes attach");
    let (mut ring, mut offsets) = (Ring::new(16, DEFERRED), scan());
    let mut watched_share = || {
        let (before, start) = (probes.snapshot().expect("a snapshot"), Instant::now());
        while start.elapsed() < Duration::from_millis(1060) {
            ring.submit(
                offsets
                    .by_ref()
                    .take(16)
                    .map(|offset| Request::read(file, BLOCK_BYTES, offset)),
            );
            ring.reap_all(16);
        }
        let seen = probes.snapshot().expect("a snapshot").since(&before);
        100.0 - 100.0 * seen.unwatched_ns as f64 / seen.elapsed_ns as f64
    };
    // The first round spends what was saved up.
    watched_share();
    let Ratio {
        median, low, high, ..
    } = median((0..rounds()).map(|_| watched_share()));
    println!(
        "Light probes watch cached 8 KiB reads {median:.1}% of the time ({low:.1} to {high:.1})"
    );
}

/// Programs that use no io_uring meet the tracepoints that stand in for fentry.
fn bystanders(file: &File, sleeper: &Sleeper) {
    let cases = [
        ("signs off", sleeper.target(), signs(false)),
        ("signs on", sleeper.target(), signs(true)),
    ];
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
        compare("A context switch over a pipe", &cases, || {
            step_ns(&mut burst)
        });
        drop(to_peer);
        peer.join().expect("the peer ends");

        let (mut block, mut offsets) = (vec![0; BLOCK_BYTES as usize], scan());
        let mut burst = || {
            for offset in offsets.by_ref().take(BURST as usize) {
                file.read_exact_at(&mut block, offset).expect("a block");
            }
        };
        compare("A cached 8 KiB pread", &cases, || step_ns(&mut burst));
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
