//! The benchmarks of reading. Each prints a Markdown table; docs/benchmarks/reads.md explains them.

mod against_fio;
mod checksum;
#[path = "../../tests/read/footprint.rs"]
mod footprint;
mod memory;
mod scans;

use std::path::Path;
use std::process::Command;

use ringtune_tests::{pairs, product};
use serde_json::Value;

use against_fio::Way;

const MIB: f64 = (1 << 20) as f64;
const GIB: f64 = (1 << 30) as f64;

fn main() {
    let benchmarks: [(&str, fn()); 10] = [
        ("fio-inline-1", || against_fio::table(Way::Inline, &[1])),
        ("fio-inline-16", || against_fio::table(Way::Inline, &[16])),
        ("fio-async", || against_fio::table(Way::Async, &[16])),
        ("fio-direct", || against_fio::table(Way::Direct, &[1, 16])),
        ("checksum", checksum::run),
        ("index", scans::index),
        ("yield", scans::yielding),
        ("workloads", scans::method_by_workload),
        ("depths", scans::method_by_depth),
        ("memory", memory::run),
    ];
    for (name, benchmark) in benchmarks {
        if pairs::wanted(name) {
            println!("\n## {name}\n");
            benchmark();
        }
    }
}

/// `ringtune run` on `path`, with options that are separated by spaces.
fn run(path: &Path, options: &str) -> Command {
    let mut command = product::ringtune(["run", "--json"]);
    command.arg(path).args(options.split_whitespace());
    command
}

/// The report of an unprobed run in a fresh process.
fn report(path: &Path, options: &str) -> Value {
    product::json(run(path, options).arg("--no-probes"))
}

fn bytes_per_second(report: &Value) -> f64 {
    report["bytes"].as_f64().expect("bytes") / report["seconds"].as_f64().expect("seconds")
}

/// Starts a table whose columns are named in `names`, with bars between them.
fn heading(names: &str) {
    println!("| {names} |\n|{}", "---|".repeat(names.split('|').count()));
}
