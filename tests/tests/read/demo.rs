//! `demo`, with and without a terminal.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use ringtune_tests::product;
use ringtune_tests::tmux::Tmux;

use crate::data::figure;

#[test]
fn the_demo_reads_in_changing_phases_and_leaves_nothing() {
    let folder = product::scratch();
    let mut demo = product::ringtune("demo --duration 4s --size 16MiB --json --dir".split(' '));
    let report = product::json(demo.arg(folder.path()));
    let phases = report["phases"].as_array().unwrap();
    for kind in [
        "cached, sequential",
        "cached, random",
        "cold, sequential",
        "cold, random",
    ] {
        let phase = phases
            .iter()
            .find(|phase| phase["name"].as_str().unwrap().starts_with(kind));
        assert!(figure(phase.expect(kind), "bytes") > 0.0, "{kind}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_demo_refuses_a_folder_that_is_missing_or_too_small() {
    let folder = product::scratch();
    let demo =
        |size, dir| product::refusal(product::ringtune(["demo", "--size", size, "--dir"]).arg(dir));
    assert!(demo("1MiB", folder.path().join("missing")).contains("missing"));
    assert!(demo("900TiB", folder.path().into()).contains("lower --size"));
}

#[test]
fn in_a_terminal_the_demo_draws_moves_quits_on_q_and_leaves_no_file_or_probe() {
    product::require_root();
    let folder = product::scratch();
    let program = product::program("ringtune");
    let tmux = Tmux::start(
        80,
        24,
        &[
            &program,
            &"demo",
            &"--duration=1h",
            &"--size=64MiB",
            &"--dir",
            &folder.path(),
        ],
    );
    let parts = [
        "throughput",
        "iB/s",
        "async_blocks",
        "depth",
        "size",
        "dispatch",
        "decisions",
    ];
    let first = tmux.wait_until("the dashboard", |screen| {
        parts.iter().all(|part| screen.contains(part))
    });
    let throughput = |screen: &str| {
        screen
            .lines()
            .find(|line| line.contains("throughput"))
            .map(String::from)
    };
    tmux.wait_until("a new figure", |screen| {
        throughput(screen) != throughput(&first)
    });
    tmux.wait_for("cold, random");

    let probes = probes_of(tmux.pid());
    assert!(
        !probes.is_empty() && probes.iter().all(|id| is_loaded(id)),
        "{probes:?}"
    );
    tmux.press(&["q"]);
    assert_eq!(tmux.wait_for_exit(), 0);
    tmux.assert_restored();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    // The kernel frees a program a grace period after its last descriptor closes.
    tmux.wait_until("the probes to go", |_| {
        !probes.iter().any(|id| is_loaded(id))
    });
}

/// The ids of the BPF programs that a process holds.
fn probes_of(pid: i32) -> BTreeSet<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let id = |info: String| {
        Some(
            info.split_once("prog_id:")?
                .1
                .split_whitespace()
                .next()?
                .into(),
        )
    };
    infos.filter_map(id).collect()
}

fn is_loaded(id: &str) -> bool {
    let shown = Command::new("bpftool")
        .args(["prog", "show", "id", id])
        .output();
    shown
        .expect("not run: bpftool is not installed")
        .status
        .success()
}
