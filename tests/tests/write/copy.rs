//! `ringtune copy`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::Result;
use ringtune_tests::product::{
    NOBODY, json, noise_file, refusal, require_root, scratch, succeed, unprivileged,
};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{Pid, Signal, kill_process};

use crate::{METHODS, copy, names, wait_until};

/// The mode and the bytes of everything under `root`.
pub fn contents(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut unseen) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = unseen.pop() {
        if path.is_dir() {
            unseen.extend(names(&path).iter().map(|name| path.join(name)));
        }
        let entry = (
            path.metadata().unwrap().mode(),
            fs::read(&path).unwrap_or_default(),
        );
        found.insert(path.strip_prefix(root).unwrap().to_owned(), entry);
    }
    found
}

/// Any change to a file, even to its mode, moves this.
pub fn change_time(path: &Path) -> (i64, i64) {
    let metadata = path.metadata().unwrap();
    (metadata.ctime(), metadata.ctime_nsec())
}

pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn tree(root: &Path) {
    fs::create_dir_all(root.join("inner/empty")).unwrap();
    for (seed, bytes) in [0, 1, 4095, 4097, 1 << 16, (1 << 20) + 1]
        .into_iter()
        .enumerate()
    {
        noise_file(&root.join(format!("inner/{bytes}")), bytes, seed as u64);
    }
    fs::write(root.join(OsStr::from_bytes(b"odd \xff\n name")), "odd").unwrap();
    set_mode(root.join("inner/1"), 0o400);
    set_mode(root.join("inner/4095"), 0o751);
    set_mode(root.join("inner"), 0o555);
}

#[test]
fn every_method_copies_a_tree_with_its_modes_and_leaves_the_source_alone() {
    let dir = scratch();
    let source = dir.path().join("source");
    tree(&source);
    let (expected, changed) = (contents(&source), change_time(&source.join("inner/4097")));
    let all: Vec<u8> = expected
        .values()
        .flat_map(|entry| entry.1.clone())
        .collect();
    for method in METHODS {
        for mode in ["", "--direct", "--buffered --block-size 512B --pool 2KiB"] {
            let to = dir.path().join(format!("{method} {mode}"));
            let options = format!("--method {method} {mode} --verify crc32 --json");
            let report = json(&mut copy(&source, &to, &options));
            assert!(contents(&to) == expected, "{options}");
            assert_eq!(report["crc32"], format!("{:08x}", crc32fast::hash(&all)));
            assert_eq!(report["bytes"], all.len());
            assert_eq!(report["write"]["stream"]["bytes"], all.len());
        }
    }
    assert!(contents(&source) == expected && change_time(&source.join("inner/4097")) == changed);
    assert_eq!(names(dir.path()).len(), 1 + 3 * METHODS.len());
}

#[test]
fn more_files_than_a_batch_are_copied_by_an_ordinary_user() {
    let dir = scratch();
    chown(&dir, Some(NOBODY), None).unwrap();
    let source = dir.path().join("source");
    fs::create_dir(&source).unwrap();
    (0..300).for_each(|name| fs::write(source.join(name.to_string()), vec![7; name]).unwrap());
    set_mode(&source, 0o555);
    succeed(unprivileged(dir.path()).args(["copy", "source/", "copy/"]));
    assert!(contents(&dir.path().join("copy")) == contents(&source));
}

#[test]
fn holes_stay_holes() {
    let dir = scratch();
    let [from, to] = ["from", "to"].map(|name| dir.path().join(name));
    let file = File::create(&from).unwrap();
    file.set_len(16 << 20).unwrap();
    for offset in [5, 70_000, 9_000_001] {
        file.write_all_at(b"data", offset).unwrap();
    }
    succeed(&mut copy(&from, &to, ""));
    assert!(contents(&to) == contents(&from));
    assert!(to.metadata().unwrap().blocks() * 512 < 1 << 20);
}

#[test]
fn a_copy_by_root_of_a_users_program_does_not_run_as_root() {
    require_root();
    let dir = scratch();
    for (name, owner) in [("theirs", NOBODY), ("ours", 0)] {
        let from = dir.path().join(name);
        fs::write(&from, "text").unwrap();
        chown(&from, Some(owner), Some(owner)).unwrap();
        set_mode(&from, 0o6755);
        let to = from.with_extension("copy");
        succeed(&mut copy(&from, &to, ""));
        let made = to.metadata().unwrap();
        assert_eq!(
            (made.mode() & 0o7777, made.uid(), made.gid()),
            (0o6755, owner, owner)
        );
    }
}

