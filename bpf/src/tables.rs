//! Reads the tables that cover the whole target: operations, cells and devices.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{HashMap, MapData, MapError};
use ringtune_model::Direction;
use ringtune_model::kernel::{Cell, Device, Operation, Path};

use crate::layout::{self, DEPTH_CLASSES, OPCODES, Plain, SIZE_CLASSES};
use crate::names;

pub type Devices = HashMap<MapData, u32, [u8; size_of::<layout::Device>()]>;

/// File operations first, and the busiest first among them.
pub fn operations(host: &layout::Host, shards: &[layout::Shard]) -> Vec<Operation> {
    let mut rows = Vec::new();
    for (apart, opcode) in pairs(2, OPCODES) {
        let counters = || shards.iter().map(|shard| &shard.operations[apart][opcode]);
        let completed = counters()
            .map(|counters| counters.completed.load(Relaxed))
            .sum();
        if completed > 0 {
            let mut row = Operation::default();
            row.name = names::opcode(opcode);
            row.file = apart == 0;
            row.completed = completed;
            row.errors = counters()
                .map(|counters| counters.errors.load(Relaxed))
                .sum();
            row.bytes = counters()
                .map(|counters| counters.bytes.load(Relaxed))
                .sum();
            row.shapes = host.operations[apart][opcode].read();
            rows.push(row);
        }
    }
    rows.sort_by_key(|row| Reverse((row.file, row.completed)));
    rows
}

pub fn cells(shards: &[layout::Shard]) -> Vec<Cell> {
    let mut rows = Vec::new();
    for (write, direct) in pairs(2, 2) {
        let direction = [Direction::Read, Direction::Write][write];
        for (path_index, path) in Path::ALL.into_iter().enumerate() {
            for (size, depth) in pairs(SIZE_CLASSES, DEPTH_CLASSES) {
                let mut row = Cell::new(direction, direct == 1, path, 512 << size, 1 << depth);
                for shard in shards {
                    let cell = &shard.cells[write][direct][path_index][size][depth];
                    row.requests += cell.requests.load(Relaxed);
                    row.bytes += cell.bytes.load(Relaxed);
                    row.cache_misses += cell.cache_misses.load(Relaxed);
                    row.latency += cell.latency.read();
                }
                rows.extend((row.requests > 0).then_some(row));
            }
        }
    }
    rows
}

/// By name.
pub fn devices(map: &Devices) -> Result<Vec<Device>, MapError> {
    let mut rows = Vec::new();
    for entry in map {
        let record = layout::Device::from_bytes(&entry?.1);
        // A device has no name for a moment after it is first seen.
        rows.extend(
            record
                .as_ref()
                .map(device)
                .filter(|row| !row.device.is_empty()),
        );
    }
    rows.sort_by(|a, b| a.device.cmp(&b.device));
    Ok(rows)
}

fn device(record: &layout::Device) -> Device {
    let mut row = Device::default();
    row.device = layout::name(&record.name);
    row.bio_based = record.bio_based.load(Relaxed) != 0;
    row.shapes = record.shapes.read();
    row.requests = row.shapes.size_bytes.count();
    row.bytes = row.shapes.size_bytes.sum();
    row.written_bytes = record.written_bytes.load(Relaxed);
    row.errors = record.errors.load(Relaxed);
    row.in_flight = record
        .in_flight
        .load(Relaxed)
        .cast_signed()
        .max(0)
        .cast_unsigned();
    row.target_requests = record.target_requests.load(Relaxed);
    row.target_bytes = record.target_bytes.load(Relaxed);
    row.unattributed_bytes = record.kernel_bytes.load(Relaxed);
    row
}

fn pairs(outer: usize, inner: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| (first, second)))
}
