//! `ringtune status`, and `freeze`, `thaw` and `off`, which are answered with a status too.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use uring_engine::wire::Request;

use crate::control::client;
use crate::control::status::Status;
use crate::output::{Format, Only};

#[derive(clap::Args)]
pub struct Ask {
    /// Ask only at this control socket [default: the agent's, and that of every steer]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    ask: Ask,
}

impl Show {
    pub fn run(self) -> Result<()> {
        let request = match self.only.filter {
            Some(_) => Request::FullStatus,
            None => Request::Status,
        };
        self.ask.tell(&request, |status| {
            status.only(&self.only);
            status.to_string()
        })
    }
}

impl Ask {
    /// Asks for a mode.
    pub fn run(self, request: &Request) -> Result<()> {
        self.tell(request, |status| status.modes())
    }

    /// Makes a request, and prints the answer. It fails if any that listens does not obey.
    fn tell(self, request: &Request, text: impl FnOnce(&mut Status) -> String) -> Result<()> {
        let printer = self.format.open()?;
        let (status, failures) = client::ask(self.socket, request)?;
        if let Some(mut status) = status {
            let text = text(&mut status);
            printer.report(&status, &text)?;
        }
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(())
    }
}
