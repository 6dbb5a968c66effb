//! eBPF probes on io_uring and the block layer.
//!
//! The probes are C programs, compiled into this crate, that add up what they see inside the
//! kernel. They need Linux 6.1 or later with BTF, and `CAP_BPF` with `CAP_PERFMON`.
//!
//! ```no_run
//! use ringtune_bpf::{Probes, Target};
//!
//! let probes = Probes::attach(Target::All)?;
//! let earlier = probes.snapshot()?;
//! std::thread::sleep(std::time::Duration::from_secs(1));
//! let second = probes.snapshot()?.since(&earlier);
//! println!("{} requests a second", second.uring.submitted);
//! # Ok::<(), ringtune_bpf::Error>(())
//! ```

mod budget;
mod cast;
mod error;
mod files;
mod hooks;
mod host;
mod keeper;
mod layout;
mod ledger;
mod load;
mod names;
mod outliers;
mod probes;
mod rings;
mod shared;
mod switches;
mod tables;
mod target;

pub use error::Error;
pub use hooks::{Hook, optional_hooks};
pub use probes::{Options, Probes, idle_ns};
pub use target::{Target, is_running};
