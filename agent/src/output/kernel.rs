//! The kernel's figures as text.

use std::collections::{BTreeMap, BTreeSet};

use ringtune_model::finding::Finding;
use ringtune_model::kernel::{
    Cell, Device, DiskUser, Failure, File, Operation, Part, Process, Ring, Shapes, Snapshot, Sum,
    Totals, Workers,
};
use ringtune_model::units::{count, size, time};
use ringtune_model::{Histogram, text};

use super::columns::columns;

/// The most rows of one table; the JSON report has them all.
pub const ROWS: usize = 20;
const LINE_WIDTH: usize = 100;

/// Writes a figure with its unit.
type Unit = fn(f64) -> String;

/// A few lines that sum the snapshot up.
pub fn summary(snapshot: &Snapshot) -> String {
    let (uring, totals) = (&snapshot.uring, &snapshot.totals);
    let (file, reads) = (totals.file(), &totals.reads);
    let inline = file
        .submitted
        .saturating_sub(file.forced_async + file.fallback_async);
    let mut lines = vec![
        format!(
            "file I/O   {} submitted, {} completed, {} failed, {} in flight; {} moved",
            file.submitted,
            file.completed,
            file.errors,
            totals.in_flight,
            size(file.bytes as f64)
        ),
        format!(
            "path       {inline} inline, {} forced async, {} fallback",
            file.forced_async, file.fallback_async
        ),
    ];
    lines.extend(reads.block_requests_each().map(|each| {
        format!(
            "reads      {} cache hits, {} misses, {} direct; {each:.2} block requests a read",
            reads.cache_hits, reads.cache_misses, reads.direct
        )
    }));
    lines.extend(
        uring
            .dispatch_ns
            .as_ref()
            .and_then(Histogram::mean)
            .map(|mean| {
                let source = uring.dispatch_source.as_deref().unwrap_or_default();
                format!(
                    "dispatch   {} from hand-over to start, measured by {source}",
                    time(mean)
                )
            }),
    );
    if totals.other.submitted > 0 {
        let (submitted, completed) = (totals.other.submitted, totals.other.completed);
        lines.push(format!(
            "apart      {submitted} submitted, {completed} completed (sockets, timeouts and the like)"
        ));
    }
    if let Some(each) = (Sum {
        count: totals.calls,
        total: totals.submitted(),
    })
    .mean()
    {
        lines.push(format!(
            "calls      {} submit calls, {each:.1} requests a call",
            totals.calls
        ));
    }
    if file.outside_requests > 0 {
        let (requests, bytes) = (file.outside_requests, size(file.outside_bytes as f64));
        lines.push(format!(
            "outside    {requests} block requests without io_uring; {bytes} moved"
        ));
    }
    if snapshot.estimated {
        let watched = percent(
            snapshot.elapsed_ns.saturating_sub(snapshot.unwatched_ns),
            snapshot.elapsed_ns,
        );
        lines.push(format!("estimated  light probes watched the rings {watched} of the time; --probes full counts exactly"));
    }
    if snapshot.lost > 0 {
        lines.push(format!(
            "lost       {} events, so the counts may be short",
            snapshot.lost
        ));
    }
    let missing = snapshot.missing.iter();
    lines.extend(
        missing.map(|gap| format!("missing    {}: {}", gap.figure, text::safe(&gap.reason))),
    );
    lines.join("\n") + "\n"
}

/// Every table that has rows.
pub fn tables(snapshot: &Snapshot, processes: &[Process]) -> Vec<String> {
    let mut rings: Vec<_> = snapshot.rings.iter().collect();
    rings.sort_by_key(|ring| std::cmp::Reverse(ring.totals.submitted()));
    let usage = "requests|bytes|size|depth|latency|p99";
    let mut tables = vec![
        life(snapshot),
        stages(snapshot),
        capped(
            "failed operation|error|kind|requests",
            3,
            &snapshot.errors,
            failure_row,
        ),
        capped(
            &format!("process|pid|rings|{usage}|async|workers"),
            1,
            processes,
            process_row,
        ),
        capped(
            &format!("ring|set-up|pid|sq/cq|{usage}"),
            2,
            &rings,
            |ring| ring_row(ring),
        ),
        capped(
            &format!("operation|failed|async|{usage}"),
            1,
            &snapshot.operations,
            operation_row,
        ),
        capped(
            &format!("device|{usage}|target|neighbours|unattributed"),
            1,
            &snapshot.block,
            device_row,
        ),
        columns(
            "file|device|database/relation|requests|bytes|outside io_uring",
            3,
            File::busiest(&snapshot.files, ROWS).iter().map(file_row),
        ),
        capped(
            "outside io_uring|pid|reads|bytes|size|depth|latency|writes|bytes",
            1,
            &snapshot.outside,
            user_row,
        ),
    ];
    tables.extend(grids(&snapshot.table));
    tables
}

