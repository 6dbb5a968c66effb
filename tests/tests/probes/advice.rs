//! Findings on devices and on submitting. Each is provoked, and is gone once its advice is followed.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use ringtune_tests::fio::Job;
use ringtune_tests::product::{noise_file, require};
use ringtune_tests::ring::{DEFERRED, IOSQE_ASYNC, Request, Ring, SQPOLL};
use ringtune_tests::slow_disk::SlowDisk;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Advice, fadvise};

use crate::rig::{
    BLOCK, Data, FILE_BYTES, Report, Tracer, block, name_of, open_direct, read_blocks, slow_data,
};

const MS: Duration = Duration::from_millis(1);

fn set_queue(disk: &SlowDisk, setting: &str, value: &str) -> impl Drop + use<> {
    struct Restore(PathBuf, String);
    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = fs::write(&self.0, &self.1);
        }
    }
    let path = PathBuf::from(format!("/sys/block/{}/queue/{setting}", name_of(disk)));
    let before = fs::read_to_string(&path).expect("the setting");
    fs::write(&path, value).expect("it is taken");
    Restore(path, before)
}

/// The depth that `device-saturated` names, which must be the only finding.
fn advised_depth(report: &Report) -> u32 {
    report.assert_findings(&["device-saturated"]);
    let advice = &report.finding("device-saturated").expect("it holds").advice;
    advice
        .split(' ')
        .find_map(|word| word.parse().ok())
        .expect("a depth")
}

#[test]
fn a_depth_far_over_the_devices_queue_is_told_the_depth_that_suffices() {
    let (disk, data) = slow_data(4 * MS);
    let (file, _queue) = (data.open_direct(), set_queue(&disk, "nr_requests", "8"));
    let depth = advised_depth(&Tracer::over(|| read_blocks(&file, 1000, 256, 0)));
    assert!((4..=16).contains(&depth), "{depth}");
    Tracer::over(|| read_blocks(&file, 300, depth, 0)).assert_lacks("device-saturated");
}

#[test]
fn so_is_a_depth_far_over_what_a_capped_disk_can_use() {
    let (disk, data) = slow_data(5 * MS);
    disk.set_cap(Some(1000)).expect("a cap");
    let file = data.open_direct();
    let depth = advised_depth(&Tracer::over(|| read_blocks(&file, 700, 120, 0)));
    // It takes 5 to reach the cap.
    assert!((5..=32).contains(&depth), "{depth}");
    let report = Tracer::over(|| read_blocks(&file, 300, depth, 0));
    assert!(report.kernel.uring.shapes.latency_ns.mean() < Some(60e6));
    assert!(
        report
            .findings
            .iter()
            .all(|finding| finding.severity.name() == "info")
    );
}

/// A cgroup with a limit on one disk's reads.
struct Limited {
    folder: PathBuf,
    file: &'static str,
    device: String,
}

impl Limited {
    fn new(disk: &SlowDisk) -> Self {
        let name = format!("ringtune-test-{}", std::process::id());
        let (root, file) = match fs::exists("/sys/fs/cgroup/blkio").is_ok_and(|found| found) {
            true => ("/sys/fs/cgroup/blkio", "blkio.throttle.read_iops_device"),
            false => ("/sys/fs/cgroup", "io.max"),
        };
        let device =
            fs::read_to_string(format!("/sys/block/{}/dev", name_of(disk))).expect("its number");
        let limited = Self {
            folder: PathBuf::from(root).join(name),
            file,
            device: device.trim().to_owned(),
        };
        let made = fs::create_dir(&limited.folder).is_ok() && limited.folder.join(file).exists();
        require(made, "no cgroup can be given a limit on I/O");
        limited
    }

    fn limit(&self, reads_per_second: u32) {
        let key = if self.file == "io.max" { "riops=" } else { "" };
        let line = format!("{} {key}{reads_per_second}", self.device);
        fs::write(self.folder.join(self.file), line).expect("the limit is taken");
    }

