//! The probes on Debian's kernels, whose verifiers are stricter and which allow fentry.

use std::thread;

use ringtune_tests::fio;
use ringtune_tests::guest::{Guest, Outcome, SERIES};
use ringtune_tests::product::program;

use crate::devices::row;
use crate::rig::Report;

/// fio's jobs, in the order in which they run. Every read is forced async.
const JOBS: [&str; 4] = ["cached", "cold", "direct", "stacked"];

/// Two tracers time every request of one fio, the outer by fentry and the inner without.
const SCRIPT: &str = "
tests --test-threads=1 counts::
dd if=/dev/zero of=/var/tmp/data bs=1M count=8 conv=fsync 2>/dev/null
DM_DISABLE_UDEV=1 dmsetup create upper --table '0 16384 linear /dev/nullb1 0'
ringtune trace --plain --slow 1h --json=fentry.json -- \
    ringtune trace --plain --slow 1h --json=tracepoints.json --without io_wq_submit_work -- \
    fio --output-format=json --output=fio.json --ioengine=io_uring --force_async=1 --stonewall \
        --rw=randread --bs=8k --number_ios=400 \
        --name=cached --filename=/var/tmp/data --invalidate=0 \
        --name=cold --filename=/var/tmp/data \
        --name=direct --filename=/var/tmp/data --direct=1 \
        --name=stacked --filename=/dev/dm-0 --direct=1 >/dev/null
";

/// Requests of the NVMe disk that are merged, split and neither, and then passthrough commands.
const NVME_SCRIPT: &str = "
ln -s /dev/nvme?n1 disk
ln -s /dev/ng?n1 commands
ringtune trace --plain --slow 1h --json=nvme.json -- \
    fio --output=/dev/null --stonewall --iodepth=8 --bs=8k --size=1m \
        --name=merged --filename=disk --ioengine=io_uring --direct=1 --iodepth_batch=8 --iodepth_low=1 \
        --name=split --filename=disk --ioengine=io_uring --direct=1 --bs=1m \
        --name=scattered --filename=disk --ioengine=io_uring --direct=1 --rw=randread \
        --name=read --filename=commands --ioengine=io_uring_cmd --rw=randread \
        --name=write --filename=commands --ioengine=io_uring_cmd --rw=write --nonvectored=0 >/dev/null
rm disk commands
";

#[test]
fn the_probes_count_correctly_on_debians_kernels() {
    thread::scope(|scope| {
        for series in SERIES {
            scope.spawn(move || {
                let guest = Guest::new(series)
                    .with_program("tests", &std::env::current_exe().expect("a path"))
                    .with_program("ringtune", &program("ringtune"))
                    .with_command("fio")
                    .with_command("dmsetup")
                    .with_nvme();
                let outcome = guest.run(&[SCRIPT, NVME_SCRIPT].concat());
                judge(series, &outcome);
                judge_nvme(series, &Report::parse(&outcome.file("nvme.json")));
            });
        }
    });
}

fn judge_nvme(series: &str, report: &Report) {
    const MIB: u64 = 1 << 20;
    let seen = &report.kernel;
    let moved: Vec<_> = (seen.rings.iter().map(|ring| ring.totals.file()))
        .map(|flow| (flow.completed, flow.bytes, flow.block_bytes))
        .collect();
    let expected = [128, 1, 128, 128, 128].map(|requests| (requests, MIB, MIB));
    assert_eq!(moved, expected, "{series}: {:#?}", seen.block);
    assert_eq!((seen.totals.writes.bytes, seen.lost), (MIB, 0), "{series}");

    // Commands pass the disk by, and go straight to a path.
    let bytes_of = |bio_based| {
        let layer = seen.block.iter().filter(|row| row.bio_based == bio_based);
        let layer = layer.filter(|row| row.device.starts_with("nvme"));
        layer.map(|row| row.target_bytes).sum::<u64>()
    };
    assert_eq!([true, false].map(bytes_of), [3 * MIB, 5 * MIB], "{series}");
    assert!(
        seen.block.iter().all(|row| row.in_flight + row.errors == 0),
        "{series}"
    );

    let commands = seen
        .files
        .iter()
        .find(|row| row.path.starts_with("/dev/ng"));
    assert_eq!(commands.map(|row| row.bytes), Some(2 * MIB), "{series}");
    assert!(seen.rings[3].totals.reads.reap.count > 0, "{series}");
}

fn judge(series: &str, outcome: &Outcome) {
    let fio = fio::Report::parse(&outcome.file("fio.json"))
        .expect("fio's report")
        .read;
    let [exact, inferred] =
        ["fentry.json", "tracepoints.json"].map(|name| Report::parse(&outcome.file(name)).kernel);
    for seen in [&exact, &inferred] {
        assert_eq!(
            (seen.uring.completed, seen.uring.bytes, seen.lost),
            (fio.ios, fio.bytes, 0)
        );
        // Both layers show the I/O, and the ring counts it once.
        let (upper, lower) = (row(seen, "dm-0"), row(seen, "nullb1"));
        assert!(upper.bio_based && !lower.bio_based);
        let counted = seen.rings[3].totals.reads.block_requests;
        assert_eq!(
            [upper.target_requests, lower.target_requests, counted],
            [400; 3]
        );
    }
    assert_eq!(exact.uring.dispatch_source.as_deref(), Some("fentry"));
    assert_eq!(exact.totals.reads.dispatch.count, fio.ios);

    if series == "6.1" {
        assert_eq!(inferred.uring.dispatch_ns, None);
        assert!(inferred.missing[0].reason.contains("mm_filemap_get_pages"));
        return;
    }
    assert_eq!(
        inferred.uring.dispatch_source.as_deref(),
        Some("tracepoints")
    );
    for (index, job) in JOBS.into_iter().enumerate() {
        let [exact, inferred] = [&exact, &inferred].map(|seen| seen.rings[index].totals.reads);
        assert_eq!(inferred.dispatch.count, exact.dispatch.count, "{job}");
        let [by_fentry, by_tracepoints, latency] =
            [exact.dispatch, inferred.dispatch, exact.latency]
                .map(|sum| sum.mean().expect("a mean") / 1e3);
        println!(
            "{series}, {job}: dispatch {by_fentry:.0} us by fentry and {by_tracepoints:.0} us by \
             tracepoints, of {latency:.0} us in all"
        );
        // The disk takes 1 ms, and none of that may pass for dispatch.
        let disk = if job == "cached" { 0.0 } else { 1000.0 };
        assert!(by_tracepoints < latency - disk, "{job}");
    }
}
