//! The processor time that the dashboard takes, view by view, while `demo` runs under it.
//!
//! It counts all of the threads that serve the dashboard, so the figure includes reading the probes'
//! maps and building each frame, which plain lines need too. The terminal's own time is left out.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringtune_model::Ratio;
use ringtune_tests::pairs;
use ringtune_tests::product::{program, require_root};
use ringtune_tests::tmux::Tmux;

/// A whole number of frames.
const WINDOW: Duration = Duration::from_millis(500);
const VIEWS: [&str; 8] = [
    "overview",
    "processes",
    "devices",
    "heat",
    "time",
    "streams",
    "findings",
    "tuner",
];

/// The time that the main thread, and those that wait for keys and signals, have spent on a core.
fn display_time(pid: i32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the demo is running");
    let time = |thread: fs::DirEntry| {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        let wanted = thread.file_name() == *pid.to_string()
            || matches!(read("comm")?.trim(), "keys" | "signals");
        let nanoseconds = read("schedstat")?.split(' ').next()?.parse().ok()?;
        wanted.then(|| Duration::from_nanos(nanoseconds))
    };
    let total: Duration = threads.flatten().filter_map(time).sum();
    assert!(!total.is_zero(), "not run: this kernel keeps no schedstat");
    total
}

fn main() {
    require_root();
    let large = (0..VIEWS.len()).map(|view| (view, 200, 60));
    let cases: Vec<_> = [(0, 80, 24)].into_iter().chain(large).collect();
    let tmux = Tmux::start(80, 24, &[&program("ringtune"), &"demo", &"--duration=1h"]);
    assert!(!tmux.wait_for("throughput").contains("unprobed"));
    let pid = tmux.pid();

    let mut percents = vec![Vec::new(); cases.len()];
    pairs::interleave(cases.len(), |case| {
        let (view, columns, rows) = cases[case];
        tmux.resize(columns, rows);
        tmux.press(&[&(view + 1).to_string()]);
        sleep(Duration::from_millis(60));
        let (started, before) = (Instant::now(), display_time(pid));
        sleep(WINDOW);
        let percent = 100.0 * (display_time(pid) - before).div_duration_f64(started.elapsed());
        percents[case].push(percent);
        percent
    });
    println!("| View | Terminal | % of a core |\n|---|---|---|");
    for ((view, columns, rows), percents) in cases.into_iter().zip(percents) {
        let Ratio {
            median, low, high, ..
        } = Ratio::of(percents).expect("a figure");
        println!(
            "| {} | {columns}x{rows} | {median:.2} ({low:.2} to {high:.2}) |",
            VIEWS[view]
        );
    }
    tmux.press(&["q"]);
    tmux.wait_for_exit();
}
