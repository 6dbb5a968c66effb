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
use crate::workload::Stop;
use crate::workload::read::order::Shuffle;

/// How much `vacuum` may read ahead.
const READ_POOL_BYTES: usize = 32 << 20;

/// What came of a job.
pub struct Done {
    pub running: Range<Instant>,
    /// Passes made in full.
    pub passes: u64,
    /// How many of its files were made. `bulk` may be halted before it has made all.
    pub files: u64,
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
                let buffer = stream.buffer(&file, number)?;
                if plan.workload != Workload::Wal {
                    content.fill(buffer, number);
                }
            }
            if count % plan.batch_files == 0 {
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
        files: plan.files,
        unlinked: 0,
        commit_ns: Histogram::default(),
    };
    match plan.workload {
        Workload::Checkpoint => job.checkpoint(stream),
        Workload::CheckpointRandom => job.checkpoint_random(stream),
        Workload::Bulk => job.bulk(stream),
        Workload::Vacuum => job.vacuum(stream),
        Workload::Wal => job.wal(stream),
        Workload::Unlink => job.unlink(stream),
    }?;
    Ok(Done {
        running: job.started..job.ended,
        passes: job.passes,
        files: job.files,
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
    files: u64,
    unlinked: u64,
    commit_ns: Histogram,
}

impl<'a> Job<'a> {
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

    fn open(&self, stream: &mut WriteStream, batch: Range<u64>) -> Result<Vec<WriteFile>> {
        let paths = batch.map(|file| self.plan.path(self.number, file));
        let open = |path| Ok(stream.open(path, self.plan.file_options())?);
        paths.map(open).collect()
    }

    /// The batches of a pass, until the job is halted.
    fn batches(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let Self { plan, halt, .. } = *self;
        plan.batches().take_while(|_| !halt.is_requested())
    }

    /// This pass's order of the job's blocks, counted across its files.
    fn shuffle(&self) -> Shuffle {
        let seed = self.plan.seed ^ self.number.rotate_right(16) ^ self.passes.rotate_right(32);
        Shuffle::new(self.plan.files * self.plan.file_blocks, seed)
    }

    /// The blocks of a batch, counted across the job's files.
    fn blocks(&self, batch: &Range<u64>) -> Range<u64> {
        batch.start * self.plan.file_blocks..batch.end * self.plan.file_blocks
    }

    /// Dirties blocks of the `files` of a `batch`, and checkpoints. Each comes after its step in
    /// the pass, so that its bytes do not depend on the size of a batch.
    fn write(
        &mut self,
        stream: &mut WriteStream,
        batch: &Range<u64>,
        files: &[WriteFile],
        steps: impl Iterator<Item = (u64, u64)>,
    ) -> Result<()> {
        let Self { plan, halt, .. } = *self;
        let before = self.passes * plan.pass_blocks();
        for (step, block) in steps.take_while(|_| !halt.is_requested()) {
            let (file, number) = (block / plan.file_blocks, block % plan.file_blocks);
            let buffer = stream.buffer(&files[(file - batch.start) as usize], number)?;
            self.content.count = before + step;
            self.content.fill(buffer, number);
            (self.content).expect(file as usize, number * plan.block_bytes, buffer);
        }
        Ok(stream.checkpoint()?)
    }

    fn checkpoint(&mut self, mut stream: WriteStream) -> Result<()> {
        self.repeat(|job| {
            job.batches().try_for_each(|batch| {
                let files = job.open(&mut stream, batch.clone())?;
                let steps = job.blocks(&batch).map(|block| (block, block));
                job.write(&mut stream, &batch, &files, steps)
            })
        })
    }

    fn checkpoint_random(&mut self, mut stream: WriteStream) -> Result<()> {
        let plan = self.plan;
        self.repeat(|job| {
            let (shuffle, batch_blocks) = (job.shuffle(), plan.batch_files * plan.file_blocks);
            let mut steps = vec![Vec::new(); plan.batches().count()];
            for step in 0..plan.pass_blocks() {
                let block = shuffle.at(step);
                steps[(block / batch_blocks) as usize].push((step, block));
            }
            job.batches().zip(steps).try_for_each(|(batch, steps)| {
                let files = job.open(&mut stream, batch.clone())?;
                job.write(&mut stream, &batch, &files, steps.into_iter())
            })
        })
    }

    fn bulk(&mut self, mut stream: WriteStream) -> Result<()> {
        let Self { plan, number, .. } = *self;
        self.repeat(|job| {
            if job.passes > 0 {
                stream.unlink(plan.paths(number))?;
                job.content.ledger.clear();
            }
            job.files = 0;
            job.batches().try_for_each(|batch| {
                let create = |file| {
                    let file = stream.create(plan.path(number, file), plan.file_options())?;
                    file.reserve(0..plan.file_bytes()).map(|()| file)
                };
                let files = batch.clone().map(create).collect::<Result<Vec<_>, _>>()?;
                job.files = batch.end;
                let steps = job.blocks(&batch).map(|block| (block, block));
                job.write(&mut stream, &batch, &files, steps)
            })
        })
    }

    /// The reads follow the default policy, so that the report is of the writes alone.
    fn vacuum(&mut self, mut stream: WriteStream) -> Result<()> {
        let plan = self.plan;
        let engine = Engine::builder()
            .method(stream.method())
            .register_buffers(false);
        let engine = engine.block_size(plan.block_bytes as usize);
        let engine = engine.pool_bytes(READ_POOL_BYTES).build()?;
        self.repeat(|job| {
            (job.batches()).try_for_each(|batch| job.vacuum_batch(&engine, &mut stream, batch))
        })
    }

    fn vacuum_batch(
        &mut self,
        engine: &Engine,
        stream: &mut WriteStream,
        batch: Range<u64>,
    ) -> Result<()> {
        let Self { plan, halt, .. } = *self;
        let files = self.open(stream, batch.clone())?;
        let open = |file: &WriteFile| {
            engine.open_with(file.path(), FileOptions::new().direct(plan.direct))
        };
        let tables = files.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let blocks = tables.iter().flat_map(uring_engine::File::all_blocks);
        let scan = engine.stream(blocks, StreamOptions::new().bulk(true).full(true));
        let (shuffle, steps) = (self.shuffle(), self.blocks(&batch).zip(scan));
        for (step, block) in steps.take_while(|_| !halt.is_requested()) {
            let (block, file) = (block?, step / plan.file_blocks);
            if shuffle.at(step) < plan.pass_blocks() {
                let number = block.id().number;
                let buffer = stream.buffer(&files[(file - batch.start) as usize], number)?;
                buffer.copy_from_slice(&block);
                self.content.stamp(buffer, number);
                (self.content).expect(file as usize, number * plan.block_bytes, buffer);
            }
        }
        Ok(stream.checkpoint()?)
    }

    /// Each client commits again as soon as its last commit is acknowledged. A pass fills the file.
    fn wal(&mut self, mut stream: WriteStream) -> Result<()> {
        let Self { plan, halt, .. } = *self;
        let file = self.open(&mut stream, 0..1)?.remove(0);
        let mut log = Log::new(stream, file)?;
        let (mut record, mut waiting) = (vec![0; plan.record_bytes as usize], VecDeque::new());
        let has_room = |end: u64| {
            end.next_multiple_of(plan.block_bytes) + plan.record_bytes <= plan.file_bytes()
        };
        self.repeat(|job| {
            log.rewind()?;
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
                    return Ok(());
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
