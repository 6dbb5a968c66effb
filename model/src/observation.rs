//! What a tuner is told about one slice of time.

use serde::{Deserialize, Serialize};

/// What happened in one slice, under one policy. Counts and sums cover that slice alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Observation {
    /// The length of the slice.
    pub elapsed_ns: u64,
    /// The part of it in which there was work to do. The score is `bytes` over this.
    pub active_ns: u64,
    /// Bytes that the consumer got through.
    pub bytes: u64,
    /// I/Os issued.
    pub ios: u64,
    /// The blocks in those I/Os.
    pub io_blocks: u64,
    /// How many of the I/Os were direct.
    pub direct_ios: u64,
    /// How many were handed to a worker on purpose.
    pub async_ios: u64,
    /// How many were as long as `combine` allows, so that a higher one would lengthen them.
    pub full_ios: u64,
    /// The sum, over the I/Os, of the number in flight as each was issued.
    pub in_flight_sum: u64,
    /// How many of the I/Os a consumer had to wait for.
    pub waits: u64,
    /// Time that the consumers spent blocked on I/O, if it is known.
    pub wait_ns: Option<u64>,
    /// Time that they spent submitting, which includes inline copies, if it is known.
    pub submit_ns: Option<u64>,
    /// How many threads consume.
    pub consumers: u32,
    /// The share of the active time, from 0 to 1, in which the consumers were running, ready to
    /// run or blocked on I/O. What is left, they slept by choice: demand was paced.
    pub demand: Option<f64>,
    /// Processor time used, that of kernel workers included.
    pub cpu_ns: Option<u64>,
    /// The 99th percentile of I/O latency.
    pub p99_ns: Option<u64>,
    /// Cores that neither the consumers nor other programs use, and workers could.
    pub spare_cores: Option<f64>,
    /// Bytes that had to come from a device.
    pub device_bytes: Option<u64>,
    /// Whether the consumers can follow `async_share=auto`.
    pub can_balance: bool,
    /// The host's monotonic clock at the end of the slice, by which its tuners act together.
    pub host_ns: Option<u64>,
    /// What only the probes can tell.
    pub probed: Probed,
}

/// Figures from the kernel. Each is absent when unprobed, or when nothing was timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Probed {
    /// The mean time from a hand-over until a worker starts the request.
    pub dispatch_ns: Option<f64>,
    /// The mean time of a request that was served inline.
    pub inline_ns: Option<f64>,
    /// The mean time that the device took over a request.
    pub device_ns: Option<f64>,
    /// The kernel workers that are alive.
    pub workers: Option<u32>,
    /// The most I/Os in flight that the device's knee leaves to each stream, beside its other users.
    pub most_depth: Option<u32>,
}
