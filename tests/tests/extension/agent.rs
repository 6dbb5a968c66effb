//! The extension's side of its link to the agent, against files and a socket that the test keeps.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;

use rustix::time::{ClockId, clock_gettime};

use crate::rig::{self, ALWAYS, INDEX, Run};

#[test]
fn orders_hold_while_they_are_fresh_and_trusted_and_no_report_blocks() {
    let cluster = rig::server(18, ALWAYS);
    let orders = cluster.folder().join("agent.depths");
    let device = fs::metadata(cluster.data()).unwrap().dev();
    let counts = |setup: &str, age_s: i64, depths: &str, mode| {
        let heartbeat = (clock_gettime(ClockId::Monotonic).tv_sec + 1 - age_s) * 1_000_000_000;
        fs::write(&orders, format!("ringtune-depths-1 {heartbeat} {depths}\n")).unwrap();
        fs::set_permissions(&orders, Permissions::from_mode(mode)).unwrap();
        Run::of(
            &cluster,
            &format!("{INDEX}; {setup}"),
            "SELECT pad FROM t WHERE a < 900",
        )
        .counts
    };
    assert_eq!(counts("", 0, "0", 0o644).hinted, 0);
    assert!(counts("", 3, "0", 0o644).hinted > 500);
    assert!(counts("", 0, "0", 0o666).hinted > 500);
    assert!(counts("", 0, "rubbish", 0o644).hinted > 500);
    let ordered = counts("", 0, &format!("0\n{device} 2"), 0o644);
    assert!(
        ordered.hinted > 500 && ordered.in_flight <= 2.0,
        "{ordered:?}"
    );
    assert_eq!(
        counts("SET ringtune.enabled = off", 0, "64", 0o644).hinted,
        0
    );

    // An agent that reads nothing fills its socket's queue, and the scans go on.
    let path = cluster.folder().join("agent.postgres");
    let _deaf = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    let filler = UnixDatagram::unbound().unwrap();
    filler.set_nonblocking(true).unwrap();
    while filler.send_to(b"", &path).is_ok() {}
    assert!(counts("", 0, "-1", 0o644).hinted > 500);
}
