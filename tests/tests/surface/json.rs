//! The keys of the JSON reports, from short runs of the real binary that fill each of them.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use ringtune_tests::postgres::{Requests, Steer};
use ringtune_tests::product::{
    self, NOBODY, checkout, noise_file, require_root, ringtune, scratch,
};
use ringtune_tests::ring::{IOSQE_ASYNC, Request, Ring};
use ringtune_tests::service::{Agent, BRISK, Dialogue, wait_for};
use serde_json::{Value, json};

use crate::listing::{assert_kept, broken};

/// Every value at `path`, in which `[]` stands for each element of an array.
fn values_at<'a>(report: &'a Value, path: &str) -> Vec<&'a Value> {
    let steps = path.replace("[]", ".[]");
    steps.split('.').fold(vec![report], |values, step| {
        let inner = |value: &'a Value| match step {
            "[]" => value.as_array().into_iter().flatten().collect(),
            key => Vec::from_iter(value.get(key)),
        };
        values.into_iter().flat_map(inner).collect()
    })
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The entries that none of the `reports` has, or that one has with another type. Null stands for
/// a figure that was not measured, so it is no other type, but counts as found only where listed.
fn broken_in(reports: &[Value], listing: &str) -> Vec<String> {
    broken(listing, |entry| {
        let (path, types) = entry.split_once(' ').expect("a path and its types");
        let listed = |value: &&Value| types.split('|').any(|name| name == type_of(value));
        let values = || reports.iter().flat_map(|report| values_at(report, path));
        values().any(|value| listed(&value))
            && values().all(|value| listed(&value) || value.is_null())
    })
}

/// Checks `reports` against these files of `released/json`.
#[track_caller]
fn check(reports: &[Value], listings: &[&str]) {
    let folder = checkout().join("tests/tests/surface/released/json");
    let broken = listings.iter().flat_map(|name| {
        let listing = fs::read_to_string(folder.join(name).with_extension("txt")).unwrap();
        let broken = broken_in(reports, &listing).into_iter();
        broken.map(move |entry| format!("{name}: {entry}"))
    });
    assert_kept(&broken.collect::<Vec<_>>());
}

/// The report of a command, whatever its status: some keys are filled only by a failure.
fn report_of(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)))
}

fn report(folder: &Path, line: &str) -> Value {
    require_root();
    report_of(ringtune(line.split(' ')).arg("--json").current_dir(folder))
}

#[test]
fn a_key_that_goes_or_changes_its_type_is_caught_and_a_new_one_is_not() {
    let broken_by = |report| broken_in(&[report], "a integer\nb[].c string");
    let rows = json!([{"c": "x"}, {"c": null}]);
    assert!(broken_by(json!({"a": 1, "b": rows, "new": 1})).is_empty());
    for a in [json!("1"), json!(1.5), json!([1]), json!(null)] {
        assert_eq!(broken_by(json!({"a": a, "b": rows})), ["a integer"]);
    }
    assert_eq!(broken_by(json!({"b": rows})), ["a integer"]);
    for b in [json!([]), json!({"c": "x"}), json!([{"c": "x"}, {"c": 1}])] {
        assert_eq!(broken_by(json!({"a": 1, "b": b})), ["b[].c string"]);
    }
}

#[test]
fn run_and_sweep_keep_their_keys() {
    let folder = scratch();
    noise_file(&folder.path().join("1"), 8 << 20, 1);
    let runs = [
        "run 1 --verify crc32 --timeline 20ms --duration 100ms --phase work=2 --phase direct",
        "run 1 --policy async --evict --passes 4",
        "run 1 --no-probes --verify postgres",
        "run 1 --no-probes --workload index",
    ];
    let runs = runs.map(|line| report(folder.path(), line));
    check(&runs, &["run", "stream", "kernel"]);
    let sweep = "sweep 1 --sizes 1,2 --depths 1,2 --rounds 1 --duration 200ms --compare onecore";
    check(&[report(folder.path(), sweep)], &["sweep"]);
}

