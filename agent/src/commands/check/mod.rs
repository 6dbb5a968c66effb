//! `ringtune check`: what a host or a process supports, with a remedy for what it does not.

mod host;
mod process;
mod steering;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ringtune_model::text;
use serde::Serialize;

use crate::output::{self, kernel::wrap};
use crate::service::settings::STATE;

#[derive(clap::Args)]
pub struct Check {
    /// Check this process too: its seccomp filter, limits and rings, how it links liburing, and whether it is steered
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,

    /// The agent's state folder, which says what is expected to be steered
    #[arg(long, value_name = "DIR", default_value = STATE)]
    state: PathBuf,

    #[command(flatten)]
    format: output::Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Something is narrower than it could be, or could not be checked.
    Limited,
    /// Something stops io_uring or the probes altogether.
    Failed,
}

#[derive(Serialize)]
struct Item {
    name: String,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Report {
    checks: Vec<Item>,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let printer = self.format.open()?;
        let of_process = self.pid.map(process::items).transpose()?;
        let mut checks = host::items();
        checks.extend(steering::gone(&self.state));
        checks.extend(of_process.into_iter().flatten());
        checks.extend(self.pid.and_then(steering::of_process));
        let failed = checks.iter().any(|item| item.status == Status::Failed);
        let text: String = checks.iter().map(Item::lines).collect();
        printer.report(&Report { checks }, &text)?;
        Ok(if failed {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}

impl Item {
    /// Something that is in order.
    fn new(name: &str, detail: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            status: Status::Ok,
            detail: detail.into(),
            remedy: None,
        }
    }

    /// The same, limited if `trouble` holds.
    fn limited(self, trouble: bool, remedy: &str) -> Self {
        self.graded(trouble, Status::Limited, remedy)
    }

    /// The same, failed if `trouble` holds.
    fn failed(self, trouble: bool, remedy: &str) -> Self {
        self.graded(trouble, Status::Failed, remedy)
    }

    fn graded(self, trouble: bool, status: Status, remedy: &str) -> Self {
        if trouble {
            Self {
                status,
                remedy: Some(remedy.to_owned()),
                ..self
            }
        } else {
            self
        }
    }

    fn lines(&self) -> String {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Limited => "limited",
            Status::Failed => "FAILED",
        };
        let remedy = self.remedy.as_deref().map(wrap).unwrap_or_default();
        format!(
            "{status:<8}{:<27}{}\n{remedy}",
            self.name,
            text::safe(&self.detail)
        )
    }
}
