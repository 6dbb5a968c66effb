//! What the preloaded library does to each request, as the program itself sees it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::time::Duration;

use ringtune_tests::postgres::{Requests, Steer, output};
use ringtune_tests::product::{require_root, ringtune};
use rustix::process::Signal;

use crate::rig::eventually;

fn steered(options: &str, mode: &str, number: u32) -> String {
    let requests = Requests::build(&[]);
    let mut steer = ringtune(["steer"]);
    steer.arg(format!(
        "--json={}",
        requests.folder().join("report").display()
    ));
    steer
        .args(options.split(' '))
        .arg("--")
        .args(requests.arguments(mode, number));
    output(&mut steer).unwrap()
}

#[test]
fn only_buffered_file_reads_are_touched() {
    for (options, flag, files) in [
        ("--policy async", 0, "touched"),
        ("--policy inline", 1, "touched"),
        ("--policy async", 1, "alone"),
        ("--observe", 0, "alone"),
        ("--observe", 1, "alone"),
    ] {
        let printed = steered(options, "kinds", flag);
        let kinds: Vec<_> = printed
            .lines()
            .take(22)
            .filter_map(|line| line.split_once(' '))
            .collect();
        assert_eq!(kinds.last(), Some(&("wide-ring", "alone")), "{printed}");
        for (kind, seen) in kinds {
            let expected = if kind.starts_with("file") {
                files
            } else {
                "alone"
            };
            assert_eq!(seen, expected, "{kind} with {options}, flag {flag}");
        }
    }
}

#[test]
fn the_thresholds_and_the_share_pick_the_reads() {
    for (options, blocks, flags) in [
        ("--policy pg18", 16, "00000111"),
        ("--policy pg19", 3, "00001111"),
        ("--policy pg19", 4, "11111111"),
        ("--policy async --set async_share=0.5", 1, "01010101"),
        (
            "--policy inline --set async_depth=5 --set async_share=0.25",
            1,
            "00000001",
        ),
    ] {
        let printed = steered(options, "batch", blocks);
        assert_eq!(
            printed.lines().next(),
            Some(flags),
            "{options}, {blocks} blocks"
        );
    }
}

/// A steered program that reads once whenever it is asked.
pub struct Asked {
    // Declared first, since closing it is what ends the program.
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
    pub steer: Steer,
    _requests: Requests,
}

impl Asked {
    pub fn start(options: &str) -> Self {
        Self::within(options, &[])
    }

