//! Tunes unmodified liburing programs: a preloaded library rewrites their flags, as a policy file
//! in shared memory tells it to. [`postgres`] reaches the PostgreSQL extension instead.

pub mod expected;
pub mod loaded;
mod lookup;
mod meter;
mod policy_file;
pub mod postgres;
pub mod preload;
mod process;
mod processes;
pub mod program;
mod remarks;
mod report;
mod steered;
mod tasks;
pub mod terms;

pub use policy_file::PolicyFile;
pub use processes::Processes;
pub use remarks::Untouched;
pub use report::{Report, Summary, Tuning};
pub use terms::Terms;
