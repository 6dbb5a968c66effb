//! `ringtune profile`: show, diff, export and import.

mod import;
mod show;

use std::path::PathBuf;

use anyhow::{Context, Result};
use ringtune_model::profile::Entry;
use ringtune_model::{Direction, Profile, Source, text};
use serde_json::{Value, json};

use crate::os::usage;
use crate::output;
use crate::tuning::export::{fio, origin, postgresql};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a profile's policies, their evidence and its machine
    Show {
        /// The profile
        file: PathBuf,
        #[command(flatten)]
        format: output::Format,
    },
    /// Show how two profiles differ
    Diff {
        /// The earlier profile
        old: PathBuf,
        /// The later one
        new: PathBuf,
        #[command(flatten)]
        format: output::Format,
    },
    /// Print a profile as PostgreSQL settings, an fio job or JSON
    Export(Export),
    /// Give the service a profile from another host, to tune on from
    Import(import::Import),
}

#[derive(clap::Args)]
pub struct Export {
    /// The profile
    file: PathBuf,
    /// What to write
    #[arg(long, ignore_case = true)]
    format: Target,
    /// The policy to export, as `profile show` names it [default: that of the load which moved most]
    #[arg(long, value_name = "NAME")]
    regime: Option<String>,
    /// The major version of PostgreSQL
    #[arg(long, value_name = "N", default_value_t = 18, value_parser = clap::value_parser!(u8).range(18..=19))]
    pg_version: u8,
    /// The file that the fio job reads [default: one that fio creates]
    #[arg(long, value_name = "PATH")]
    fio_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
    Postgresql,
    Fio,
    Json,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Show { file, format } => {
                let profile = Profile::load(file)?;
                format
                    .open()?
                    .report(&as_json(&profile), &show::profile(&profile))
            }
            Self::Diff { old, new, format } => {
                let diff = show::Diff::between(&Profile::load(old)?, &Profile::load(new)?);
                format.open()?.report(&diff, &diff.to_string())
            }
            Self::Export(export) => output::print(&export.render()?),
            Self::Import(import) => import.run(),
        }
    }
}

fn as_json(profile: &Profile) -> Value {
    let entry = |entry: &Entry| {
        let mut value = json!(entry);
        value["name"] = entry.name().into();
        value
    };
    let entries: Vec<_> = profile.entries.iter().map(entry).collect();
    json!({ "machine": profile.machine, "entries": entries, "curves": profile.curves })
}

impl Export {
    fn render(&self) -> Result<String> {
        let mut profile = Profile::load(&self.file)?;
        if let Some(name) = &self.regime {
            let names: Vec<_> = profile.entries.iter().map(Entry::name).collect();
            let wanted = |entry: &Entry| {
                [entry.name(), entry.regime.to_string()].contains(&name.to_lowercase())
            };
            profile.entries.retain(wanted);
            if profile.entries.is_empty() {
                let (name, names) = (text::excerpt(name), names.join(", "));
                return Err(usage::error(format!(
                    "the profile has no policy `{name}`; it has {names}"
                )));
            }
        }
        let block_size = profile.machine.block_size.unwrap_or(8192).clamp(1, 1 << 30);
        let empty = "the profile has no policy for this format; make one with run --save-profile";
        match self.format {
            Target::Json => output::to_json(&as_json(&profile)),
            Target::Fio => {
                let entry = origin::busiest(&profile.entries).context(empty)?;
                fio::job(
                    entry,
                    &profile.entries,
                    block_size,
                    self.fio_file.as_deref(),
                )
            }
            Target::Postgresql => {
                let mut reads = profile.entries;
                reads.retain(|entry| entry.direction == Direction::Read);
                // Where no load is known to be busiest, the settings matter most to a device's.
                reads.sort_by_key(|entry| entry.regime.source == Source::Cached);
                let entry = origin::busiest(&reads).context(empty)?;
                Ok(postgresql::settings(
                    entry,
                    &reads,
                    block_size,
                    self.pg_version,
                ))
            }
        }
    }
}
