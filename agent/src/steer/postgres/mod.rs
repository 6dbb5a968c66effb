//! The agent's side of its link to the PostgreSQL extension, which `postgres/agent.h` specifies.

mod depth;
mod devices;
mod ledger;
mod link;
mod report;

pub use devices::Devices;
pub use ledger::OTHER;
