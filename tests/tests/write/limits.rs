//! Under a limit, `write` and `copy` give the right result or name the limit, and leave nothing.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use ringtune_tests::product::{json, noise_file, scratch, succeed, unprivileged};
use tempfile::TempDir;

use crate::copy::contents;
use crate::{METHODS, copy, names, write};

/// A user with no other process, since the limit on tasks counts them all.
const LONE_USER: u32 = 61_207;

fn limited(limit: &str, command: &Command) -> Command {
    let mut limited = Command::new("prlimit");
    limited
        .arg(limit)
        .arg(command.get_program())
        .args(command.get_args());
    limited
}

/// Thousands of syncs cost nothing here.
fn in_memory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

#[test]
fn write_gives_the_same_bytes_with_more_files_than_descriptors() {
    let dir = in_memory();
    for workload in ["checkpoint", "checkpoint-random", "bulk", "vacuum"] {
        let options = format!(
            "--workload {workload} --files 700 --jobs 2 --block-size 512B --size 1400KiB \
             --passes 2 --verify crc32 --json"
        );
        let run = |limit| json(&mut limited(limit, &write(dir.path(), &options)));
        let (few, many) = (run("--nofile=256"), run("--nofile=4096"));
        assert_eq!(
            (&few["crc32"], &few["bytes"]),
            (&many["crc32"], &many["bytes"])
        );
    }
    let unlink = write(dir.path(), "--workload unlink --files 700 --json");
    assert_eq!(json(&mut limited("--nofile=256", &unlink))["unlinked"], 700);
    assert!(names(dir.path()).is_empty());
}

#[test]
fn copy_shares_few_descriptors_among_many_jobs() {
    let dir = in_memory();
    let [from, to] = ["from", "to"].map(|name| dir.path().join(name));
    for number in 0..1500 {
        let folder = from.join(number.to_string());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(number.to_string()), number.to_string()).unwrap();
    }
    for (jobs, limit) in [(64, "--nofile=256"), (8, "--nofile=1024")] {
        let command = copy(&from, &to, &format!("--jobs {jobs} --pool 1MiB"));
        succeed(&mut limited(limit, &command));
        remove_equal(&to, &from);
    }
}

/// Runs both commands under each limit, and requires each both to pass and to be refused.
fn sweep(flag: &str, values: impl Iterator<Item = u64> + Clone, remedy: &str) {
    let dir = scratch();
    let at = |name: &str| dir.path().join(name);
    fs::create_dir_all(at("from/a/b/c/d/e/f/g/h/i/j")).unwrap();
    noise_file(&at("from/a/b/file"), 1 << 20, 0);
    fs::create_dir(at("out")).unwrap();
    chown(at("out"), Some(LONE_USER), None).unwrap();
    for arguments in [
        "copy from out/copy",
        "write out --size 2MiB --files 2 --jobs 2",
    ] {
        let mut passed = Vec::new();
        for (value, method) in values.clone().zip(METHODS.iter().cycle()) {
            let mut command = unprivileged(dir.path());
            command.args(arguments.split(' '));
            command.args(["--pool", "4MiB", "--verify", "crc32", "--method", method]);
            let mut command = limited(&format!("--{flag}={value}"), &command);
            command.current_dir(&dir).uid(LONE_USER).gid(LONE_USER);
            let output = command.output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            match output.status.code() {
                Some(0) if arguments.starts_with("copy") => {
                    remove_equal(&at("out/copy"), &at("from"))
                }
                Some(0) => {}
                code => assert!(
                    code == Some(1) && said.contains(remedy),
                    "{command:?}: {said}"
                ),
            }
            assert!(names(&at("out")).is_empty(), "{command:?}: {said}");
            passed.push(output.status.success());
        }
        assert!(
            passed.contains(&true) && passed.contains(&false),
            "{arguments}: {passed:?}"
        );
    }
}

fn remove_equal(copy: &Path, source: &Path) {
    assert!(contents(copy) == contents(source));
    fs::remove_dir_all(copy).unwrap();
}

#[test]
fn a_limit_on_descriptors_is_named() {
    sweep("nofile", 5..24, "ulimit -n");
}

#[test]
fn a_limit_on_tasks_is_named() {
    sweep(
        "nproc",
        (1..9).flat_map(|tasks| [tasks; METHODS.len()]),
        "ulimit -u",
    );
}

#[test]
fn a_limit_on_address_space_is_named() {
    sweep("as", (40..100).step_by(3).map(|mib| mib << 20), "ulimit -v");
}

#[test]
fn a_limit_on_file_size_is_named() {
    sweep("fsize", [1 << 18, 1 << 21].into_iter(), "ulimit -f");
}
