//! A summary, as people read it.

use ringtune_model::kernel::File;
use ringtune_model::{Gain, Histogram, text, units};
use ringtune_tui::Clock;

use super::summary::{Dated, Peak, Summary};
use crate::output::{columns, throughput};

/// A table has so many rows, and a list so many entries. JSON has the rest.
const MOST_ROWS: usize = 10;
const MOST_ENTRIES: usize = 20;

impl Summary {
    pub fn text(&self, clock: &Clock) -> String {
        let is_one_day = self.to_unix_ms.abs_diff(self.from_unix_ms) < 86_400_000;
        let time = |unix_ms| match is_one_day {
            true => clock.time(unix_ms),
            false => clock.date_and_time(unix_ms),
        };
        let findings = self.findings.iter().map(|Dated { unix_ms, it }| {
            let (finding, held) = (&it.finding, units::length((it.seconds * 1e3) as u64));
            let first = format!("{} {}, for {held} in all", time(*unix_ms), finding.id);
            vec![first, finding.evidence.clone(), finding.advice.clone()]
        });
        let changes = self.changes.iter().map(|Dated { unix_ms, it }| {
            let what = it.change.from.describe_change(&it.change.to);
            let first = format!("{} {}: {what}", time(*unix_ms), it.subject);
            vec![first, it.change.reason.clone()]
        });
        let notices = self.notices.iter();
        let notices =
            notices.map(|notice| vec![format!("{} {}", time(notice.unix_ms), notice.it.text)]);
        let gaps = self.gaps.iter().map(|gap| {
            let length = units::length(gap.to_unix_ms - gap.from_unix_ms);
            let (from, to) = (time(gap.from_unix_ms), time(gap.to_unix_ms));
            vec![format!("{from} to {to}: {length}")]
        });
        let mut parts = vec![self.totals(clock, &time)];
        parts.extend(self.tables());
        parts.extend([
            entries("Findings", findings),
            entries("The tuner's changes", changes),
            entries("Notices", notices),
            entries("Gaps, in which nothing was recorded", gaps),
        ]);
        parts.retain(|part| !part.is_empty());
        parts.join("\n")
    }

    fn totals(&self, clock: &Clock, time: &dyn Fn(u64) -> String) -> String {
        let [from, to] = [self.from_unix_ms, self.to_unix_ms].map(|it| clock.date_and_time(it));
        let peak = |name, peak: &Option<Dated<Peak>>, show: fn(f64) -> String| {
            let words = |peak: &Dated<Peak>| {
                format!("; {name} {} at {}", show(peak.it.value), time(peak.unix_ms))
            };
            peak.as_ref().map(words).unwrap_or_default()
        };
        let only = self
            .filter
            .as_ref()
            .map(|filter| match self.unsorted_bytes {
                0 => filter.clone(),
                bytes => {
                    let size = units::size(bytes as f64);
                    format!("{filter}; {size} more was recorded with no process named")
                }
            });
        let moved = throughput(self.bytes, self.seconds)
            + &peak("peak", &self.peak_bytes_per_second, units::rate);
        let outside = self.processes.iter().map(|it| it.outside_bytes as f64);
        let outside = Some(outside.sum()).filter(|bytes| *bytes > 0.0);
        let latency = self.latency_ns.distribution().map(|it| {
            let [p50, p99] = [it.p50, it.p99].map(|ns| units::time(ns as f64));
            format!("p50 {p50}, p99 {p99}") + &peak("highest p99", &self.peak_p99_ns, units::time)
        });
        let gain = self.gain.as_ref().map(|gain| {
            format!(
                "at {}, {}",
                time(gain.unix_ms),
                Gain::describe(Some(gain.it))
            )
        });
        let is_tuned = self.trials > 0 || self.change_count > 0;
        let ids = Vec::from_iter(self.findings.iter().map(|held| &*held.it.finding.id));
        let rows = [
            ("recorded", Some(self.title.clone())),
            ("only", only),
            ("time", Some(format!("{from} to {to}"))),
            (
                "frames",
                Some(format!(
                    "{} played, {} damaged",
                    self.frames, self.damaged_frames
                )),
            ),
            ("moved", Some(moved)),
            (
                "",
                outside.map(|it| format!("and {} at a disk without io_uring", units::size(it))),
            ),
            ("latency", latency),
            (
                "findings",
                Some(if ids.is_empty() {
                    "none".into()
                } else {
                    ids.join(", ")
                }),
            ),
            ("trials", is_tuned.then(|| self.trials.to_string())),
            ("changes", Some(self.change_count.to_string())),
            (
                "gain",
                gain.or(is_tuned.then(|| "none was measured".into())),
            ),
        ];
        let line = |(name, value): (_, Option<String>)| {
            Some(format!("{name:10}{}\n", text::safe(&value?)))
        };
        rows.into_iter().filter_map(line).collect()
    }

    fn tables(&self) -> [String; 3] {
        let size = |bytes: u64| units::size(bytes as f64);
        let count = |count: u64| units::count(count as f64);
        let figure = |value: Option<f64>, show: fn(f64) -> String| value.map_or("-".into(), show);
        let quantile =
            |timing: &Histogram, q| figure(timing.quantile(q).map(|ns| ns as f64), units::time);
        let processes = self.processes.iter().take(MOST_ROWS).map(|it| {
            vec![
                text::safe(&it.name),
                it.user.as_deref().map_or("-".into(), text::safe),
                it.pid.to_string(),
                size(it.read_bytes),
                size(it.written_bytes),
                count(it.requests),
                figure(it.cached_share, |share| format!("{:.0}%", 100.0 * share)),
                figure(it.mean_latency_ns, units::time),
                figure(it.cpu_seconds, |seconds| format!("{seconds:.1} s")),
            ]
        });
        let files = File::busiest(&self.files, MOST_ROWS).into_iter();
        let files = files.map(|it| vec![text::safe(&it.path), size(it.bytes), count(it.requests)]);
        let devices = self.devices.iter().take(MOST_ROWS).map(|it| {
            vec![
                text::safe(&it.device),
                size(it.bytes.saturating_sub(it.written_bytes)),
                size(it.written_bytes),
                count(it.requests),
                quantile(&it.latency_ns, 0.5),
                quantile(&it.latency_ns, 0.99),
            ]
        });
        let file = self.filter.as_ref().map_or("file", |_| "file (unfiltered)");
        [
            columns(
                "process|user|pid|read|written|requests|cached|latency|CPU",
                2,
                processes,
            ) + &more(self.processes.len(), MOST_ROWS),
            columns(&format!("{file}|moved|requests"), 1, files),
            columns(
                "device (whole host)|read|written|requests|p50|p99",
                1,
                devices,
            ) + &more(self.devices.len(), MOST_ROWS),
        ]
    }
}

/// A list under its title. Each entry is a line, and then those that explain it.
fn entries(title: &str, entries: impl ExactSizeIterator<Item = Vec<String>>) -> String {
    let count = entries.len();
    let mut list = if count > 0 {
        format!("{title}\n")
    } else {
        String::new()
    };
    for (place, line) in entries
        .take(MOST_ENTRIES)
        .flat_map(|it| it.into_iter().enumerate())
    {
        let indent = if place == 0 { "  " } else { "      " };
        list += &format!("{indent}{}\n", text::safe(&line));
    }
    list + &more(count, MOST_ENTRIES)
}

fn more(count: usize, shown: usize) -> String {
    match count.saturating_sub(shown) {
        0 => String::new(),
        more => format!("  and {more} more, which --json lists\n"),
    }
}
