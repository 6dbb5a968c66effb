//! End-to-end tests, benchmarks and their rigs.