    fn trace(&self, job: &Job) -> Report {
        let (fio, mut shell) = (job.command(), std::process::Command::new("sh"));
        shell
            .args(["-c", "echo $$ >\"$0/cgroup.procs\" && exec \"$@\""])
            .arg(&self.folder);
        shell.arg(fio.get_program()).args(fio.get_args());
        Tracer::over(|| drop(ringtune_tests::product::succeed(&mut shell)))
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}

#[test]
fn a_throttled_reader_is_told_its_limit_and_keeps_its_bytes() {
    let (disk, data) = slow_data(Duration::ZERO);
    let cgroup = Limited::new(&disk);
    let job = Job::new(&data.path)
        .set("rw", "randread")
        .set("bs", BLOCK)
        .set("number_ios", 150)
        .set("invalidate", 1);
    cgroup.limit(250);
    for (engine, direct) in [("io_uring", 1), ("io_uring", 0), ("psync", 1)] {
        let report = cgroup.trace(&job.clone().set("ioengine", engine).set("direct", direct));
        report.assert_says("throttled", &["250", cgroup.file]);
        report.assert_lacks("shallow-depth");
        assert!(report.limit().contains("cgroup"), "{}", report.limit());
        let device = crate::devices::row(&report.kernel, name_of(&disk));
        assert!(
            device.target_bytes >= 145 * u64::from(BLOCK),
            "{engine}: {device:?}"
        );
    }
    cgroup.limit(1_000_000);
    cgroup
        .trace(&job.set("direct", 1))
        .assert_lacks("throttled");
}

#[test]
fn stuck_requests_are_found_whether_they_are_older_than_the_trace_or_not() {
    let (_disk, data) = slow_data(4500 * MS);
    let (file, own) = (data.open_direct(), std::process::id().to_string());
    let mut ring = Ring::new(8, DEFERRED);
    let from_before = Tracer::start(&["--pid", &own]);
    ring.submit((0..8).map(|number| block(&file, number)));
    let from_after = Tracer::start(&["--pid", &own, "--duration", "1100ms"]).report();
    for report in [from_after, from_before.stop()] {
        report.assert_findings(&["stalled-requests"]);
        report.assert_says("stalled-requests", &["8 "]);
    }
    ring.reap_all(8);
    let report = Tracer::over(|| ());
    report.assert_findings(&[]);
    assert!(
        report.limit().contains("rings open and is idle"),
        "{}",
        report.limit()
    );
}

#[test]
fn stuck_requests_are_where_the_advice_looks_and_are_gone_when_the_device_answers() {
    let (disk, data) = slow_data(2500 * MS);
    let (file, own) = (data.open_direct(), std::process::id().to_string());
    let mut ring = Ring::new(8, 0);
    let mut tracer = Tracer::start(&["--pid", &own, "--slow", "1s", "--interval", "100ms"]);
    ring.submit((0..8).map(|number| block(&file, number)));
    tracer.wait_for_note("has been outstanding");
    let at_device = fs::read_to_string(format!("/sys/block/{}/inflight", name_of(&disk)));
    let report = tracer.stop();
    report.assert_says("stalled-requests", &["inflight", "--slow 1s"]);
    assert_eq!(
        at_device.expect("a count").split_whitespace().next(),
        Some("8")
    );
    assert_eq!(
        report.json["slow"]["requests"].as_array().map(Vec::len),
        Some(8)
    );

    disk.set_delay(Duration::ZERO).expect("no delay");
    ring.reap_all(8);
    let report = Tracer::over(|| _ = ring.run(32, 8, |number| block(&file, number)));
    assert_eq!(report.kernel.uring.completed, 32);
    report.assert_findings(&[]);
}

#[test]
fn waiting_on_an_idle_ring_shows_as_iowait_and_polling_does_not() {
    let (socket, mut peer) = UnixStream::pair().expect("sockets");
    for in_ring in [true, false] {
        let report = thread::scope(|scope| {
            scope.spawn(|| {
                let mut ring = Ring::new(1, 0);
                ring.submit([Request::receive(&socket)]);
                if !in_ring {
                    while poll(&mut [PollFd::new(&ring, PollFlags::IN)], None).is_err() {}
                }
                ring.reap_all(1);
            });
            let report = Tracer::over(|| thread::sleep(100 * MS));
            peer.write_all(&[0]).expect("room");
            report
        });
        report.assert_findings(if in_ring { &["ring-iowait"] } else { &[] });
    }
}

#[test]
fn splices_go_to_workers_where_reads_and_writes_do_not() {
    let file = Data::new().open();
    let (mut reader, pipe) = std::io::pipe().expect("a pipe");
    let mut trace = |requests: &[Request]| {
        Tracer::over(|| {
            let mut ring = Ring::new(1, 0);
            for _ in 0..500 {
                requests
                    .iter()
                    .for_each(|request| _ = ring.run(1, 1, |_| *request));
                reader.read_exact(&mut [0; 4096]).expect("a page");
            }
        })
    };
    let report = trace(&[Request::splice(&file, &pipe, 4096)]);
    report.assert_findings(&["operation-hand-overs"]);
    report.assert_says("operation-hand-overs", &["500 splice"]);
    assert_eq!(report.kernel.operations[0].bytes, 500 * 4096);
    let unbounded = report.kernel.totals.unbounded_workers.expect("a pool");
    assert!(
        (1..=unbounded.cap).contains(&unbounded.peak),
        "{unbounded:?}"
    );
    trace(&[
        Request::read(&file, 4096, 0),
        Request::write(&pipe, 4096, u64::MAX),
    ])
    .assert_findings(&[]);
}

#[test]
fn submit_blocks_at_a_full_queue_unless_a_worker_waits_instead() {
    let (disk, data) = slow_data(10 * MS);
    let _queue = set_queue(&disk, "nr_requests", "4");
    let trace = |flags| {
        let file = data.open_cold();
        Tracer::over(|| read_blocks(&file, 200, 12, flags))
    };
    trace(0).assert_says("blocking-submit", &["IOSQE_ASYNC"]);
    trace(IOSQE_ASYNC).assert_lacks("blocking-submit");
}

#[test]
fn a_polling_thread_burns_a_core_for_a_trickle_of_reads() {
    let file = Data::new().open();
    let trickle = |setup| {
        Tracer::over(|| {
            let mut ring = Ring::new(1, setup);
            for number in 0..25 {
                ring.run(1, 1, |_| block(&file, number));
                thread::sleep(20 * MS);
            }
        })
    };
    trickle(SQPOLL).assert_says("sqpoll-spin", &["of a core (CPU"]);
    trickle(0).assert_findings(&[]);
}

#[test]
fn a_call_for_each_request_is_gone_with_batches() {
    let file = Data::new().open();
    let report = Tracer::over(|| read_blocks(&file, 20_000, 32, 0));
    report.assert_says("call-per-request", &["1.0 a system call"]);
    let batched = || Ring::new(32, 0).run_batched(20_000, 32, |number| block(&file, number));
    Tracer::over(batched).assert_lacks("call-per-request");
}

#[test]
fn read_ahead_is_wasted_on_scattered_pairs_until_it_is_turned_off() {
    let (_disk, data) = slow_data(Duration::ZERO);
    let path = data.folder.path().join("large");
    noise_file(&path, 4 * FILE_BYTES, 2);
    let trace = |advice| {
        let file = File::open(&path).expect("the file");
        for advice in [Advice::DontNeed, advice] {
            fadvise(&file, 0, None, advice).expect("advice is taken");
        }
        // The second read of each pair looks like the start of a scan.
        let read = |number: u64| {
            Request::read(
                &file,
                4096,
                (number / 2 * 37 % 128 * 64 + number % 2) * 4096,
            )
        };
        Tracer::over(|| _ = Ring::new(1, 0).run(256, 1, read))
    };
    trace(Advice::Normal).assert_says("read-ahead-waste", &["times as much", "POSIX_FADV_RANDOM"]);
    trace(Advice::Random).assert_lacks("read-ahead-waste");
}

#[test]
fn direct_writes_to_a_sparse_file_are_told_to_allocate_first() {
    let (_disk, data) = slow_data(MS);
    let path = data.folder.path().join("sparse");
    File::create(&path)
        .and_then(|file| file.set_len(FILE_BYTES))
        .expect("a sparse file");
    let file = open_direct(&path);
    let write = |number| Request::write(&file, BLOCK, number * 37 % 1024 * u64::from(BLOCK));
    let trace = || Tracer::over(|| _ = Ring::new(8, 0).run(500, 8, write));
    let report = trace();
    report.assert_says("filesystem-hand-overs", &["Allocate"]);
    assert!(
        report
            .findings
            .iter()
            .all(|finding| !finding.advice.contains("O_DIRECT"))
    );
    trace().assert_findings(&[]);
}
