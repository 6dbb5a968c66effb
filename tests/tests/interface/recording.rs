//! `--record` and plain lines, and what `replay` makes of a recording without a terminal.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use ringtune_tests::product::{json, program, refusal, require_root, ringtune, succeed};
use serde_json::Value;

use crate::data;

const RUN: [&str; 6] = [
    "run",
    "data",
    "--no-probes",
    "--interval=50ms",
    "--record=rec",
    "--json",
];

fn run(folder: &Path, duration: &str) -> Command {
    let mut run = ringtune(RUN);
    run.current_dir(folder).args(["--duration", duration]);
    run
}

fn replayed(folder: &Path) -> Value {
    json(ringtune(["replay", "rec", "--json"]).current_dir(folder))
}

/// A run in the background, which is killed when this is dropped.
struct Background {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
}

impl Background {
    fn start(run: &mut Command) -> Self {
        let mut child = run
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, lines }
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        let found = self.lines.any(|line| line.unwrap().contains(text));
        assert!(found, "it ended without saying {text:?}");
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_recording_adds_up_to_the_report_and_a_second_run_continues_it() {
    let (folder, _) = data();
    let mut bytes = 0;
    for _ in 0..2 {
        bytes += json(&mut run(folder.path(), "500ms"))["bytes"]
            .as_u64()
            .unwrap();
        assert_eq!(replayed(folder.path())["bytes"], bytes);
    }
}

#[test]
fn after_kill_9_every_frame_that_was_printed_is_in_the_recording() {
    let (folder, _) = data();
    let mut run = Background::start(&mut run(folder.path(), "1m"));
    (0..10).for_each(|_| run.wait_for("IOPS"));
    drop(run);
    let summary = replayed(folder.path());
    assert!(summary["frames"].as_u64().unwrap() >= 10, "{summary}");
    assert_eq!(summary["damaged_frames"], 0);
}

#[test]
fn a_full_disk_pauses_the_recording_and_not_the_run() {
    require_root();
    let (folder, _) = data();
    let script = r#"mkdir disk && mount -t tmpfs -o size=256k disk disk
                    head -c 248k /dev/zero > disk/filler
                    exec "$0" run data --no-probes --interval=50ms --duration=1m --record=disk/rec"#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-ec", script])
        .arg(program("ringtune"));
    let mut run = Background::start(command.current_dir(&folder));
    run.wait_for("No space left on device");
    let disk = format!("/proc/{}/cwd/disk", run.child.id());
    let frames = || {
        fs::copy(format!("{disk}/rec"), folder.path().join("rec")).unwrap();
        let summary = replayed(folder.path());
        assert_eq!(summary["damaged_frames"], 0);
        summary["frames"].as_u64().unwrap()
    };
    let before = frames();
    fs::remove_file(format!("{disk}/filler")).unwrap();
    run.wait_for("recording again");
    assert!(frames() > before);
}

#[test]
fn a_second_run_cannot_write_to_the_same_recording() {
    let (folder, _) = data();
    let mut first = Background::start(&mut run(folder.path(), "1m"));
    first.wait_for("IOPS");
    assert!(refusal(&mut run(folder.path(), "1s")).contains("another ringtune is recording"));
}

#[test]
fn bad_destinations_and_values_are_refused_before_any_work() {
    let (folder, path) = data();
    let before = fs::read(&path).unwrap();
    succeed(Command::new("mkfifo").arg("fifo").current_dir(&folder));
    let cases: [(&[&str], _); _] = [
        (&["--record=data"], "not a ringtune recording"),
        (&["--record=fifo"], "not a regular file"),
        (&["--record=."], "not a regular file"),
        (&["--record=no/rec"], "No such file"),
        (&["--record=rec", "--record-limit=1KiB"], "at least 64KiB"),
        (&["--json=no/report"], "folder does not exist"),
        (&["--interval=1ms"], "from 50ms to 1h"),
        (&["--interval=soon"], "--interval"),
    ];
    for (options, cause) in cases {
        let mut run = ringtune(["run", "data", "--duration=5m"]);
        let said = refusal(run.args(options).current_dir(&folder));
        assert!(said.contains(cause), "{options:?}: {said}");
    }
    assert!(fs::read(path).unwrap() == before);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn a_reader_that_leaves_is_no_failure() {
    let (folder, _) = data();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut run = run(folder.path(), "300ms");
    run.stdout(writer.try_clone().unwrap()).stderr(writer);
    assert!(run.status().unwrap().success());
    assert!(replayed(folder.path())["bytes"].as_u64().unwrap() > 0);
}
