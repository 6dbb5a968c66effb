//! A copy is what `cp -a` would make, or fails and says what it cannot keep.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use fastrand::Rng;
use ringtune_tests::product::{
    NOBODY, noise_file, refusal, require_root, scratch, succeed, unprivileged,
};
use ringtune_tests::slow_disk::{Filesystem, SlowDisk};
use rustix::fs::{SeekFrom, XattrFlags, getxattr, listxattr, seek, setxattr};

use crate::copy::set_mode;
use crate::{METHODS, copy, names, wait_until};

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
const PAGE: u64 = 4096;

fn set(path: &Path, name: &str, value: &[u8]) {
    setxattr(path, name, value, XattrFlags::empty()).unwrap();
}

/// An ACL as the kernel stores it, which gives the owner and `user` everything.
fn acl(user: u32) -> Vec<u8> {
    let none = u32::MAX;
    let entries = [
        (1, 7, none),
        (2, 7, user),
        (4, 0, none),
        (16, 7, none),
        (32, 0, none),
    ];
    let words = entries
        .into_iter()
        .flat_map(|(tag, rights, id)| [tag | rights << 16, id]);
    [2].into_iter()
        .chain(words)
        .flat_map(u32::to_le_bytes)
        .collect()
}

fn random_tree(root: &Path, random: &mut Rng) {
    fs::create_dir(root).unwrap();
    let (mut folders, mut files) = (vec![root.to_owned()], Vec::<PathBuf>::new());
    for name in 0..90 {
        let path = random.choice(&folders).unwrap().join(name.to_string());
        match (random.u32(..8), random.choice(&files)) {
            (0, _) => {
                fs::create_dir(&path).unwrap();
                folders.push(path);
            }
            (1, Some(first)) => fs::hard_link(first, path).unwrap(),
            _ => {
                let file = File::create(&path).unwrap();
                for _ in 0..random.u32(..6) {
                    let bytes = vec![random.u8(1..); 1 << random.u32(..18)];
                    let offset = random.u64(..100) * PAGE + random.u64(..2) * 100;
                    file.write_all_at(&bytes, offset).unwrap();
                }
                if random.bool() {
                    file.set_len(random.u64(..150 * PAGE)).unwrap();
                }
                files.push(path);
            }
        }
    }
    for path in files.iter().chain(&folders) {
        chown(
            path,
            Some(random.u32(..3) * 500),
            Some(random.u32(..3) * 700),
        )
        .unwrap();
        for name in ["user.a", "trusted.b", ACCESS_ACL, DEFAULT_ACL] {
            if random.u32(..4) == 0 && (name != DEFAULT_ACL || path.is_dir()) {
                set(path, name, &acl(random.u32(1..1000)));
            }
        }
        set_mode(path, random.u32(..0o10000));
        let modified = UNIX_EPOCH + Duration::from_nanos(random.u64(..1 << 60));
        // A read leaves an access time alone that is in the future.
        let accessed = UNIX_EPOCH + Duration::from_nanos(random.u64(1 << 62..3 << 61));
        let times = fs::FileTimes::new()
            .set_modified(modified)
            .set_accessed(accessed);
        File::open(path).unwrap().set_times(times).unwrap();
    }
}

/// Where each run of data begins and ends.
fn layout(path: &Path) -> Vec<u64> {
    let (file, mut edges) = (File::open(path).unwrap(), vec![0]);
    while let Ok(start) = seek(&file, SeekFrom::Data(edges[edges.len() - 1])) {
        edges.extend([start, seek(&file, SeekFrom::Hole(start)).unwrap()]);
    }
    edges
}

fn extended(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut list, mut value) = ([0; 1000], [0; 1000]);
    let length = listxattr(path, &mut list).unwrap();
    let read = |name| {
        let name = CStr::from_bytes_with_nul(name).unwrap();
        let length = getxattr(path, name, &mut value).unwrap();
        (name.to_string_lossy().into(), value[..length].to_vec())
    };
    list[..length]
        .split_inclusive(|&byte| byte == 0)
        .map(read)
        .collect()
}

/// A line for each entry, with all that a copy keeps of it.
fn describe(root: &Path) -> Vec<String> {
    let (mut lines, mut unseen, mut firsts) = (Vec::new(), vec![root.to_owned()], HashMap::new());
    while let Some(path) = unseen.pop() {
        let (it, name) = (path.metadata().unwrap(), path.strip_prefix(root).unwrap());
        let first = firsts.entry(it.ino()).or_insert(name.to_owned());
        let owners = (it.uid(), it.gid());
        let times = (it.modified().unwrap(), it.accessed().unwrap());
        let data = it.is_file().then(|| {
            (
                layout(&path),
                it.len(),
                crc32fast::hash(&fs::read(&path).unwrap()),
            )
        });
        let (mode, extended) = (it.mode(), extended(&path));
        lines.push(format!(
            "{name:?} {first:?} {mode:o} {owners:?} {times:?} {extended:?} {data:?}"
        ));
        if it.is_dir() {
            unseen.extend(names(&path).iter().map(|name| path.join(name)));
        }
    }
    lines
}

