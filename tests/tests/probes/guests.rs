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

#[test]
fn the_probes_count_correctly_on_debians_kernels() {
    thread::scope(|scope| {
        for series in SERIES {
            scope.spawn(move || {
                let guest = Guest::new(series)
                    .with_program("tests", &std::env::current_exe().expect("a path"))
                    .with_program("ringtune", &program("ringtune"))
                    .with_command("fio")
                    .with_command("dmsetup");
                judge(series, &guest.run(SCRIPT));
            });
        }
    });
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
