//! Frames as lines of text, for logs and pipes.

use ringtune_model::frame::{Follower, Frame, Mode};
use ringtune_model::kernel::DiskUser;
use ringtune_model::{text, units};

/// Turns a run of frames into lines.
#[derive(Debug, Default)]
pub struct Lines {
    follower: Follower,
}

impl Lines {
    /// One line of a frame's figures, to follow its time. What was not measured is left out.
    pub fn figures(frame: &Frame) -> String {
        let rate = frame.throughput().map_or("-".into(), units::rate);
        let mut parts = vec![format!("{rate:>11}")];
        if frame.gap.is_some() {
            return format!("{}  {}", parts[0], text::safe(&frame.title));
        }
        let mut add = |name: &str, value: Option<String>| {
            parts.extend(value.map(|value| format!("{name} {value}")))
        };
        let per_second = |count| frame.per_second(count).map(f64::round).map(units::count);
        let stream = frame
            .subjects
            .iter()
            .find_map(|subject| subject.stream.as_ref());
        if let Some(kernel) = &frame.kernel {
            let (uring, flow) = (&kernel.uring, kernel.totals.file());
            let handed = uring.forced_async as f64 + uring.fallback_async as f64;
            add("IOPS", per_second(uring.completed));
            add("size", flow.mean_size().map(units::size));
            add("depth", flow.mean_depth().map(units::count));
            add(
                "async",
                (uring.submitted > 0)
                    .then(|| format!("{:.0}%", 100.0 * handed / uring.submitted as f64)),
            );
            add("latency", flow.latency.mean().map(units::time));
            add("dispatch", flow.dispatch.mean().map(units::time));
            let outside = kernel.outside.iter().map(DiskUser::bytes);
            let outside = Some(outside.fold(0, u64::saturating_add)).filter(|bytes| *bytes > 0);
            let outside = outside.and_then(|bytes| frame.per_second(bytes));
            add("without io_uring", outside.map(units::rate));
            add("lost", (kernel.lost > 0).then(|| kernel.lost.to_string()));
        } else if let Some(stream) = stream {
            add("IOPS", per_second(stream.counters.ios));
            add("blocks", stream.io_blocks.mean().map(units::count));
            add("depth", stream.ios_in_flight.mean().map(units::count));
        }
        parts.extend(
            frame
                .progress
                .map(|done| format!("{:.0}% done", 100.0 * done)),
        );
        parts.extend(
            frame
                .phase
                .as_ref()
                .map(|phase| format!("[{}]", text::safe(phase))),
        );
        let held = frame.mode.filter(|mode| *mode != Mode::Tuning);
        parts.extend(held.map(|mode| format!("[tuning {}]", mode.name())));
        parts.join("  ")
    }

    /// A line for each notice, change and finding that is new in this frame.
    pub fn news(&mut self, frame: &Frame) -> Vec<String> {
        let mut lines: Vec<_> = frame
            .notices
            .iter()
            .map(|notice| format!("note: {notice}"))
            .collect();
        lines.extend(
            self.follower
                .changes(frame)
                .into_iter()
                .map(|(subject, _, change)| {
                    let whose = if frame.subjects.len() > 1 || !subject.is_own() {
                        format!(" of {}", subject.label())
                    } else {
                        String::new()
                    };
                    format!(
                        "tuner{whose}: {}: {}",
                        change.from.describe_change(&change.to),
                        change.reason
                    )
                }),
        );
        lines.extend(self.follower.findings(frame).into_iter().map(|finding| {
            format!(
                "{}: {}: {}",
                finding.severity.name(),
                finding.id,
                finding.evidence
            )
        }));
        lines.iter().map(|line| text::safe(line)).collect()
    }
}