#[test]
fn random_trees_come_out_as_cp_leaves_them() {
    require_root();
    for seed in 0..8 {
        let dir = scratch();
        let [source, theirs, shared] = ["source", "cp", "shared"].map(|name| dir.path().join(name));
        random_tree(&source, &mut Rng::with_seed(seed as u64));
        // What the destination's folder passes on must not reach the copy.
        fs::create_dir(&shared).unwrap();
        chown(&shared, None, Some(NOBODY)).unwrap();
        set_mode(&shared, 0o2755);
        set(&shared, DEFAULT_ACL, &acl(NOBODY));
        let mode = [
            "",
            "--buffered --block-size 512B",
            "--direct --verify crc32",
        ][seed % 3];
        let options = format!("--method {} {mode}", METHODS[seed % 4]);
        succeed(&mut copy(&source, &shared.join("copy"), &options));
        succeed(Command::new("cp").arg("-a").args([&source, &theirs]));
        let (ours, theirs) = (describe(&shared.join("copy")), describe(&theirs));
        assert_eq!((ours.len(), theirs.len()), (91, 91));
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours, theirs, "seed {seed}");
        }
    }
}

#[test]
fn an_ordinary_user_never_gives_one_groups_access_to_another() {
    let dir = scratch();
    chown(&dir, Some(NOBODY), None).unwrap();
    let secret = dir.path().join("secret");
    fs::write(&secret, "for the group").unwrap();
    chown(&secret, Some(NOBODY), Some(700)).unwrap();
    set_mode(&secret, 0o640);
    let said = refusal(unprivileged(dir.path()).args(["copy", "secret", "copy"]));
    assert!(
        said.contains("cannot keep the owner and group, 65534:700, of secret"),
        "{said}"
    );
    assert_eq!(names(dir.path()), ["ringtune", "secret"]);

    chown(&secret, Some(0), Some(0)).unwrap();
    set_mode(&secret, 0o6755);
    let said = succeed(unprivileged(dir.path()).args(["copy", "secret", "copy"])).stdout;
    assert!(String::from_utf8_lossy(&said).contains("only root could have kept: 1"));
    assert_eq!(
        dir.path().join("copy").metadata().unwrap().mode() & 0o7777,
        0o755
    );
}

#[test]
fn an_attribute_that_the_destination_refuses_is_named() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let from = memory.path().join("from");
    fs::write(&from, "text").unwrap();
    // tmpfs holds a value that is larger than a block, and ext4 does not.
    set(&from, "trusted.large", &[7; 60_000]);
    let disk = SlowDisk::builder()
        .size(16 << 20)
        .filesystem(Filesystem::Ext4);
    let disk = disk.start().unwrap();
    let said = refusal(&mut copy(&from, &disk.dir().join("to"), ""));
    assert!(
        said.contains("cannot keep the extended attribute \"trusted.large\""),
        "{said}"
    );
    assert!(names(disk.dir()).is_empty());
}

#[test]
fn a_running_copy_is_private_and_names_whatever_changes_under_it() -> Result<()> {
    let disk = SlowDisk::builder().size(64 << 20);
    let disk = disk.filesystem(Filesystem::Ext4).start()?;
    let (source, dir) = (disk.dir().join("source"), scratch());
    let at = |name: &str| source.join(name);
    fs::create_dir_all(at("inner"))?;
    (10..74).try_for_each(|name| fs::write(at(&name.to_string()), ""))?;
    fs::write(at("10"), "old")?;
    noise_file(&at("last"), 16 << 20, 0);
    set(dir.path(), DEFAULT_ACL, &acl(NOBODY));

    disk.set_delay(Duration::from_millis(200))?;
    let options = "--direct --jobs 1 --set depth=1 --set combine=1";
    let mut command = copy(&source, &dir.path().join("copy"), options);
    let child = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let partial = || names(dir.path()).pop().map(|name| dir.path().join(name));
    wait_until("the first files are finished", || {
        partial().is_some_and(|folder| folder.join("last").exists())
    });
    let mut read = Command::new("cat");
    read.arg(partial().unwrap().join("10"))
        .uid(NOBODY)
        .gid(NOBODY);
    assert!(refusal(read.env("LC_ALL", "C")).contains("Permission denied"));

    let modified = at("10").metadata()?.modified()?;
    let file = File::options().write(true).open(at("10"))?;
    file.write_all_at(b"new", 0)?;
    file.set_modified(modified)?;
    set_mode(at("11"), 0o600);
    fs::remove_file(at("12"))?;
    fs::write(at("inner/new"), "")?;
    disk.set_delay(Duration::ZERO)?;
    let output = child.wait_with_output()?;
    let said = String::from_utf8(output.stderr)?;
    for change in [
        "/10 changed",
        "/11 changed",
        "/12 was removed",
        "/inner/new was added",
    ] {
        assert!(said.contains(change), "{said}");
    }
    assert_eq!((output.status.code(), partial()), (Some(1), None));
    Ok(())
}
