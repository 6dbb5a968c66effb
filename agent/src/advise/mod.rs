//! `advise postgres`: measures a server's own queries under other settings, and recommends the best.

mod command_line;
pub mod connect;
mod host;
mod libpq;
pub mod report;
pub mod restart;
pub mod search;
pub mod server;
pub mod session;
mod sqlstate;
pub mod statements;

/// A query that reads fewer blocks is over before its look-ahead has grown.
pub const FEWEST_BLOCKS: u64 = 32;
