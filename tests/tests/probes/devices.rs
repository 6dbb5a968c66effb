//! The view of block devices, and the line between waiting for a worker and waiting for a disk.

use std::fs;
use std::time::Duration;

use ringtune_bpf::{Probes, Target};
use ringtune_model::kernel::{Device, Snapshot};
use ringtune_tests::fio::Job;
use ringtune_tests::ring::{IOSQE_ASYNC, Request, Ring};
use ringtune_tests::slow_disk::SlowDisk;

use crate::rig::{
    BLOCK, FILE_BYTES, Tracer, block, during, name_of, observe, open_direct, slow_data, timing_all,
};

pub fn row<'a>(seen: &'a Snapshot, name: &str) -> &'a Device {
    let found = seen.block.iter().find(|row| row.device == name);
    found.unwrap_or_else(|| panic!("{name} seems idle"))
}

/// The reads and writes that the kernel's statistics count, and their bytes.
fn statistics(name: &str) -> [u64; 2] {
    let line = fs::read_to_string(format!("/sys/block/{name}/stat")).expect("statistics");
    let fields: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
    [fields[0] + fields[4], 512 * (fields[2] + fields[6])]
}

#[test]
fn a_device_agrees_with_the_kernels_statistics_and_is_shared_out() {
    let disk = SlowDisk::builder()
        .size(64 << 20)
        .start()
        .expect("the slow disk");
    let (name, file) = (name_of(&disk), open_direct(disk.device()));
    let neighbour = Job::new(disk.device())
        .set("direct", 1)
        .set("size", FILE_BYTES);
    let (mut before, mut after) = ([0; 2], [0; 2]);
    let seen = observe(|| {
        before = statistics(name);
        // Some of these are merged, and the large ones may be split.
        let mut ring = Ring::new(32, 0);
        ring.run(256, 32, |number| {
            Request::read(&file, BLOCK, number * u64::from(BLOCK))
        });
        ring.run(4, 4, |number| Request::write(&file, 1 << 20, number << 20));
        neighbour.set("bs", "64k").run().expect("fio runs");
        after = statistics(name);
    });
    let device = row(&seen, name);
    assert_eq!(
        [device.requests, device.bytes],
        [after[0] - before[0], after[1] - before[1]]
    );
    assert_eq!(
        (device.target_bytes, device.written_bytes),
        (6 << 20, 4 << 20)
    );
    assert_eq!(
        (device.neighbour_bytes(), device.in_flight),
        (FILE_BYTES, 0)
    );
}

#[test]
fn no_block_request_goes_uncounted_at_a_great_depth() {
    let disk = SlowDisk::builder()
        .size(64 << 20)
        .start()
        .expect("the slow disk");
    let (name, _open) = (name_of(&disk), open_direct(disk.device()));
    let job = Job::new(disk.device())
        .set("direct", 1)
        .set("rw", "randread")
        .set("bs", "4k");
    let job = job
        .set("numjobs", 2)
        .set("iodepth", 96)
        .lasting(Duration::from_secs(1));
    let mut counted = 0;
    let seen = observe(|| {
        let before = statistics(name)[0];
        job.run().expect("fio runs");
        counted = statistics(name)[0] - before;
    });
    let requests = row(&seen, name).requests;
    assert!(
        (requests..=requests + seen.lost).contains(&counted),
        "{requests} of {counted}, {} lost",
        seen.lost
    );
}

#[test]
fn a_failed_read_is_an_error_of_the_ring_and_of_the_device() {
    let disk = SlowDisk::builder()
        .size(64 << 20)
        .start()
        .expect("the slow disk");
    let file = open_direct(disk.device());
    disk.fail_reads(0..1).expect("an injected error");
    let seen = observe(|| {
        let mut ring = Ring::new(1, 0);
        ring.submit([block(&file, 0)]);
        assert_eq!(ring.reap(), -libc::EIO);
    });
    assert_eq!(
        (
            seen.totals.reads.errors,
            seen.uring.bytes,
            seen.uring.in_flight
        ),
        (1, 0, 0)
    );
    assert_eq!(row(&seen, name_of(&disk)).errors, 1);
}

#[test]
fn mean_depth_is_within_a_tenth_of_fios() {
    let (_disk, data) = slow_data(Duration::from_millis(5));
    let job = Job::new(&data.path)
        .set("direct", 1)
        .set("rw", "randread")
        .set("iodepth", 16);
    let mut fio = None;
    let report = Tracer::over(|| fio = job.set("bs", BLOCK).run().ok());
    let fio = fio.expect("fio runs");
    assert!(fio.json["jobs"][0]["iodepth_level"]["16"].as_f64() > Some(95.0));
    let depth = report.kernel.uring.shapes.depth.mean().expect("a depth");
    assert!((14.4..=17.6).contains(&depth), "depth {depth}");
}

#[test]
fn dispatch_latency_leaves_out_the_disks_delay() {
    const DELAY: Duration = Duration::from_millis(40);
    let (_disk, data) = slow_data(DELAY);
    let probes =
        Probes::attach_with(Target::ThisProcess, &timing_all()).expect("the probes attach");
    let sequential = data.open();
    let cases = [
        ("random, buffered", data.open_cold(), 37),
        ("direct", data.open_direct(), 37),
        ("sequential, behind read-ahead", sequential, 1),
    ];
    for (case, file, stride) in cases {
        drop(data.open_cold());
        let read = |number| Request::read(&file, 128 << 10, (number * stride % 64) << 17);
        let seen = during(&probes, || {
            Ring::new(4, 0).run(24, 4, |number| read(number).with(IOSQE_ASYNC));
        });
        let dispatch = seen.uring.dispatch_ns.expect("a dispatch latency");
        assert_eq!(dispatch.count(), 24, "{case}");
        let handover = seen.uring.handover_ns.expect("hand-overs");
        let half = Some(DELAY.as_nanos() as u64 / 2);
        assert!(handover.quantile(0.9) > half, "{case}: {handover:?}");
        assert!(dispatch.quantile(0.9) < half, "{case}: {dispatch:?}");
    }
}

#[test]
fn a_process_is_known_by_the_disk_that_its_ring_reads_and_by_its_latency() {
    let disk = SlowDisk::builder().size(16 << 20).start().unwrap();
    let probes = Probes::attach(Target::ThisProcess).unwrap();
    assert_eq!(probes.disk_of(std::process::id()), None);
    let (device, mut ring) = (open_direct(disk.device()), Ring::new(1, 0));
    ring.run(4, 1, |_| Request::read(&device, 8192, 0));
    let found = probes.disk_of(std::process::id());
    assert_eq!(found.as_deref(), Some(name_of(&disk)));
    let timed = |pid| probes.latency_of(pid).unwrap().count();
    assert!(timed(std::process::id()) > 0 && timed(1) == 0);
}
