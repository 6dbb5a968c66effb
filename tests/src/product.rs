//! Runs the `ringtune` binary as a user would.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// The user and group id of `nobody`.
pub const NOBODY: u32 = 65_534;

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the tests lie inside the checkout")
}

/// A program of this workspace, from the same build as the running test.
pub fn program(name: &str) -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    let found = test
        .ancestors()
        .skip(1)
        .take(2)
        .map(|dir| dir.join(name))
        .find(|p| p.is_file());
    found.unwrap_or_else(|| panic!("not run: {name} is not built; use scripts/test"))
}

/// `ringtune` with these arguments.
pub fn ringtune<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Command {
    let mut command = Command::new(program("ringtune"));
    command
        .args(arguments)
        .env_remove("SUDO_UID")
        .env_remove("SUDO_GID")
        .env_remove("SUDO_USER");
    command
}

/// `ringtune` as the user `nobody`, from a copy in `folder`, since the checkout may be private.
pub fn unprivileged(folder: &Path) -> Command {
    require_root();
    let copy = folder.join("ringtune");
    if !copy.exists() {
        fs::copy(program("ringtune"), &copy).expect("a copy of the binary");
    }
    let mut command = Command::new(copy);
    command.uid(NOBODY).gid(NOBODY).current_dir(folder);
    command
}

/// Runs `command`, which must succeed.
pub fn succeed(command: &mut Command) -> Output {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("not run: {command:?}: {error}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?} ended with {}:\n{said}",
        output.status
    );
    output
}

/// Runs `command`, which must succeed and print one JSON object.
pub fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&succeed(command).stdout).expect("one JSON object on stdout")
}

/// Runs `command`, which must end with status 1 or 2 and a short message, and returns the message.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{command:?}: {}\n{said}",
        output.status
    );
    assert!(
        !said.contains("panicked") && (1..1000).contains(&said.len()),
        "{command:?}:\n{said}"
    );
    said
}

/// Fails a test that this host cannot run, so that it is never taken for a pass.
pub fn require(holds: bool, why_not: &str) {
    assert!(holds, "not run: {why_not}");
}

/// [`require`]s root.
pub fn require_root() {
    require(rustix::process::geteuid().is_root(), "this test needs root");
}

/// A folder on a real disk that anyone can read, and that goes when it is dropped.
pub fn scratch() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("ringtune-test-")
        .permissions(Permissions::from_mode(0o755));
    builder
        .tempdir_in("/var/tmp")
        .expect("a scratch folder in /var/tmp")
}

/// Writes `bytes` of seeded noise to `path` and syncs them. Returns their CRC-32 as a report has it.
pub fn noise_file(path: &Path, bytes: u64, seed: u64) -> String {
    let mut chunk = vec![0; 1 << 20];
    fastrand::Rng::with_seed(seed).fill(&mut chunk);
    let mut file = BufWriter::new(File::create(path).expect("a new file"));
    let mut crc = crc32fast::Hasher::new();
    for start in (0..bytes).step_by(chunk.len()) {
        // Each sector begins with its offset, so that no two are alike.
        for (sector, offset) in chunk.chunks_mut(512).zip((start..).step_by(512)) {
            sector[..8].copy_from_slice(&(offset ^ seed.rotate_right(8)).to_le_bytes());
        }
        let part = &chunk[..chunk.len().min((bytes - start) as usize)];
        crc.update(part);
        file.write_all(part).expect("room for the file");
    }
    file.into_inner()
        .expect("room for the file")
        .sync_all()
        .expect("a synced file");
    format!("{:08x}", crc.finalize())
}
