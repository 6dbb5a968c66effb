//! The server's settings, and the ones that are worth trying on it.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::libpq::Rows;

pub const SETTINGS_QUERY: &str = "SELECT name, setting FROM pg_catalog.pg_settings WHERE name IN \
    ('server_version', 'server_version_num', 'effective_io_concurrency', 'io_combine_limit', \
    'io_method', 'io_max_combine_limit', 'io_max_concurrency')";

/// The two settings that a session may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Settings {
    pub effective_io_concurrency: u32,
    /// In blocks.
    pub io_combine_limit: u32,
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            effective_io_concurrency,
            io_combine_limit,
        } = self;
        write!(
            f,
            "effective_io_concurrency = {effective_io_concurrency}, io_combine_limit = {io_combine_limit}"
        )
    }
}

/// Those of the settings that arrived in 18 are absent for 17.
#[derive(Clone, Debug, Serialize)]
pub struct Server {
    pub version: String,
    pub io_method: Option<String>,
    pub io_max_combine_limit: Option<u32>,
    pub io_max_concurrency: Option<u32>,
    pub present: Settings,
}

impl Server {
    pub fn from_rows(rows: Rows) -> Result<Self> {
        let pairs = rows.into_iter().flat_map(<[String; 2]>::try_from);
        let settings: BTreeMap<_, _> = pairs.map(|[name, value]| (name, value)).collect();
        let number = |name: &str| settings.get(name)?.parse::<u32>().ok();
        let required =
            |name| number(name).with_context(|| format!("the server does not show {name}"));
        let major = required("server_version_num")? / 10_000;
        ensure!(
            major >= 17,
            "this is PostgreSQL {major}, which has no read streams to tune; advise needs 17 or later"
        );
        Ok(Self {
            version: settings.get("server_version").cloned().unwrap_or_default(),
            io_method: settings.get("io_method").cloned(),
            io_max_combine_limit: number("io_max_combine_limit"),
            io_max_concurrency: number("io_max_concurrency"),
            present: Settings {
                effective_io_concurrency: required("effective_io_concurrency")?,
                io_combine_limit: required("io_combine_limit")?,
            },
        })
    }

    /// What the server makes of `settings`: it accepts higher values, and silently uses these.
    fn effective(&self, settings: Settings) -> Settings {
        // The sync method has no I/Os in flight to limit; it gives hints instead.
        let in_flight = self
            .io_max_concurrency
            .filter(|_| self.io_method.as_deref() != Some("sync"));
        Settings {
            effective_io_concurrency: settings
                .effective_io_concurrency
                .min(in_flight.unwrap_or(1000)),
            io_combine_limit: settings
                .io_combine_limit
                .min(self.io_max_combine_limit.unwrap_or(32)),
        }
    }

    /// Settings that differ in effect from the present ones and from each other.
    pub fn candidates(&self) -> Vec<Settings> {
        let present = self.effective(self.present);
        let mut candidates = Vec::new();
        for effective_io_concurrency in [present.effective_io_concurrency, 4, 16, 64, 256] {
            for io_combine_limit in [present.io_combine_limit, 4, 16, 128] {
                candidates.push(self.effective(Settings {
                    effective_io_concurrency,
                    io_combine_limit,
                }));
            }
        }
        candidates.sort();
        candidates.dedup();
        candidates.retain(|candidate| *candidate != present);
        candidates
    }

    /// A sentence for each present setting that is not what it seems.
    pub fn clamped(&self) -> Vec<String> {
        let (asked, used) = (self.present, self.effective(self.present));
        let settings = [
            (
                "io_combine_limit",
                asked.io_combine_limit,
                "io_max_combine_limit",
                used.io_combine_limit,
            ),
            (
                "effective_io_concurrency",
                asked.effective_io_concurrency,
                "io_max_concurrency",
                used.effective_io_concurrency,
            ),
        ];
        let clamped = settings
            .into_iter()
            .filter(|(_, asked, _, used)| asked > used);
        clamped
            .map(|(name, asked, limit, used)| {
                format!("{name} is {asked}, but {limit} clamps it to {used}; raising that takes a restart")
            })
            .collect()
    }
}
