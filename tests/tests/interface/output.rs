//! No option that writes a file destroys one, or opens what is private.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use ringtune_model::Profile;
use ringtune_tests::product::{NOBODY, program, refusal, require_root, ringtune, succeed};
use ringtune_tests::slow_disk::SlowDisk;
use rustix::fs::{CWD, Mode, XattrFlags, getxattr, mkfifoat, setxattr};
use serde_json::Value;

use crate::data;

const OPTIONS: [&str; 3] = ["--json", "--record", "--save-profile"];
const ACL: &str = "system.posix_acl_access";

fn command(folder: impl AsRef<Path>, line: &str) -> Command {
    let mut command = ringtune(line.split_whitespace());
    command.current_dir(folder);
    command
}

/// A `run` of [`data`] that is long enough to learn its regime.
fn run(folder: impl AsRef<Path>, options: &str) -> Command {
    command(
        folder,
        &format!("run data --no-probes --duration=300ms {options}"),
    )
}

/// Every entry below `folder`, with the checksum of each file.
fn contents(folder: &Path) -> Vec<(PathBuf, Option<u32>)> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            all.extend(contents(&path));
        }
        all.push((
            path.clone(),
            fs::read(path).ok().map(|bytes| crc32fast::hash(&bytes)),
        ));
    }
    all.sort();
    all
}

/// The command is refused, with nothing on stdout, and nothing in `folder` changes.
#[track_caller]
fn assert_harmless(folder: &Path, line: &str, cause: &str) {
    let before = contents(folder);
    let output = command(folder, line).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{line}: {said}"
    );
    assert!(
        said.contains(cause) && output.stdout.is_empty(),
        "{line}: {said}"
    );
    assert_eq!(contents(folder), before, "{line}");
}

/// An ACL that lets the owner write, `nobody` read, and the group and others do nothing.
fn acl_for_nobody() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [
        (1, 6, !0),
        (2, 4, NOBODY),
        (4, 0, !0),
        (16, 4, !0),
        (32, 0, !0),
    ];
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend(
            [
                &tag.to_le_bytes()[..],
                &rights.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    acl
}

fn access(path: &Path) -> (u32, u32, u32, Option<Vec<u8>>) {
    let (found, mut acl) = (fs::metadata(path).unwrap(), [0; 256]);
    let length = getxattr(path, ACL, &mut acl).ok();
    (
        found.uid(),
        found.gid(),
        found.mode() & 0o777,
        length.map(|length| acl[..length].to_vec()),
    )
}

fn loads(profile: &Path) -> Vec<String> {
    let entries = Profile::load(profile).unwrap().entries;
    entries.iter().map(|entry| entry.name()).collect()
}

#[test]
fn a_file_of_any_other_kind_is_refused_before_any_work() {
    let (folder, _) = data();
    let folder = folder.path();
    succeed(&mut run(
        folder,
        "--json=report --record=recording --save-profile=profile",
    ));
    fs::write(
        folder.join("mine.json"),
        "{\n  \"schema\": 1,\n  \"method\": \"GET\"\n}\n",
    )
    .unwrap();
    let report = fs::read_to_string(folder.join("report")).unwrap();
    fs::write(folder.join("log"), report + "and more\n").unwrap();
    symlink("mine.json", folder.join("link")).unwrap();
    symlink("nowhere", folder.join("dangling")).unwrap();
    for (option, own) in OPTIONS.into_iter().zip(["report", "recording", "profile"]) {
        let names = [
            "mine.json",
            "log",
            "link",
            "dangling",
            "report",
            "recording",
            "profile",
        ];
        for name in names.into_iter().filter(|name| *name != own) {
            assert_harmless(folder, &format!("run data {option}={name}"), name);
        }
    }
    for line in [
        "check",
        "replay recording",
        "profile show profile",
        "sweep data",
        "write .",
    ] {
        assert_harmless(
            folder,
            &format!("{line} --json=mine.json"),
            "not a ringtune report",
        );
    }
}

#[test]
fn an_input_or_another_output_is_refused_under_any_name() {
    let (folder, _) = data();
    let folder = folder.path();
    File::create(folder.join("empty")).unwrap();
    fs::hard_link(folder.join("empty"), folder.join("twin")).unwrap();
    symlink(".", folder.join("here")).unwrap();
    let refused = |line: &str, cause: &str| {
        let said = refusal(&mut command(folder, line));
        assert!(said.contains(cause), "{line}: {said}");
        assert_eq!(fs::read(folder.join("empty")).unwrap(), b"", "{line}");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 4, "{line}");
    };
    for option in OPTIONS {
        refused(&format!("run data {option}=data"), "data");
        for name in ["empty", "twin", "here/empty"] {
            refused(&format!("run data empty {option}={name}"), "works on");
            refused(
                &format!("run --phase=path=empty {option}={name}"),
                "works on",
            );
        }
        for other in OPTIONS.into_iter().filter(|other| *other != option) {
            refused(
                &format!("run data {option}=new {other}=here/new"),
                "both write",
            );
        }
    }
    refused("run data --record=new --json=new.1", "both write");
}

