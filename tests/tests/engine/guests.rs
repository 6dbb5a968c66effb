//! What needs another kernel, or a setting of a whole host.

use std::env;

use ringtune_tests::guest::Guest;
use ringtune_tests::product;

/// These kernels may keep forced reads in the other pool of workers.
const CAP_TESTS: &str = "engine-tests --test-threads=1 --nocapture a_changed_cap workers_keep_to waits_on_itself >tests 2>&1";

fn run(series: &str, script: &str) -> impl Fn(&str) -> String + use<> {
    let outcome = Guest::new(series)
        .with_program("engine-tests", &env::current_exe().unwrap())
        .with_program("scan", &product::program("examples/scan"))
        .run(&format!("{CAP_TESTS} || cat tests\n{script}"));
    let text = move |name: &str| String::from_utf8(outcome.file(name)).unwrap();
    assert!(text("tests").contains("ok. 3 passed"), "{}", text("tests"));
    text
}

#[test]
fn on_linux_6_1_the_cap_and_the_affinity_hold() {
    let _ = run("6.1", "");
}

#[test]
fn on_linux_6_12_they_hold_too_and_a_ring_that_the_sysctl_denies_is_named() {
    let text = run(
        "6.12",
        "printf 123456789 >/var/tmp/digits
         echo 2 >/proc/sys/kernel/io_uring_disabled
         scan /var/tmp/digits >crc 2>notes",
    );
    assert_eq!(text("crc"), "cbf43926\n");
    let notes = text("notes");
    assert!(notes.contains("using the worker method"), "{notes}");
    assert!(notes.contains("kernel.io_uring_disabled is 2"), "{notes}");
}
