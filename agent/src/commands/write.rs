//! `ringtune write`: a write workload, in files that it creates.

use anyhow::Result;

use crate::output::Output;
use crate::tuning::PolicyArgs;
use crate::workload::write::load::Options;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.options.run(&self.policy, &self.output)
    }
}
