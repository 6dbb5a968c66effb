//! The agent's side of its link to the PostgreSQL extension, with reports that the test makes.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::thread;

use ringtune_tests::product::{self, NOBODY};
use ringtune_tests::service::{Agent, BRISK, wait_until};
use rustix::process::{Signal, Uid};

pub fn report(device: u64, table: &str, hinted: u64) -> Vec<u8> {
    let mut bytes = b"rtpgrep1".to_vec();
    bytes.extend([device, 7, hinted].into_iter().flat_map(u64::to_ne_bytes));
    bytes.resize(152, 0);
    bytes.extend(table.bytes());
    bytes.resize(288, 0);
    bytes
}

#[test]
fn reports_are_checked_bounded_and_private() {
    let agent = Agent::running(BRISK);
    let socket = UnixDatagram::unbound().unwrap();
    socket.connect(agent.path("agent.postgres")).unwrap();
    let good = report(1, "a\"\n", 5);
    let unended = report(1, &"x".repeat(128), 5);
    let (long, huge) = ([&good[..], b"x"].concat(), report(1, "a\"\n", u64::MAX));
    for bytes in [&[], &good[..279], &long, &[0; 288], &unended, &huge, &good] {
        socket.send(bytes).unwrap();
    }
    let series = r#"ringtune_postgres_hinted_blocks_total{user="0",database="",table="a\"\\n",query_id="7"}"#;
    wait_until("the report is counted", || agent.metric(series).is_some());
    assert_eq!(agent.metric(series), Some(5.0));

    // No block device has the major number 0.
    for number in 2..200 {
        socket
            .send(&report(number, &number.to_string(), 1))
            .unwrap();
    }
    let orders = || fs::read_to_string(agent.path("agent.depths")).unwrap();
    wait_until("the devices have orders", || orders().lines().count() > 8);
    assert_eq!(
        orders()
            .lines()
            .filter(|line| line.ends_with(" -1"))
            .count(),
        9
    );
    assert!(
        agent
            .metrics()
            .matches("postgres_hinted_blocks_total{")
            .count()
            <= 65
    );
    let seen = product::json(agent.unprivileged("status").arg("--json"));
    assert_eq!(seen["tuned"], serde_json::json!([]));
}

#[test]
fn one_user_cannot_add_to_anothers_figures() {
    let agent = Agent::running(BRISK);
    let send_as = |uid, hinted| {
        let send = || {
            rustix::thread::set_thread_uid(Uid::from_raw(uid)).unwrap();
            agent.send_report(&report(1, "t", hinted));
        };
        thread::scope(|scope| scope.spawn(send).join().unwrap());
    };
    let hinted = |uid| {
        agent.metric(&format!(
            r#"ringtune_postgres_hinted_blocks_total{{user="{uid}",database="",table="t",query_id="7"}}"#
        ))
    };
    send_as(NOBODY, 5);
    send_as(NOBODY - 1, 1000);
    wait_until("both are counted", || hinted(NOBODY - 1).is_some());
    assert_eq!(
        [NOBODY, NOBODY - 1, 0].map(hinted),
        [Some(5.0), Some(1000.0), None]
    );
    let seen = product::json(agent.unprivileged("status").arg("--json"));
    let programs = seen["programs"].as_array().unwrap();
    assert!(
        programs.len() == 1 && programs[0]["uid"] == NOBODY,
        "{seen}"
    );
}

#[test]
fn a_file_that_is_not_the_agents_is_left_alone_and_the_rest_goes_on() {
    for name in ["agent.depths", "agent.postgres"] {
        let mut agent = Agent::prepare(BRISK);
        fs::write(agent.path(name), "mine").unwrap();
        agent.start();
        let troubles = &agent.ask("status")["host"]["troubles"];
        assert!(troubles["postgres"].as_str().unwrap().contains(name));
        assert!(agent.stop(Signal::TERM).success());
        assert_eq!(fs::read_to_string(agent.path(name)).unwrap(), "mine");
    }
}
