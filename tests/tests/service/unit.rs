//! The systemd unit.

use std::fs;
use std::process::Command;

use ringtune_tests::postgres::Requests;
use ringtune_tests::product::{self, NOBODY};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_until};
use rustix::process::Signal;

fn unit() -> String {
    fs::read_to_string(product::checkout().join("packaging/ringtune.service")).unwrap()
}

/// An agent with the unit's capabilities, less `dropped`.
fn bounded(dropped: &str) -> Agent {
    let unit = unit();
    let listed = unit
        .lines()
        .find_map(|line| line.strip_prefix("CapabilityBoundingSet="))
        .unwrap();
    assert_eq!(
        listed, "CAP_BPF CAP_PERFMON CAP_SYS_PTRACE",
        "show here that each is needed"
    );
    let kept = listed.split(' ').filter(|name| *name != dropped);
    let set = kept.fold("-all".to_owned(), |set, name| {
        format!("{set},+{}", name[4..].to_lowercase())
    });
    let mut agent = Agent::prepare(BRISK);
    agent.start_under(&[
        "setpriv",
        "--no-new-privs",
        "--inh-caps=-all",
        "--bounding-set",
        &set,
    ]);
    agent
}

#[test]
fn the_units_capabilities_are_enough() {
    let (mut agent, requests) = (bounded(""), Requests::build(&[]));
    crate::steering::steer(
        &agent,
        &mut Dialogue::liburing(&requests, &agent.environment()),
    );
    let mut embedder = Dialogue::embedder(&agent, NOBODY, "store");
    wait_until("an embedder has the probes' figures", || {
        embedder.state()["kernel"].is_object()
    });
    wait_until("a profile is saved", || {
        agent
            .path(&format!(
                "agent.state/profiles/embedded-{NOBODY}-store.toml"
            ))
            .exists()
    });
    assert_eq!(agent.ask("off")["host"]["troubles"], serde_json::json!({}));
    assert!(agent.stop(Signal::TERM).success());
}

#[test]
fn each_of_the_units_capabilities_is_needed() {
    for dropped in ["CAP_BPF", "CAP_PERFMON"] {
        let agent = bounded(dropped);
        assert!(
            agent.ask("status")["unprobed"]
                .as_str()
                .unwrap()
                .contains(dropped)
        );
    }
    let (agent, requests) = (bounded("CAP_SYS_PTRACE"), Requests::build(&[]));
    let mut program = Dialogue::liburing(&requests, &agent.environment());
    wait_until("the agent has seen it read for a while", || {
        program.hands_over();
        agent.metric("ringtune_process_submitted_total{process=\"requests\"}") > Some(30.0)
    });
    assert!(agent.log().contains("give the agent CAP_SYS_PTRACE"));
    assert!(agent.tuned(program.pid()).is_none());
}

#[test]
fn systemd_finds_no_fault_in_the_unit() {
    let folder = product::scratch();
    let path = folder.path().join("ringtune.service");
    fs::write(
        &path,
        unit().replace(
            "/usr/bin/ringtune",
            product::program("ringtune").to_str().unwrap(),
        ),
    )
    .unwrap();
    let output = product::succeed(
        Command::new("systemd-analyze")
            .args(["verify", "--man=no"])
            .arg(path),
    );
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!said.contains("ringtune.service"), "{said}");
}
