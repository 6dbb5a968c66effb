//! `advise postgres`: finds what holds a server's own queries back, measures what would help, and
//! writes the statements that apply it.

mod command_line;
pub mod connect;
mod device;
pub mod evidence;
mod host;
mod libpq;
mod limit;
mod plan;
pub mod queries;
mod relations;
mod remedy;
pub mod report;
mod restart;
mod script;
pub mod search;
mod server;
pub mod session;
mod settings;
mod setup;
mod sqlstate;
pub mod statements;
pub mod workers;

const BLOCK_BYTES: u64 = 8192;
/// A query that reads fewer blocks is over before its look-ahead has grown.
const FEWEST_BLOCKS: u64 = 32;
