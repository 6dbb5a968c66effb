//! The probes over time: what came before them, what they let go of, and what they leave.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use ringtune_bpf::{Options, Probes, Target};
use ringtune_tests::fio::Job;
use ringtune_tests::product::require_root;
use ringtune_tests::ring::{IOSQE_ASYNC, Request, Ring};

use crate::rig::{Data, Tracer, block, during, read_blocks, wait_until};

fn attach(target: Target, options: &Options) -> Probes {
    require_root();
    Probes::attach_with(target, options).expect("the probes attach")
}

fn compact() -> Options {
    let mut options = Options::default();
    options.compact = true;
    options
}

/// The values of one field in the descriptors of a process.
fn descriptor_fields(pid: &str, label: &str) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("its descriptors");
    let field = |entry: fs::DirEntry| {
        let info = fs::read_to_string(entry.path()).ok()?;
        Some(
            info.lines()
                .find_map(|line| line.strip_prefix(label))?
                .trim()
                .to_owned(),
        )
    };
    entries.flatten().filter_map(field).collect()
}

#[test]
fn a_ring_older_than_the_probes_is_counted_from_then_on() {
    let file = Data::new().open();
    let mut ring = Ring::new(8, 0);
    ring.run(50, 8, |number| block(&file, number));
    let probes = attach(Target::ThisProcess, &Options::default());
    ring.run(100_000, 1, |number| block(&file, number));
    let uring = probes.snapshot().expect("a snapshot").uring;
    assert_eq!((uring.submitted, uring.completed), (100_000, 100_000));

    // A busy ring is sampled, and the samples' weights stand for all but the latest requests.
    assert!(uring.max_is_sampled && uring.timed_share < Some(1.0));
    assert!((99_800..=100_000).contains(&uring.shapes.latency_ns.count()));
}

#[test]
fn the_worker_signs_come_off_when_idle_and_return_for_a_hand_over() {
    let file = Data::new().open();
    let signs = || {
        descriptor_fields("self", "tp_name:")
            .iter()
            .filter(|name| *name == "sched_switch")
            .count()
    };
    let others = signs();
    let probes = attach(Target::ThisProcess, &Options::default());
    for _ in 0..2 {
        wait_until("the signs are off", || signs() == others);
        wait_until("a forced read is followed into its worker", || {
            let reads = during(&probes, || read_blocks(&file, 100, 1, IOSQE_ASYNC))
                .totals
                .reads;
            assert_eq!((reads.forced_async, reads.cache_misses), (100, 0));
            reads.cache_hits == 100 && reads.dispatch.count > 0
        });
    }
}

#[test]
fn records_are_reused_as_processes_come_and_go() {
    const WAVES: u64 = 8;
    const JOBS: u64 = 300;
    let data = Data::new();
    let probes = attach(Target::Process(std::process::id()), &compact());
    let job = Job::new(&data.path)
        .set("numjobs", JOBS)
        .set("size", "8k")
        .set("bs", "4k");
    // Together they need more records than there are.
    for _ in 0..WAVES {
        job.clone()
            .set("group_reporting", 1)
            .run()
            .expect("fio runs");
        wait_until("their records are free", || {
            probes.snapshot().expect("a snapshot");
            probes.totals_by_process().is_empty()
        });
    }
    let seen = probes.snapshot().expect("a snapshot");
    assert_eq!((seen.uring.completed, seen.lost), (2 * WAVES * JOBS, 0));
    assert_eq!(seen.uring.shapes.size_bytes.count(), 2 * WAVES * JOBS);
    assert_eq!(seen.rings.len(), 64);
}

#[test]
fn a_living_process_keeps_its_totals_but_few_of_its_closed_rings() {
    const RINGS: u64 = 200;
    let file = Data::new().open();
    let probes = attach(Target::ThisProcess, &compact());
    // All are open at once, or the kernel would give them one address.
    let mut rings: Vec<_> = (0..RINGS).map(|_| Ring::new(8, 0)).collect();
    for ring in &mut rings {
        ring.run(1, 1, |number| block(&file, number));
    }
    drop(rings);
    let rows = || probes.snapshot().expect("a snapshot").rings.len() as u64;
    assert_eq!(rows(), RINGS);
    let sizes = || {
        let snapshot = probes.snapshot().expect("a snapshot");
        snapshot.uring.shapes.size_bytes.count()
    };
    assert_eq!(sizes(), RINGS);

    wait_until("16 records and 64 rows are left", || rows() == 16 + 64);
    let own = probes.totals_by_process()[&std::process::id()];
    assert_eq!(own.reads.completed, RINGS);
    assert_eq!((probes.totals().reads.completed, sizes()), (RINGS, RINGS));
}

#[test]
fn an_idle_spell_loses_no_row_and_counts_no_read_twice() {
    let file = Data::new().open();
    let probes = attach(Target::ThisProcess, &compact());
    let mut ring = Ring::new(8, 0);
    let mut last = probes.snapshot().expect("a snapshot");
    let mut so_far = 0;
    for reads in [5, 0, 0, 3, 0] {
        ring.run(reads, 1, |number| block(&file, number));
        so_far += reads;
        let interval = probes.advance(&mut last).expect("an interval");
        let by_ring = interval.rings.iter().map(|row| row.totals.reads.completed);
        assert_eq!(by_ring.sum::<u64>(), reads);
        assert_eq!(interval.uring.shapes.size_bytes.count(), reads);
        assert_eq!(last.rings[0].totals.reads.completed, so_far);
        assert_eq!(probes.reads_submitted(), so_far);
    }
}

#[test]
fn requests_that_do_not_fit_are_counted_as_lost() {
    const RECEIVES: u64 = 20_000;
    let probes = attach(Target::ThisProcess, &compact());
    let (socket, _peer) = UnixStream::pair().expect("sockets");
    let mut ring = Ring::new(1024, 0);
    (0..RECEIVES / 1000).for_each(|_| ring.submit([Request::receive(&socket); 1000]));
    let seen = probes.snapshot().expect("a snapshot");
    let followed = seen.totals.other.submitted;
    assert!((12_000..=16_384).contains(&followed), "{followed}");
    // The host's block I/O finds no room either.
    assert!(seen.lost >= RECEIVES - followed);
}

#[test]
fn no_probe_outlives_a_killed_tracer() {
    let tracer = Tracer::start(&["--all", "--slow", "1h"]);
    let mut programs = descriptor_fields(&tracer.process.pid(), "prog_id:");
    programs.sort();
    programs.dedup();
    let exists = |id: &String| {
        let shown = Command::new("bpftool")
            .args(["prog", "show", "id", id])
            .output();
        shown
            .expect("not run: bpftool is not installed")
            .status
            .success()
    };
    assert!(programs.len() >= 8 && programs.iter().all(exists));
    drop(tracer);
    wait_until("its programs are gone", || !programs.iter().any(exists));
}