#[test]
fn write_and_copy_keep_their_keys() {
    let folder = scratch();
    let writes = [
        "write . --size 1MiB --workload wal --verify crc32 --keep",
        "write . --no-probes --workload unlink --files 4",
    ];
    let writes = writes.map(|line| report(folder.path(), line));
    check(&writes, &["write", "stream"]);
    noise_file(&folder.path().join("source"), 1 << 20, 1);
    let copy = report(folder.path(), "copy source copy");
    check(&[copy["write"].clone()], &["stream"]);
    check(&[copy], &["copy", "stream"]);
}

#[test]
fn trace_and_check_keep_their_keys() {
    let folder = scratch();
    noise_file(&folder.path().join("data"), 1 << 20, 1);
    let file = File::open(folder.path().join("data")).unwrap();
    let line = format!("trace --duration 500ms --pid {}", std::process::id());
    let trace = std::thread::scope(|scope| {
        let (tracing, mut ring) = (
            scope.spawn(|| report(folder.path(), &line)),
            Ring::new(1, 0),
        );
        while !tracing.is_finished() {
            ring.run(100, 1, |_| Request::read(&file, 8192, 0).with(IOSQE_ASYNC));
        }
        tracing.join().unwrap()
    });
    check(&[trace], &["trace"]);
    let mut unprivileged = product::unprivileged(folder.path());
    check(
        &[report_of(unprivileged.args(["check", "--json"]))],
        &["check"],
    );
}

#[test]
fn steer_keeps_its_keys() {
    require_root();
    let steer = |linking: &[&str], options: &[&str], mode| {
        let (requests, mut command) = (Requests::build(linking), ringtune(["steer"]));
        command.args(options).stdout(Stdio::null());
        Steer::spawn(&mut command, requests.arguments(mode, 1)).report()
    };
    // The eager program reads until a read is handed over. It starts under the profile's first
    // entry, which hands over none, and changes to the second once its load is known.
    let entry = |regime: &str, threshold| {
        format!(
            "[read.{regime}]\nasync_blocks = 'off'\nasync_depth = {threshold}\nasync_share = 1\n\
             depth = 16\ncombine = 16\nworkers = 'kernel'\nramp = 'on-io'\ncomplete = 'caller'\n"
        )
    };
    let entries = entry("direct-seq", "'off'") + &entry("cached-seq", "1");
    let folder = scratch();
    let profile = folder.path().join("profile.toml");
    fs::write(&profile, format!("version = 1\n{entries}[end]\n")).unwrap();
    let reports = [
        steer(&[], &["--policy", profile.to_str().unwrap()], "eager"),
        steer(&[], &["--policy", "pg18"], "batch"),
        steer(&["-static"], &["--policy", "pg18"], "batch"),
    ];
    check(&reports, &["steer"]);
}

#[test]
fn the_commands_of_the_service_keep_their_keys() {
    let agent = Agent::running(BRISK);
    let embedder = Dialogue::embedder(&agent, NOBODY, "embedder");
    wait_for("the embedder's load is known", || {
        (!agent.tuned(embedder.pid())?["regime"].is_null()).then_some(())
    });
    let status = agent.ask("status");
    for command in ["freeze", "thaw", "off"] {
        let answer = agent.ask(command);
        assert_kept(&broken_in(std::slice::from_ref(&answer), "mode string"));
        check(&[answer, status.clone()], &["status"]);
    }
}

#[test]
fn replay_and_profile_export_keep_their_keys() {
    let report = |line: &str| report_of(ringtune(line.split(' ')).current_dir(checkout()));
    let replay = report("replay tests/data/recording-v1.rec --json");
    check(&[replay], &["replay"]);
    let export = report("profile export model/tests/profile-v1.toml --format json");
    check(&[export], &["profile"]);
}
