//! Measures a process's memory from outside.

use std::process::Command;

use ringtune_tests::product;

/// The calls that `command` makes to allocate, as counted by glibc's `libmemusage`.
pub fn allocations(command: &mut Command) -> u64 {
    let said = product::succeed(command.env("LD_PRELOAD", "libmemusage.so")).stderr;
    let said = String::from_utf8_lossy(&said);
    let counts = said.lines().filter_map(|line| {
        let (_, row) = line.split_once("alloc|")?;
        row.split_whitespace()
            .find_map(|word| word.parse::<u64>().ok())
    });
    let calls = counts.sum();
    product::require(calls > 0, "glibc's libmemusage.so counted nothing");
    calls
}

/// The most memory that `command` has resident at one time, by GNU `time`.
pub fn peak_bytes(command: &mut Command) -> u64 {
    let mut timed = Command::new("time");
    timed
        .arg("--format=%M")
        .arg(command.get_program())
        .args(command.get_args());
    let said = String::from_utf8(product::succeed(&mut timed).stderr).unwrap();
    let kibibytes: u64 = said
        .lines()
        .last()
        .and_then(|line| line.parse().ok())
        .expect("a size");
    kibibytes << 10
}
