//! The options that choose an engine and a policy, and what they come to once they are checked.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use ringtune_model::profile::Machine;
use ringtune_model::{Direction, Key, Policy, Profile, text, units};
use uring_engine::MethodKind;
use uring_engine::tune::{Config, Memory, Tuner};

use crate::collect::Probing;
use crate::os::saving::{Destination, Kind};
use crate::os::usage;
use crate::output::note;

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineArgs {
    /// io_uring, sync, worker, uringlet, or auto (io_uring where it is allowed, else worker)
    #[arg(long, value_name = "M", default_value = "io_uring")]
    pub method: MethodKind,
    /// The size of a block; a file's last one may be short
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size, default_value = "8KiB")]
    pub block_size: u64,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyArgs {
    /// auto (the tuner), pg18, pg19, inline, async, or the path of a profile to apply as saved
    #[arg(long, value_name = "POLICY", default_value = "auto")]
    policy: PathBuf,
    /// Override one key of the policy; under auto, pin it. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(Key, String)>,
    /// Tune on from this profile
    #[arg(long, value_name = "FILE")]
    start_from: Option<PathBuf>,
    /// Save what was learned as a profile
    #[arg(long, value_name = "FILE")]
    save_profile: Option<PathBuf>,
    /// Keep the 99th percentile of I/O latency under this, such as 5ms
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    max_p99: Option<Duration>,
    /// Keep the processor time spent on each GiB under this, such as 200ms
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    max_cpu_per_gib: Option<Duration>,
    /// Attach no probes; the tuner works from the stream's own counters
    #[arg(long)]
    no_probes: bool,
    /// How closely the probes watch [default: light for steer, else full]
    #[arg(long, value_name = "HOW", conflicts_with = "no_probes")]
    probes: Option<Probing>,
}

fn setting(text: &str) -> Result<(Key, String)> {
    let Some((key, value)) = text.split_once('=') else {
        bail!("write it as KEY=VALUE, such as depth=32");
    };
    let key = key.parse()?;
    Policy::default().set(key, value)?;
    Ok((key, value.into()))
}

/// Where policies come from.
#[derive(Clone, Debug)]
enum Choice {
    /// From the tuner, which may have a profile to start from.
    Auto(Option<Profile>),
    Fixed(Policy),
    Saved(Profile),
}

/// [`PolicyArgs`] that have been checked, with their profile read.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What the user called the policy.
    pub name: String,
    choice: Choice,
    pub save_profile: Option<Destination>,
    pub probes: bool,
    /// How closely they watch, if the user has said.
    pub probing: Option<Probing>,
    /// The size of the blocks that policies count.
    pub block_size: u64,
    args: PolicyArgs,
}

impl PolicyArgs {
    /// What `--policy`, `--max-p99` and `--max-cpu-per-gib` would give.
    pub fn new(
        policy: PathBuf,
        max_p99: Option<Duration>,
        max_cpu_per_gib: Option<Duration>,
    ) -> Self {
        Self {
            policy,
            max_p99,
            max_cpu_per_gib,
            ..Self::default()
        }
    }

    /// Refuses bad input before any work starts.
    pub fn plan(&self) -> Result<Plan> {
        let word = self.policy.to_string_lossy();
        let choice = match Policy::named(&word) {
            Some(policy) => Choice::Fixed(policy),
            None if word.trim().eq_ignore_ascii_case("auto") => {
                Choice::Auto(self.start_from.as_ref().map(Profile::load).transpose()?)
            }
            None => Choice::Saved(saved(&self.policy)?),
        };
        let tuning = [
            ("--start-from", self.start_from.is_some()),
            ("--max-p99", self.max_p99.is_some()),
            ("--max-cpu-per-gib", self.max_cpu_per_gib.is_some()),
        ];
        if let Some((option, _)) = tuning
            .iter()
            .find(|(_, given)| *given && !matches!(choice, Choice::Auto(_)))
        {
            return Err(usage::error(format!(
                "{option} is for the tuner; drop it, or use --policy auto"
            )));
        }
        let destination = |path| Destination::of_option("--save-profile", path, Kind::Profile);
        Ok(Plan {
            name: text::safe(&word),
            choice,
            save_profile: self.save_profile.as_deref().map(destination).transpose()?,
            probes: !self.no_probes,
            probing: self.probes,
            block_size: 8192,
            args: self.clone(),
        })
    }
}

