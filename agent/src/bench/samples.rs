//! Everything that was measured. It is saved after each step, so that a benchmark can resume.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringtune_model::{Policy, Ratio, text};
use serde::{Deserialize, Serialize};

const MAX_BYTES: u64 = 64 << 20;

/// Each rival's bytes a second, in one round.
pub type Round = BTreeMap<String, f64>;

/// What must be the same for samples to belong together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Method {
    pub version: String,
    pub machine: BTreeMap<String, String>,
    pub size_bytes: u64,
    pub auto_ns: u64,
    pub fixed_ns: u64,
    pub rivals: Vec<String>,
    /// Whether `auto` runs without probes.
    #[serde(default)]
    pub unprobed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Samples {
    pub method: Method,
    pub cells: BTreeMap<String, CellSamples>,
    pub changing: Vec<ChangingRound>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CellSamples {
    /// The settings that were found by search, by rival.
    pub settings: BTreeMap<String, Policy>,
    pub rounds: Vec<Round>,
    /// One for each round in which `auto` claimed a gain.
    #[serde(default)]
    pub claims: Vec<Claim>,
}

/// The gain that `auto` reported, and the ratio of the same two policies when each ran alone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Claim {
    pub claimed: f64,
    pub outside: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangingRound {
    pub rates: Round,
    /// For each phase, how long `auto` took to reach 90% of the best. Null if it never did.
    pub recovery_ns: Vec<Option<u64>>,
}

impl Samples {
    pub fn new(method: Method) -> Self {
        Self {
            method,
            cells: BTreeMap::new(),
            changing: Vec::new(),
        }
    }

    /// The samples of the report at `path`, which must have been taken by `method`.
    pub fn resume(path: &Path, method: &Method) -> Result<Self> {
        #[derive(Deserialize)]
        struct Report {
            samples: Samples,
        }
        let load = || {
            let Report { samples } = serde_json::from_str(&text::read(path, MAX_BYTES)?)?;
            ensure!(
                samples.method == *method,
                "it was measured with other options, or on another machine or version"
            );
            Ok(samples)
        };
        load().with_context(|| {
            format!(
                "cannot resume from {}; choose another --out to start again",
                text::path(path)
            )
        })
    }
}

/// `rival` over `baseline` in one round.
pub fn ratio(round: &Round, rival: &str, baseline: &str) -> Option<f64> {
    Some(round.get(rival)? / round.get(baseline)?)
}

/// `auto` over each other rival.
pub fn auto_over<'a>(rounds: impl Iterator<Item = &'a Round> + Clone) -> BTreeMap<String, Ratio> {
    let rivals = rounds
        .clone()
        .take(1)
        .flat_map(Round::keys)
        .filter(|rival| *rival != "auto");
    let over = |rival: &String| {
        Some((
            rival.clone(),
            Ratio::of(
                rounds
                    .clone()
                    .filter_map(|round| ratio(round, "auto", rival)),
            )?,
        ))
    };
    rivals.filter_map(over).collect()
}
