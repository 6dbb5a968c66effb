//! The workloads, as one thread runs them on its own files.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use ringtune_model::{Histogram, Policy};
use uring_engine::write::{Log, WriteFile, WriteStream};
use uring_engine::{Control, Engine, FileOptions, MethodKind, StreamOptions};

use super::content::{Content, Ledger};
use super::plan::{Plan, Workload};
use crate::read::Shuffle;
use crate::write::session::Stop;

/// Set-up syncs and closes its files this many at a time.
const BATCH_FILES: usize = 256;
/// How much `vacuum` may read ahead.
const READ_POOL_BYTES: usize = 32 << 20;

/// What came of a job.
pub struct Done {
    pub running: Range<Instant>,
    /// Passes made in full.
    pub passes: u64,
    pub unlinked: u64,
    /// From a commit's append to its acknowledgement.
    pub commit_ns: Histogram,
    pub ledger: Ledger,
}

/// Writes the files that the workload starts from. It uses no ring, so no probe counts it.
pub fn prepare(plan: &Plan, stopped: &dyn Fn() -> bool) -> Result<()> {
    if plan.workload == Workload::Bulk {
        return Ok(());
    }
    let mut policy = Policy::default();
    (policy.depth, policy.combine) = (1, Policy::MAX_COMBINE);
    let settings = plan.stream(&Control::new(policy)).method(MethodKind::Sync);
    let mut stream = settings.bulk(true).build()?;
    for job in 0..plan.jobs {
        let mut content = Content::new(plan, !job);
        for (count, path) in (1..).zip(plan.paths(job)) {
            let file = stream.create(path, FileOptions::new().direct(plan.direct))?;
            file.reserve(0..plan.file_bytes())?;
            for number in 0..plan.file_blocks {
                ensure!(!stopped(), "stopped while the files were being made");
                content.fill(stream.buffer(&file, number)?, number);
            }
            if count % BATCH_FILES == 0 {
                stream.checkpoint()?;
            }
        }
        stream.checkpoint()?;
    }
    Ok(())
}

pub fn run(plan: &Plan, number: u64, control: &Control, halt: &Stop) -> Result<Done> {
    let stream = plan.stream(control).build()?;
    let mut job = Job {
        plan,
        number,
        halt,
        content: Content::new(plan, number),
        started: Instant::now(),
        ended: Instant::now(),
        passes: 0,
        unlinked: 0,
        commit_ns: Histogram::default(),
    };
    match plan.workload {
        Workload::Checkpoint | Workload::CheckpointRandom => job.checkpoint(stream),
        Workload::Bulk => job.bulk(stream),
        Workload::Vacuum => job.vacuum(stream),
        Workload::Wal => job.wal(stream),
        Workload::Unlink => job.unlink(stream),
    }?;
    Ok(Done {
        running: job.started..job.ended,
        passes: job.passes,
        unlinked: job.unlinked,
        commit_ns: job.commit_ns,
        ledger: job.content.ledger,
    })
}

struct Job<'a> {
    plan: &'a Plan,
    number: u64,
    halt: &'a Stop,
    content: Content,
    started: Instant,
    ended: Instant,
    passes: u64,
    unlinked: u64,
    commit_ns: Histogram,
}

