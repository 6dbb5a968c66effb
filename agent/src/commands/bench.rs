//! `ringtune bench`: the tuner against fixed policies and fio, interleaved.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use ringtune_model::profile::Machine;
use ringtune_model::{text, units};

use crate::bench::cell::{CELLS, Cell, Disk};
use crate::bench::measurement::Measurement;
use crate::bench::report::{self, Report};
use crate::bench::rig::Rig;
use crate::bench::samples::{Method, Samples};
use crate::bench::{CHANGING, plot};
use crate::os::saving::{Destination, Kind};
use crate::os::usage;
use crate::output;

/// The rivals of `auto`. The quick form leaves out the last.
const RIVALS: [&str; 8] = [
    "pg19",
    "best",
    "pg19-tuned",
    "pg18",
    "inline",
    "async",
    "fio",
    "unprobed",
];
const FILES: [(&str, Kind); 3] = [
    ("bench.json", Kind::Report),
    (
        "bench.txt",
        Kind::Marked {
            name: "bench table",
            mark: report::HEADING,
        },
    ),
    (
        "bench.svg",
        Kind::Marked {
            name: "bench plot",
            mark: plot::HEADING,
        },
    ),
];
const SMALLEST_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put the scratch data; choose a folder on the disk that you care about
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// A folder on a device that takes about 1 ms; without it, the slow cells are not run
    #[arg(long, value_name = "DIR")]
    slow_dir: Option<PathBuf>,
    /// The same for a device that takes about 0.3 ms
    #[arg(long, value_name = "DIR")]
    quick_dir: Option<PathBuf>,
    /// The same for a device that takes about 4 ms
    #[arg(long, value_name = "DIR")]
    slower_dir: Option<PathBuf>,
    /// The same for a device with a cap on its reads a second
    #[arg(long, value_name = "DIR")]
    capped_dir: Option<PathBuf>,
    /// Run auto without probes, as its rivals run
    #[arg(long)]
    no_probes: bool,
    /// Start no further step after this long; --resume goes on from there
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    stop_after: Option<Duration>,
    /// The folder for bench.txt, bench.json and bench.svg
    #[arg(long, value_name = "DIR", default_value = "ringtune-bench")]
    out: PathBuf,
    /// Longer runs, more pairs, and the tuner unprobed too: about two hours in place of 15 minutes
    #[arg(long)]
    full: bool,
    /// Go on from the samples in --out
    #[arg(long)]
    resume: bool,
    /// Only these cells
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = PossibleValuesParser::new(CELLS.iter().map(|cell| cell.name).chain([CHANGING])))]
    cells: Vec<String>,
    /// Only these rivals
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = RIVALS)]
    rivals: Vec<String>,
    /// How many pairs to take; verdicts need 9 [default: 9, or 21 with --full]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pairs: Option<u16>,
    /// How long auto runs, learning included; fixed policies get a tenth [default: 1600ms, or 5s with --full]
    #[arg(long, value_name = "T", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    /// The size of each of the two scratch files; those on the other devices are a quarter
    #[arg(long, value_parser = units::parse_size, default_value = "1GiB")]
    size: u64,
    #[command(flatten)]
    format: output::Format,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let is_missing = |folder: &&Path| folder.symlink_metadata().is_err();
        let new_folders: Vec<_> = self.out.ancestors().take_while(is_missing).collect();
        let outcome = self.measure();
        // Those with samples in them stay.
        for folder in new_folders {
            let _ = std::fs::remove_dir(folder);
        }
        outcome
    }

    fn measure(&self) -> Result<()> {
        let method = self.method()?;
        std::fs::create_dir_all(&self.out).with_context(|| {
            format!(
                "cannot make {}; choose another --out",
                text::path(&self.out)
            )
        })?;
        let printer = self.format.open()?;
        let file = |(name, kind)| Destination::of_option("--out", &self.out.join(name), kind);
        let files = FILES.into_iter().map(file).collect::<Result<Vec<_>>>()?;
        let samples = match self.resume {
            true => Samples::resume(files[0].path(), &method)?,
            false => check_unused(&files[0]).map(|()| Samples::new(method))?,
        };
        output::note(&format!(
            "Making {} of scratch data in {}",
            units::size(2.0 * self.size as f64),
            text::path(&self.dir)
        ));
        let disks = [
            (Disk::Quick, &self.quick_dir),
            (Disk::Slow, &self.slow_dir),
            (Disk::Slower, &self.slower_dir),
            (Disk::Capped, &self.capped_dir),
        ];
        let disks = disks.map(|(disk, folder)| Some((disk, folder.as_deref()?)));
        let rig = Rig::new(
            &self.dir,
            &Vec::from_iter(disks.into_iter().flatten()),
            self.size,
        )?;

        let wanted =
            |name: &str| self.cells.is_empty() || self.cells.iter().any(|wanted| wanted == name);
        let cells: Vec<&Cell> = CELLS.iter().filter(|cell| wanted(cell.name)).collect();
        let pairs = self
            .pairs
            .map_or(if self.full { 21 } else { 9 }, usize::from);
        let mut measurement = Measurement::new(rig, samples);
        measurement.run(
            &cells,
            wanted(CHANGING),
            pairs,
            self.stop_after.unwrap_or(Duration::MAX),
            |report| save(&files, report),
        )?;
        let report = measurement.report();
        save(&files, &report)?;
        printer.report(&report, &report.to_string())?;
        output::note(&format!(
            "The table, the JSON and the plot are in {}",
            text::path(&self.out)
        ));
        Ok(())
    }

    fn method(&self) -> Result<Method> {
        let auto =
            self.duration
                .unwrap_or(Duration::from_millis(if self.full { 5000 } else { 1600 }));
        let lengths = Duration::from_millis(100)..=Duration::from_secs(3600);
        ensure!(
            lengths.contains(&auto),
            usage::error("give a --duration from 100ms to 60m")
        );
        ensure!(
            self.size >= SMALLEST_BYTES,
            usage::error("give a --size of 16MiB or more")
        );
        let is_rival = |name: &&str| match self.rivals.is_empty() {
            true => self.full || *name != "unprobed",
            false => self.rivals.iter().any(|rival| rival == name),
        };
        let facts = Machine::detect(Some(&self.dir)).facts();
        Ok(Method {
            version: env!("CARGO_PKG_VERSION").into(),
            machine: facts
                .into_iter()
                .filter_map(|(name, fact)| Some((name.into(), fact?)))
                .collect(),
            size_bytes: self.size,
            unprobed: self.no_probes,
            auto_ns: auto.as_nanos() as u64,
            fixed_ns: auto.as_nanos() as u64 / 10,
            rivals: ["auto"]
                .into_iter()
                .chain(RIVALS.into_iter().filter(is_rival))
                .map(String::from)
                .collect(),
        })
    }
}

/// Samples can take hours, so even an earlier bench's are not replaced.
fn check_unused(samples: &Destination) -> Result<()> {
    let path = text::path(samples.path());
    ensure!(
        !samples.holds_earlier(),
        usage::error(format!(
            "{path} is there already; add --resume, or choose another --out"
        ))
    );
    Ok(())
}

fn save(files: &[Destination], report: &Report) -> Result<()> {
    let contents = [
        output::to_json(report)?,
        report.to_string(),
        plot::svg(&report.cells),
    ];
    let mut files = files.iter().zip(contents);
    files.try_for_each(|(file, contents)| file.save(contents.as_bytes()))
}
