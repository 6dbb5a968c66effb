//! The parts of a request's life, and the sentence that follows from them.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use ringtune_model::kernel::Part;
use ringtune_tests::fio::Job;
use ringtune_tests::product::succeed;
use ringtune_tests::ring::{DEFERRED, Request, Ring};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::rig::{Data, Report, Running, Tracer, block, slow_data};

#[test]
fn the_parts_add_up_to_the_latency_that_fio_feels() {
    let data = Data::new();
    let job = Job::new(&data.path)
        .set("rw", "randread")
        .set("bs", "4k")
        .set("iodepth", 16);
    let job = job.set("invalidate", 1).set("loops", 4);
    // Every request is timed, or one pause of a busy host could count for many, or for none.
    let tracer = Tracer::start(&["--slow", "1h", "--pid", &std::process::id().to_string()]);
    let fio = job.run();
    let report = tracer.stop();
    let felt = fio.expect("fio runs").json["jobs"][0]["read"]["lat_ns"]["mean"].as_f64();
    let life = report.kernel.uring.time_ns.expect("an account");
    let ratio = life.total() as f64 / felt.expect("a latency");
    assert!((0.85..=1.15).contains(&ratio), "{life:?} against {felt:?}");
}

#[test]
fn a_slow_disk_has_the_largest_part() {
    let (_disk, data) = slow_data(Duration::from_millis(20));
    let file = data.open_cold();
    // Neighbours in one call are merged, and each must still get its time on the device.
    let read = |number| Request::read(&file, 4096, number * 4096);
    let report = Tracer::over(|| Ring::new(8, 0).run_batched(80, 8, read));
    let life = report.kernel.uring.time_ns.expect("an account");
    assert_eq!(life.largest(), Some(Part::Device), "{life:?}");
    assert!(
        report.limit().starts_with("The device limits"),
        "{}",
        report.limit()
    );
}

#[test]
fn nothing_limits_a_program_that_mostly_sleeps() {
    let file = Data::new().open();
    let report = Tracer::over(|| {
        let mut ring = Ring::new(1, 0);
        for number in 0..10 {
            ring.run(1, 1, |_| block(&file, number));
            thread::sleep(Duration::from_millis(10));
        }
    });
    assert!(report.limit().starts_with("Nothing"), "{}", report.limit());
}

const ON_ONE_CORE: Duration = Duration::from_millis(700);

/// Runs `step` for that long on one core, beside so many programs that spin there.
fn on_one_core(rivals: usize, mut step: impl FnMut(&mut Ring) + Send) -> Report {
    let load = move || {
        let mut one = CpuSet::new();
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).expect("one core");
        let spin = |_| Running::start(Command::new("sh").args(["-c", "while :; do :; done"]));
        let _rivals: Vec<_> = (0..rivals).map(spin).collect();
        if rivals == 0 {
            // Whatever else the host runs must not be a rival either.
            let thread = rustix::thread::gettid().as_raw_nonzero().to_string();
            succeed(Command::new("chrt").args(["--fifo", "--pid", "1", &thread]));
        }
        let (mut ring, began) = (Ring::new(128, DEFERRED), Instant::now());
        while began.elapsed() < ON_ONE_CORE {
            step(&mut ring);
        }
    };
    Tracer::over(|| thread::scope(|scope| drop(scope.spawn(load))))
}

#[test]
fn a_starved_program_is_not_blamed_for_reaping_late_and_recovers_with_a_cpu() {
    let file = Data::new().open_direct();
    let step = |ring: &mut Ring| {
        ring.submit((0..8).map(|number| block(&file, number)));
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(2) {}
        ring.reap_all(8);
    };
    let report = on_one_core(3, step);
    report.assert_says("cpu-starved", &["run queue"]);
    report.assert_lacks("late-reaping");
    assert!(report.kernel.totals.reads.time_ns.get(Part::Cpu) > 0);
    on_one_core(0, step).assert_lacks("cpu-starved");
}

#[test]
fn the_copy_limits_a_thread_until_it_reads_fewer_bytes() {
    const STEP: u64 = 1024;
    let file = Data::new().open();
    let step = |ring: &mut Ring, bytes| {
        ring.run_batched(STEP, 16, |number| {
            Request::read(&file, bytes, (number % 128) << 16)
        });
    };
    let report = on_one_core(0, |ring| step(ring, 60 << 10));
    report.assert_findings(&["copy-bound"]);
    assert!(report.limit().starts_with("The copy"), "{}", report.limit());

    // It now keeps the same pace with time to spare.
    let pace = ON_ONE_CORE / (report.kernel.uring.completed / STEP) as u32;
    let report = on_one_core(0, |ring| {
        let began = Instant::now();
        step(ring, 512);
        thread::sleep(pace.saturating_sub(began.elapsed()));
    });
    report.assert_findings(&[]);
    assert!(
        !report.limit().starts_with("The copy"),
        "{}",
        report.limit()
    );
}
