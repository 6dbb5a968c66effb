//! Light probes, and the probes under a stream of new processes.

use std::time::{Duration, Instant};

use ringtune_bpf::{Options, Probes, Target};
use ringtune_tests::product::require_root;
use ringtune_tests::ring::{Request, Ring};

use crate::rig::{Data, Tracer, block, read_blocks};

#[test]
fn light_probes_count_a_slow_reader_and_estimate_a_fast_one() {
    require_root();
    let file = Data::new().open();
    let mut options = Options::default();
    options.light = true;
    let probes = Probes::attach_with(Target::ThisProcess, &options).expect("the probes attach");
    read_blocks(&file, 20_000, 4, 0);
    let seen = probes.snapshot().expect("a snapshot");
    assert_eq!((seen.uring.completed, seen.estimated), (20_000, false));

    // A receive that never ends is in flight across every rest.
    let (socket, _peer) = std::os::unix::net::UnixStream::pair().expect("sockets");
    let (mut ring, began, mut reads) = (Ring::new(64, 0), Instant::now(), 20_000);
    ring.submit([Request::receive(&socket)]);
    while probes
        .rested_ns()
        .is_none_or(|rested_ns| rested_ns < 2_000_000_000)
    {
        assert!(
            began.elapsed() < Duration::from_secs(120),
            "they never rest"
        );
        ring.run_batched(640, 32, |_| Request::read(&file, 1, 0));
        reads += 640;
    }
    let (counted, seen) = (
        probes.totals().reads.completed,
        probes.snapshot().expect("a snapshot"),
    );
    assert!(seen.estimated && counted < reads, "{counted} of {reads}");
    assert!(
        seen.uring.completed > counted
            && seen
                .rings
                .iter()
                .any(|ring| ring.totals.reads.completed > counted)
    );
    assert_eq!((seen.lost, seen.uring.in_flight), (0, 0));
}

#[test]
fn twelve_thousand_processes_in_a_row_are_all_counted() {
    let file = Data::new().open();
    let mut ring = Ring::new(1, 0);
    let request = block(&file, 0);
    let report = Tracer::over(|| (0..12_000).for_each(|_| ring.run_in_child(request)));
    assert_eq!(
        (report.kernel.uring.completed, report.kernel.lost),
        (12_000, 0)
    );
}
