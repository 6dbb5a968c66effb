//! What the server really makes of its settings, and which values are worth trying on it.

use anyhow::{Context, Result};
use serde::Serialize;

use super::libpq::Connection;
use super::settings::{Change, Settings};
use super::setup::{Extension, Setup};
use crate::tuning::export::limits::{Clamp, Limits};

/// A setting that the server's version lacks is absent.
#[derive(Clone, Debug, Serialize)]
pub struct Server {
    pub version: String,
    pub io_method: Option<String>,
    pub io_max_combine_limit: Option<u32>,
    pub io_max_concurrency: Option<u32>,
    pub extension: Extension,
    pub present: Settings,
    #[serde(skip)]
    pub setup: Setup,
}

impl Server {
    /// Also loads the extension into this session, if it can.
    pub fn read(connection: &Connection) -> Result<Self> {
        let mut setup = Setup::read(connection)?;
        let extension = setup.load_extension(connection)?;
        let io_method = setup.value("io_method").map(str::to_owned);
        Ok(Self {
            version: setup.value("server_version").unwrap_or_default().into(),
            io_max_combine_limit: setup.number("io_max_combine_limit"),
            io_max_concurrency: setup.number("io_max_concurrency"),
            extension,
            present: Settings {
                effective_io_concurrency: (setup.number("effective_io_concurrency"))
                    .context("the server does not show effective_io_concurrency")?,
                io_combine_limit: setup.number("io_combine_limit"),
                io_workers: (setup.number("io_workers"))
                    .filter(|_| io_method.as_deref() == Some("worker")),
                extension: extension == Extension::Preloaded
                    && setup.value("ringtune.enabled") == Some("on"),
            },
            io_method,
            setup,
        })
    }

    pub fn has_extension(&self) -> bool {
        matches!(self.extension, Extension::Preloaded | Extension::Installed)
    }

    /// Under direct I/O the page cache is not used, so a hint does nothing.
    pub fn takes_hints(&self) -> bool {
        let direct = self.setup.value("debug_io_direct").unwrap_or_default();
        !direct.to_lowercase().contains("data")
    }

    /// The limits on a scan's depth under `method`. They came in 18.
    pub fn limits(&self, method: Option<&str>) -> Option<Limits> {
        let number = |name| self.setup.number(name).map(u64::from);
        let slots = [
            "max_connections",
            "autovacuum_worker_slots",
            "max_worker_processes",
            "max_wal_senders",
        ];
        let is_chosen = ["default", "override"].contains(&self.setup.source("io_max_concurrency"));
        Some(Limits {
            buffers: number("shared_buffers")?,
            backends: slots.into_iter().map(number).sum::<Option<_>>()?,
            io_max_concurrency: match method? {
                // It has no I/Os in flight to limit, but gives hints.
                "sync" => Some(u32::MAX),
                _ => self.io_max_concurrency.filter(|_| !is_chosen),
            },
        })
    }

    /// What keeps a scan from `depth` scattered reads in flight, I/O workers apart.
    pub fn clamp(&self, depth: u32) -> Option<Clamp> {
        self.limits(self.io_method.as_deref())?.clamp(depth, 1)
    }

    pub fn held(&self, depth: u32) -> u32 {
        self.clamp(depth).map_or(depth, |clamp| clamp.depth)
    }

    /// The scattered reads that a bitmap scan keeps in flight.
    pub fn depth(&self, settings: Settings) -> u32 {
        (self.held(settings.effective_io_concurrency))
            .clamp(1, settings.io_workers.unwrap_or(u32::MAX))
    }

    /// For each setting that a session may change, the values that differ in effect from the present one.
    pub fn values(&self, start: Settings) -> Vec<Vec<Change>> {
        // The extension's hints can do best when the server does not read ahead as well.
        let mut depths = Vec::from_iter(start.extension.then_some(0));
        depths.extend([4, 16, 64, 128, 256]);
        depths.dedup_by_key(|depth| self.held(*depth));
        let present = self.held(self.present.effective_io_concurrency);
        depths.retain(|depth| self.held(*depth) != present);
        let mut lengths = Vec::from([4, 16, 128].map(|blocks| self.combined(blocks)));
        lengths.dedup();
        let present = self
            .present
            .io_combine_limit
            .map(|blocks| self.combined(blocks));
        lengths.retain(|blocks| present.is_some_and(|present| *blocks != present));
        vec![
            depths.into_iter().map(Change::Concurrency).collect(),
            lengths.into_iter().map(Change::Combine).collect(),
        ]
    }

    fn combined(&self, blocks: u32) -> u32 {
        blocks.min(self.io_max_combine_limit.unwrap_or(32))
    }

    /// A sentence for each of `settings` that is not what it seems.
    pub fn clamped(&self, settings: Settings) -> Vec<String> {
        let combine = settings
            .io_combine_limit
            .filter(|asked| self.combined(*asked) < *asked);
        let combine = combine.map(|asked| {
            format!(
                "io_combine_limit is {asked}, but io_max_combine_limit clamps it to {}; raising that takes a restart",
                self.combined(asked)
            )
        });
        let asked = settings.effective_io_concurrency;
        let depth = self.clamp(asked).map(|clamp| {
            format!(
                "effective_io_concurrency = {asked} gives a depth of {}",
                explain(&clamp)
            )
        });
        combine.into_iter().chain(depth).collect()
    }
}

/// The depth that holds, why, and what raises it.
pub fn explain(clamp: &Clamp) -> String {
    let remedy = |(name, value): &(&str, String)| format!("{name} = {value}");
    format!(
        "{}, since {}; more takes {} and a restart",
        clamp.depth,
        clamp.cause,
        Vec::from_iter(clamp.remedies.iter().map(remedy)).join(", ")
    )
}
