//! The configuration file and its reload.

use std::net::{TcpListener, TcpStream};

use ringtune_tests::product::refusal;
use ringtune_tests::service::{Agent, BRISK, wait_for, wait_until};
use rustix::process::Signal;

#[test]
fn a_reload_takes_all_of_a_good_file_and_none_of_a_bad_one() {
    let agent = Agent::running(BRISK);
    let address = agent.metrics_address();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (bad, cause) in [
        (
            "record = false\nintervall = '1s'".to_owned(),
            "line 2: unknown key `intervall`",
        ),
        (
            format!(
                "record = false\nmetrics = '{}'",
                taken.local_addr().unwrap()
            ),
            "the port is in use",
        ),
        (
            format!("record = false\nstate = {:?}", agent.path("elsewhere")),
            "takes a restart",
        ),
    ] {
        agent.configure(&bad);
        agent.signal(Signal::HUP);
        let host = wait_for(cause, || {
            let host = agent.ask("status")["host"].take();
            host["troubles"]["configuration"]
                .as_str()?
                .contains(cause)
                .then_some(host)
        });
        assert!(
            host["recording"].is_string() && host["metrics"] == address,
            "{host}"
        );
        assert_eq!(
            agent.metric("ringtune_trouble{part=\"configuration\"}"),
            Some(1.0)
        );
    }

    agent.configure("record = false");
    agent.signal(Signal::HUP);
    wait_until("the good file is taken", || {
        agent.log().contains("reloaded")
    });
    let host = &agent.ask("status")["host"];
    assert!(
        host["recording"].is_null()
            && host["metrics"].is_null()
            && host["troubles"]["configuration"].is_null(),
        "{host}"
    );
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_bad_file_stops_the_start_before_anything_is_made() {
    for (bad, cause) in [
        ("record_limit = 0".to_owned(), "line 1: record_limit"),
        ("#".repeat(1 << 20), "limit of 64 KiB"),
    ] {
        let agent = Agent::prepare(&bad);
        let said = refusal(&mut agent.command("agent"));
        assert!(
            said.contains(cause) && said.contains("agent.toml"),
            "{said}"
        );
        assert_eq!(agent.folder().read_dir().unwrap().count(), 1);
    }
}
