//! The manual pages and shell completions, made from the command line's own definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell to complete for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "ringtune", &mut script);
        print(&String::from_utf8(script)?)
    }
}

#[derive(Debug, clap::Args)]
pub struct Manual {
    /// A folder that does not exist yet
    dir: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<()> {
        fs::create_dir(&self.dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.dir))
            .with_context(|| format!("cannot write the manual to a new folder {:?}", self.dir))
    }
}
