//! `ringtune check`, on this host and on processes that the tests start.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use ringtune_tests::postgres::Cluster;
use ringtune_tests::product::{
    NOBODY, json, refusal, require_root, ringtune, scratch, succeed, unprivileged,
};
use ringtune_tests::ring::Ring;
use serde_json::Value;

use crate::rig::{Running, wait_until};

fn checks(command: &mut Command) -> Vec<Value> {
    let checks = json(command.arg("--json"))["checks"]
        .as_array()
        .expect("a list")
        .clone();
    for check in &checks {
        assert_eq!(
            check["remedy"].is_string(),
            check["status"] != "ok",
            "{check}"
        );
    }
    checks
}

#[track_caller]
fn assert_check(checks: &[Value], name: &str, status: &str, detail: &str) {
    let check = checks.iter().find(|check| check["name"] == name);
    let check = check.unwrap_or_else(|| panic!("{name} is not checked"));
    let shown = check["detail"].as_str().expect("a detail");
    assert!(
        check["status"] == status && shown.contains(detail),
        "{check}"
    );
}

/// The checks of the `sleep` that `command` turns into.
fn checks_of_sleep(command: &mut Command) -> Vec<Value> {
    require_root();
    let sleeper = Running::start(command.args(["sleep", "120"]));
    let in_proc =
        |file| fs::read_to_string(format!("/proc/{}/{file}", sleeper.pid())).expect("it runs");
    wait_until("it sleeps", || in_proc("stat").contains("(sleep) S"));
    checks(&mut ringtune(["check", "--pid", &sleeper.pid()]))
}

#[test]
fn the_host_is_checked_down_to_each_tracepoint() {
    require_root();
    let _ring = Ring::new(1, 0);
    let checks = checks(&mut ringtune([
        "check",
        "--pid",
        &std::process::id().to_string(),
    ]));
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").expect("a release");
    assert_check(&checks, "kernel", "ok", release.trim());
    for name in [
        "BTF",
        "capabilities",
        "lockdown",
        "io_uring",
        "kernel.io_uring_disabled",
        "locked memory",
    ] {
        assert_check(&checks, name, "ok", "");
    }
    for name in [
        "io_uring_complete",
        "io_uring_queue_async_work",
        "block_rq_issue",
        "sched_switch",
    ] {
        assert_check(&checks, name, "ok", "attached");
    }
    assert_check(&checks, "io_wq_submit_work", "ok", "");
    assert_check(&checks, "process rings", "ok", "1 open");
    assert_check(&checks, "process liburing", "limited", "statically");
}

#[test]
fn without_privileges_it_says_what_it_could_not_try() {
    let folder = scratch();
    let checks = checks(unprivileged(folder.path()).arg("check"));
    assert_check(
        &checks,
        "capabilities",
        "limited",
        "no tracepoint was tried",
    );
}

#[test]
fn a_shared_liburing_and_low_limits_are_reported() {
    let mut command = Command::new("prlimit");
    command
        .args(["--memlock=65536", "--nofile=64"])
        .env("LD_PRELOAD", "liburing.so.2");
    let checks = checks_of_sleep(command.uid(NOBODY).gid(NOBODY));
    assert_check(&checks, "process liburing", "ok", "dynamically");
    assert_check(&checks, "process locked memory", "limited", "64");
    assert_check(&checks, "process open files", "limited", "64");
    assert_check(&checks, "process seccomp", "ok", "no filter");
}

#[test]
#[expect(
    unsafe_code,
    reason = "installs a seccomp filter between fork and exec"
)]
fn a_container_with_a_seccomp_filter_is_reported() {
    let install = || {
        let code = (libc::BPF_RET | libc::BPF_K) as u16;
        let mut allow = libc::sock_filter {
            code,
            jt: 0,
            jf: 0,
            k: libc::SECCOMP_RET_ALLOW,
        };
        let filter = libc::sock_fprog {
            len: 1,
            filter: &mut allow,
        };
        // SAFETY: the kernel copies the filter during the call.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    let mut command = Command::new("unshare");
    // SAFETY: `install` makes one system call, and neither allocates nor takes a lock.
    let checks = checks_of_sleep(unsafe { command.arg("--mount").pre_exec(install) });
    assert_check(&checks, "process", "ok", "in a container");
    assert_check(&checks, "process seccomp", "limited", "a filter");
    assert_check(&checks, "process liburing", "limited", "not found");
}

#[test]
fn a_server_whose_rings_take_most_of_8_mib_of_lockable_memory_is_told_what_it_needs() {
    require_root();
    let cluster = Cluster::create().expect("a cluster");
    // Any more would not start on a kernel that counts rings, under a hard limit of that size.
    cluster
        .configure("max_connections = 75\nio_max_concurrency = 512")
        .expect("room");
    cluster.start().expect("a server");
    let pids = fs::read_to_string(cluster.data().join("postmaster.pid")).expect("it runs");
    let pid = pids.lines().next().expect("its process");
    let mut prlimit = Command::new("prlimit");
    succeed(
        prlimit
            .args(["--memlock=8388608", "--pid", pid])
            .uid(NOBODY)
            .gid(NOBODY),
    );

    let checks = checks(&mut ringtune(["check", "--pid", pid]));
    let name = "process locked memory";
    assert_check(&checks, name, "limited", "8 MiB; its 1");
    let check = checks
        .iter()
        .find(|check| check["name"] == name)
        .expect("the check");
    assert!(
        check["remedy"].to_string().contains("Raise it to "),
        "{check}"
    );
    assert_check(&checks, "process steering", "limited", "without LD_PRELOAD");
}

#[test]
fn an_unknown_process_is_refused() {
    assert!(refusal(&mut ringtune(["check", "--pid", "4194305"])).contains("no process 4194305"));
}
