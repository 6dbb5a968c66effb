//! Requests that fail, and those that only seem to.

use ringtune_tests::ring::{Request, Ring};

use crate::rig::{Data, Report, Tracer, read_blocks};

fn repeated(request: Request, result: i32) -> Report {
    Tracer::over(|| {
        let mut ring = Ring::new(1, 0);
        for _ in 0..500 {
            ring.submit([request]);
            assert_eq!(ring.reap(), result);
        }
    })
}

#[test]
fn misaligned_direct_reads_are_told_the_alignment_that_mends_them() {
    let file = Data::new().open_direct();
    let report = repeated(Request::read(&file, 1000, 3), -libc::EINVAL);
    report.assert_findings(&["failing-requests"]);
    report.assert_says(
        "failing-requests",
        &["500 read", "EINVAL", "1000 bytes at offset 3"],
    );
    assert!(report.limit().contains("fail"), "{}", report.limit());
    let error = &report.json["kernel"]["errors"][0];
    assert_eq!(
        (&error["operation"], &error["errno"], &error["count"]),
        (&"read".into(), &"EINVAL".into(), &500.into())
    );

    let alignment = error["direct"]["alignment_bytes"]
        .as_u64()
        .expect("an alignment");
    report.assert_says("failing-requests", &[&format!("alignment of {alignment}")]);
    let aligned = Request::read(&file, alignment as u32, alignment);
    repeated(aligned, alignment as i32).assert_lacks("failing-requests");
}

#[test]
fn an_opcode_that_the_kernel_lacks_is_a_failure() {
    let report = repeated(Request::unknown(), -libc::EINVAL);
    report.assert_findings(&["failing-requests"]);
    report.assert_says(
        "failing-requests",
        &["500 opcode_250", "io_uring_get_probe"],
    );
}

#[test]
fn timeouts_and_one_test_of_the_kernel_are_counted_but_are_no_finding() {
    let report = repeated(Request::timeout(), -libc::ETIME);
    report.assert_findings(&[]);
    let error = &report.kernel.errors[0];
    assert_eq!(
        (&*error.errno, error.count, error.routine),
        ("ETIME", 500, true)
    );

    let file = Data::new().open();
    let report = Tracer::over(|| {
        Ring::new(1, 0).submit([Request::unknown()]);
        read_blocks(&file, 500, 1, 0);
    });
    report.assert_findings(&[]);
    assert_eq!(report.kernel.errors[0].count, 1);
}
