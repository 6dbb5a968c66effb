//! The one sentence on what limits a target.

use ringtune_model::kernel::{Part, Snapshot};
use ringtune_model::units::time;

use super::{Subject, device, failures, percent, share, who};

/// What limits the target's busiest process, or that nothing does.
pub fn limit(snapshot: &Snapshot) -> String {
    let ended = snapshot.uring.completed + snapshot.totals.other.completed;
    let failing = failures::notable(snapshot);
    if let Some(first) = failing.first()
        && 2 * failing.iter().map(|failure| failure.count).sum::<u64>() >= ended
    {
        return format!(
            "Most requests of {} fail, with {}.",
            who(&first.name, first.pid),
            first.errno
        );
    }
    let processes = snapshot.processes();
    let busiest = processes.iter().max_by_key(|process| {
        (
            process.totals.file().latency.total,
            process.totals.in_flight,
        )
    });
    let on_rings_ns = busiest.map_or(0, |process| process.totals.file().latency.total);
    let waiting = snapshot
        .outside
        .iter()
        .filter(|user| user.latency_ns > on_rings_ns || user.throttled > 0);
    for user in waiting.filter(|user| user.reads + user.writes >= super::ENOUGH) {
        let name = who(&user.name, user.pid);
        if device::is_throttled_outside(user) {
            return format!("A cgroup's limit on I/O holds {name} back.");
        }
        if device::waits_outside(user).is_some() {
            return format!(
                "The device's latency limits {name}, which reads one block at a time, outside io_uring."
            );
        }
        if 2 * user.latency_ns >= user.active_ns && user.reads > 0 {
            return format!("The device limits {name}, which reads outside io_uring.");
        }
    }
    match busiest.filter(|process| !process.totals.is_idle()) {
        Some(process) => of_process(&Subject::new(process, snapshot)),
        None if snapshot.outside.is_empty() => {
            "Nothing in its I/O limits the target: it did none.".to_owned()
        }
        None => "No wait for a read limits the target, and it made no request through io_uring."
            .to_owned(),
    }
}

fn of_process(subject: &Subject) -> String {
    let (name, file) = (
        who(&subject.process.name, subject.process.pid),
        &subject.file,
    );
    let threads = &subject.process.totals.threads;
    let span_ns = if threads.span_ns > 0 {
        threads.span_ns
    } else {
        subject.snapshot.elapsed_ns
    };
    if device::stalled(subject).is_some() {
        return format!("The requests of {name} are stuck.");
    }
    if subject.is_throttled() {
        return format!("A cgroup's limit on I/O holds {name} back.");
    }
    if subject.saturation.is_some() {
        return format!(
            "The device limits {name}: it is at its highest rate, and further requests only wait."
        );
    }
    if subject.is_starved() {
        return format!(
            "The wait for a CPU limits {name}: it is in the run queue {} of the time.",
            percent(threads.runnable())
        );
    }
    if let Some(blocked) = subject.blocked() {
        return format!(
            "Submit calls that block limit {name}: it sleeps in them {} of the time.",
            percent(blocked)
        );
    }
    if subject.is_busy() {
        return match subject.copying() >= 0.4 {
            true => format!(
                "The copy of cached data limits {name}: it takes {} of a thread that never rests.",
                percent(subject.copying())
            ),
            false => format!(
                "The CPU limits {name}: its thread never rests, and does not wait for its I/O."
            ),
        };
    }
    let Some((part, life)) = subject.largest.zip(file.mean_time_ns()) else {
        return format!("No file I/O limits {name}: none of it has ended.");
    };
    let in_flight = share(file.latency.total, span_ns);
    if in_flight < 0.25 {
        return format!(
            "Nothing in its I/O limits {name}: it has requests in flight only {} of the time.",
            percent(in_flight)
        );
    }
    let cause = match part {
        Part::Submit => "The work inside submit",
        Part::Worker => "The wait for a kernel worker",
        Part::Cpu => "The wait for a CPU",
        Part::Throttled => "A cgroup's limit on I/O",
        Part::Queued | Part::Device => "The device",
        Part::Running => "The work of kernel workers",
        Part::Reap => "Its own pace of reaping",
    };
    format!(
        "{cause} limits {name}: a request takes {}, and is {} for {} of that.",
        time(life.total() as f64),
        part.label(),
        percent(life.share(part))
    )
}
