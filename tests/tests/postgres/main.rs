//! `steer` and `advise postgres`, on a real PostgreSQL 18 and a small liburing program.

mod advise;
mod baseline;
mod export;
mod harm;
mod library;
mod rig;
mod server;
mod steer;
mod tuning;
