//! What to read, checked in full before anything starts.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ringtune_model::units;
use uring_engine::MethodKind;

use super::input::Input;
use super::load::Load;
use super::order::{Order, Workload};
use super::verify::Verify;
use crate::os::usage;

pub const BLOCK_BYTES: u64 = 8 << 10;

/// What stays the same through all phases.
#[derive(Clone, Debug)]
pub struct Setup {
    pub method: MethodKind,
    pub block_bytes: u64,
    /// Each job's pool.
    pub pool_bytes: u64,
    pub jobs: u64,
    pub seed: u64,
    pub verify: Option<Verify>,
    /// With this, the files are the members of a stripe and take turns of so many blocks.
    pub stripe_blocks: Option<u32>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            method: MethodKind::IoUring,
            block_bytes: BLOCK_BYTES,
            pool_bytes: 128 << 20,
            jobs: 1,
            seed: 0,
            verify: None,
            stripe_blocks: None,
        }
    }
}

impl Setup {
    /// `bytes`, the value of `option`, as a count of blocks.
    pub fn whole_blocks(&self, option: &str, bytes: u64) -> Result<u32> {
        if !bytes.is_multiple_of(self.block_bytes) {
            let block = units::size(self.block_bytes as f64);
            return Err(usage::error(format!(
                "{option} must be a multiple of the block size, {block}"
            )));
        }
        let too_large = |_| usage::error(format!("{option} is over {} blocks; lower it", u32::MAX));
        (bytes / self.block_bytes).try_into().map_err(too_large)
    }
}

/// A stretch of time with one kind of load.
#[derive(Clone, Debug)]
pub struct Phase {
    pub name: String,
    pub input: Input,
    pub order: Order,
    pub load: Load,
}

impl Phase {
    pub fn new(setup: &Setup, paths: &[PathBuf], load: Load) -> Result<Self> {
        if load.unordered && load.workload.is_index() {
            let why = "an index scan takes its rows in order; leave out --unordered";
            return Err(usage::error(why));
        }
        let input = Input::inspect(paths, setup.block_bytes)?;
        let run_blocks = match load.read_size {
            Some(bytes) => setup.whole_blocks("--read-size", bytes)?.into(),
            None => 1u64,
        };
        // A run longer than the input would only add steps that read nothing.
        let run_blocks = run_blocks.min(input.blocks()).max(1);
        let order = Order::generate(load.workload, input.blocks(), run_blocks, setup.seed);
        let mut name = load.workload.name();
        if let (Workload::Random, Some(bytes)) = (load.workload, load.read_size) {
            name += &format!(" {}", units::size(bytes as f64));
        }
        name += if load.unordered { ", unordered" } else { "" };
        name += if load.direct { ", direct" } else { "" };
        name += if load.evict { ", evicted" } else { "" };
        Ok(Self {
            name,
            input,
            order,
            load,
        })
    }

    /// Whether it reads byte ranges through a reader, and not blocks through a stream.
    pub fn is_batched(&self) -> bool {
        self.load.unordered || matches!(self.order, Order::Ranges(_))
    }

    /// Whether a pass delivers each block of the input.
    pub fn reads_everything(&self) -> bool {
        let is_generated = matches!(self.order, Order::Generated(_));
        is_generated && self.load.workload.reads_everything() && self.load.limit.is_none()
    }

    /// How many blocks the phase delivers if time does not run out, where that is known ahead.
    pub fn expected_blocks(&self) -> Option<f64> {
        let blocks = match &self.order {
            _ if self.load.limit.is_some() => return None,
            Order::Listed(blocks) => blocks.count(),
            Order::Ranges(ranges) => ranges.bytes.div_ceil(self.input.block_bytes),
            _ if self.load.workload.reads_everything() => self.input.blocks(),
            _ => return None,
        };
        Some(blocks as f64 * self.load.most_passes() as f64)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub setup: Setup,
    pub phases: Vec<Phase>,
    /// Go round the phases until this much time has passed, instead of once.
    pub repeat_for: Option<Duration>,
}

impl Plan {
    /// How much is done, from 0 to 1, where that can be told.
    pub fn progress(&self, elapsed: Duration, bytes: u64) -> Option<f64> {
        let durations = self.phases.iter().map(|phase| phase.load.duration);
        let by_time = self
            .repeat_for
            .or(durations.sum())
            .map(|all| elapsed.div_duration_f64(all));
        let blocks: Option<f64> = self.phases.iter().map(Phase::expected_blocks).sum();
        let by_bytes =
            blocks.map(|all| bytes as f64 / (all.max(1.0) * self.setup.block_bytes as f64));
        by_time
            .into_iter()
            .chain(by_bytes)
            .reduce(f64::max)
            .map(|done| done.min(1.0))
    }
}