#[test]
fn a_block_device_is_never_written() {
    let ((folder, _), disk) = (data(), SlowDisk::builder().size(16 << 20).start().unwrap());
    for option in OPTIONS {
        let said = refusal(&mut run(
            &folder,
            &format!("{option}={}", disk.device().display()),
        ));
        assert!(said.contains("block device"), "{said}");
    }
}

#[test]
fn every_commands_report_replaces_the_one_before() {
    require_root();
    let (folder, _) = data();
    let path = folder.path().join("report");
    File::create(&path).unwrap();
    let mut earlier = Vec::new();
    for line in [
        "run data --no-probes --duration=300ms --record=recording --save-profile=profile",
        "write . --no-probes --size=1MiB",
        "copy data copy --no-probes",
        "sweep data --sizes=1 --depths=1 --duration=100ms",
        "replay recording",
        "profile show profile",
        "profile diff profile profile",
        "check",
        "trace --all --duration=100ms",
        "run data --no-probes",
    ] {
        let output = command(&folder, line)
            .arg("--json=report")
            .output()
            .unwrap();
        let report = fs::read(&path).unwrap();
        assert_ne!(report, earlier, "{line}: {output:?}");
        earlier = report;
    }
}

#[test]
fn a_replaced_file_keeps_its_owner_mode_and_acl_and_gains_none() {
    require_root();
    let (folder, _) = data();
    let paths = ["report", "profile"].map(|name| folder.path().join(name));
    let save = || succeed(&mut run(&folder, "--json=report --save-profile=profile"));
    save();
    setxattr(
        folder.path(),
        "system.posix_acl_default",
        &acl_for_nobody(),
        XattrFlags::empty(),
    )
    .unwrap();
    for with_acl in [false, true] {
        for path in &paths {
            chown(path, Some(4242), Some(4343)).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o640)).unwrap();
            if with_acl {
                setxattr(path, ACL, &acl_for_nobody(), XattrFlags::empty()).unwrap();
            }
        }
        let inodes = || {
            paths
                .each_ref()
                .map(|path| fs::metadata(path).unwrap().ino())
        };
        let before = inodes();
        save();
        assert_ne!(inodes(), before);
        for path in &paths {
            assert_eq!(
                access(path),
                (4242, 4343, 0o640, with_acl.then(acl_for_nobody))
            );
        }
    }
}

