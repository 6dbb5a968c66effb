//! The user's queries on their server: a first look at each, and then the runs that a search asks for.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ringtune_model::text;
use rustix::fs::OFlags;

use super::FEWEST_BLOCKS;
use super::device::Device;
use super::evidence::Timings;
use super::limit::{Binds, Waits};
use super::plan::{Reader, Run};
use super::relations::Relation;
use super::search::{Runner, Start, Stop};
use super::session::Session;
use super::settings::{Change, Settings};
use super::statements::Statement;
use super::workers::{MOST_WORKERS, Workers};
use crate::output;

pub struct Query {
    pub statement: Statement,
    relations: Vec<Relation>,
    /// The run that fills the caches.
    pub first: Option<Run>,
    /// The next, which shows what every later one will read.
    pub second: Option<Run>,
    /// Those of the second run, or else of the first.
    pub waits: Option<Waits>,
}

impl Query {
    /// Whether only its first run waited for the device.
    pub fn was_cold_once(&self) -> bool {
        self.waits.is_some() && self.second.is_some_and(|run| Waits::of(&run).is_none())
    }

    fn overridden(&self) -> impl Iterator<Item = &(String, u32)> {
        self.relations
            .iter()
            .flat_map(|relation| &relation.overridden)
    }
}

pub struct Queries<'a> {
    pub session: Session,
    pub list: Vec<Query>,
    pub evict: bool,
    /// Present if `io_workers` may be changed.
    pub workers: Option<Workers<'a>>,
    /// By the number of their filesystem.
    devices: BTreeMap<u64, Device>,
}

impl Runner for Queries<'_> {
    fn run(&mut self, query: usize, settings: Settings) -> Result<Run, Stop> {
        if let Some((workers, count)) = self.workers.as_mut().zip(settings.io_workers) {
            let failed = |error| Stop::Failed(format!("cannot set io_workers: {error:#}"));
            workers.set(count).map_err(failed)?;
        }
        let Query {
            statement,
            relations,
            ..
        } = &self.list[query];
        if self.evict {
            self.session.evict(relations)?;
        }
        self.session.run(&statement.text, relations, settings)
    }

    fn time_left(&self) -> Duration {
        self.session.time_left()
    }

    fn progress(&mut self, line: &str) {
        output::note(line);
    }
}

