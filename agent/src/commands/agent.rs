//! `ringtune agent`: the service, and the options that only print something of it.

use anyhow::Result;
use ringtune_model::text;
use rustix::process::umask;

use crate::output;
use crate::service::settings::Sources;
use crate::service::{daemon, folders};
use crate::steer::preload;
use crate::tuning::Remarks;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Print the variables that bring a program under this agent's steering, and exit
    #[arg(long, conflicts_with = "check")]
    environment: bool,
    /// Check the settings, print them, and exit
    #[arg(long)]
    check: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let settings = self.sources.load()?;
        if self.check {
            let mut remarks = Remarks::default();
            self.sources.plans(&settings)?.compare(&mut remarks);
            remarks
                .lines()
                .iter()
                .for_each(|line| output::note(&format!("warning: {line}")));
            return output::print(&settings.to_string());
        }
        // What others need, such as the library, is opened to them by name.
        umask(0o077.into());
        if self.environment {
            // The program may start before any agent has.
            folders::make_state_folder(&settings.state())?;
            preload::install(&settings.library())?;
            let (library, policy) = (
                text::path(&settings.library()),
                text::path(&settings.policy_file()),
            );
            return output::print(&format!("LD_PRELOAD={library}\nRINGTUNE_POLICY={policy}"));
        }
        daemon::run(self.sources, settings)
    }
}
