//! Durations, phases, pacing and signals, and what a long run costs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use ringtune_tests::product;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::data::{BLOCK, Data, MIB, figure, report, run};
use crate::footprint;

#[test]
fn a_duration_repeats_passes_unless_passes_end_first() {
    let data = Data::new(8 * BLOCK);
    let timed = data.report("--duration 500ms");
    assert!(figure(&timed, "passes") > 1.0 && figure(&timed, "seconds") > 0.0);
    assert_eq!(
        data.report("--duration 1h --passes 3")["bytes"],
        3 * data.bytes
    );
    assert_eq!(Data::new(0).report("--duration 1h --evict")["bytes"], 0);
}

#[test]
fn phases_follow_one_another_and_the_timeline_adds_up() {
    let (first, second) = (Data::new(MIB), Data::new(2 * MIB));
    let other = second.path.display();
    let options = format!(
        "--timeline 5ms --phase passes=2 --phase path={other},workload=random,direct,rate=20MiB \
         --phase scan-blocks=16,evict"
    );
    let report = report(&[&first.path], &options);
    let phases = report["phases"].as_array().unwrap();
    let of_phases = |key| {
        phases
            .iter()
            .map(|phase| figure(phase, key))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        of_phases("bytes"),
        [2, 2, 1].map(|size| (size * MIB) as f64)
    );
    assert!(of_phases("start_ns").is_sorted());
    assert!(
        of_phases("seconds")[1] > 0.09,
        "2 MiB at 20 MiB/s takes 0.1 s"
    );
    assert_eq!(report["scans"], 2 + 1 + 8);

    let timeline = report["timeline"].as_array().unwrap();
    assert!(
        timeline.len() > 1
            && timeline
                .iter()
                .map(|point| figure(point, "bytes"))
                .is_sorted()
    );
    assert_eq!(timeline[timeline.len() - 1]["bytes"], report["bytes"]);
}

#[test]
fn a_signal_ends_a_run_with_its_report_but_a_check_does_not_pass() {
    let data = Data::new(MIB);
    for (options, status) in [("--rate 1KiB", 0), ("--jobs 2 --verify crc32", 1)] {
        let mut command = run(&[&data.path], options);
        command.args("--duration 1h --json --no-probes --interval 100ms".split(' '));
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        lines.next().expect("a line that shows it running").unwrap();
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{options}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["stopped"], true);
    }
}

#[test]
fn the_text_report_gives_the_size_the_crc_and_the_policy() {
    let data = Data::new(MIB);
    let output = product::succeed(&mut run(&[&data.path], "--verify crc32 --no-probes"));
    let text = String::from_utf8(output.stdout).unwrap();
    for part in ["1 MiB in", &data.crc, "depth"] {
        assert!(text.contains(part), "no {part} in:\n{text}");
    }
}

#[test]
fn more_reads_take_no_more_allocations() {
    let (small, large) = (Data::new(MIB), Data::new(64 * MIB));
    for options in [
        "--workload random",
        "--workload index",
        "--workload random --method worker",
    ] {
        let options =
            format!("{options} --policy async --set combine=1 --work 0 --no-probes --interval 1m");
        let [few, many] =
            [&small, &large].map(|data| footprint::allocations(&mut run(&[&data.path], &options)));
        // The tuner's thread allocates a little as time passes, so the counts are not quite equal.
        assert!(
            many < few + 800,
            "{options}: {few} for 128 reads, {many} for 8192"
        );
    }
}

#[test]
fn memory_does_not_follow_the_size_of_the_file() {
    let data = Data::new(0);
    let peak = |bytes: u64| {
        std::fs::File::create(&data.path)
            .unwrap()
            .set_len(bytes)
            .unwrap();
        let options = "--workload random --direct --pool 8MiB --limit 20000 --no-probes";
        footprint::peak_bytes(&mut run(&[&data.path], options))
    };
    let (small, huge) = (peak(256 * MIB), peak(1 << 40));
    assert!(
        huge < small + 8 * MIB,
        "{small} bytes for 256 MiB, {huge} for 1 TiB"
    );
}

#[test]
fn a_block_list_takes_a_few_bytes_for_each_number_and_none_for_its_text() {
    const NUMBERS: u64 = 2_000_000;
    let data = Data::new(16 * MIB);
    let peak = |list: String| {
        let list = data.beside("list", list);
        footprint::peak_bytes(&mut run(
            &[&data.path],
            &format!("--blocks {list} --limit 1 --pool 1MiB --no-probes"),
        ))
    };
    let least = peak("7\n".into());
    let long = peak("2000\n7\n".repeat(NUMBERS as usize / 2));
    assert!(long < least + 4 * NUMBERS, "{long} against {least}");
    let wordy = peak(format!("7 # {}\n", "and so on ".repeat(2_000_000)));
    assert!(wordy < least + 4 * MIB, "{wordy} against {least}");
}
