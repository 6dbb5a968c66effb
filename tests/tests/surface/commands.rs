//! Commands and flags. Each is parsed by the real binary, and a final `--help` keeps it from running.

use ringtune_tests::product::ringtune;

use crate::listing::{assert_kept, broken};

fn parses(words: &[&str]) -> bool {
    let output = ringtune(words).arg("--help").output().unwrap();
    output.status.success()
}

/// A flag that is listed with a value must still need one, or the value would pass for a path.
fn holds(entry: &str) -> bool {
    let words: Vec<_> = entry.split(' ').collect();
    let is_flag = |word: &str| word.starts_with('-');
    let has_value = matches!(words[..], [.., flag, value] if is_flag(flag) && !is_flag(value));
    parses(&words) && !(has_value && parses(&words[..words.len() - 1]))
}

#[test]
fn every_released_command_and_flag_is_taken() {
    assert_kept(&broken(include_str!("released/commands.txt"), holds));
}

#[test]
fn a_command_flag_or_value_that_is_not_taken_as_listed_is_caught() {
    let wrong = [
        "walk",
        "profile walk",
        "run --gone",
        "run --workload gone",
        "run --jobs many",
        "run --jobs",
        "run --direct on",
        "run --direct=on",
    ];
    let listing = format!("run --jobs 2\nrun --direct\n{}", wrong.join("\n"));
    assert_eq!(broken(&listing, holds), wrong);
}
