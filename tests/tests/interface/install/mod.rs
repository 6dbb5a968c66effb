//! Each way to install ringtune, tried outside the checkout.

mod cargo;
mod deb;

use std::path::Path;
use std::process::Command;

use ringtune_tests::product::{json, noise_file};

/// Has an installed `ringtune` read a file in `folder` under the probes, and checks the bytes and
/// the kernel's count of reads.
fn assert_does_the_main_job(mut ringtune: Command, folder: &Path) {
    let data = folder.join("data");
    let crc32 = noise_file(&data, 16 << 20, 8);
    let report = json(
        ringtune
            .arg("run")
            .arg(data)
            .args(["--verify", "crc32", "--json"]),
    );
    assert_eq!(report["crc32"], crc32);
    assert!(report["stream"]["ios"].as_u64().unwrap() > 0);
    assert_eq!(
        report["kernel"]["uring"]["submitted"], report["stream"]["ios"],
        "{}",
        report["unprobed"]
    );
}
