//! Under a tight limit, a command gives its result or names the limit, and leaves nothing behind.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringtune_tests::product::{noise_file, program, require_root, ringtune, scratch, succeed};
use tempfile::TempDir;

const MIB: u64 = 1 << 20;
const TRACE: &str = "trace --json=out -- /bin/true";
const COMMANDS: [&str; 6] = [
    "run data --pool=1MiB --verify=crc32 --jobs=2 --timeline=10ms --record=out",
    "run data --pool=1MiB --method=worker --verify=crc32 --json=out",
    "demo --dir=. --size=2MiB --duration=20ms",
    "sweep data --sizes=1 --depths=1 --rounds=1 --duration=20ms",
    "replay recording --json=out",
    "bench --dir=. --out=out --size=16MiB --cells=cached-8k-1core --rivals=pg19 --pairs=1 --duration=100ms",
];

struct Rig {
    folder: TempDir,
    crc: String,
}

impl Rig {
    fn new() -> Self {
        require_root();
        let folder = scratch();
        let crc = noise_file(&folder.path().join("data"), MIB, 1);
        fs::copy(program("ringtune"), folder.path().join("ringtune")).unwrap();
        succeed(
            ringtune(["run", "data", "--no-probes", "--record=recording"]).current_dir(&folder),
        );
        for path in [folder.path(), &folder.path().join("recording")] {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        Self { folder, crc }
    }

    /// Runs `line` under each value of `limit` in turn, until it succeeds. Each failure before
    /// that must have `name` in it. Returns the value that was enough.
    fn raise(
        &self,
        line: &str,
        limit: &str,
        values: impl IntoIterator<Item = u64>,
        name: &str,
    ) -> u64 {
        let before = listing(self.folder.path());
        for value in values {
            let mut command = Command::new("timeout");
            command.args(["--signal=KILL", "60", "prlimit", "--core=0"]);
            command.arg(format!("--{limit}={value}")).arg("./ringtune");
            if line != TRACE {
                // A user with no other process, since those count against the limit on tasks.
                let user = 1_000_000 + std::process::id();
                command.uid(user).gid(user);
            }
            let output = command
                .args(line.split(' '))
                .current_dir(&self.folder)
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            let case = format!("{line}, with {limit} at {value}: {}\n{said}", output.status);
            if output.status.success() {
                let printed = String::from_utf8_lossy(&output.stdout);
                assert!(
                    !line.contains("crc32") || printed.contains(&self.crc),
                    "{case}"
                );
                let out = self.folder.path().join("out");
                let _ = fs::remove_file(&out).or_else(|_| fs::remove_dir_all(&out));
                assert_eq!(listing(self.folder.path()), before, "{case}");
                return value;
            }
            assert_eq!(output.status.code(), Some(1), "{case}");
            assert!(said.lines().last().unwrap().contains(name), "{case}");
            assert_eq!(listing(self.folder.path()), before, "{case}");
        }
        panic!("{line} passed under no value of {limit}");
    }
}

fn listing(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn too_few_tasks_are_named() {
    let rig = Rig::new();
    for line in COMMANDS {
        // `timeout` is a task too.
        let enough = rig.raise(line, "nproc", 2..20, "ulimit -u");
        // Beside that, its main thread and its job, a sweep is only right with a kernel worker.
        assert!(enough > 3 || !line.starts_with("sweep"));
    }
}

#[test]
fn too_few_descriptors_are_named() {
    let rig = Rig::new();
    for line in COMMANDS {
        rig.raise(line, "nofile", 4..30, "ulimit -n");
    }
    rig.raise(TRACE, "nofile", (4..100).step_by(9), "ulimit -n");
}

#[test]
fn too_little_address_space_is_named() {
    let rig = Rig::new();
    // Below this, the program cannot even be loaded.
    let least = fs::metadata(program("ringtune")).unwrap().len() + 6 * MIB;
    for line in COMMANDS.into_iter().chain([TRACE]) {
        let values = (0..12).map(|step| least + step * step * step * MIB / 4);
        rig.raise(line, "as", values, "ulimit -v");
    }
}

#[test]
fn too_small_a_limit_on_file_size_is_named() {
    let rig = Rig::new();
    for line in COMMANDS.into_iter().chain([TRACE]) {
        rig.raise(line, "fsize", [0, 100, 64 * MIB], "ulimit -f");
    }
}

#[test]
fn a_full_disk_is_named_and_costs_no_earlier_output() {
    let rig = Rig::new();
    let script = r#"mkdir disk && mount -t tmpfs -o size=256k none disk || exit
        save() { ./ringtune run data --no-probes "$1=disk/out"; }
        for option in --json --save-profile; do
            save $option && cp disk/out earlier || exit
            cat /dev/zero > disk/rest
            save $option; test $? = 1 && cmp disk/out earlier && rm disk/* || exit
        done
        test -z "$(ls -A disk)""#;
    let mut shell = Command::new("unshare");
    let output = succeed(
        shell
            .args(["--mount", "sh", "-c", script])
            .current_dir(&rig.folder),
    );
    assert_eq!(
        String::from_utf8_lossy(&output.stderr)
            .matches("the disk or its quota is full")
            .count(),
        2
    );
}
