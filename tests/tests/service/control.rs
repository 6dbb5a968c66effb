//! The control socket, and the commands that use it.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use ringtune_model::{Direction, Policy};
use ringtune_tests::product::{self, NOBODY, refusal};
use ringtune_tests::service::{Agent, BRISK, Dialogue, Usage, wait_until};
use ringtune_tests::tmux::Tmux;
use rustix::process::{Signal, Uid};
use serde_json::Value;
use uring_engine::wire::Request;

#[test]
fn the_mode_outlasts_even_a_killed_agent() {
    let mut agent = Agent::running(BRISK);
    assert_eq!(agent.ask("status")["mode"], "tuning");
    assert_eq!(agent.ask("freeze")["mode"], "frozen");
    assert_eq!(agent.ask("off")["mode"], "off");
    assert_eq!(agent.ask("freeze")["mode"], "off");
    agent.stop(Signal::KILL);
    assert!(refusal(&mut agent.command("status")).contains("no agent is listening"));

    agent.start();
    assert_eq!(agent.ask("status")["mode"], "off");
    assert_eq!(agent.ask("thaw")["mode"], "tuning");
    assert!(agent.stop(Signal::TERM).success());
    assert!(!agent.path("agent.sock").exists());

    fs::write(agent.path("agent.state/mode.toml"), "mode = ").unwrap();
    agent.start();
    assert_eq!(agent.ask("status")["mode"], "off");
    assert!(agent.log().contains("mode.toml"));
}

#[test]
fn only_root_changes_anything_and_a_user_sees_only_their_own() {
    let agent = Agent::running(BRISK);
    let (own, other) = (
        Dialogue::embedder(&agent, NOBODY, "own"),
        Dialogue::embedder(&agent, NOBODY - 1, "other"),
    );
    wait_until("both are tuned", || {
        agent
            .tuned(own.pid())
            .and(agent.tuned(other.pid()))
            .is_some()
    });
    for name in ["freeze", "thaw", "off", "top"] {
        assert!(
            refusal(&mut agent.unprivileged(name)).contains("only root"),
            "{name}"
        );
    }
    let seen = product::json(agent.unprivileged("status").arg("--json"));
    assert_eq!(
        (&seen["mode"], &seen["host"]),
        (&"tuning".into(), &Value::Null)
    );
    let pids: Vec<_> = seen["tuned"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["pid"])
        .collect();
    assert_eq!(pids, [own.pid()]);
}

#[test]
fn a_second_agent_is_refused_and_the_first_goes_on() {
    let (first, second) = (Agent::running(BRISK), Agent::prepare(""));
    let said = refusal(&mut first.command("agent"));
    assert!(
        said.contains(&format!("another agent (pid {})", first.pid())),
        "{said}"
    );
    let said = refusal(
        second
            .command("agent")
            .arg("--state")
            .arg(first.path("agent.state")),
    );
    assert!(said.contains("another agent keeps its state"), "{said}");
    let said = refusal(
        second
            .command("agent")
            .args(["--metrics", &first.metrics_address()]),
    );
    assert!(said.contains("the port is in use"), "{said}");
    assert!(!second.path("agent.sock").exists());
    assert_eq!(first.ask("status")["pid"], first.pid());
}

#[test]
fn a_file_in_the_way_is_left_as_it_is() {
    for name in ["agent.sock", "agent.policy"] {
        let agent = Agent::prepare("");
        fs::write(agent.path(name), "precious").unwrap();
        assert!(refusal(&mut agent.command("agent")).contains(name));
        assert_eq!(fs::read_to_string(agent.path(name)).unwrap(), "precious");
    }
}

#[test]
fn a_bad_message_is_refused_with_its_cause() {
    let agent = Agent::running(BRISK);
    let mut stock = Policy::default();
    stock.depth = 0;
    let tune = serde_json::json!({"version": 1, "request": Request::Tune { direction: Direction::Read, stock }});
    for (message, cause) in [
        ("hello\n".to_owned(), "not understood"),
        ("{\"version\":2,\"request\":\"new\"}\n".into(), "protocol 2"),
        (format!("{tune}\n"), "depth cannot be `0`"),
        ("[".repeat((64 << 10) + 1), "limit of 64 KiB"),
    ] {
        let mut channel = agent.connect();
        channel.stream().write_all(message.as_bytes()).unwrap();
        let said = channel.reply::<Value>().unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn stalled_clients_hold_up_nobody_and_are_dropped() {
    let agent = Agent::running(BRISK);
    let threads = Usage::of(agent.pid()).threads;
    let socket = agent.path("agent.sock");
    // One user takes every place that they may, and more. Credentials belong to the thread.
    let as_nobody = move || {
        rustix::thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        (0..100)
            .map(|_| UnixStream::connect(&socket).unwrap())
            .collect::<Vec<_>>()
    };
    let silent = std::thread::spawn(as_nobody).join().unwrap();
    let turned_away = std::io::read_to_string(&silent[64]).unwrap();
    assert!(turned_away.contains("64 connections open"), "{turned_away}");

    let (halfway, mut deaf, mut mute) = (agent.connect(), agent.connect(), agent.connect());
    halfway.stream().write_all(b"{\"version\":1,").unwrap();
    deaf.stream()
        .write_all(
            "{\"version\":1,\"request\":\"frame\"}\n"
                .repeat(2000)
                .as_bytes(),
        )
        .unwrap();
    mute.request(&Request::Tune {
        direction: Direction::Read,
        stock: Policy::default(),
    })
    .unwrap();

    assert_eq!(agent.ask("off")["mode"], "off");
    wait_until("the stalled clients are dropped", || {
        Usage::of(agent.pid()).threads <= threads
    });
    assert!(std::iter::from_fn(|| deaf.reply::<Value>().ok()).count() < 2000);
}

#[test]
fn top_shows_the_agent_commands_it_and_outlasts_its_restart() {
    let mut agent = Agent::running(BRISK);
    let _embedder = Dialogue::embedder(&agent, NOBODY, "a\x1b]2;pwn\x07\nb");
    let top = Tmux::start(
        120,
        30,
        &[
            &product::program("ringtune"),
            &"top",
            &"--socket",
            &agent.path("agent.sock"),
        ],
    );
    top.wait_for("agent on");
    top.press(&["2"]);
    top.wait_for("a\\u{1b}]2;");
    assert_ne!(top.show("#{pane_title}"), "pwn");
    top.press(&["f"]);
    wait_until("the agent is frozen", || {
        agent.ask("status")["mode"] == "frozen"
    });
    agent.stop(Signal::TERM);
    top.wait_for("waiting for the agent");
    agent.start();
    top.wait_for("agent on");
    top.press(&["q"]);
    assert_eq!(top.wait_for_exit(), 0);
    top.assert_restored();
}
