//! Gives a profile to the service: through its socket, or into its state folder while it is stopped.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringtune_model::{Profile, text};
use serde::{Deserialize, Serialize};
use uring_engine::wire::{Channel, Request};

use super::folders;
use super::settings::Settings;
use crate::control::client::Connection;
use crate::tuning::words::counted;
use crate::tuning::{Remarks, Store};

const LARGEST_BYTES: usize = 1 << 20;
/// So many characters fit in a message, however they are escaped.
const PIECE_CHARS: usize = 8192;

#[derive(Serialize, Deserialize)]
pub struct Imported {
    /// Whether a running agent took it.
    pub to_agent: bool,
    /// Where it is kept.
    pub folder: String,
    /// The only program that it is for.
    pub program: Option<String>,
    pub policies: usize,
    pub curves: usize,
    /// The programs that the agent has tuned, and that took it at once.
    pub programs: BTreeSet<String>,
    /// Whether the agent's settings keep the tuner from the program, or from those with no table.
    pub is_overridden: bool,
}

/// Imports `profile` for the programs called `program`, or for all. If only `state` is given, no
/// agent is asked.
pub fn import(
    socket: Option<&Path>,
    state: Option<&Path>,
    profile: &Profile,
    program: Option<&str>,
) -> Result<Imported> {
    let settings = Settings::at(socket, state)?;
    if (socket.is_some() || state.is_none())
        && let Some(mut agent) = Connection::open_if_listening(&settings.socket)?
    {
        let source = Vec::from_iter(profile.to_text().map_err(anyhow::Error::msg)?.chars());
        let pieces = source.chunks(PIECE_CHARS).map(String::from_iter);
        let request = Request::Import(program.map(Into::into));
        return agent.ask_with(&request, pieces.chain([String::new()]));
    }
    folders::make_state_folder(&settings.state())?;
    let store = Store::open(&settings.state(), &mut Remarks::default())
        .context("no agent was reached; if one runs, name its socket with --socket")?;
    keep(&store, profile, program)
}

/// The profile that follows a request to import one.
pub(super) fn receive(channel: &mut Channel) -> Result<Profile> {
    let mut source = String::new();
    loop {
        let piece: String = channel.receive()?;
        if piece.is_empty() {
            return Profile::from_text(&source).map_err(anyhow::Error::msg);
        }
        source += &piece;
        ensure!(
            source.len() <= LARGEST_BYTES,
            "the profile is over the limit of 1 MiB"
        );
    }
}

pub(super) fn keep(store: &Store, profile: &Profile, program: Option<&str>) -> Result<Imported> {
    ensure!(
        !(profile.entries.is_empty() && profile.curves.is_empty()),
        "the profile has no policy; make one with --save-profile"
    );
    ensure!(
        program.is_none_or(|name| !name.trim().is_empty()),
        "the program's name is empty; give it as `ringtune status` shows it"
    );
    Ok(Imported {
        programs: store.import(profile, program)?,
        to_agent: false,
        folder: text::path(store.folder()),
        program: program.map(Into::into),
        policies: profile.entries.len(),
        curves: profile.curves.len(),
        is_overridden: false,
    })
}

impl fmt::Display for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.policies {
            1 => write!(f, "imported 1 policy")?,
            count => write!(f, "imported {count} policies")?,
        }
        if self.curves > 0 {
            write!(f, " and {}", counted(self.curves as u64, "device curve"))?;
        }
        let whom = self
            .program
            .as_deref()
            .map_or("every program".into(), text::safe);
        write!(f, " for {whom}, into {}; ", self.folder)?;
        let names = Vec::from_iter(self.programs.iter().map(|name| text::safe(name)));
        match &names[..] {
            _ if self.is_overridden => write!(
                f,
                "it is not used while the agent's settings give a fixed policy or observe"
            ),
            _ if !self.to_agent => {
                write!(f, "no agent is running, and the next one tunes on from it")
            }
            [] => write!(f, "the agent tunes on from it"),
            _ => write!(f, "the agent tunes {} on from it", names.join(", ")),
        }
    }
}
