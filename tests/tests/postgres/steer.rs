//! The `steer` command: what it reports, what it refuses, and how it lets go.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use ringtune_tests::postgres::{Requests, Steer};
use ringtune_tests::product::{self, refusal, require_root, ringtune, scratch};
use ringtune_tests::tmux::Tmux;
use rustix::process::Signal;
use serde_json::Value;

use crate::library::Asked;
use crate::rig::eventually;

fn report(options: &[&str], program: impl IntoIterator<Item = OsString>) -> Value {
    require_root();
    Steer::spawn(
        ringtune(["steer"])
            .args(options)
            .stdout(std::process::Stdio::null()),
        program,
    )
    .report()
}

#[test]
fn the_probes_see_what_the_library_set() {
    let requests = Requests::build(&[]);
    let report = report(&["--policy", "pg18"], requests.arguments("batch", 1));
    let uring = &report["kernel"]["uring"];
    assert_eq!(
        (&uring["submitted"], &uring["forced_async"]),
        (&8.into(), &3.into())
    );
    assert_eq!(
        (&report["schema"], &report["untouched"]),
        (&1.into(), &Value::Array(vec![]))
    );
    assert!(report["findings"].is_array());
}

#[test]
fn a_program_that_cannot_be_steered_runs_untouched_and_is_reported() {
    for (linking, cause) in [
        ("-static", "statically linked"),
        ("-Wl,-Bstatic,-luring,-Bdynamic", "liburing"),
    ] {
        let requests = Requests::build(&[linking]);
        let report = report(&["--policy", "async"], requests.arguments("batch", 1));
        let uring = &report["kernel"]["uring"];
        assert_eq!(
            (&uring["submitted"], &uring["forced_async"]),
            (&8.into(), &0.into())
        );
        assert!(
            report["untouched"][0]["reason"]
                .as_str()
                .is_some_and(|reason| reason.contains(cause)),
            "{}",
            report["untouched"]
        );
    }
}

#[test]
fn a_program_with_no_ring_is_reported_and_its_status_passes_through() {
    require_root();
    let output = ringtune(["steer", "--", "sh", "-c", "exit 7"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert!(String::from_utf8_lossy(&output.stdout).contains("no file read through io_uring"));
}

#[test]
fn a_hang_up_detaches_and_the_program_runs_on_stock() {
    let mut program = Asked::start("--policy async");
    eventually("it is steered", || program.ask().0);
    program.steer.signal(Signal::HUP);

    assert_eq!(program.steer.report()["detached"], true);
    assert!(!program.ask().0);
}

#[test]
fn off_reaches_every_steer_even_past_one_that_hangs() {
    assert!(
        !ringtune(["status"]).output().unwrap().status.success(),
        "not run: it would turn off the tuning that is going on on this host"
    );
    let ask = |command| product::json(&mut ringtune([command, "--json"]));
    let mut programs = [(); 2].map(|()| Asked::start("--policy async"));
    let mut steered = || programs.each_mut().map(|program| program.ask().0);
    eventually("both are steered", || steered() == [true; 2]);
    let status = ask("status");
    assert_eq!(
        [&status["role"], &status["others"][0]["role"]],
        ["steer"; 2]
    );

    assert_eq!(ask("off")["others"][0]["mode"], "off");
    assert_eq!(steered(), [false; 2]);
    assert_eq!(ask("freeze")["mode"], "off");
    assert_eq!(ask("thaw")["mode"], "tuning");
    assert_eq!(steered(), [true; 2]);

    let [hung, sound] = &mut programs;
    hung.steer.signal(Signal::STOP);
    let output = ringtune(["off"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("does not answer"));
    assert!(!sound.ask().0);

    let socket = sound.steer.policy_file().with_extension("sock");
    assert!(socket.exists());
    drop(programs);
    assert!(!socket.exists());
}

#[test]
fn the_dashboard_shows_the_process_and_q_leaves_it_running() {
    require_root();
    let requests = Requests::build(&[]);
    let [go_on, ended] = ["go-on", "ended"].map(|name| requests.folder().join(name));
    fs::write(&go_on, "").unwrap();
    // The folder goes with the test, and that ends the loop whatever happens.
    let script =
        r#"while [ -e "$2/go-on" ]; do echo; sleep 0.05; done | "$0" "$@"; touch "$2/ended""#;
    let [program, mode, folder, _] = requests.arguments("ask", 0);
    let binary = product::program("ringtune");
    let terminal = Tmux::start(
        120,
        40,
        &[
            &binary, &"steer", &"--", &"sh", &"-c", &script, &program, &mode, &folder,
        ],
    );
    terminal.wait_for("requests");
    terminal.press(&["q"]);
    assert_eq!(terminal.wait_for_exit(), 0);
    let screen = terminal.wait_for("runs on");
    let output = screen
        .split_whitespace()
        .find(|word| word.contains("ringtune-output-"))
        .expect(&screen);
    let printed = || fs::read(output).unwrap().len();
    let before = printed();
    eventually("it has read again", || printed() > before);
    fs::remove_file(go_on).unwrap();
    eventually("it has ended", || ended.exists());
    fs::remove_file(output).unwrap();
}

#[test]
fn a_process_in_a_pid_namespace_of_its_own_finds_its_slot() {
    require_root();
    let mut program = Asked::within(
        "--policy async",
        &["unshare", "--pid", "--fork", "--mount-proc"],
    );
    program.ask();
    let file = File::options()
        .write(true)
        .open(program.steer.policy_file())
        .unwrap();
    // With the default policy spoilt, only the process's own slot can steer it.
    file.write_all_at(&[0xff; 16], 16).unwrap();
    eventually("it is steered", || program.ask().0);
}

#[test]
fn a_request_to_end_is_passed_on() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut program = Asked::start("--policy async");
        program.ask();
        program.steer.signal(signal);
        assert_eq!(program.steer.agent.wait().unwrap().code(), Some(status));
    }
}

#[test]
fn bad_options_are_refused_before_the_program_runs() {
    let folder = scratch();
    let mark = folder.path().join("ran");
    for (options, cause) in [
        ("--policy fastest", "fastest"),
        ("--policy async --set depth=64", "depth"),
        ("--policy async --set workers=1", "--tune-workers"),
        ("--set async_share=2", "async_share"),
        ("--observe --policy async", "--observe"),
        ("--user no-such-user", "no-such-user"),
    ] {
        let said = refusal(
            ringtune(["steer"])
                .args(options.split(' '))
                .args(["--", "touch"])
                .arg(&mark),
        );
        assert!(said.contains(cause) && !mark.exists(), "{options}: {said}");
    }
}
