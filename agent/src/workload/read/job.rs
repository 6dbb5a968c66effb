//! One thread with one engine or reader, reading its share of each pass.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use uring_engine::{Control, Engine, Error, MethodKind, Reader, StreamOptions, Yielding};

use super::consumer::{Consumer, Tally};
use super::files::Files;
use super::order::{Order, Workload};
use super::plan::{Phase, Plan};
use super::ranges::Batches;
use super::verify::BadPage;
use crate::os::usage;
use crate::workload::Stop;

/// Passes to make over one phase's input, unless halted.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub phase: usize,
    pub passes: u64,
}

/// What came of a task.
#[derive(Debug)]
pub struct Done {
    pub streaming: Range<Instant>,
    /// Passes made in full.
    pub passes: u64,
    /// The blocks, or rows of an index scan, that each job took in the first of them.
    pub taken: Vec<u64>,
    pub tally: Tally,
}

pub struct Job<'a> {
    plan: &'a Plan,
    number: u64,
    halt: &'a Stop,
    /// The latest phase, and its files.
    open: Option<(usize, Open<'a>)>,
    source: Source,
}

enum Source {
    Blocks(Engine),
    Ranges(Reader),
}

enum Open<'a> {
    Blocks(Engine, Files<'a>),
    Ranges(Batches<'a>),
}

impl Source {
    fn new(plan: &Plan, control: &Control) -> Result<Self, Error> {
        macro_rules! build {
            ($builder:expr) => {
                ($builder.control(control).method(plan.setup.method))
                    .block_size(plan.setup.block_bytes as _)
                    .pool_bytes(plan.setup.pool_bytes as _)
                    .build()
            };
        }
        match plan.phases[0].is_batched() {
            true => build!(Reader::builder()).map(Self::Ranges),
            false => build!(Engine::builder()).map(Self::Blocks),
        }
    }

    fn open<'a>(&self, plan: &'a Plan, phase: usize) -> Result<(usize, Open<'a>)> {
        let (setup, wanted) = (&plan.setup, &plan.phases[phase]);
        let open = match self {
            Self::Blocks(engine) => {
                Open::Blocks(engine.clone(), Files::open(engine, setup, wanted)?)
            }
            Self::Ranges(reader) => Open::Ranges(Batches::new(reader, wanted, setup.pool_bytes)),
        };
        Ok((phase, open))
    }
}

impl<'a> Job<'a> {
    pub fn new(plan: &'a Plan, number: u64, control: &Control, halt: &'a Stop) -> Result<Self> {
        let source = Source::new(plan, control).map_err(|error| match error {
            Error::Invalid(_) => usage::error(error),
            _ => error.into(),
        })?;
        Ok(Self {
            plan,
            number,
            halt,
            // Opening for direct I/O locks the pool in memory, which must not use up a short duration.
            open: Some(source.open(plan, 0)?),
            source,
        })
    }

    pub fn method(&self) -> MethodKind {
        match &self.source {
            Source::Blocks(engine) => engine.method(),
            Source::Ranges(reader) => reader.method(),
        }
    }

    pub fn notes(&self) -> Vec<String> {
        match &self.source {
            Source::Blocks(engine) => engine.notes(),
            Source::Ranges(reader) => reader.notes(),
        }
    }

    pub fn lacked_workers(&self) -> bool {
        matches!(&self.source, Source::Blocks(engine) if engine.lacked_workers())
    }

    pub fn perform(&mut self, task: Task) -> Result<Done> {
        let (setup, phase) = (&self.plan.setup, &self.plan.phases[task.phase]);
        let (_, mut open) = match self.open.take().filter(|open| open.0 == task.phase) {
            Some(open) => open,
            None => self.source.open(self.plan, task.phase)?,
        };
        if let (Open::Blocks(_, files), true) = (&open, phase.load.evict) {
            files.invalidate();
        }

        let steps = phase.order.share(self.number, setup.jobs);
        let limit = phase
            .load
            .limit
            .map_or(u64::MAX, |all| (all + self.number) / setup.jobs);
        let started = Instant::now();
        let mut pass = Pass {
            phase,
            consumer: Consumer::new(setup, &phase.load, self.halt),
            wanted: 0,
        };
        let (mut passes, mut taken) = (0, 0);
        while passes < task.passes {
            let finished = pass.make(&mut open, steps.clone(), limit)?;
            taken = taken.max(limit - pass.wanted);
            if !finished {
                break;
            }
            // If a pass gives nothing, so would all the others.
            let Tally { blocks, rows, .. } = pass.consumer.tally;
            passes = if blocks + rows == 0 {
                task.passes
            } else {
                passes + 1
            };
        }
        let done = Done {
            streaming: started..Instant::now(),
            passes,
            taken: vec![taken],
            tally: pass.consumer.tally,
        };
        self.open = Some((task.phase, open));
        Ok(done)
    }
}