#[test]
fn a_pipe_a_device_and_a_descriptor_are_written_to() {
    let (folder, _) = data();
    let (pipe, kept) = (folder.path().join("pipe"), folder.path().join("kept"));
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    for (option, reader) in
        OPTIONS
            .into_iter()
            .zip(["run data --json=kept", "replay kept", "profile show kept"])
    {
        let pipe = pipe.clone();
        let received = thread::spawn(move || fs::read(pipe).unwrap());
        succeed(&mut run(&folder, &format!("{option}=pipe")));
        let received = received.join().unwrap();
        assert!(!received.is_empty());
        fs::write(&kept, received).unwrap();
        succeed(&mut command(&folder, reader));
    }
    succeed(&mut run(
        &folder,
        &OPTIONS
            .map(|option| format!("{option}=/dev/null"))
            .join(" "),
    ));

    fs::write(&kept, "earlier\n").unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" run data --json=/dev/fd/3 3>>kept"]);
    succeed(shell.arg(program("ringtune")).current_dir(&folder));
    let log = fs::read_to_string(&kept).unwrap();
    let report: Value = serde_json::from_str(log.strip_prefix("earlier\n").unwrap()).unwrap();
    assert_eq!(report["bytes"], 8 << 20);
}

#[test]
fn a_file_that_appears_during_the_work_is_left_alone() {
    require_root();
    let (folder, _) = data();
    let mut trace = command(&folder, "trace --json=late -- sh -c");
    assert!(
        refusal(trace.arg("echo precious > late").stdout(Stdio::null())).contains("left as it is")
    );
    assert_eq!(fs::read(folder.path().join("late")).unwrap(), b"precious\n");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn what_names_processes_is_for_its_owner_alone() {
    require_root();
    let (folder, _) = data();
    setxattr(
        folder.path(),
        "system.posix_acl_default",
        &acl_for_nobody(),
        XattrFlags::empty(),
    )
    .unwrap();
    for (user, name) in [(0, "roots"), (NOBODY, "theirs")] {
        chown(&folder, Some(user), None).unwrap();
        let line = format!("trace --all --duration=100ms --json={name}.json --record={name}.rec");
        succeed(command(&folder, &line).env("SUDO_UID", NOBODY.to_string()));
        for ending in ["json", "rec"] {
            // With an ACL, the group's bits bound every user that it names.
            let (owner, _, mode, _) = access(&folder.path().join(format!("{name}.{ending}")));
            assert_eq!((owner, mode), (user, 0o600), "{name}.{ending}");
        }
    }
}

#[test]
fn bench_replaces_no_file_of_the_users() {
    let (folder, _) = data();
    let bench = "bench --dir=. --out=. --size=16MiB --cells=slow-direct-8k --pairs=1";
    succeed(&mut command(&folder, bench));
    succeed(&mut command(&folder, &format!("{bench} --resume")));
    assert_harmless(
        folder.path(),
        &format!("{bench} --resume --json=bench.txt"),
        "bench.txt",
    );
    for name in ["bench.svg", "bench.txt"] {
        fs::write(folder.path().join(name), "my notes").unwrap();
        assert_harmless(folder.path(), &format!("{bench} --resume"), name);
    }
}

#[test]
fn a_saved_profile_keeps_what_other_loads_taught_it() {
    let (folder, _) = data();
    let path = folder.path().join("profile");
    let fixture = include_str!("../../../model/tests/profile-v1.toml");
    fs::write(&path, fixture).unwrap();
    let before = Profile::load(&path).unwrap().entries;

    let together = ["--workload=seq", "--workload=random"].map(|load| {
        let mut run = run(&folder, &format!("{load} --work=0 --save-profile=profile"));
        run.stdout(Stdio::null()).spawn().unwrap()
    });
    for mut run in together {
        assert!(run.wait().unwrap().success());
    }
    let names = loads(&path);
    for load in ["read.cached-seq", "read.cached-run1"] {
        let is_new = |name: &&String| !before.iter().any(|entry| entry.name() == **name);
        assert!(
            names
                .iter()
                .filter(is_new)
                .any(|name| name.starts_with(load)),
            "{names:?}"
        );
    }

    // Another profile's entry for a load that does not run is no reason to drop this one's.
    fs::write(
        folder.path().join("other"),
        fixture.replace("\ndepth = 128", "\ndepth = 2"),
    )
    .unwrap();
    succeed(&mut run(
        &folder,
        "--work=0 --start-from=other --save-profile=profile",
    ));
    let after = Profile::load(&path).unwrap().entries;
    assert!(
        before.iter().all(|entry| after.contains(entry)),
        "{after:?}"
    );
}
