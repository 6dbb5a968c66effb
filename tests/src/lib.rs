//! The rigs that the end-to-end tests and the benchmarks share.

pub mod direct;
pub mod fio;
pub mod guest;
pub mod pairs;
pub mod postgres;
pub mod product;
pub mod ring;
pub mod seccomp;
pub mod service;
pub mod slow_disk;
pub mod tmux;
