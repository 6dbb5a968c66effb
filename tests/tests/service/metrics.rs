//! The Prometheus metrics.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use ringtune_tests::product::{self, NOBODY};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_until};
use uring_engine::{Engine, StreamOptions};

#[test]
fn promtool_accepts_the_page_and_a_hostile_name_stays_text() {
    let agent = Agent::running(BRISK);
    let embedder = Dialogue::embedder(&agent, NOBODY, "\"} 1\n\\\x1b[2J/..");
    let label = r#"{process="\"} 1\\n\\\\u{1b}[2J/..""#;
    wait_until("the process is counted and tuned", || {
        let page = agent.metrics();
        ["ringtune_process_bytes_total", "ringtune_policy"]
            .iter()
            .all(|name| page.contains(&format!("{name}{label}")))
    });
    fs::write(agent.path("page"), agent.metrics()).unwrap();
    product::succeed(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(agent.path("page")).unwrap()),
    );

    wait_until("its profile is saved", || {
        agent
            .path("agent.state/profiles")
            .read_dir()
            .unwrap()
            .count()
            > 0
    });
    let status = String::from_utf8(product::succeed(&mut agent.command("status")).stdout).unwrap();
    assert!(
        status.contains(&format!(
            "\"}} 1\\n\\\\u{{1b}}[2J/.. (pid {}",
            embedder.pid()
        )),
        "{status}"
    );
    let replay = product::succeed(
        product::ringtune(["replay", "--plain"]).arg(agent.path("agent.state/agent.rec")),
    );
    for printed in [
        agent.log().into_bytes(),
        agent.metrics().into_bytes(),
        replay.stdout,
        replay.stderr,
    ] {
        assert!(!printed.contains(&0x1b));
    }
}

#[test]
fn a_process_that_never_opted_in_is_counted_exactly() {
    let agent = Agent::running(BRISK);
    product::noise_file(&agent.path("data"), 3 << 20, 1);
    let engine = Engine::builder().build().unwrap();
    let file = engine.open(agent.path("data")).unwrap();
    assert_eq!(
        engine
            .stream(file.all_blocks(), StreamOptions::new())
            .count(),
        384
    );
    let name = fs::read_to_string("/proc/self/comm").unwrap();
    let series = format!(
        "ringtune_process_bytes_total{{process=\"{}\"}}",
        name.trim()
    );
    wait_until("every byte is counted", || {
        agent.metric(&series) == Some((3 << 20).into())
    });
    assert!(agent.tuned(std::process::id()).is_none());
}

#[test]
fn stalled_scrapers_keep_nobody_out() {
    let agent = Agent::running(BRISK);
    let address = agent.metrics_address();
    let stall = |_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..50).map(stall).collect();
    assert_eq!(agent.metric("ringtune_probes_attached"), Some(1.0));
}
