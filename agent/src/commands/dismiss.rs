//! `ringtune dismiss`: tells the agent that a program is meant to run unsteered.

use std::path::PathBuf;

use anyhow::Result;
use ringtune_model::text;
use uring_engine::Link;
use uring_engine::wire::Request;

use crate::control::client::Connection;
use crate::control::status::Status;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Dismiss {
    /// The program, as `status` names it
    #[arg(value_name = "NAME")]
    name: String,
    /// The agent's control socket
    #[arg(long, value_name = "PATH", default_value = Link::SOCKET)]
    socket: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Dismiss {
    pub fn run(self) -> Result<()> {
        let (printer, name) = (self.format.open()?, text::safe(&self.name));
        let status: Status = Connection::open(&self.socket)?.ask(&Request::Dismiss(self.name))?;
        printer.report(
            &status,
            &format!("{name} is not expected to be steered, until it next is"),
        )
    }
}
