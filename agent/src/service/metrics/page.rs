//! Which metrics there are. docs/monitoring.md lists them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringtune_model::kernel::{Device, Flow, Part, Snapshot};
use ringtune_model::text;

use super::tally::OTHER;
use super::text::{Metric, Page};
use super::{Tally, postgres, tuning};
use crate::os::process;
use crate::os::thread::lock;
use crate::service::agent::{Agent, PARTS};
use crate::tuning::Mode;

const FLOW: [Metric<Flow, u64>; 6] = [
    ("submitted_total", "Requests submitted", |flow| {
        flow.submitted
    }),
    (
        "errors_total",
        "Requests that failed or were cancelled",
        |flow| flow.errors,
    ),
    ("bytes_total", "Bytes that reads and writes moved", |flow| {
        flow.bytes
    }),
    (
        "forced_async_total",
        "Requests on which the caller set IOSQE_ASYNC",
        |flow| flow.forced_async,
    ),
    (
        "fallback_async_total",
        "Requests that the kernel handed to a worker by itself",
        |flow| flow.fallback_async,
    ),
    (
        "cache_misses_total",
        "Buffered reads that missed the page cache",
        |flow| flow.cache_misses,
    ),
];

const DEVICE: [Metric<Device, u64>; 4] = [
    (
        "requests_total",
        "Requests that a block device completed.",
        |device| device.requests,
    ),
    ("bytes_total", "The bytes of those requests.", |device| {
        device.bytes
    }),
    (
        "written_bytes_total",
        "The part of those bytes that was written.",
        |device| device.written_bytes,
    ),
    (
        "errors_total",
        "Requests that a block device failed.",
        |device| device.errors,
    ),
];

/// Every metric, as of now. What cannot be measured is left out, and so are the names of processes,
/// for a scraper that could not read them in /proc.
pub fn page(agent: &Agent, is_local: bool) -> String {
    let named = agent.share_names.load(Relaxed) || (is_local && process::are_visible_to_all());
    let mut page = Page::default();
    let kernel = agent.core.collector.snapshot();
    page.family("build_info", "The agent's version.")
        .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.family("uptime_seconds", "The time since the agent started.")
        .sample(&[], agent.core.uptime_ns() as f64 / 1e9);
    page.family("probes_attached", "Whether the probes are attached.")
        .sample(&[], u8::from(kernel.is_ok()));
    page.family("mode", "1 for the mode that the agent is in.");
    let now = agent.core.tuners.mode();
    for mode in Mode::ALL {
        page.sample(&[("mode", mode.name())], u8::from(mode == now));
    }
    page.family(
        "trouble",
        "1 for a part that is failing; ringtune status says why.",
    );
    for part in PARTS {
        page.sample(
            &[("part", part)],
            u8::from(lock(&agent.host).troubles.contains_key(part)),
        );
    }
    let steered = lock(&agent.core.steered).count();
    tuning::policies(&mut page, &agent.core.tuners.tuned(), steered, named);
    tuning::gains(&mut page, agent.core.tuners.benefits(), named);
    tuning::gone(&mut page, &agent.gone(), named);
    tally(&mut page, &lock(&agent.tally), named);
    let scans = lock(&agent.devices).scans();
    postgres::scans(&mut page, scans, named);
    postgres::knees(&mut page, &agent.knees.curves_within(Duration::MAX));
    if let Ok(kernel) = kernel {
        uring(&mut page, &kernel);
        block(&mut page, &kernel.block);
    }
    page.text
}

fn tally(page: &mut Page, tally: &Tally, named: bool) {
    page.family("tuner_changes_total", "Changes of policy.")
        .sample(&[], tally.changes);
    page.family("finding", "1 for each finding that holds now.");
    for finding in &tally.findings {
        page.sample(
            &[("id", &finding.id), ("severity", finding.severity.name())],
            1,
        );
    }
    for (name, help, count) in FLOW {
        page.family(
            &format!("process_{name}"),
            &format!("{help}: file I/O by process name."),
        );
        if named {
            for (process, (flow, _)) in &tally.processes {
                page.sample(&[("process", process)], count(flow));
            }
        } else {
            page.sample(&[("process", OTHER)], count(&tally.all));
        }
    }
}

fn uring(page: &mut Page, kernel: &Snapshot) {
    let (totals, uring) = (&kernel.totals, &kernel.uring);
    let flows = [
        ("read", &totals.reads),
        ("write", &totals.writes),
        ("upkeep", &totals.upkeep),
        ("other", &totals.other),
    ];
    for (name, help, count) in FLOW {
        page.family(&format!("uring_{name}"), &format!("{help}."));
        for (kind, flow) in flows {
            page.sample(&[("kind", kind)], count(flow));
        }
    }
    page.family(
        "uring_failures_total",
        "Requests that failed, by operation and error.",
    );
    let mut failures = BTreeMap::<_, u64>::new();
    for failure in &kernel.errors {
        *failures
            .entry((&failure.operation, &failure.errno))
            .or_default() += failure.count;
    }
    for ((operation, errno), count) in failures {
        page.sample(&[("operation", operation), ("errno", errno)], count);
    }
    page.family(
        "uring_time_seconds_total",
        "The lives of file requests, by part; sampled.",
    );
    let time_ns = totals.file().time_ns;
    for part in Part::ALL {
        page.sample(&[("part", part.name())], time_ns.get(part) as f64 / 1e9);
    }
    page.family(
        "uring_unwatched_seconds_total",
        "The time for which light probes have rested, and counts are estimated.",
    )
    .sample(&[], kernel.unwatched_ns as f64 / 1e9);
    page.family("uring_in_flight", "File requests in flight.")
        .sample(&[], uring.in_flight);
    page.family(
        "uring_cq_overflows_total",
        "Completions that found their queue full.",
    )
    .sample(&[], totals.cq_overflows);
    page.family(
        "lost_events_total",
        "Events that the probes are known to have missed.",
    )
    .sample(&[], kernel.lost);
    if let Some(workers) = totals.workers {
        page.family("uring_workers", "Kernel workers that are alive.")
            .sample(&[], workers.live);
    }
    let (shapes, times) = (&uring.shapes, || (10..=32).step_by(2));
    page.histogram(
        "uring_size_bytes",
        "The size of file reads and writes.",
        &shapes.size_bytes,
        12..=21,
        1.0,
    );
    page.histogram(
        "uring_depth",
        "File requests in flight on a ring as each was submitted.",
        &shapes.depth,
        1..=10,
        1.0,
    );
    page.histogram(
        "uring_latency_seconds",
        "From submission to completion; sampled.",
        &shapes.latency_ns,
        times(),
        1e9,
    );
    if let Some(dispatch) = &uring.dispatch_ns {
        page.histogram(
            "uring_dispatch_seconds",
            "From a hand-over until a worker starts; sampled.",
            dispatch,
            times(),
            1e9,
        );
    }
}

fn block(page: &mut Page, devices: &[Device]) {
    // A device that is removed and made again may have two rows, and a page only one.
    let devices: BTreeMap<_, _> = devices
        .iter()
        .map(|device| (text::safe(&device.device), device))
        .collect();
    for (name, help, count) in DEVICE {
        page.family(&format!("block_{name}"), help);
        for (name, device) in &devices {
            page.sample(&[("device", name)], count(device));
        }
    }
    page.family(
        "block_latency_seconds_total",
        "The time that those requests took, added up.",
    );
    for (name, device) in &devices {
        page.sample(
            &[("device", name)],
            device.shapes.latency_ns.sum() as f64 / 1e9,
        );
    }
}
