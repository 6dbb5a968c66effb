//! Puts the embedded library and the policy's memory where a steered program can read them, and
//! cannot write to them.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringtune_model::text;
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// /run comes first because it is memory, but many hosts forbid running code from it.
const ROOT_PARENTS: [&str; 2] = ["/run", "/var/lib"];
const FOLDER: &str = "ringtune";
const POLICY_PREFIX: &str = "policy-";
const LIBRARY_PREFIX: &str = "preload-";
const SOCKET_EXTENSION: &str = "sock";

/// The variables that bring a program under the policy's memory at `policy`.
pub fn environment(library: &Path, policy: &Path) -> [(&'static str, OsString); 2] {
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preload.is_empty() {
        preload.push(":");
    }
    preload.push(library);
    [("LD_PRELOAD", preload), ("RINGTUNE_POLICY", policy.into())]
}

/// Writes a copy of the library, which goes when it is dropped. Copies that were kept for programs
/// which have since ended go now.
pub fn install() -> Result<NamedTempFile> {
    let runnable = |folder: &Path| {
        !statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let folder = first_usable(runnable).context("cannot place the steering library")?;
    for path in abandoned(&folder, LIBRARY_PREFIX).filter(|path| !may_be_loaded(path)) {
        let _ = fs::remove_file(path);
    }
    let written = locked_file(&folder, LIBRARY_PREFIX, ".so")
        .and_then(|file| file.as_file().write_all(LIBRARY).map(|()| file));
    written.with_context(|| {
        format!(
            "cannot place the steering library in {}",
            text::path(&folder)
        )
    })
}

/// Whether a process has the library at `path`, as far as we are allowed to see.
fn may_be_loaded(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has_it = |process: fs::DirEntry| {
        let maps = fs::read(process.path().join("maps")).unwrap_or_default();
        String::from_utf8_lossy(&maps).contains(&*name)
    };
    fs::read_dir("/proc").map_or(true, |processes| processes.flatten().any(has_it))
}

/// The files of one kind that no running `steer` holds. Another may be removing them too.
fn abandoned(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| is_named(entry, prefix))
        // A file is locked before it gets a length.
        .filter(|entry| {
            entry
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() > 0)
        })
        .map(|entry| entry.path())
        .filter(|path| fs::File::open(path).is_ok_and(|file| file.try_lock().is_ok()))
}

/// A new, empty file for the policy's memory, which goes when it is dropped. Those that killed
/// agents left behind go now.
pub fn policy_file() -> Result<NamedTempFile> {
    let folder = first_usable(|_| true).context("cannot place the policy's memory")?;
    for path in abandoned(&folder, POLICY_PREFIX) {
        let _ = fs::remove_file(socket_of(&path));
        let _ = fs::remove_file(path);
    }
    locked_file(&folder, POLICY_PREFIX, "").with_context(|| {
        format!(
            "cannot place the policy's memory in {}",
            text::path(&folder)
        )
    })
}

/// Where the `steer` that keeps the file `policy` listens.
pub fn socket_of(policy: &Path) -> PathBuf {
    policy.with_extension(SOCKET_EXTENSION)
}

/// The sockets of every `steer` that root or this user has started, some of which may be stale.
pub fn sockets() -> BTreeSet<PathBuf> {
    let parents = ROOT_PARENTS.map(PathBuf::from).into_iter().chain(parents());
    let folders = parents.filter_map(|parent| fs::read_dir(parent.join(FOLDER)).ok());
    let ours = folders
        .flatten()
        .flatten()
        .filter(|entry| is_named(entry, POLICY_PREFIX));
    ours.map(|entry| socket_of(&entry.path())).collect()
}

fn is_named(entry: &fs::DirEntry, prefix: &str) -> bool {
    entry
        .file_name()
        .as_encoded_bytes()
        .starts_with(prefix.as_bytes())
}

/// A new file that anyone can read, and that is not abandoned while we run.
fn locked_file(folder: &Path, prefix: &str, suffix: &str) -> io::Result<NamedTempFile> {
    let file = tempfile::Builder::new()
        .prefix(prefix)
        .suffix(suffix)
        .tempfile_in(folder)?;
    file.as_file().try_lock()?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o444))?;
    Ok(file)
}

/// Where this user's folder may be, in order of preference.
fn parents() -> Vec<PathBuf> {
    if geteuid().is_root() {
        return ROOT_PARENTS.map(PathBuf::from).into();
    }
    let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let cache = env::home_dir().map(|home| home.join(".cache"));
    runtime.into_iter().chain(cache).collect()
}

fn first_usable(suits: impl Fn(&Path) -> bool) -> Result<PathBuf> {
    let mut causes = Vec::new();
    for parent in parents() {
        let folder = parent.join(FOLDER);
        let prepared = if suits(&parent) {
            prepare(&folder)
        } else {
            Err(anyhow::anyhow!("it is mounted noexec"))
        };
        match prepared {
            Ok(()) => return Ok(folder),
            Err(error) => causes.push(format!("{}: {error}", text::path(&folder))),
        }
    }
    bail!("{}; mend that, or run as root", causes.join("; "))
}

fn prepare(folder: &Path) -> Result<()> {
    let splits = folder
        .as_os_str()
        .as_encoded_bytes()
        .iter()
        .any(|byte| b" :".contains(byte));
    ensure!(
        folder.is_absolute() && !splits,
        "LD_PRELOAD needs an absolute path with no space or colon"
    );
    if fs::symlink_metadata(folder).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(folder)?;
        // Whatever the umask.
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    let found = fs::symlink_metadata(folder)?;
    let private = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(
        private,
        "it must be a folder that only its owner, the user running ringtune, can write to"
    );
    Ok(())
}
