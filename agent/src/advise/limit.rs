//! What binds a query: which of its scans wait for the device, and what keeps them from asking more of it.

use ringtune_model::units;
use serde::Serialize;

use super::device::Device;
use super::plan::{Reader, Run};
use super::server::{self, Server};
use super::settings::Change;
use super::{BLOCK_BYTES, FEWEST_BLOCKS};

/// A scan that waits for less of the query's time is not what binds it.
const WAITING_SHARE: f64 = 0.2;
/// No copy from the page cache takes this long for a block.
const DEVICE_NS: f64 = 50_000.0;
/// The depth to aim for on a device that could not be measured.
const USUAL_DEPTH: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    OneBlockAtATime,
    IoWorkers,
    Concurrency,
    IoMaxConcurrency,
    Pins,
    /// It is the kernel or the extension that sets the depth.
    ReadAhead,
    Device,
}

#[derive(Clone, Debug, Serialize)]
pub struct Binds {
    pub limit: Limit,
    pub why: String,
}

/// A run that waited for its device.
#[derive(Clone, Debug)]
pub struct Waits {
    /// Those that waited, with the time for each block. The one that waited longest is first.
    readers: Vec<(Reader, f64)>,
    /// That of the query's largest table or index, if it is within reach.
    pub device: Option<Device>,
}

impl Waits {
    pub fn of(run: &Run) -> Option<Self> {
        let time_ns = run.time_ns as f64;
        let waited_ns = |reader: Reader| {
            let reads = run.by(reader);
            let share = reads.blocks as f64 / run.blocks_read.max(1) as f64;
            reads
                .waited_ns
                .map_or(time_ns * share, |waited| waited as f64)
        };
        let each_ns = |reader: Reader| waited_ns(reader) / run.by(reader).blocks as f64;
        let mut readers = Vec::from(Reader::ALL);
        readers.retain(|reader| {
            let blocks = run.by(*reader).blocks;
            let is_from_device = match run.device_bytes {
                Some(bytes) => bytes * 10 > blocks * BLOCK_BYTES,
                None => each_ns(*reader) >= DEVICE_NS,
            };
            blocks >= FEWEST_BLOCKS
                && is_from_device
                && waited_ns(*reader) >= time_ns * WAITING_SHARE
        });
        readers.sort_by(|one, other| waited_ns(*other).total_cmp(&waited_ns(*one)));
        let readers = Vec::from_iter(readers.into_iter().map(|reader| (reader, each_ns(reader))));
        (!readers.is_empty()).then_some(Self {
            readers,
            device: None,
        })
    }

    /// Whether `reader` waited, and a depth beyond `depth` would shorten that.
    pub fn would_gain(&self, reader: Reader, depth: u32) -> bool {
        let mut readers = self.readers.iter();
        readers.any(|(one, each_ns)| *one == reader && !self.is_read_ahead(*each_ns, depth))
            && self.useful_depth() > depth
    }

    pub fn useful_depth(&self) -> u32 {
        self.device
            .as_ref()
            .map_or(USUAL_DEPTH, Device::useful_depth)
    }

    /// Whether blocks came far sooner than scattered reads at `depth` could bring them.
    fn is_read_ahead(&self, each_ns: f64, depth: u32) -> bool {
        (self.device.as_ref()).is_some_and(|device| each_ns * device.rate(depth) < 1e9 / 4.0)
    }

    /// What the device gives at two depths, as the end of a sentence.
    pub fn compare(&self, from: u32, to: u32) -> String {
        let Some(device) = &self.device else {
            return "; whether the device can take more is not known".into();
        };
        let [now, then] = [from, to].map(|depth| units::count(device.rate(depth)));
        format!(
            "; the device gave {now} reads a second with {from} in flight, and {then} with {to}"
        )
    }

    /// `concurrency` is the `effective_io_concurrency` that holds for the query's tables.
    pub fn binds(&self, server: &Server, concurrency: u32) -> Binds {
        let (reader, each_ns) = self.readers[0];
        let depth = match reader {
            Reader::Bitmap => server.depth(server.present.with(Change::Concurrency(concurrency))),
            _ => 1,
        };
        let useful = self.useful_depth();
        let (limit, why) = match reader {
            Reader::Sequential => (
                Limit::ReadAhead,
                "its sequential scan goes as fast as the kernel reads ahead; the device's bandwidth and read_ahead_kb set that".into(),
            ),
            _ if useful <= depth => (
                Limit::Device,
                format!("the device, which gives no more to a deeper queue{}", self.compare(depth, depth * 4)),
            ),
            _ if self.is_read_ahead(each_ns, depth) => (
                Limit::ReadAhead,
                match server.present.extension && matches!(reader, Reader::Index | Reader::Bitmap) {
                    true => "the extension or the kernel already reads ahead of its scan, as far as the device rewards that".into(),
                    false => "its blocks lie close together, and come as fast as the kernel reads ahead".into(),
                },
            ),
            Reader::Bitmap => {
                let (limit, why) = stream_limit(server, concurrency, depth, useful);
                (limit, format!("its bitmap scan has a depth of {why}{}", self.compare(depth, useful)))
            }
            _ => (Limit::OneBlockAtATime, one_at_a_time(server, reader)),
        };
        Binds { limit, why }
    }
}

fn stream_limit(server: &Server, concurrency: u32, depth: u32, useful: u32) -> (Limit, String) {
    match server.clamp(useful).filter(|clamp| clamp.depth == depth) {
        _ if server.present.io_workers == Some(depth) => (
            Limit::IoWorkers,
            format!("{depth}, since each read takes one of the {depth} I/O workers"),
        ),
        Some(clamp) if clamp.is_by_pins => (Limit::Pins, server::explain(&clamp)),
        Some(clamp) => (Limit::IoMaxConcurrency, server::explain(&clamp)),
        None => (
            Limit::Concurrency,
            format!("{depth}, since effective_io_concurrency is {concurrency}"),
        ),
    }
}

fn one_at_a_time(server: &Server, reader: Reader) -> String {
    let cure = match reader {
        Reader::Index if server.present.extension => {
            "The extension is on, but did not read ahead of it: see ringtune.max_depth, `ringtune status`, and the scans that it cannot help"
        }
        Reader::Index if server.takes_hints() => {
            "The ringtune extension cures that, by reading ahead of it"
        }
        Reader::Other => "Only having them in memory cures that",
        _ => "A plan with a bitmap scan would overlap them",
    };
    let what = match reader {
        Reader::Other => "its TOAST values, or the functions that it calls, are read",
        _ => "its index scan reads",
    };
    format!("{what} one block at a time, which no I/O setting changes. {cure}")
}
