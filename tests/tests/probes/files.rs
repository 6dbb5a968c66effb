//! Which files the I/O goes to, and the I/O that uses no ring.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use ringtune_tests::product::{scratch, succeed};
use ringtune_tests::ring::{Request, Ring};

use crate::rig::{Tracer, read_one_by_one, slow_data};

#[test]
fn many_files_make_few_rows_that_add_up() {
    let folder = scratch();
    let report = Tracer::over(|| {
        let mut ring = Ring::new(1, 0);
        for number in 0..6000 {
            let path = folder.path().join(number.to_string());
            std::fs::write(&path, [0; 2]).expect("a file");
            let file = File::open(path).expect("the file");
            ring.run(if number == 7 { 9000 } else { 1 }, 1, |_| {
                Request::read(&file, 2, 0)
            });
        }
    });
    let files = &report.kernel.files;
    assert_eq!((files.len(), &*files[32].path), (33, "(other files)"));
    assert!(
        files
            .iter()
            .any(|file| file.path.ends_with("/7") && file.requests == 9000)
    );
    let on_rings = files
        .iter()
        .map(|file| file.requests - file.outside_requests);
    assert_eq!(on_rings.sum::<u64>(), 14_999);
}

#[test]
fn a_file_in_a_container_has_the_path_that_the_container_sees() {
    let folder = scratch();
    let script = "mount -t tmpfs none \"$0\" && \
        fio --name=job --filename=\"$0/a b\" --size=1m --ioengine=io_uring --output=/dev/null";
    let mut contained = Command::new("unshare");
    contained
        .args(["--mount", "--pid", "--fork", "sh", "-c", script])
        .arg(folder.path());
    let report = Tracer::over(|| drop(succeed(&mut contained)));
    let path = folder.path().join("a b").display().to_string();
    let file = report.kernel.files.iter().find(|file| file.path == path);
    assert_eq!(
        file.map(|file| file.bytes),
        Some(1 << 20),
        "{:#?}",
        report.kernel.files
    );
}

#[test]
fn reads_outside_io_uring_are_shallow_until_threads_overlap_them() {
    let (_disk, data) = slow_data(Duration::from_millis(5));
    let file = data.open_direct();
    let report = Tracer::over(|| read_one_by_one(&file, 100));
    report.assert_findings(&["shallow-depth", "no-io-uring"]);
    report.assert_says("shallow-depth", &["one block at a time", "threads"]);
    assert!(
        report.limit().contains("one block at a time"),
        "{}",
        report.limit()
    );

    let overlapped = || {
        std::thread::scope(|scope| {
            (0..16).for_each(|_| drop(scope.spawn(|| read_one_by_one(&file, 30))))
        })
    };
    Tracer::over(overlapped).assert_findings(&["no-io-uring"]);
}
