//! The names of processes are only as open as /proc is.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use ringtune_tests::product::NOBODY;
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_until};
use rustix::net::{AddressFamily, SocketType, bind, connect, socket};
use rustix::process::Signal;

const UNNAMED: &str = "ringtune_process_bytes_total{process=\"(other)\"}";

fn is_counted_unnamed(page: &str) -> bool {
    assert!(!page.contains("secret"), "{page}");
    page.contains("ringtune_policy{process=\"(other)\"")
        && page.contains(UNNAMED)
        && !page.contains(&format!("{UNNAMED} 0\n"))
}

#[test]
fn under_hidepid_the_metrics_name_no_process_until_that_is_asked_for() {
    let mut agent = Agent::prepare(BRISK);
    let hide = r#"mount -t proc -o hidepid=2 proc /proc && exec "$@""#;
    agent.start_under(&["unshare", "--mount", "sh", "-c", hide, "sh"]);
    let _embedder = Dialogue::embedder(&agent, NOBODY, "secret");
    wait_until("it is counted", || is_counted_unnamed(&agent.metrics()));

    agent.configure(&format!("{BRISK}share_names = true"));
    agent.signal(Signal::HUP);
    wait_until("it is named", || agent.metrics().contains("secret"));
}

/// It runs on a network of its own, where the second address stands for another host.
#[test]
fn a_scraper_on_another_host_gets_no_names() {
    let mut agent = Agent::prepare("metrics = '192.0.2.1:9742'\ninterval = '50ms'");
    let network =
        r#"busybox ip link set lo up && busybox ip address add 192.0.2.1/24 dev lo && exec "$@""#;
    agent.start_under(&["unshare", "--net", "sh", "-c", network, "sh"]);
    let _embedder = Dialogue::embedder(&agent, NOBODY, "secret");
    let namespace = fs::File::open(format!("/proc/{}/ns/net", agent.pid())).unwrap();
    let scrape_from = |host| {
        let address = |host, port| SocketAddr::from((Ipv4Addr::new(192, 0, 2, host), port));
        let stream = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        bind(&stream, &address(host, 0)).unwrap();
        connect(&stream, &address(1, 9742)).unwrap();
        Agent::scrape(stream.into())
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&namespace), None)
                .unwrap();
            wait_until("this host sees the name", || {
                scrape_from(1).contains("secret")
            });
            wait_until("another sees the counts", || {
                is_counted_unnamed(&scrape_from(2))
            });
        });
    });
}

#[test]
fn no_other_user_can_read_the_recording_or_list_the_profiles() {
    let mut agent = Agent::prepare(BRISK);
    let profiles = agent.path("agent.state/profiles");
    fs::create_dir_all(&profiles).unwrap();
    fs::set_permissions(&profiles, Permissions::from_mode(0o755)).unwrap();
    agent.start_under(&["sh", "-c", r#"umask 0 && exec "$@""#, "sh"]);
    agent.ask("freeze");
    let mode = |name| {
        agent
            .path("agent.state")
            .join(name)
            .metadata()
            .unwrap()
            .mode()
    };
    assert_eq!(
        [
            mode("profiles") & 0o077,
            mode("agent.rec") & 0o077,
            mode("mode.toml") & 0o022
        ],
        [0; 3]
    );
}
