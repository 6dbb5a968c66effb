//! Adds the probes' figures to a tuner's observations.

use ringtune_model::kernel::Totals;
use ringtune_model::{Direction, Observation};

/// Adds what the kernel counted in `direction` over the same `interval`.
pub fn add(seen: &mut Observation, interval: &Totals, direction: Direction) {
    let flow = if direction == Direction::Read {
        interval.reads
    } else {
        interval.writes
    };
    seen.probed.dispatch_ns = flow.dispatch.mean();
    seen.probed.inline_ns = flow.inline.mean();
    seen.probed.device_ns = flow.device_latency.mean();
    seen.probed.workers = interval.workers.map(|workers| workers.live);
    // Read-ahead is accounted to the process when it starts, and seen by the probes when it ends.
    seen.device_bytes = seen.device_bytes.max(Some(flow.block_bytes));
}
