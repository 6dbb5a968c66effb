//! The probes benchmarks.

fn main() {}