fn saved(path: &Path) -> Result<Profile> {
    let word = path.to_string_lossy();
    if !path.exists() && !word.contains(['/', '.']) {
        let word = text::excerpt(&word);
        return Err(usage::error(format!(
            "no policy or file is called `{word}`; give auto, pg18, pg19, inline, async or a profile's path"
        )));
    }
    Ok(Profile::load(path)?)
}

impl Plan {
    pub fn profile(&self) -> Option<&Profile> {
        match &self.choice {
            Choice::Auto(profile) => profile.as_ref(),
            Choice::Saved(profile) => Some(profile),
            Choice::Fixed(_) => None,
        }
    }

    /// Tells the user what they should know of using this plan's profile here, and returns that.
    pub fn warn(&self, machine: &Machine, directions: &[Direction]) -> Result<Vec<String>> {
        let Some(profile) = self.profile() else {
            return Ok(Vec::new());
        };
        let missing: Vec<_> = directions
            .iter()
            .filter(|way| profile.first(**way).is_none())
            .collect();
        if let ([direction, ..], Choice::Saved(_)) = (&missing[..], &self.choice)
            && missing.len() == directions.len()
        {
            bail!(
                "profile {} has no {direction} policy; make one with --save-profile",
                self.name
            );
        }
        let mut warnings: Vec<_> = missing
            .iter()
            .map(|way| format!("the profile has no {way} policy"))
            .collect();
        warnings.extend(profile.warning(machine));
        warnings
            .iter()
            .for_each(|warning| note(&format!("warning: {warning}")));
        Ok(warnings)
    }

    /// Whether the tuner chooses the policy.
    pub fn is_auto(&self) -> bool {
        matches!(self.choice, Choice::Auto(_))
    }

    /// The keys that `--set` gave.
    pub fn set_keys(&self) -> impl Iterator<Item = Key> {
        self.args.set.iter().map(|(key, _)| *key)
    }

    /// The terms for a tuner of `direction`, where `auto` stands for those of `auto`.
    pub fn config(&self, direction: Direction, auto: Config) -> Result<Config> {
        let mut config = auto;
        config.max_p99 = self.args.max_p99;
        config.max_cpu_per_gib = self.args.max_cpu_per_gib;
        config.block_bytes = self.block_size;
        config.seed = fastrand::u64(..);
        config.explore = self.is_auto();
        match &self.choice {
            Choice::Auto(_) => {}
            Choice::Fixed(policy) => config.start = policy.for_direction(direction),
            Choice::Saved(profile) => {
                config.start = profile
                    .first(direction)
                    .map_or(config.start, |entry| entry.policy);
            }
        }
        for (key, value) in &self.args.set {
            config.pin(*key, value)?;
        }
        Ok(config)
    }

    /// What a tuner of `direction` knows at the start.
    pub fn memory(&self, direction: Direction) -> Memory {
        self.profile()
            .map(|profile| Memory::from_profile(profile, direction))
            .unwrap_or_default()
    }

    /// A fixed policy gets a tuner too, which holds it and takes changes by hand.
    pub(super) fn tuner(&self, direction: Direction) -> Result<Tuner> {
        let mut auto = Config::default();
        // Every dirty block must be written, so writes have no look-ahead to ramp.
        if direction == Direction::Write {
            auto.movable = auto.movable.without(Key::Ramp);
        }
        Ok(Tuner::new(
            self.config(direction, auto)?,
            self.memory(direction),
        ))
    }
}
