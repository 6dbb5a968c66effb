//! `ringtune copy`: copies a file or a folder through a read and a write stream.

use anyhow::Result;

use crate::output::Output;
use crate::tuning::PolicyArgs;
use crate::workload::write::copy::Options;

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
