//! `ringtune sweep`: inline against async buffered reads, for each size and depth.

mod map;
mod table;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ringtune_model::{Policy, Ramp, Ratio, text, units};
use serde::Serialize;
use uring_engine::Control;

use crate::os::usage::{self, whole};
use crate::output;
use crate::workload::Supervisor;
use crate::workload::read::load::{self, Load};
use crate::workload::read::order::{Order, Workload};
use crate::workload::read::plan::{BLOCK_BYTES, Phase, Plan, Setup};
use crate::workload::read::schedule::Schedule;
use map::Comparison;
pub use table::{Setting, Speed, Table};

const MANY_CORES: &str = include_str!("../../../../tests/data/async-manycore.tsv");
const ONE_CORE: &str = include_str!("../../../../tests/data/async-onecore.tsv");
const MAX_TABLE_BYTES: u64 = 1 << 20;
const MAX_VALUES: usize = 32;
/// A slice counts only if it has turned its reads in flight over this many times.
const FEWEST_FILLS: u64 = 4;
const MAX_TRIES: u32 = 10;
const SHORTEST_SLICE: Duration = Duration::from_millis(4);
const GIB: f64 = (1u64 << 30) as f64;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A file or a block device, which is only read
    path: PathBuf,
    /// Read sizes, in blocks of 8 KiB
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16,32,64,128",
          value_parser = whole(1, Policy::MAX_COMBINE.into()))]
    sizes: Vec<u64>,
    /// Numbers of reads in flight
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16,32",
          value_parser = whole(1, Policy::MAX_DEPTH.into()))]
    depths: Vec<u64>,
    /// About how long to measure, for the whole table
    #[arg(long, value_name = "T", value_parser = units::parse_duration, default_value = "30s")]
    duration: Duration,
    /// Measure every cell N times, in shuffled order, and give the median
    #[arg(long, value_name = "N", value_parser = whole(1, 1000), default_value_t = 3)]
    rounds: u64,
    /// Read only this much, from the start of PATH
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size, default_value = "1GiB")]
    span: u64,
    /// Read in order, or in shuffled runs of the read size
    #[arg(long, value_name = "W", value_parser = ["seq", "random"], default_value = "seq")]
    workload: String,
    /// Read cold: drop the file's cached pages before each pass
    #[arg(long)]
    evict: bool,
    /// Sum each block N times; 0 touches nothing, like fio
    #[arg(long, value_name = "N", value_parser = load::work, default_value_t = 0)]
    work: u64,
    /// Cap the kernel's workers
    #[arg(long, value_name = "N", value_parser = whole(1, Policy::MAX_WORKERS.into()))]
    workers: Option<u64>,
    /// Compare with a saved table, or with a published one: manycore or onecore
    #[arg(long, value_name = "TABLE")]
    compare: Vec<PathBuf>,
    #[command(flatten)]
    format: output::Format,
}

#[derive(Serialize)]
struct Report<'a> {
    rows: Vec<Row<'a>>,
    break_even: Vec<BreakEven>,
    comparisons: &'a [Comparison],
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    setting: &'a Setting,
    #[serde(flatten)]
    speed: &'a Speed,
}

#[derive(Serialize)]
struct BreakEven {
    nblocks: u32,
    iod: Option<u32>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        crate::os::saving::spare(self.compare.iter().chain([&self.path]))?;
        let printer = self.format.open()?;
        let others = self
            .compare
            .iter()
            .map(|path| load_table(path))
            .collect::<Result<Vec<_>>>()?;
        let table = self.measure()?;

        // The map goes in comments, so that the whole output reads back as a table.
        let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let mut lines = vec!["Async bandwidth over inline. Async pays from the bar ┃ on.".into()];
        lines.extend(map::heat_map(&table, colour));
        let mut comparisons = Vec::new();
        for (name, other) in &others {
            let comparison = Comparison::new(name, &table, other);
            lines.extend([String::new(), format!("The same in {name}:")]);
            lines.extend(
                map::heat_map(other, colour)
                    .into_iter()
                    .chain(comparison.lines()),
            );
            comparisons.push(comparison);
        }
        let comments: String = lines.iter().map(|line| format!("# {line}\n")).collect();