impl Job<'_> {
    /// Makes and times the passes. One that is halted still makes what it has dirtied durable.
    fn repeat(&mut self, mut pass: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.started = Instant::now();
        loop {
            pass(self)?;
            self.ended = Instant::now();
            self.passes += u64::from(!self.halt.is_requested());
            if self.passes == self.plan.passes || self.halt.is_requested() {
                return Ok(());
            }
        }
    }

    fn open(&self, stream: &mut WriteStream) -> Result<Vec<WriteFile>> {
        let open = |path| Ok(stream.open(path, self.plan.file_options())?);
        self.plan.paths(self.number).map(open).collect()
    }

    /// This pass's order of the job's blocks, counted across its files.
    fn shuffle(&self) -> Shuffle {
        let seed = self.plan.seed ^ self.number.rotate_right(16) ^ self.passes.rotate_right(32);
        Shuffle::new(self.plan.files * self.plan.file_blocks, seed)
    }

    /// Dirties the pass's blocks in `order`, and checkpoints.
    fn write(
        &mut self,
        stream: &mut WriteStream,
        files: &[WriteFile],
        order: impl Fn(u64) -> u64,
    ) -> Result<()> {
        let Self { plan, halt, .. } = *self;
        for block in (0..plan.pass_blocks())
            .take_while(|_| !halt.is_requested())
            .map(order)
        {
            let (file, number) = (
                (block / plan.file_blocks) as usize,
                block % plan.file_blocks,
            );
            let buffer = stream.buffer(&files[file], number)?;
            self.content.fill(buffer, number);
            self.content.expect(file, number * plan.block_bytes, buffer);
        }
        Ok(stream.checkpoint()?)
    }

    fn checkpoint(&mut self, mut stream: WriteStream) -> Result<()> {
        let files = self.open(&mut stream)?;
        self.repeat(|job| match (job.plan.workload, job.shuffle()) {
            (Workload::Checkpoint, _) => job.write(&mut stream, &files, |step| step),
            (_, shuffle) => job.write(&mut stream, &files, |step| shuffle.at(step)),
        })
    }

    fn bulk(&mut self, mut stream: WriteStream) -> Result<()> {
        let Self { plan, number, .. } = *self;
        self.repeat(|job| {
            if job.passes > 0 {
                stream.unlink(plan.paths(number))?;
                job.content.ledger.clear();
            }
            let create = |path| {
                let file = stream.create(path, plan.file_options())?;
                file.reserve(0..plan.file_bytes()).map(|()| file)
            };
            let files = plan
                .paths(number)
                .map(create)
                .collect::<Result<Vec<_>, _>>()?;
            job.write(&mut stream, &files, |step| step)
        })
    }

    /// The reads follow the default policy, so that the report is of the writes alone.
    fn vacuum(&mut self, mut stream: WriteStream) -> Result<()> {
        let Self { plan, halt, .. } = *self;
        let engine = Engine::builder()
            .method(stream.method())
            .register_buffers(false);
        let engine = engine.block_size(plan.block_bytes as usize);
        let engine = engine.pool_bytes(READ_POOL_BYTES).build()?;
        let files = self.open(&mut stream)?;
        let open = |file: &WriteFile| {
            engine.open_with(file.path(), FileOptions::new().direct(plan.direct))
        };
        let tables = files.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        self.repeat(|job| {
            tables.iter().for_each(uring_engine::File::invalidate);
            let blocks = tables.iter().flat_map(uring_engine::File::all_blocks);
            let scan = engine.stream(blocks, StreamOptions::new().bulk(true).full(true));
            let shuffle = job.shuffle();
            for (step, block) in (0..).zip(scan).take_while(|_| !halt.is_requested()) {
                let (block, file) = (block?, (step / plan.file_blocks) as usize);
                if shuffle.at(step) < plan.pass_blocks() {
                    let number = block.id().number;
                    let buffer = stream.buffer(&files[file], number)?;
                    buffer.copy_from_slice(&block);
                    job.content.stamp(buffer, number);
                    job.content.expect(file, number * plan.block_bytes, buffer);
                }
            }
            Ok(stream.checkpoint()?)
        })
    }

    /// Each client commits again as soon as its last commit is acknowledged. A pass fills the file.
    fn wal(&mut self, mut stream: WriteStream) -> Result<()> {
        let Self { plan, halt, .. } = *self;
        let file = self.open(&mut stream)?.remove(0);
        let mut log = Log::new(stream, file)?;
        let (mut record, mut waiting) = (vec![0; plan.record_bytes as usize], VecDeque::new());
        let has_room = |end: u64| {
            end.next_multiple_of(plan.block_bytes) + plan.record_bytes <= plan.file_bytes()
        };
        self.repeat(|job| {
            job.content.ledger.clear();
            let mut end = 0;
            loop {
                while waiting.len() < plan.clients && has_room(end) && !halt.is_requested() {
                    job.content.fill(&mut record, job.passes);
                    let (since, place) = (Instant::now(), log.append(&record)?);
                    job.content.expect(0, place.start, &record);
                    end = place.end;
                    waiting.push_back((end, since));
                }
                if waiting.is_empty() {
                    return Ok(log.rewind()?);
                }
                if waiting[0].0 > log.acknowledged() {
                    log.wait()?;
                }
                while let Some((_, since)) =
                    waiting.pop_front_if(|(end, _)| *end <= log.acknowledged())
                {
                    job.commit_ns.record(since.elapsed().as_nanos() as u64);
                }
            }
        })
    }

    fn unlink(&mut self, mut stream: WriteStream) -> Result<()> {
        let Self {
            plan, number, halt, ..
        } = *self;
        self.repeat(|job| {
            let paths = plan.paths(number).take_while(|_| !halt.is_requested());
            stream.unlink(paths.inspect(|_| job.unlinked += 1))?;
            Ok(stream.checkpoint()?)
        })
    }
}
