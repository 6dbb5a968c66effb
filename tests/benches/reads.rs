//! The reads benchmarks.

fn main() {}
