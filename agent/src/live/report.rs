//! Where a command's report goes: text or JSON on standard output, or JSON in a file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::os::output::{self, Destination, Kind};

/// The choice between a text report and a JSON one.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Format {
    /// Give the report as one JSON object, on standard output or in FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-", help_heading = "Output")]
    json: Option<PathBuf>,
}

impl Format {
    /// Checks the destination. Call it before the work, so that a mistake costs nothing.
    pub fn open(&self) -> Result<Printer> {
        Ok(match &self.json {
            None => Printer::Text,
            Some(path) if path == Path::new("-") || output::is_stdout(path) => Printer::Json,
            Some(path) => Printer::File(Destination::of_option("--json", path, Kind::Report)?),
        })
    }
}

/// A checked destination for a report.
#[derive(Debug)]
pub enum Printer {
    /// Text on standard output.
    Text,
    /// JSON on standard output.
    Json,
    /// JSON in this file, and text on standard output.
    File(Destination),
}

impl Printer {
    /// Gives the report in the form that was asked for.
    pub fn report(&self, json: &impl Serialize, text: &str) -> Result<()> {
        let encode = || serde_json::to_string_pretty(json).map(|object| object + "\n");
        match self {
            Self::Text => print(text),
            Self::Json => print(&encode()?),
            Self::File(destination) => {
                // Each is tried whatever becomes of the other: the figures may have taken hours.
                let saved = destination.save(encode()?.as_bytes());
                let printed = print(text);
                saved.and(printed)
            }
        }
    }
}

/// Writes whole lines to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let newline = if text.is_empty() || text.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}{newline}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, if anybody is there to read it.
pub fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