/// Each finding, with its evidence and advice.
pub fn findings(findings: &[Finding]) -> Vec<String> {
    let block = |finding: &Finding| {
        let (severity, id) = (finding.severity.name(), &finding.id);
        format!(
            "{severity}: {id}\n{}{}",
            wrap(&finding.evidence),
            wrap(&finding.advice)
        )
    };
    findings.iter().map(block).collect()
}

/// An indented paragraph.
pub fn wrap(paragraph: &str) -> String {
    let mut lines = vec![" ".to_owned()];
    for word in paragraph.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("  {word}")),
        }
    }
    lines.join("\n") + "\n"
}

/// A figure, or a dash if it was not measured.
pub fn shown(value: Option<f64>, unit: Unit) -> String {
    value.map_or_else(|| "-".to_owned(), unit)
}

/// A table of the first [`ROWS`] items.
pub fn capped<T>(
    headings: &str,
    labels: usize,
    items: &[T],
    row: impl Fn(&T) -> Vec<String>,
) -> String {
    let table = columns(headings, labels, items.iter().take(ROWS).map(row));
    match items.len().saturating_sub(ROWS) {
        0 => table,
        more => format!("{table}and {more} more, which --json lists\n"),
    }
}

fn life(snapshot: &Snapshot) -> String {
    let Some(life) = snapshot.uring.time_ns else {
        return String::new();
    };
    let row = |name: &str, ns: u64| {
        vec![
            format!("  {name}"),
            time(ns as f64),
            percent(ns, life.total()),
        ]
    };
    let parts = Part::ALL.into_iter().filter(|part| life.get(*part) > 0);
    let rows = parts.map(|part| row(part.label(), life.get(part)));
    columns(
        "a request's life|mean|share",
        1,
        rows.chain([row("in all", life.total())]),
    )
}

fn failure_row(failure: &Failure) -> Vec<String> {
    let kind = if failure.routine {
        "routine"
    } else {
        "failure"
    };
    vec![
        failure.operation.clone(),
        failure.errno.clone(),
        kind.to_owned(),
        failure.count.to_string(),
    ]
}

fn file_row(file: &File) -> Vec<String> {
    let relation = file
        .database
        .zip(file.relation)
        .map(|(database, relation)| format!("{database}/{relation}"));
    vec![
        text::safe(&file.path) + if file.deleted { " (deleted)" } else { "" },
        text::safe(&file.device),
        relation.unwrap_or_default(),
        count(file.requests as f64),
        size(file.bytes as f64),
        percent(file.outside_bytes, file.bytes),
    ]
}

fn user_row(user: &DiskUser) -> Vec<String> {
    vec![
        text::safe(&user.name) + if user.io_worker { " (io worker)" } else { "" },
        user.pid.to_string(),
        count(user.reads as f64),
        size(user.read_bytes as f64),
        shown(user.mean_size(), size),
        shown(user.mean_depth(), count),
        shown(user.mean_latency_ns(), time),
        count(user.writes as f64),
        size(user.written_bytes as f64),
    ]
}

fn stages(snapshot: &Snapshot) -> String {
    let uring = &snapshot.uring;
    let (plain, sampled) = ("", if uring.max_is_sampled { "*" } else { "" });
    let stages: [(_, _, Unit, _); 8] = [
        ("size", Some(&uring.shapes.size_bytes), size, plain),
        ("depth", Some(&uring.shapes.depth), count, plain),
        ("latency", Some(&uring.shapes.latency_ns), time, sampled),
        ("  served inline", uring.inline_ns.as_ref(), time, sampled),
        (
            "  waiting for a worker",
            uring.dispatch_ns.as_ref(),
            time,
            sampled,
        ),
        (
            "  hand-over to completion",
            uring.handover_ns.as_ref(),
            time,
            sampled,
        ),
        (
            "  served by a device",
            uring.service_ns.as_ref(),
            time,
            sampled,
        ),
        (
            "  waiting to be reaped",
            uring.reap_ns.as_ref(),
            time,
            sampled,
        ),
    ];
    let rows = stages
        .into_iter()
        .filter_map(|(name, histogram, unit, mark)| {
            let of = histogram?.distribution()?;
            let figures = [of.mean, of.p50 as f64, of.p99 as f64].map(unit);
            let row = [name.to_owned(), count(of.count as f64)]
                .into_iter()
                .chain(figures);
            Some(
                row.chain([mark.to_owned() + &unit(of.max as f64)])
                    .collect(),
            )
        });
    let table = columns("|requests|mean|p50|p99|max", 1, rows);
    match uring.timed_share {
        Some(share) if uring.max_is_sampled && !table.is_empty() => format!(
            "{table}* 1 request in {:.1} was timed, so the true maximum may be higher\n",
            1.0 / share
        ),
        _ => table,
    }
}