        let break_even = |nblocks| BreakEven {
            nblocks,
            iod: table.break_even_depth(nblocks),
        };
        let report = Report {
            rows: table
                .0
                .iter()
                .map(|(setting, speed)| Row { setting, speed })
                .collect(),
            break_even: table.sizes().into_iter().map(break_even).collect(),
            comparisons: &comparisons,
        };
        printer.report(&report, &format!("{table}\n{comments}"))?;
        Ok(())
    }

    fn settings(&self) -> Result<Vec<Setting>> {
        let too_many = || {
            usage::error(format!(
                "give at most {MAX_VALUES} sizes and as many depths"
            ))
        };
        ensure!(
            self.sizes.len().max(self.depths.len()) <= MAX_VALUES,
            too_many()
        );
        let mut settings = Vec::new();
        for (&blocks, &depth) in self
            .sizes
            .iter()
            .flat_map(|b| self.depths.iter().map(move |d| (b, d)))
        {
            let (blocks, depth) = (blocks as u32, depth as u32);
            settings.extend([false, true].map(|handed_over| Setting {
                blocks,
                depth,
                handed_over,
            }));
        }
        settings.sort();
        settings.dedup();
        Ok(settings)
    }

    fn measure(&self) -> Result<Table> {
        let mut settings = self.settings()?;
        let whole = Phase::new(
            &Setup::default(),
            std::slice::from_ref(&self.path),
            Load::default(),
        )?;
        let blocks = whole.input.blocks().min(self.span / BLOCK_BYTES);
        let needed = settings
            .iter()
            .map(Setting::blocks_in_flight)
            .max()
            .unwrap_or(1);
        ensure!(
            blocks >= needed,
            "the largest cell has {} in flight, but the span of {} is {}; \
             use a larger file or --span, or smaller --sizes or --depths",
            units::size((needed * BLOCK_BYTES) as f64),
            text::path(&self.path),
            units::size((blocks * BLOCK_BYTES) as f64),
        );
        if !self.evict {
            let phases = vec![Phase {
                order: Order::generate(Workload::Seq, blocks, 1, 0),
                ..whole.clone()
            }];
            let warm_up = Plan {
                setup: Setup::default(),
                phases,
                repeat_for: None,
            };
            Schedule::new(
                &warm_up,
                &Control::new(Policy::PG19),
                &Supervisor::default(),
            )
            .run()?;
        }

        let slices = settings.len() as u64 * self.rounds;
        let slice = (self.duration / slices as u32).max(SHORTEST_SLICE);
        let style = ProgressStyle::with_template("sweep {bar:40} {pos}/{len}, {eta} left")?;
        let progress = ProgressBar::new(slices).with_style(style);
        let mut speeds: BTreeMap<Setting, Vec<Speed>> = BTreeMap::new();
        for round in 0..self.rounds {
            fastrand::Rng::with_seed(round).shuffle(&mut settings);
            for &setting in &settings {
                // A slice that was too short for its cell is doubled.
                let mut tries = (0..MAX_TRIES).map(|doublings| slice * (1 << doublings));
                let speed = tries
                    .find_map(|slice| {
                        self.measure_cell(&whole, blocks, setting, slice)
                            .transpose()
                    })
                    .context("a cell read too little to be timed; raise --duration")??;
                speeds.entry(setting).or_default().push(speed);
                progress.inc(1);
            }
        }
        progress.finish_and_clear();

        let medians = speeds.into_iter().map(|(setting, speeds)| {
            let median =
                |figure: fn(&Speed) -> f64| Some(Ratio::of(speeds.iter().map(figure))?.median);
            let (bw_gib_s, lat_usec) = (median(|s| s.bw_gib_s)?, median(|s| s.lat_usec)?);
            Some((setting, Speed { bw_gib_s, lat_usec }))
        });
        Ok(Table(medians.flatten().collect()))
    }

    /// Each cell gets a new thread and ring, so that it inherits no workers from the one before.
    fn measure_cell(
        &self,
        whole: &Phase,
        blocks: u64,
        setting: Setting,
        slice: Duration,
    ) -> Result<Option<Speed>> {
        let mut policy = if setting.handed_over {
            Policy::ASYNC
        } else {
            Policy::INLINE
        };
        (policy.combine, policy.depth, policy.ramp) = (setting.blocks, setting.depth, Ramp::Fixed);
        policy.workers = self.workers.map(|workers| workers as u32);
        let control = Control::new(policy);

        let workload = if self.workload == "random" {
            Workload::Random
        } else {
            Workload::Seq
        };
        let order = Order::generate(workload, blocks, setting.blocks.into(), 0);
        let load = Load {
            workload,
            evict: self.evict,
            work: self.work,
            ..Load::default()
        };
        let lasting = |load| Phase {
            order: order.clone(),
            load,
            ..whole.clone()
        };
        // The first phase fills every buffer once and starts the workers. Only the second counts.
        let phases = vec![
            lasting(Load {
                limit: Some(2 * setting.blocks_in_flight()),
                ..load.clone()
            }),
            lasting(Load {
                duration: Some(slice),
                ..load
            }),
        ];
        let pool_bytes = (4 * setting.blocks_in_flight() * BLOCK_BYTES).max(4 << 20);
        let plan = Plan {
            setup: Setup {
                pool_bytes,
                ..Setup::default()
            },
            phases,
            repeat_for: None,
        };
        let supervisor = Supervisor::default();
        let schedule = Schedule::new(&plan, &control, &supervisor);
        let results = schedule.run()?;
        // The engine then reads inline, and that speed must not pass for the workers'.
        ensure!(
            !schedule.lacked_workers(),
            "the kernel could start no worker to hand reads to: {}",
            crate::os::limits::tasks()
        );

        // The time includes the reads that were in flight at the end, so their bytes count too.
        let enough = FEWEST_FILLS * setting.blocks_in_flight() * BLOCK_BYTES;
        let measured = results.phases.back().filter(|phase| phase.bytes >= enough);
        Ok(measured.and_then(|phase| {
            let bw_gib_s = (phase.io_blocks * BLOCK_BYTES) as f64 / phase.seconds / GIB;
            Some(Speed {
                bw_gib_s,
                lat_usec: phase.latency_ns? / 1000.0,
            })
        }))
    }
}

fn load_table(path: &Path) -> Result<(String, Table)> {
    let name = text::path(path);
    let table = match name.as_str() {
        "manycore" => Table::parse(MANY_CORES),
        "onecore" => Table::parse(ONE_CORE),
        _ => text::read(path, MAX_TABLE_BYTES)
            .map_err(Into::into)
            .and_then(|all| Table::parse(&all)),
    };
    let table = table.with_context(|| format!("cannot compare with {name}"))?;
    Ok((name, table))
}
