//! The list of processes.

use ringtune_model::frame::{Frame, Task};
use ringtune_tui::Dashboard;

use crate::{TRACE, last, press, showing, text};

/// Three processes whose orders by throughput, name and pid all differ.
fn crowd(bytes: [u64; 3]) -> Frame {
    let mut frame = last(TRACE);
    let rings = &mut frame.kernel.as_mut().unwrap().rings;
    let named = [("Bravo", 30), ("charlie", 10), ("alpha", 20)];
    let ring = |((name, pid), bytes): ((&str, u32), u64)| {
        let mut ring = rings[0].clone();
        (ring.name, ring.pid, ring.id) = (name.into(), pid, pid);
        ring.totals.reads.bytes = bytes << 30;
        ring
    };
    *rings = named.into_iter().zip(bytes).map(ring).collect();
    frame
}

fn listed(dashboard: &mut Dashboard) -> String {
    let screen = text(dashboard, 80, 24);
    let names = screen
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .filter(|word| ["alpha", "Bravo", "charlie"].contains(word));
    names.map(|name| &name[..1]).collect()
}

#[test]
fn processes_sort_reverse_and_filter() {
    let mut dashboard = showing([crowd([3, 2, 1])]);
    let steps = [
        ("2", "Bca"),
        ("r", "acB"),
        ("roooooo", "aBc"),
        ("o", "caB"),
        ("/bR", "B"),
        ("⌫⌫2\n", "a"),
        ("⎋", "caB"),
    ];
    for (keys, expected) in steps {
        press(&mut dashboard, keys);
        assert_eq!(listed(&mut dashboard), expected, "after {keys:?}");
    }
}

#[test]
fn the_cursor_follows_its_process_as_the_order_changes() {
    let mut dashboard = showing([crowd([3, 2, 1])]);
    press(&mut dashboard, "2↓");
    assert_eq!(listed(&mut dashboard), "Bca");
    dashboard.push(crowd([3, 9, 1]));
    assert_eq!(listed(&mut dashboard), "cBa");
    press(&mut dashboard, "\n");
    assert!(text(&mut dashboard, 80, 24).contains("rings of charlie (10)"));
}

#[test]
fn a_process_shows_its_user_processor_time_and_command_and_its_chart_names_the_pid() {
    let mut frame = crowd([3, 2, 1]);
    let rings = &mut frame.kernel.as_mut().unwrap().rings;
    rings[1].name = rings[0].name.clone();
    frame.tasks = vec![Task {
        pid: 10,
        user: "backup".into(),
        cores: Some(0.42),
        command: Some("Bravo --token secret".into()),
        ..Task::default()
    }];
    assert!(!serde_json::to_string(&frame).unwrap().contains("secret"));
    let mut dashboard = showing([frame]);
    press(&mut dashboard, "2↓");
    let screen = text(&mut dashboard, 80, 24);
    for shown in ["backup", "42%", "--token secret", "of Bravo (pid 10)"] {
        assert!(screen.contains(shown), "no {shown} in\n{screen}");
    }
}

#[test]
fn a_small_cached_reader_does_not_make_a_direct_one_look_cached() {
    let mut frame = last(TRACE);
    let reads = &mut frame.kernel.as_mut().unwrap().totals.reads;
    (reads.submitted, reads.completed) = (100, 100);
    (reads.direct, reads.cache_hits, reads.cache_misses) = (97, 3, 0);
    let screen = text(&mut showing([frame]), 80, 24);
    let cached = screen.split('│').find(|cell| cell.contains("cached"));
    assert!(cached.unwrap().trim().ends_with(" 3%"), "{screen}");
}
