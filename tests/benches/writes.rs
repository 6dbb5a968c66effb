//! The writes benchmarks.

fn main() {}
