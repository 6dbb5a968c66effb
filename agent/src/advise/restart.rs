//! Explains, from what the probes saw, the limits that no SET can lift.

use ringtune_model::kernel::Snapshot;
use ringtune_model::{Histogram, units};

use super::server::Server;

const BLOCK_BYTES: u64 = 8192;
/// A limit that this share of the reads reach is one that binds.
const BINDING_SHARE: f64 = 0.25;

pub fn explain(server: &Server, kernel: Option<&Snapshot>) -> Vec<String> {
    let (Some(method), Some(kernel)) = (server.io_method.as_deref(), kernel) else {
        return Vec::new();
    };
    let reads = &kernel.totals.reads;
    let device = reads.device_latency.mean().map(|mean| {
        let requests = units::count(reads.block_requests as f64);
        format!(
            "; it made {requests} device reads of {} each",
            units::time(mean)
        )
    });
    let device = device.unwrap_or_default();
    match method {
        "io_uring" => limits_reached(server, kernel)
            .into_iter()
            .chain(hand_overs(kernel))
            .collect(),
        "worker" => vec![format!(
            "io_method = worker: the server has no more reads in flight than it has I/O workers{device}. \
             Their number needs only a reload; io_method = io_uring, for deeper queues, needs a restart"
        )],
        _ => vec![format!(
            "io_method = sync: the server only hints at its next reads{device}. \
             io_method = worker or io_uring overlaps them with the query"
        )],
    }
}

fn limits_reached(server: &Server, kernel: &Snapshot) -> Vec<String> {
    let reaches = |values: &Histogram, limit: u64| {
        // A histogram gives a value to within its bucket.
        values
            .quantile(1.0 - BINDING_SHARE)
            .is_some_and(|value| value * 8 >= limit * 7)
    };
    let shapes = &kernel.uring.shapes;
    let mut lines = Vec::new();
    if let Some(blocks) = server.io_max_combine_limit.filter(|blocks| *blocks < 128)
        && reaches(&shapes.size_bytes, u64::from(blocks) * BLOCK_BYTES)
    {
        lines.push(format!(
            "io_max_combine_limit = {blocks}: over a quarter of the reads were that long, and longer ones \
             could not be tried. Raise it (at most 128) and run this again"
        ));
    }
    if let Some(limit) = server.io_max_concurrency.filter(|limit| *limit < 1024)
        && reaches(&shapes.depth, limit.into())
    {
        lines.push(format!(
            "io_max_concurrency = {limit}: over a quarter of the reads filled that queue, and a deeper \
             one could not be tried. Raise it (at most 1024) and run this again"
        ));
    }
    lines
}

fn hand_overs(kernel: &Snapshot) -> Option<String> {
    let reads = &kernel.totals.reads;
    let share = reads.forced_async as f64 / reads.submitted.max(1) as f64;
    let wait = reads
        .dispatch
        .mean()
        .map(|mean| format!(", where each waited {} to start", units::time(mean)));
    (share >= BINDING_SHARE).then(|| {
        format!(
            "The server handed {:.0}% of its reads to kernel workers{}. No setting changes that; \
             start it under `ringtune steer` to have it tuned",
            share * 100.0,
            wait.unwrap_or_default()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::super::server::Settings;
    use super::*;

    fn explained(blocks: u64, depth: u64, forced_async: u64) -> String {
        let server = Server {
            version: "18.1".into(),
            io_method: Some("io_uring".into()),
            io_max_combine_limit: Some(16),
            io_max_concurrency: Some(64),
            present: Settings {
                effective_io_concurrency: 16,
                io_combine_limit: 16,
            },
        };
        let mut kernel = Snapshot::default();
        kernel.uring.shapes.size_bytes.record(blocks * BLOCK_BYTES);
        kernel.uring.shapes.depth.record(depth);
        (
            kernel.totals.reads.submitted,
            kernel.totals.reads.forced_async,
        ) = (100, forced_async);
        explain(&server, Some(&kernel)).join("\n")
    }

    #[test]
    fn only_a_limit_that_binds_is_named() {
        assert_eq!(explained(4, 16, 3), "");
        assert!(explained(16, 16, 3).starts_with("io_max_combine_limit = 16"));
        assert!(explained(4, 64, 3).starts_with("io_max_concurrency = 64"));
        assert!(explained(4, 16, 80).contains("80%"));
    }
}
