//! `ringtune profile import`: gives another host's profile to the service.

use std::path::PathBuf;

use anyhow::Result;
use ringtune_model::Profile;
use ringtune_model::profile::Machine;
use serde::Serialize;

use crate::output::Format;
use crate::service::import::{Imported, import};

#[derive(clap::Args)]
pub struct Import {
    /// The profile
    file: PathBuf,
    /// Only for the processes of this name [default: every program]
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// The agent's control socket [default: /run/ringtune/agent.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Its state folder, for when it is not running [default: as for the agent]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    imported: Imported,
    /// How the profile's machine differs from this one.
    differences: Vec<String>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (profile, printer) = (Profile::load(&self.file)?, self.format.open()?);
        let (socket, state) = (self.socket.as_deref(), self.state.as_deref());
        let imported = import(socket, state, &profile, self.program.as_deref())?;
        let here = Machine::detect(None);
        let machines = profile.warning(&here);
        let machines = machines
            .as_deref()
            .unwrap_or("the machines are not known to differ");
        let text = format!("{imported}\n{machines}");
        let differences = profile.machine.differences(&here);
        printer.report(
            &Report {
                imported,
                differences,
            },
            &text,
        )
    }
}
