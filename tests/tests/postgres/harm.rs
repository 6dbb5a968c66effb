//! Whatever passes unsteered passes under every policy.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use ringtune_tests::guest::Guest;
use ringtune_tests::postgres::{Cluster, Requests, Session, Steer, output};
use ringtune_tests::product::{self, NOBODY, require_root, ringtune};
use ringtune_tests::service::TaskGroup;
use rustix::process::Signal;

use crate::library::Asked;
use crate::rig::{cluster, eventually};

const CAPPED: &str = "--policy async --set workers=1 --tune-workers";

/// A steered server that, left to itself, hands no read over.
fn shallow_server() -> (Cluster, Steer) {
    require_root();
    let cluster = cluster();
    cluster.configure("effective_io_concurrency = 1").unwrap();
    let steer = cluster.start_steered(&["--policy", "async"]);
    (cluster, steer)
}

fn scan(session: &mut Session) {
    session
        .run("SELECT pg_buffercache_evict_relation('t')")
        .unwrap();
    assert_eq!(session.run("SELECT sum(i) FROM t").unwrap(), "800020000");
}

fn backend(session: &mut Session) -> u32 {
    session
        .run("SELECT pg_backend_pid()")
        .unwrap()
        .parse()
        .unwrap()
}

fn threads(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().count()
}

#[test]
fn a_postgresql_at_its_task_limit_answers_every_query() {
    let (cluster, mut steer) = shallow_server();
    let server = fs::read_to_string(cluster.data().join("postmaster.pid")).unwrap();
    let server: u32 = server.lines().next().unwrap().parse().unwrap();
    let group = TaskGroup::create();
    group.add(server);

    // Room for two connections. No worker may take the place of the second.
    group.limit(group.count() + 2);
    let mut first = Session::open(&cluster).unwrap();
    scan(&mut first);
    let mut second = Session::open(&cluster).unwrap();
    scan(&mut second);
    eventually("the limit is named", || {
        scan(&mut first);
        steer.said().contains("pids.max")
    });
    assert_eq!(threads(backend(&mut first)), 1);

    group.limit(1000);
    eventually("reads are handed over once there is room", || {
        scan(&mut first);
        threads(backend(&mut first)) > 1
    });

    let pid = backend(&mut second).to_string();
    let mut prlimit = Command::new("prlimit");
    product::succeed(
        prlimit
            .args(["--nproc=1", "--pid", &pid])
            .uid(NOBODY)
            .gid(NOBODY),
    );
    eventually("that limit is named too", || {
        scan(&mut second);
        steer.said().contains("RLIMIT_NPROC")
    });
    drop((first, second));
    cluster.stop().unwrap();
    let warnings = steer.report()["warnings"].to_string();
    for limit in ["pids.max", "RLIMIT_NPROC"] {
        assert_eq!(warnings.matches(limit).count(), 1, "{warnings}");
    }
}

#[test]
fn the_very_first_read_is_not_handed_over_at_a_task_limit() {
    let group = TaskGroup::create();
    group.limit(1);
    let few = ["prlimit", "--nproc=1"];
    for wrapper in [&group.wrapper()[..], &few] {
        assert!(
            !Asked::within("--policy async", wrapper).ask().0,
            "{wrapper:?}"
        );
    }
}

#[test]
fn a_limit_that_the_program_cannot_see_holds_too() {
    let group = TaskGroup::create();
    group.limit(50);
    let hide = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs none /sys/fs/cgroup && exec "$@""#,
        "sh",
    ];
    let mut program = Asked::within("--policy async", &[&group.wrapper()[..], &hide].concat());
    eventually("no read is handed over", || !program.ask().0);
    group.limit(1000);
    eventually("there is room", || program.ask().0);
}

/// How many reads were handed over, and how many went wrong.
fn counts(printed: &[u8]) -> (u32, u32) {
    let printed = String::from_utf8_lossy(printed);
    let (handed_over, wrong) = printed.lines().next().unwrap().split_once(' ').unwrap();
    (handed_over.parse().unwrap(), wrong.parse().unwrap())
}

#[test]
fn a_read_whose_descriptor_is_closed_at_once_finds_its_file() {
    let requests = Requests::build(&["-DCLOSES_EARLY"]);
    let mut steer = ringtune(["steer", "--policy", "async", "--"]);
    let printed = output(steer.args(requests.arguments("close", 0))).unwrap();
    assert_eq!(counts(printed.as_bytes()).1, 0);
}

/// The program's own flag shows what the kernel does, whatever its version.
fn close_at_once_on(series: &str) {
    let plain = Requests::build(&["-DCLOSES_EARLY"]);
    let like_postgresql = Requests::build(&[]);
    let steer = "ringtune steer --no-probes --policy";
    let outcome = Guest::new(series)
        .with_program("ringtune", &product::program("ringtune"))
        .with_program("requests", &plain.folder().join("requests"))
        .with_program("postgres", &like_postgresql.folder().join("requests"))
        .run(&format!(
            "requests close /var/tmp 1 >own
             {steer} async -- requests close /var/tmp 0 >added 2>said
             {steer} inline -- requests close /var/tmp 1 >cleared
             {steer} async -- postgres batch /var/tmp 1 >postgres"
        ));
    let [own, added, cleared] = ["own", "added", "cleared"].map(|name| counts(&outcome.file(name)));
    let said = String::from_utf8(outcome.file("said")).unwrap();
    let is_late = own.1 > 0;
    assert_eq!(added, (if is_late { 0 } else { 200 }, 0), "{own:?} {said}");
    assert_eq!(
        said.contains("only when a worker starts"),
        is_late,
        "{said}"
    );
    assert_eq!(cleared, (0, 0));
    assert!(outcome.file("postgres").starts_with(b"11111111"));
}

#[test]
fn a_read_finds_its_file_on_linux_6_1() {
    close_at_once_on("6.1");
}

#[test]
fn a_read_finds_its_file_on_linux_6_12() {
    close_at_once_on("6.12-oldest");
}

/// A program whose cap has been moved, and the cap that it had.
fn capped() -> (Asked, u32) {
    let own = Asked::start("--observe").ask().1;
    let mut program = Asked::start(CAPPED);
    eventually("it is steered", || program.ask() == (true, 1));
    (program, own)
}

fn detach(program: &mut Asked) {
    program.steer.signal(Signal::HUP);
    program.steer.report();
}

#[test]
fn a_ring_that_two_threads_share_gets_its_own_cap_back() {
    let (mut program, own) = capped();
    for line in ["thread", "thread", ""] {
        assert_eq!(program.ask_for(line), (true, 1));
    }
    detach(&mut program);
    for line in ["", "thread", ""] {
        assert_eq!(program.ask_for(line), (false, own));
    }
}

#[test]
fn a_cap_that_the_program_sets_meanwhile_stays() {
    let (mut program, _) = capped();
    program.ask_for("cap");
    detach(&mut program);
    assert_eq!(program.ask(), (false, 3));
}

#[test]
fn the_programs_other_ring_is_not_starved() {
    let (mut program, own) = capped();
    assert_eq!(program.ask_for("ring").1, own);
}

#[test]
fn no_read_is_queued_behind_requests_that_wait_for_the_program() {
    let mut program = Asked::start("--policy async");
    assert!(program.ask().0);
    assert!(!program.ask_for("open").0);
}
