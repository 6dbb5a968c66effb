//! Bad input gets a short message that names the cause, and status 1 or 2.

use std::fs;

use ringtune_tests::product::{self, refusal};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::data::{BLOCK, Data, run};

fn assert_says(said: &str, cause: &str) {
    assert!(said.contains(cause), "no `{cause}` in: {said}");
}

#[test]
fn a_path_that_cannot_be_streamed_is_named() {
    let data = Data::new(BLOCK);
    let folder = data.folder.path();
    mkfifoat(CWD, folder.join("pipe"), Mode::RUSR).unwrap();
    for (path, cause) in [
        (folder.join("missing"), "missing: No such file"),
        (folder.to_owned(), "is a folder"),
        (folder.join("pipe"), "is a FIFO"),
        ("/dev/null".into(), "is a character device"),
        (folder.join("a\u{1b}[2J"), "a\\u{1b}[2J"),
    ] {
        assert_says(&refusal(&mut run(&[&data.path, &path], "")), cause);
        assert_says(&refusal(product::ringtune(["sweep"]).arg(&path)), cause);
        assert_says(
            &refusal(run(&[&data.path], "--blocks").arg(&path)),
            "block list",
        );
    }
}

#[test]
fn a_bad_block_list_is_refused_with_its_line() {
    let data = Data::new(4 * BLOCK);
    for (list, cause) in [
        ("0\n4\n", "line 2: block 4 is past the end"),
        ("0\n\nx\n", "line 3"),
    ] {
        let list = data.beside("list", list);
        assert_says(
            &refusal(&mut run(&[&data.path], &format!("--blocks {list}"))),
            cause,
        );
    }
}

#[test]
fn a_saved_profile_applies_and_a_cut_off_one_is_refused() {
    let data = Data::new(64 * BLOCK);
    let profile = data
        .folder
        .path()
        .join("profile.toml")
        .display()
        .to_string();
    let saved = data.report(&format!(
        "--policy pg18 --set depth=7 --save-profile {profile}"
    ));
    assert_eq!(saved["policy"]["depth"], 7);
    assert_eq!(
        data.report(&format!("--policy {profile}"))["policy"],
        saved["policy"]
    );

    let whole = fs::read(&profile).unwrap();
    for length in [0, whole.len() / 2, whole.len() * 9 / 10] {
        let cut = data.beside("cut.toml", &whole[..length]);
        assert_says(
            &refusal(&mut run(&[&data.path], &format!("--policy {cut}"))),
            "cut.toml",
        );
    }
}

#[test]
fn zero_absurd_and_non_numeric_values_are_refused() {
    let data = Data::new(BLOCK);
    let refused = |command: &str, option: &str, value: &str| {
        let mut command = product::ringtune([command, &format!("--{option}={value}")]);
        if command.get_args().next() != Some("demo".as_ref()) {
            command.arg(&data.path);
        }
        refusal(&mut command);
    };
    let run = "passes duration block-size pool jobs limit read-size scan-blocks rate timeline \
               yield stripe workload method policy verify";
    let sweep = "sizes depths duration rounds span workers";
    for (command, options) in [("run", run), ("sweep", sweep), ("demo", "duration size")] {
        for option in options.split_whitespace() {
            for value in ["0", "-1", "many", "", "99999999999999999999"] {
                refused(command, option, value);
            }
        }
    }
    for (option, value) in [
        ("work", "1000000"),
        ("jobs", "100000"),
        ("pool", "900TiB"),
        ("pool", "1"),
        ("block-size", "1000"),
        ("block-size", "1TiB"),
        ("set", "depth=0"),
        ("set", "depth=many"),
        ("set", "combine=1000000"),
        ("phase", "duration=0s"),
    ] {
        refused("run", option, value);
    }
}

#[test]
fn options_that_disagree_are_bad_usage() {
    let data = Data::new(BLOCK);
    for (options, cause) in [
        ("--read-size 32KiB", "--workload random"),
        (
            "--workload random --read-size 12KiB",
            "multiple of the block size",
        ),
        ("--yield never", "index"),
        ("--block-size 1000", "power of two"),
        ("--work -1", "from 0 to"),
        ("--workload bitmap --blocks list", "only one"),
        ("--verify postgres --block-size 4KiB", "8KiB"),
        (
            "--phase work=1 --phase wrok=2",
            "number 2: wrok: no such key; the nearest is `work`",
        ),
    ] {
        let output = run(&[&data.path], options).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{options}");
        assert_says(&String::from_utf8_lossy(&output.stderr), cause);
    }
}
