//! The options that say how to read, which `--phase` can change within a run.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use ringtune_model::text;
use ringtune_model::units::{parse_duration, parse_size};
use uring_engine::Yielding;

use super::order::Workload;
use crate::os::usage::whole;

const MAX_WORK: u64 = 10_000;
const MAX_PASSES: u64 = 1_000_000_000;
const MAX_BLOCKS: u64 = 1 << 48;
const MAX_BATCHES: u64 = 1000;

const PHASE_KEYS: [&str; 12] = [
    "path",
    "workload",
    "read-size",
    "scan-blocks",
    "limit",
    "yield",
    "passes",
    "duration",
    "direct",
    "evict",
    "work",
    "rate",
];

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Load")]
pub struct Load {
    /// Which blocks to read, in what order
    #[arg(
        long,
        value_name = "W",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub workload: Workload,
    /// The length of the contiguous runs of `random` [default: one block]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub read_size: Option<u64>,
    /// Cut each pass into scans of N blocks, each a new stream
    #[arg(long, value_name = "N", value_parser = whole(1, MAX_BLOCKS))]
    pub scan_blocks: Option<u64>,
    /// End each pass after N blocks, or N rows of an index scan, as LIMIT does
    #[arg(long, value_name = "N", value_parser = whole(1, MAX_BLOCKS))]
    pub limit: Option<u64>,
    /// How far an index scan looks ahead: adaptive, never (without limit), or a number of batches
    /// [default: adaptive]
    #[arg(long = "yield", value_name = "Y", value_parser = yielding)]
    pub yielding: Option<Yielding>,
    /// Read the input N times [default: 1, or as often as --duration allows]
    #[arg(long, value_name = "N", value_parser = whole(1, MAX_PASSES))]
    pub passes: Option<u64>,
    /// Stop after this long, such as 500ms, 5s or 2m
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Deliver blocks or ranges as they are completed
    #[arg(long)]
    pub unordered: bool,
    /// Read with O_DIRECT, past the page cache
    #[arg(long)]
    pub direct: bool,
    /// Drop these files' cached pages before each pass
    #[arg(long)]
    pub evict: bool,
    /// Sum each block N times; 0 touches nothing
    #[arg(long, value_name = "N", value_parser = work, default_value_t = 1)]
    pub work: u64,
    /// Consume at most SIZE a second
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    pub rate: Option<u64>,
}

impl Load {
    /// How many passes to make, unless time runs out first.
    pub fn most_passes(&self) -> u64 {
        self.passes
            .unwrap_or(if self.duration.is_some() { u64::MAX } else { 1 })
    }

    /// This load with the changes of one `--phase`, and the paths that the phase names.
    pub fn changed_by(&self, phase: &str) -> Result<(Self, Vec<PathBuf>)> {
        let (mut load, mut paths) = (self.clone(), Vec::new());
        for item in phase
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            match key.trim().to_lowercase().replace('_', "-").as_str() {
                "path" => paths.push(value.trim().into()),
                key => load
                    .set(key, value.trim())
                    .with_context(|| text::excerpt(key))?,
            }
        }
        Ok((load, paths))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "workload" => self.workload = workload(value)?,
            "read-size" => self.read_size = Some(parse_size(value)?),
            "scan-blocks" => self.scan_blocks = Some(whole(1, MAX_BLOCKS)(value)?),
            "limit" => self.limit = Some(whole(1, MAX_BLOCKS)(value)?),
            "yield" => self.yielding = Some(yielding(value)?),
            "passes" => self.passes = Some(whole(1, MAX_PASSES)(value)?),
            "duration" => self.duration = Some(parse_duration(value)?),
            "direct" => self.direct = switch(value)?,
            "evict" => self.evict = switch(value)?,
            "work" => self.work = work(value)?,
            "rate" => self.rate = Some(rate(value)?),
            _ => bail!(
                "no such key; the nearest is `{}`",
                text::nearest(key, PHASE_KEYS)
            ),
        }
        Ok(())
    }
}

pub fn work(value: &str) -> Result<u64> {
    whole(0, MAX_WORK)(value)
}

fn rate(value: &str) -> Result<u64> {
    Ok(parse_size(value.trim().trim_end_matches("/s"))?)
}

fn workload(value: &str) -> Result<Workload> {
    Workload::from_str(value, true).map_err(|_| {
        let names: Vec<_> = Workload::value_variants()
            .iter()
            .map(|known| known.name())
            .collect();
        anyhow!("give one of {}", names.join(", "))
    })
}

fn yielding(value: &str) -> Result<Yielding> {
    match value.trim().to_lowercase().as_str() {
        "adaptive" => Ok(Yielding::Adaptive),
        "never" => Ok(Yielding::Never),
        batches => match whole(1, MAX_BATCHES)(batches) {
            Ok(batches) => Ok(Yielding::Fixed(batches as _)),
            Err(_) => bail!("give adaptive, never, or a number of batches up to {MAX_BATCHES}"),
        },
    }
}

fn switch(value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "" | "on" | "true" | "1" => Ok(true),
        "off" | "false" | "0" => Ok(false),
        _ => bail!("give on or off"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_changes_only_the_keys_that_it_names() {
        let base = Load {
            work: 4,
            evict: true,
            ..Load::default()
        };
        let phase = "path=a, path=b,Workload=RANDOM,read_size=32KiB,direct,evict=off";
        let (load, paths) = base.changed_by(phase).unwrap();
        assert_eq!(paths, ["a", "b"].map(PathBuf::from));
        assert_eq!(
            (load.workload, load.read_size),
            (Workload::Random, Some(32 << 10))
        );
        assert_eq!((load.work, load.direct, load.evict), (4, true, false));
    }

    #[test]
    fn a_bad_phase_names_the_key_and_the_remedy() {
        let error = |phase| format!("{:#}", Load::default().changed_by(phase).unwrap_err());
        assert_eq!(
            error("durration=1s"),
            "durration: no such key; the nearest is `duration`"
        );
        assert_eq!(
            error("work=-1"),
            "work: give a whole number from 0 to 10000"
        );
    }
}
