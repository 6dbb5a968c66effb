//! Programs that are tuned well get no warning.

use std::time::Duration;

use ringtune_model::finding::Severity;
use ringtune_tests::fio::Job;
use ringtune_tests::postgres::BITMAP_SCANS;

use crate::rig::{Report, Tracer, cold_server, slow_data};

#[track_caller]
fn assert_no_warning(report: &Report, what: &str) {
    let warned = report
        .findings
        .iter()
        .any(|finding| finding.severity == Severity::Warning);
    assert!(
        !warned && report.kernel.uring.completed > 0,
        "{what}: {:#?}",
        report.findings
    );
}

#[test]
fn fios_usual_jobs() {
    let (_disk, data) = slow_data(Duration::from_millis(1));
    for options in [
        "rw=randread bs=4k direct=1 iodepth=32",
        "rw=randrw bs=8k direct=1 iodepth=16",
        "rw=read bs=128k direct=1 iodepth=8",
        "rw=randwrite bs=4k direct=1 iodepth=16 fsync=32",
        "rw=read bs=4k invalidate=1 iodepth=4",
        "rw=randread bs=4k invalidate=1 iodepth=16",
        "rw=read bs=1m invalidate=0 iodepth=32",
    ] {
        let pairs = options
            .split(' ')
            .filter_map(|option| option.split_once('='));
        let job = pairs.fold(Job::new(&data.path), |job, (key, value)| {
            job.set(key, value)
        });
        let job = job.lasting(Duration::from_millis(400));
        assert_no_warning(
            &Tracer::over(|| drop(job.run().expect("fio runs"))),
            options,
        );
    }
}

#[test]
fn postgresqls_scans_through_io_uring() {
    let (disk, _) = slow_data(Duration::ZERO);
    let (cluster, tracer) = cold_server(&disk);
    let sql = |text: &str| cluster.sql(text).expect("the statement runs");
    sql(&format!(
        "SET effective_io_concurrency = 8; {BITMAP_SCANS}; SELECT max(pad) FROM t WHERE k < 20"
    ));
    sql("SELECT max(pad) FROM t");
    assert_no_warning(&tracer.stop(), "a bitmap scan and a sequential one");
}