fn usage(requests: u64, bytes: u64, shapes: &Shapes) -> Vec<String> {
    vec![
        count(requests as f64),
        size(bytes as f64),
        shown(shapes.size_bytes.mean(), size),
        shown(shapes.depth.mean(), count),
        shown(shapes.latency_ns.mean(), time),
        shown(shapes.latency_ns.quantile(0.99).map(|p99| p99 as f64), time),
    ]
}

fn file_usage(totals: &Totals, shapes: &Shapes) -> Vec<String> {
    let file = totals.file();
    usage(file.submitted, file.bytes, shapes)
}

fn percent(part: u64, whole: u64) -> String {
    shown(
        (whole > 0).then(|| 100.0 * part as f64 / whole as f64),
        |share| format!("{share:.0}%"),
    )
}

fn process_row(process: &Process) -> Vec<String> {
    let file = process.totals.file();
    let pool = |workers: Workers| {
        format!(
            "{} of {} (peak {})",
            workers.live, workers.cap, workers.peak
        )
    };
    let totals = &process.totals;
    let workers = match totals.bounded_workers.zip(totals.unbounded_workers) {
        Some((bounded, unbounded)) if unbounded.peak > 0 => {
            format!("{}, unbounded {}", pool(bounded), pool(unbounded))
        }
        _ => totals.workers.map_or("-".to_owned(), pool),
    };
    [
        vec![
            text::safe(&process.name),
            process.pid.to_string(),
            process.rings.to_string(),
        ],
        file_usage(&process.totals, &process.shapes),
        vec![
            percent(file.forced_async + file.fallback_async, file.submitted),
            workers,
        ],
    ]
    .concat()
}

fn ring_row(ring: &Ring) -> Vec<String> {
    let setup = if ring.setup.is_empty() {
        "plain".to_owned()
    } else {
        ring.setup.join(",")
    };
    let queues = format!("{}/{}", ring.sq_entries, ring.cq_entries);
    let labels = vec![ring.id.to_string(), setup, ring.pid.to_string(), queues];
    [labels, file_usage(&ring.totals, &ring.shapes)].concat()
}

fn operation_row(operation: &Operation) -> Vec<String> {
    let mut usage = usage(operation.completed, operation.bytes, &operation.shapes);
    let mut name = operation.name.clone();
    if !operation.file {
        name += " (apart)";
    }
    if !operation.file && operation.bytes == 0 {
        usage[1] = "-".to_owned();
    }
    [
        vec![
            name,
            count(operation.errors as f64),
            percent(
                operation.handed_over.min(operation.completed),
                operation.completed,
            ),
        ],
        usage,
    ]
    .concat()
}

fn device_row(device: &Device) -> Vec<String> {
    let shares = [
        device.target_bytes,
        device.neighbour_bytes(),
        device.unattributed_bytes,
    ];
    [
        vec![text::safe(&device.device)],
        usage(device.requests, device.bytes, &device.shapes),
        shares.map(|bytes| percent(bytes, device.bytes)).to_vec(),
    ]
    .concat()
}

/// A size x depth grid for each kind of request and path: how many, and their mean latency.
fn grids(table: &[Cell]) -> impl Iterator<Item = String> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for cell in table {
        let access = if cell.direct { "direct" } else { "buffered" };
        let title = format!("{access} {}s, {}", cell.direction, cell.path.name());
        kinds.entry(title).or_default().push(cell);
    }
    kinds.into_iter().map(|(title, cells)| {
        let depths: BTreeSet<_> = cells.iter().map(|cell| cell.depth).collect();
        let sizes: BTreeSet<_> = cells.iter().map(|cell| cell.size_bytes).collect();
        let headings: String = depths
            .iter()
            .map(|depth| format!("|depth {depth}+"))
            .collect();
        let row = |&bytes: &u64| {
            let entry = |&depth: &u64| {
                let cell = cells
                    .iter()
                    .find(|cell| (cell.size_bytes, cell.depth) == (bytes, depth));
                cell.map_or_else(String::new, |cell| {
                    format!(
                        "{} x {}",
                        count(cell.requests as f64),
                        shown(cell.latency.mean(), time)
                    )
                })
            };
            let class = if bytes == 0 {
                "under 512 B".to_owned()
            } else {
                size(bytes as f64) + "+"
            };
            [format!("  {class}")]
                .into_iter()
                .chain(depths.iter().map(entry))
                .collect()
        };
        columns(&(title + &headings), 1, sizes.iter().map(row))
    })
}
