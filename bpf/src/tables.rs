//! Reads the tables that cover the whole target: operations, failures, cells and devices.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{HashMap, MapData, MapError};
use ringtune_model::Direction;
use ringtune_model::kernel::{Cell, Device, DirectRequest, Failure, Operation, Path, Unloaded};

use crate::host::{self, Throttles};
use crate::layout::{self, DEPTH_CLASSES, OPCODES, Plain, SIZE_CLASSES};
use crate::names;

pub type Devices = HashMap<MapData, [u8; 32], [u8; size_of::<layout::Device>()]>;
pub type Failures = HashMap<MapData, [u8; 4], [u8; size_of::<layout::Failure>()]>;

const DIRECTIONS: [Direction; 2] = [Direction::Read, Direction::Write];

/// The least size of a class.
fn size_bytes(class: usize) -> u64 {
    if class == 0 { 0 } else { 256 << class }
}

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
            // The last row takes every higher number too.
            row.name = if opcode == OPCODES - 1 {
                "unknown".to_owned()
            } else {
                names::opcode(opcode)
            };
            row.file = apart == 0;
            row.completed = completed;
            row.errors = counters()
                .map(|counters| counters.errors.load(Relaxed))
                .sum();
            row.bytes = counters()
                .map(|counters| counters.bytes.load(Relaxed))
                .sum();
            row.handed_over = counters()
                .map(|counters| counters.handed_over.load(Relaxed))
                .sum();
            row.shapes = host.operations[apart][opcode].read();
            rows.push(row);
        }
    }
    rows.sort_by_key(|row| Reverse((row.file, row.completed)));
    rows
}

/// The most frequent first.
pub fn failures(map: &Failures) -> Result<Vec<Failure>, MapError> {
    let mut rows = Vec::new();
    for entry in map {
        let ([low, high, opcode, apart], value) = entry?;
        let Some(record) = layout::Failure::from_bytes(&value) else {
            continue;
        };
        let mut row = Failure::default();
        row.operation = names::opcode(opcode.into());
        row.errno = names::errno(u16::from_le_bytes([low, high]));
        row.count = record.count.load(Relaxed);
        row.file = apart == 0;
        row.routine = names::is_routine(&row.operation, &row.errno, row.file);
        row.pid = record.pid.load(Relaxed);
        row.name = layout::name(&record.name);
        let vectored = row.operation.starts_with("readv") || row.operation.starts_with("writev");
        row.direct = (record.direct.load(Relaxed) != 0).then(|| DirectRequest {
            offset: record.offset.load(Relaxed),
            size_bytes: (!vectored).then(|| record.length.load(Relaxed)),
            alignment_bytes: host::alignment_bytes(record.device.load(Relaxed) as u32),
        });
        rows.extend((row.count > 0).then_some(row));
    }
    rows.sort_by_key(|row| Reverse(row.count));
    Ok(rows)
}

pub fn cells(shards: &[layout::Shard]) -> Vec<Cell> {
    let mut rows = Vec::new();
    for (write, direct) in pairs(2, 2) {
        let direction = DIRECTIONS[write];
        for (path_index, path) in Path::ALL.into_iter().enumerate() {
            for (size, depth) in pairs(SIZE_CLASSES, DEPTH_CLASSES) {
                let mut row = Cell::new(direction, direct == 1, path, size_bytes(size), 1 << depth);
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
pub fn devices(map: &Devices, throttles: &mut Throttles) -> Result<Vec<Device>, MapError> {
    let mut rows = Vec::new();
    for entry in map {
        let record = layout::Device::from_bytes(&entry?.1);
        // A device has no name for a moment after it is first seen.
        rows.extend(
            record
                .as_ref()
                .map(|record| device(record, throttles))
                .filter(|row| !row.device.is_empty()),
        );
    }
    rows.sort_by(|a, b| a.device.cmp(&b.device));
    Ok(rows)
}

fn device(record: &layout::Device, throttles: &mut Throttles) -> Device {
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
    row.throttled_requests = record.throttled.load(Relaxed);
    if row.throttled_requests > 0 {
        row.throttle = throttles.describe(&row.device, record.throttle_cgroup.load(Relaxed));
    }
    let unloaded = pairs(2, SIZE_CLASSES).map(|(write, size)| Unloaded {
        direction: DIRECTIONS[write],
        size_bytes: size_bytes(size),
        latency: record.unloaded[write][size].read(),
    });
    row.unloaded = unloaded.filter(|row| row.latency.count > 0).collect();
    row
}

fn pairs(outer: usize, inner: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| (first, second)))
}
