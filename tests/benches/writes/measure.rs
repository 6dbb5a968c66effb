//! Races rivals, and prints each one's rate, latency and cost.
#![expect(unsafe_code, reason = "rustix does not wrap getrusage")]

use std::path::Path;

use ringtune_model::{Ratio, units};
use ringtune_tests::pairs::interleave;
use ringtune_tests::product::{json, ringtune};

/// One run by one rival. A figure that was not measured is NaN.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Work a second, in the race's unit.
    pub rate: f64,
    /// The mean of an I/O, or of a commit.
    pub latency_ns: f64,
    /// For each I/O.
    pub cpu_ns: f64,
    pub wakeups: f64,
}

pub fn header(first: &str) {
    println!("| {first} | Rival | Rate | Ratio | Latency | CPU per I/O | Wake-ups per I/O |");
    println!("|---|---|---|---|---|---|---|");
}

/// Prints a row for each rival. Ratios are to the fastest of the first `baselines`.
pub fn race(
    cell: &str,
    unit: &str,
    rivals: &[&str],
    baselines: usize,
    mut run: impl FnMut(usize) -> Sample,
) {
    let mut samples = vec![Vec::new(); rivals.len()];
    let rounds = interleave(rivals.len(), |rival| {
        let sample = run(rival);
        samples[rival].push(sample);
        sample.rate
    });
    let faster =
        |left: &usize, right: &usize| rounds.median(*left).total_cmp(&rounds.median(*right));
    let best = (0..baselines).max_by(faster).expect("a baseline");
    for (rival, name) in rivals.iter().enumerate() {
        let median = |figure: fn(&Sample) -> f64, show: fn(f64) -> String| {
            Ratio::of(samples[rival].iter().map(figure)).map_or("-".into(), |all| show(all.median))
        };
        let rate = match unit {
            "bytes" => units::rate(rounds.median(rival)),
            _ => format!("{} {unit}/s", units::count(rounds.median(rival))),
        };
        let ratio = if rival == best {
            "1x".into()
        } else {
            rounds.ratio(rival, best).to_string()
        };
        println!(
            "| {} | {name} | {rate} | {ratio} | {} | {} | {} |",
            if rival == 0 { cell } else { "" },
            median(|sample| sample.latency_ns, units::time),
            median(|sample| sample.cpu_ns, units::time),
            median(|sample| sample.wakeups, |count| format!("{count:.2}")),
        );
    }
}

/// Runs `ringtune write`. The rate is of commits, of files unlinked, or else of bytes.
pub fn write(dir: &Path, options: &str) -> Sample {
    let mut command = ringtune(["write", "--direct", "--no-probes", "--json"]);
    let report = json(command.arg(dir).args(options.split_whitespace()));
    let figure = |path| report.pointer(path).and_then(serde_json::Value::as_f64);
    let counted = figure("/wal/commits").or(figure("/unlinked"));
    let ios = counted.or(figure("/stream/ios")).expect("a count of I/Os");
    let needed = |path| figure(path).expect("a figure of every report");
    Sample {
        rate: counted.unwrap_or(needed("/bytes")) / needed("/seconds"),
        latency_ns: (figure("/wal/latency_ns/mean").or(figure("/stream/latency_ns/mean")))
            .unwrap_or(f64::NAN),
        cpu_ns: needed("/cpu_ns") / ios,
        wakeups: needed("/wakeups") / ios,
    }
}

/// Runs `work`, and returns the processor time and the wake-ups of `who`, a `RUSAGE_` constant.
pub fn cost_of<T>(who: i32, work: impl FnOnce() -> T) -> (T, f64, f64) {
    let now = || {
        // SAFETY: all zeros is a valid `rusage`, and the call only fills it in.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            assert_eq!(libc::getrusage(who, &mut usage), 0);
            usage
        };
        let ns = |time: libc::timeval| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3;
        (
            ns(usage.ru_utime) + ns(usage.ru_stime),
            usage.ru_nvcsw as f64,
        )
    };
    let (before, result, after) = (now(), work(), now());
    (result, after.0 - before.0, after.1 - before.1)
}
