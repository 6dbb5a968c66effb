//! Adds the probes' figures to a tuner's observations.

use std::sync::Arc;

use ringtune_bpf::Probes;
use ringtune_model::kernel::Totals;
use ringtune_model::{Direction, Observation};

/// Each call adds what the kernel has counted in `direction` since the one before.
pub fn of(
    probes: &Arc<Probes>,
    direction: Direction,
) -> impl FnMut(&mut Observation) + Send + use<> {
    let probes = Arc::clone(probes);
    let mut last = probes.totals();
    move |seen| {
        let now = probes.totals();
        add(
            seen,
            &now.since(&std::mem::replace(&mut last, now)),
            direction,
        );
    }
}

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
