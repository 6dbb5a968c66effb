//! Where a command's report goes: text or JSON on standard output, or JSON in a file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ringtune_model::units;
use serde::Serialize;

use crate::os::saving::{self, Destination, Kind};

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
            Some(path) if path == Path::new("-") || saving::is_stdout(path) => Printer::Json,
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
        match self {
            Self::Text => print(text),
            Self::Json => print(&to_json(json)?),
            Self::File(destination) => {
                // Each is tried whatever becomes of the other: the figures may have taken hours.
                let saved = destination.save(to_json(json)?.as_bytes());
                let printed = print(text);
                saved.and(printed)
            }
        }
    }
}

/// A report in the envelope that all of them share.
pub fn envelope<T: Serialize>(report: T) -> impl Serialize {
    #[derive(Serialize)]
    struct Envelope<T> {
        schema: u32,
        #[serde(flatten)]
        report: T,
    }
    Envelope { schema: 1, report }
}

/// The same, as the text of a file.
pub fn to_json(report: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(&envelope(report))? + "\n")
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

/// Such as `1 GiB in 2 s, 512 MiB/s`.
pub fn throughput(bytes: u64, seconds: f64) -> String {
    let (size, time) = (units::size(bytes as f64), units::time(seconds * 1e9));
    match bytes {
        0 => format!("{size} in {time}"),
        _ => format!("{size} in {time}, {}", units::rate(bytes as f64 / seconds)),
    }
}
