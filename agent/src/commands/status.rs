//! `ringtune status`, and `freeze`, `thaw` and `off`, which are answered with a status too.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use uring_engine::wire::Request;

use crate::control::client;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Ask {
    /// Ask only at this control socket [default: the agent's, and that of every steer]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Ask {
    /// Makes a request that is answered with a status. It fails if any that listens does not obey.
    pub fn run(self, request: &Request) -> Result<()> {
        let printer = self.format.open()?;
        let (status, failures) = client::ask(self.socket, request)?;
        if let Some(status) = status {
            match request {
                Request::Status => printer.report(&status, &status.to_string()),
                _ => printer.report(&status, &status.modes()),
            }?;
        }
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(())
    }
}