struct Pass<'a> {
    phase: &'a Phase,
    consumer: Consumer<'a>,
    /// What is left of this pass's limit. The stream is not told, just as under LIMIT.
    wanted: u64,
}

impl Pass<'_> {
    /// Returns whether the pass came to its end.
    fn make(&mut self, open: &mut Open, steps: Range<u64>, limit: u64) -> Result<bool> {
        let Phase { order, load, .. } = self.phase;
        self.wanted = limit;
        for scan in order.scans(steps, load.scan_blocks) {
            if !self.wants_more() {
                break;
            }
            self.consumer.tally.scans += 1;
            match open {
                Open::Ranges(batches) => {
                    self.wanted -= batches.scan(scan, self.wanted, &mut self.consumer)?;
                }
                Open::Blocks(engine, files) if load.workload.is_index() => {
                    self.index_scan(engine, files, scan)?;
                }
                Open::Blocks(engine, files) => self.plain_scan(engine, files, scan)?,
            }
        }
        Ok(!self.consumer.halted())
    }

    #[inline]
    fn wants_more(&self) -> bool {
        self.wanted > 0 && !self.consumer.halted()
    }

    fn plain_scan(&mut self, engine: &Engine, files: &Files, steps: Range<u64>) -> Result<()> {
        let blocks = files.blocks(self.phase.order.runs(steps));
        let mut stream = engine.stream(blocks, self.options(files));
        while self.wants_more() {
            match stream.next() {
                Some(Ok(block)) => self.consumer.consume(&block),
                Some(Err(error)) => self.note_bad_page(error)?,
                None => break,
            }
            self.wanted -= 1;
        }
        Ok(())
    }

    fn index_scan(&mut self, engine: &Engine, files: &Files, steps: Range<u64>) -> Result<()> {
        let locate = move |block| files.locate(block).0;
        let batches = self.phase.order.batches(steps);
        let batches = batches.map(|batch| batch.map(move |block| (block.map(locate), ())));
        let yielding = self.phase.load.yielding.unwrap_or(Yielding::Adaptive);
        let mut scan = engine.index_scan(batches, yielding, self.options(files));
        let mut current = None;
        while self.wants_more() {
            match scan.next_row() {
                Some(Ok(((), Some(block)))) if current != Some(block.id()) => {
                    current = Some(block.id());
                    self.consumer.consume(block);
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => self.note_bad_page(error)?,
                None => break,
            }
            self.wanted -= 1;
            self.consumer.tally.rows += 1;
        }
        self.consumer.tally.batches += scan.batches_loaded();
        Ok(())
    }

    fn options(&self, files: &Files) -> StreamOptions {
        let workload = self.phase.load.workload;
        let bulk = workload.is_bulk() && !matches!(self.phase.order, Order::Listed(_));
        let options = StreamOptions::new()
            .bulk(bulk)
            .full(workload == Workload::Prewarm);
        match &files.stripe {
            Some(stripe) => options.stripe(stripe),
            None => options,
        }
    }

    /// A page that fails verification is listed and the scan goes on. Any other error ends the run.
    fn note_bad_page(&mut self, error: Error) -> Result<()> {
        let Error::Verify {
            path, block, error, ..
        } = error
        else {
            return Err(error.into());
        };
        let page = BadPage {
            path: path.to_string_lossy().into(),
            block,
            cause: error.to_string(),
        };
        self.consumer.tally.bad_pages.add(1, [page]);
        Ok(())
    }
}