    /// The same, started through the command `wrapper`.
    pub fn within(options: &str, wrapper: &[&str]) -> Self {
        let requests = Requests::build(&[]);
        let mut command = ringtune(["steer", "--plain"]);
        command
            .args(options.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut steer = Steer::spawn(
            &mut command,
            wrapper
                .iter()
                .map(Into::into)
                .chain(requests.arguments("ask", 0)),
        );
        let (questions, answers) = (
            steer.agent.stdin.take().unwrap(),
            steer.agent.stdout.take().unwrap(),
        );
        Self {
            questions,
            answers: BufReader::new(answers),
            steer,
            _requests: requests,
        }
    }

    /// Whether the read was handed over, and the worker cap after it.
    pub fn ask(&mut self) -> (bool, u32) {
        self.ask_for("")
    }

    /// The same, for one of the lines that requests.c lists.
    pub fn ask_for(&mut self, line: &str) -> (bool, u32) {
        writeln!(self.questions, "{line}").unwrap();
        // The agent's report comes down the same pipe.
        let mut lines = (&mut self.answers).lines().map(Result::unwrap);
        let answer = lines.find_map(|line| Some(line.strip_prefix("answer ")?.to_owned()));
        let (flag, cap) = answer
            .as_ref()
            .and_then(|answer| answer.split_once(' '))
            .expect("the program is alive");
        (flag == "1", cap.parse().unwrap())
    }
}

#[test]
fn a_stopped_agent_means_stock_flags_and_the_old_worker_cap() {
    let stock = Asked::start("--observe").ask();
    assert!(!stock.0 && stock.1 > 1);
    let mut program = Asked::start("--policy async --set workers=1 --tune-workers");
    eventually("it is steered", || program.ask() == (true, 1));
    program.steer.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(program.ask(), stock);
    program.steer.signal(Signal::CONT);
    eventually("it is steered again", || program.ask() == (true, 1));
}

#[test]
fn rubbish_anywhere_in_the_policy_means_stock() {
    require_root();
    let mut program = Asked::start("--policy async");
    eventually("it is steered", || program.ask().0);
    let file = File::options()
        .read(true)
        .write(true)
        .open(program.steer.policy_file())
        .unwrap();
    let mut random = fastrand::Rng::with_seed(6);
    let words = || {
        let bytes = fs::read(program.steer.policy_file()).unwrap();
        let used = bytes
            .chunks(8)
            .enumerate()
            .filter(|(_, word)| *word != [0; 8]);
        used.map(|(index, _)| index as u64).collect::<Vec<_>>()
    };
    eventually("it has a slot of its own", || words().len() == 6);
    // The magic number, the heartbeat, and the seal and the rule of that slot, each spoilt alone.
    for word in words()
        .into_iter()
        .filter(|word| !(2..4).contains(word))
        .cycle()
        .take(12)
        .collect::<Vec<_>>()
    {
        program.steer.signal(Signal::STOP);
        let mut sound = [0; 8];
        file.read_exact_at(&mut sound, word * 8).unwrap();
        // The low half alone, since the high half of a seal's word says whose slot it is.
        let rubbish = if word == 1 {
            &random.u64(..).to_le_bytes()[..]
        } else {
            &random.u32(..).to_le_bytes()[..]
        };
        file.write_all_at(rubbish, word * 8).unwrap();
        assert!(!program.ask().0, "word {word}");
        file.write_all_at(&sound, word * 8).unwrap();
        program.steer.signal(Signal::CONT);
        eventually("it is steered again", || program.ask().0);
    }
}

#[test]
fn only_root_can_write_to_the_library_and_the_policy() {
    require_root();
    let shown = output(&mut ringtune([
        "steer", "--policy", "inline", "--user", "nobody", "--", "sh", "-c",
        r#"echo "${LD_PRELOAD##*:}"; echo "$RINGTUNE_POLICY"; id -u; for file in "${LD_PRELOAD##*:}" "$RINGTUNE_POLICY"; do test -r "$file" && ! test -w "$file" && ! test -O "$file" || exit; done"#,
    ]))
    .unwrap();
    let lines: Vec<_> = shown.lines().collect();
    assert_eq!(lines[2], "65534");
    for path in std::path::Path::new(lines[0]).ancestors().skip(1) {
        let found = fs::metadata(path).unwrap();
        assert_eq!((found.uid(), found.mode() & 0o022), (0, 0), "{path:?}");
    }
    for file in &lines[..2] {
        assert!(!fs::exists(file).unwrap(), "{file} is left behind");
    }
}

#[test]
fn the_library_stays_for_as_long_as_a_detached_program_runs() {
    let mut program = Asked::start("--policy async");
    program.ask();
    program.steer.signal(Signal::HUP);
    let pid = program.steer.report()["kernel"]["rings"][0]["pid"].clone();
    let maps = || fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mapped = maps();
    let library = mapped
        .split_whitespace()
        .find(|word| word.contains("/preload-"))
        .unwrap();
    let outlasts_another_steer = || {
        output(&mut ringtune(["steer", "--observe", "--", "true"])).unwrap();
        fs::exists(library).unwrap()
    };
    assert!(outlasts_another_steer());
    drop(program);
    eventually("the program has ended", || maps().is_empty());
    assert!(!outlasts_another_steer());
}