impl Queries<'_> {
    pub fn new(session: Session, statements: Vec<Statement>, evict: bool) -> Self {
        let query = |statement| Query {
            statement,
            relations: Vec::new(),
            first: None,
            second: None,
            waits: None,
        };
        Self {
            session,
            list: statements.into_iter().map(query).collect(),
            evict,
            workers: None,
            devices: BTreeMap::new(),
        }
    }

    /// Runs each query twice, and marks those that read enough to be measured.
    pub fn survey(&mut self, timings: &mut [Timings]) -> Result<(), Stop> {
        for (index, timings) in timings.iter_mut().enumerate() {
            match self.survey_one(index) {
                Ok(run) => timings.measured = run.blocks_read >= FEWEST_BLOCKS,
                Err(Stop::Statement(error)) => {
                    let Statement { number, line, .. } = self.list[index].statement;
                    output::note(&format!("query {number}, line {line}: {error}"));
                    timings.error = Some(error);
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    fn survey_one(&mut self, index: usize) -> Result<Run, Stop> {
        let (session, query) = (&self.session, &mut self.list[index]);
        query.relations = session.admit(&query.statement.text)?;
        if self.evict {
            session.evict(&query.relations)?;
        }
        let first = session.survey(&query.statement.text, &mut query.relations)?;
        (query.first, query.waits) = (Some(first), Waits::of(&first));

        let second = self.run(index, self.session.server.present)?;
        let waits = Waits::of(&second).or(Waits::of(&first)).map(|mut waits| {
            waits.device = self.device_of(index);
            waits
        });
        (self.list[index].second, self.list[index].waits) = (Some(second), waits);
        Ok(second)
    }

    fn device_of(&mut self, query: usize) -> Option<Device> {
        let largest = self.list[query].relations.first()?;
        let file = self
            .session
            .local?
            .open(&largest.file, OFlags::DIRECT)
            .ok()?;
        let device = match self.devices.entry(file.metadata().ok()?.dev()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Device::measure(&file)?),
        };
        Some(device.clone())
    }

    /// Only what can reach the reads that the queries make, with the most promising first.
    pub fn candidates(&self) -> Vec<Start> {
        let server = &self.session.server;
        let any_read_by = |readers: &[Reader]| {
            let blocks = |run: Run| {
                readers
                    .iter()
                    .map(|reader| run.by(*reader).blocks)
                    .sum::<u64>()
            };
            (self.list.iter())
                .any(|query| query.second.is_some_and(|run| blocks(run) >= FEWEST_BLOCKS))
        };
        // A function may hold a scan of any kind.
        let has_streams = any_read_by(&[Reader::Bitmap, Reader::Sequential, Reader::Other]);
        let has_scattered = any_read_by(&[Reader::Bitmap, Reader::Index, Reader::Other]);
        let mut starts = vec![server.present];
        if self.workers.is_some() && has_streams {
            let more = server.present.with(Change::Workers(self.useful_workers()));
            starts.extend((more.io_workers > server.present.io_workers).then_some(more));
        }
        if server.has_extension() && !server.present.extension && has_scattered {
            starts.extend(
                starts
                    .clone()
                    .iter()
                    .map(|start| start.with(Change::Extension)),
            );
        }
        let start = |settings| Start {
            settings,
            values: if has_streams {
                server.values(settings)
            } else {
                Vec::new()
            },
        };
        starts.into_iter().rev().map(start).collect()
    }

    /// As many as the devices reward. For reads from the page cache, as many as there may be.
    fn useful_workers(&self) -> u32 {
        let depth = |query: &Query| query.waits.as_ref().map(Waits::useful_depth);
        let useful = self.list.iter().filter_map(depth).max();
        useful.unwrap_or(MOST_WORKERS).min(MOST_WORKERS)
    }

    pub fn binds(&self, query: &Query) -> Option<Binds> {
        let server = &self.session.server;
        let largest = query
            .relations
            .first()
            .and_then(|table| table.overridden.as_ref());
        let concurrency = largest.map_or(server.present.effective_io_concurrency, |own| own.1);
        Some(query.waits.as_ref()?.binds(server, concurrency))
    }

    /// What the user should know before believing the figures.
    pub fn notes(&self) -> Vec<String> {
        let Session {
            server,
            local,
            evictor,
            recovery,
            ..
        } = &self.session;
        let mut notes = Vec::from_iter(recovery.clone());
        let overridden: BTreeSet<_> = self.list.iter().flat_map(Query::overridden).collect();
        notes.extend(overridden.into_iter().map(|(tablespace, setting)| {
            format!(
                "tablespace {} has its own effective_io_concurrency of {setting}, which SET does not reach; \
                 change it with ALTER TABLESPACE",
                text::safe(tablespace)
            )
        }));
        match local.map(|local| local.device_bytes()) {
            None => notes.push(
                "the server is remote, or behind a container or a pooler, so it cannot be probed: \
                 its device reads are unknown and its page cache cannot be evicted"
                    .into(),
            ),
            Some(Err(error)) => notes.push(format!(
                "device reads are unknown ({error}); run as root or as the server's user"
            )),
            Some(Ok(_)) => {}
        }
        if self.evict && evictor.is_none() {
            notes.push(match server.setup.major() {
                ..17 => "shared buffers were not evicted, which is possible only from PostgreSQL 17; give queries that read more than those hold".into(),
                _ => "shared buffers were not evicted; for that, run `CREATE EXTENSION pg_buffercache` (or update it), and connect as a superuser".into(),
            });
        }
        let unevicted = (self.list.iter())
            .filter(|query| self.evict && query.first.is_some() && query.relations.is_empty());
        notes.extend(unevicted.map(|query| {
            format!(
                "nothing was evicted for line {}, which holds no table of yours open",
                query.statement.line
            )
        }));
        notes
    }
}
