//! The postgres benchmarks.

fn main() {}
