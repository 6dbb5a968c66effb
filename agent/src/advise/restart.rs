//! Explains the limits that only a restart can lift.

use ringtune_model::kernel::Snapshot;
use ringtune_model::{Histogram, units};

use super::BLOCK_BYTES;
use super::host::LocalServer;
use super::server::{self, Server};

/// A limit that this share of the reads reach is one that binds.
const BINDING_SHARE: f64 = 0.25;

/// What the probes saw of a server's rings.
pub fn explain(server: &Server, kernel: Option<&Snapshot>) -> Vec<String> {
    match (server.io_method.as_deref(), kernel) {
        (Some("io_uring"), Some(kernel)) => limits_reached(server, kernel)
            .into_iter()
            .chain(hand_overs(kernel))
            .collect(),
        _ => Vec::new(),
    }
}

/// For one who wants more depth than I/O workers give, and might try the obvious. It is never
/// advised, since what a filter allows cannot be read from outside it.
pub fn io_uring_warning(local: Option<LocalServer>) -> String {
    let risk = match local.is_some_and(LocalServer::is_filtered) {
        true => "this server's seccomp filter may well forbid it",
        false => "seccomp, kernel.io_uring_disabled or a low limit on locked memory can forbid it",
    };
    format!(
        "io_uring is not advised untested, since {risk}, and the server would then not start. \
         To find out, run `ringtune check` as the server's user, inside its container or unit"
    )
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
        && let Some(clamp) = server.clamp((2 * limit).min(1000))
    {
        lines.push(format!(
            "io_max_concurrency = {limit}: over a quarter of the reads filled that queue, so the depth is {}",
            server::explain(&clamp)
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
    use super::super::settings::Settings;
    use super::super::setup::{Extension, Setup, Shown};
    use super::*;

    fn explained(blocks: u64, depth: u64, forced_async: u64) -> String {
        let mut setup = Setup::default();
        for (name, value) in [
            ("shared_buffers", "16384"),
            ("max_connections", "100"),
            ("autovacuum_worker_slots", "16"),
            ("max_worker_processes", "8"),
            ("max_wal_senders", "10"),
        ] {
            let (value, source) = (value.into(), "default".into());
            setup.shown.insert(name.into(), Shown { value, source });
        }
        let server = Server {
            version: "18.1".into(),
            io_method: Some("io_uring".into()),
            io_max_combine_limit: Some(16),
            io_max_concurrency: Some(64),
            extension: Extension::Missing,
            present: Settings {
                effective_io_concurrency: 16,
                io_combine_limit: Some(16),
                io_workers: None,
                extension: false,
            },
            setup,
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
        assert!(explained(4, 64, 3).contains("shared_buffers = 174MB, io_max_concurrency = 128"));
        assert!(explained(4, 16, 80).contains("80%"));
    }
}