#[test]
fn anything_but_files_and_folders_is_refused_by_name_before_copying() {
    let dir = scratch();
    let source = dir.path().join("source");
    tree(&source);
    symlink("inner", source.join("link")).unwrap();
    mknodat(CWD, source.join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    let changed = change_time(dir.path());
    let said = refusal(&mut copy(&source, &dir.path().join("copy"), ""));
    assert!(
        said.contains("link is a symbolic link") && said.contains("pipe is a FIFO"),
        "{said}"
    );
    assert_eq!(change_time(dir.path()), changed);
}

#[test]
fn it_never_overwrites_and_never_copies_into_the_source() {
    let dir = scratch();
    let at = |name| dir.path().join(name);
    fs::create_dir_all(at("folder/inner")).unwrap();
    fs::write(at("file"), "source").unwrap();
    fs::write(at("taken"), "precious").unwrap();
    symlink("folder/inner", at("link")).unwrap();
    let before = contents(dir.path());
    for (from, to, cause) in [
        ("file", "taken", "never overwrites"),
        ("file", "file", "never overwrites"),
        ("file", "folder", "never overwrites"),
        ("folder", "link/copy", "inside the source"),
        ("file", "new/", "names a folder"),
        ("file", "absent/new", "No such file"),
        ("absent", "new", "No such file"),
    ] {
        let said = refusal(&mut copy(&at(from), &at(to), ""));
        assert!(said.contains(cause), "{from} to {to}: {said}");
    }
    for report in ["folder/inner/report", "new"] {
        let options = format!("--json={}", at(report).display());
        refusal(&mut copy(&at("folder"), &at("new"), &options));
    }
    assert!(contents(dir.path()) == before);
}

/// Starts a copy that the disk drags out until it is sped up, and waits until it is under way.
fn slow_copy(disk: &SlowDisk, from: &Path, to: &Path) -> Result<Child> {
    disk.set_delay(Duration::from_millis(200))?;
    let options = "--direct --set depth=1 --set combine=1";
    let child = copy(from, to, options)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let folder = to.parent().unwrap();
    let has_begun =
        |name| fs::metadata(folder.join(name).join("to")).is_ok_and(|file| file.len() > 0);
    wait_until("the copy begins", || {
        names(folder).into_iter().any(has_begun)
    });
    Ok(child)
}

#[test]
fn a_disturbed_copy_never_stands_under_the_final_name() -> Result<()> {
    let disk = SlowDisk::builder()
        .size(64 << 20)
        .filesystem(Filesystem::Ext4)
        .start()?;
    let from = disk.dir().join("from");
    noise_file(&from, 16 << 20, 0);
    let failure = |child: Child| -> Result<String> {
        disk.set_delay(Duration::ZERO)?;
        let output = child.wait_with_output()?;
        assert_eq!(output.status.code(), Some(1));
        Ok(String::from_utf8(output.stderr)?)
    };
    let dir = scratch();
    let to = dir.path().join("to");

    let child = slow_copy(&disk, &from, &to)?;
    kill_process(Pid::from_child(&child), Signal::TERM)?;
    wait_until("the copy is removed", || names(dir.path()).is_empty());
    assert!(failure(child)?.contains("Nothing was copied"));

    let child = slow_copy(&disk, &from, &to)?;
    File::open(&from)?.set_modified(std::time::UNIX_EPOCH)?;
    assert!(failure(child)?.contains("from changed during the copy"));
    assert!(names(dir.path()).is_empty());

    let child = slow_copy(&disk, &from, &to)?;
    fs::write(&to, "got there first")?;
    assert!(failure(child)?.contains("File exists"));
    assert!(names(dir.path()) == ["to"] && fs::read(&to)? == b"got there first");
    fs::remove_file(&to)?;

    let mut child = slow_copy(&disk, &from, &to)?;
    child.kill()?;
    child.wait()?;
    assert!(!to.exists());
    Ok(())
}

#[test]
fn a_file_that_hides_its_size_is_not_copied_as_empty() {
    let dir = scratch();
    let from = Path::new("/proc/sys/kernel/ostype");
    let said = refusal(&mut copy(from, &dir.path().join("copy"), ""));
    assert!(said.contains("ostype holds more than its size"), "{said}");
    assert!(names(dir.path()).is_empty());
}
