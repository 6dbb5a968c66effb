//! The agent's rolling recording.

use std::fs::{self, File};

use ringtune_tests::product::{self, NOBODY};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_until};
use rustix::process::Signal;

const RECORDING: &str = "agent.state/agent.rec";

/// The frames that play, and what `replay` said.
fn played(recording: &std::path::Path) -> (u64, String) {
    let output = product::succeed(product::ringtune(["replay", "--json"]).arg(recording));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    (
        report["frames"].as_u64().unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_kill_or_a_cut_costs_at_most_the_last_frame() {
    let mut agent = Agent::running(BRISK);
    let recording = agent.path(RECORDING);
    agent.ask("freeze");
    // A frame is recorded before its notices are logged.
    wait_until("the freeze is logged", || agent.log().contains("frozen"));
    agent.stop(Signal::KILL);
    let (frames, said) = played(&recording);
    assert!(said.contains("frozen"), "{said}");

    let file = File::options().write(true).open(&recording).unwrap();
    file.set_len(file.metadata().unwrap().len() - 5).unwrap();
    let (left, said) = played(&recording);
    assert!(left + 1 >= frames && said.contains("cut off"), "{said}");

    agent.start();
    agent.stop(Signal::TERM);
    let (more, said) = played(&recording);
    assert!(more > left && !said.contains("cut off"), "{said}");
}

#[test]
fn it_rolls_within_its_limit() {
    let mut agent = Agent::running(&format!("{BRISK}record_limit = '256KiB'"));
    let _embedder = Dialogue::embedder(&agent, NOBODY, "store");
    let older = agent.path("agent.state/agent.rec.1");
    wait_until("it has rolled", || older.exists());
    let first = fs::read(&older).unwrap();
    wait_until("it has rolled again", || fs::read(&older).unwrap() != first);
    agent.stop(Signal::TERM);
    assert!(
        older.metadata().unwrap().len() + agent.path(RECORDING).metadata().unwrap().len()
            <= 256 << 10
    );
    assert!(played(&agent.path(RECORDING)).0 > 1);
}

#[test]
fn a_full_disk_stops_only_the_recording_and_only_for_a_while() {
    // The small disk is mounted in the agent's own namespace, so it goes when the agent does.
    let mut agent = Agent::prepare(BRISK);
    let state = agent.path("agent.state");
    fs::create_dir(&state).unwrap();
    let mount = r#"mount -t tmpfs -o size=1m,mode=755 tmpfs "$0" && exec "$@""#;
    agent.start_under(&[
        "unshare",
        "--mount",
        "sh",
        "-c",
        mount,
        state.to_str().unwrap(),
    ]);
    let disk = std::path::PathBuf::from(format!("/proc/{}/root{}", agent.pid(), state.display()));

    fs::write(disk.join("filler"), vec![1; 1 << 20]).unwrap_err();
    let failing = || agent.metric("ringtune_trouble{part=\"recording\"}") == Some(1.0);
    wait_until("the recording has stopped", failing);
    let (frames, said) = played(&disk.join("agent.rec"));
    assert!(
        !said.contains("cut off") && !said.contains("damaged"),
        "{said}"
    );

    fs::remove_file(disk.join("filler")).unwrap();
    wait_until("the recording goes on", || !failing());
    assert!(played(&disk.join("agent.rec")).0 > frames);
}
