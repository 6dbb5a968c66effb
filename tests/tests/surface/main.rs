//! What the manual of a release shows keeps working: commands and flags, JSON keys, metrics,
//! settings and Rust examples.
//!
//! `released/` lists them, and `library/` holds the examples as they were printed. Add to both at a
//! release. Take something out only if it is unsafe, and give the upgrade step in the changelog.

mod commands;
mod json;
mod library;
mod listing;
mod metrics;
mod settings;
