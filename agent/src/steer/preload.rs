//! Puts the embedded library and the policy's memory where a steered program can read them, and
//! cannot write to them.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringtune_model::text;
use rustix::fs::{OFlags, StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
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

/// Saves the library as `path`, unless it is there. Programs that run an older one keep it.
pub fn install(path: &Path) -> Result<()> {
    let install = || {
        let mut found = Vec::new();
        if path.is_file() {
            File::open(path)?.take(1 << 20).read_to_end(&mut found)?;
        }
        if found != LIBRARY {
            let older = found.windows(15).any(|bytes| bytes == b"RINGTUNE_POLICY");
            ensure!(
                found.is_empty() || older,
                "another file is there; move it away"
            );
            text::save(path, LIBRARY)?;
            fs::set_permissions(path, Permissions::from_mode(0o644))?;
        }
        check_loadable(path).map_err(|why| anyhow!("{why}; choose another folder with --state"))
    };
    install().with_context(|| format!("cannot offer the steering library as {}", text::path(path)))
}

/// Refuses a place from which no program could preload the library.
fn check_loadable(path: &Path) -> Result<()> {
    let mount = path.ancestors().find_map(|above| statvfs(above).ok());
    let noexec = mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC));
    ensure!(!noexec, "its filesystem is mounted noexec");
    let mut bytes = path.as_os_str().as_encoded_bytes().iter();
    ensure!(
        !bytes.any(|byte| *byte == b':' || byte.is_ascii_whitespace()),
        "LD_PRELOAD takes no space or colon"
    );
    Ok(())
}

/// Writes a copy of the library, which goes when it is dropped. Copies that were kept for programs
/// which have since ended go now.
pub fn install_for_one_run() -> Result<NamedTempFile> {
    let cannot = "cannot place the steering library";
    let folder = first_usable(check_loadable).context(cannot)?;
    for path in abandoned(&folder, LIBRARY_PREFIX).filter(|path| !may_be_loaded(path)) {
        let _ = fs::remove_file(path);
    }
    locked_file(&folder, LIBRARY_PREFIX, ".so")
        .and_then(|file| file.as_file().write_all(LIBRARY).map(|()| file))
        .with_context(|| format!("{cannot} in {}", text::path(&folder)))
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
        .filter(|path| File::open(path).is_ok_and(|file| file.try_lock().is_ok()))
}

/// A new, empty file for the policy's memory, which goes when it is dropped. Those that killed
/// agents left behind go now.
pub fn policy_file() -> Result<NamedTempFile> {
    let folder = first_usable(|_| Ok(())).context("cannot place the policy's memory")?;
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

/// Opens the policy file. It is never replaced, as programs keep it mapped while agents come and go.
pub fn open_policy(path: &Path) -> Result<File> {
    let open = || {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::open(
            path,
            flags | OFlags::CLOEXEC,
            0o644.into(),
        )?);
        let found = file.metadata()?;
        let ours = found.is_file()
            && found.nlink() == 1
            && found.uid() == rustix::process::geteuid().as_raw();
        ensure!(
            ours && holds_a_policy(&file)?,
            "another file is there; move it away"
        );
        file.set_permissions(Permissions::from_mode(0o644))?;
        Ok(file)
    };
    open().with_context(|| format!("cannot keep the policy in {}", text::path(path)))
}

/// Whether a file is new, or starts as an agent leaves it: with zeros, or its mark if it was killed.
fn holds_a_policy(file: &File) -> Result<bool> {
    let mut mark = Vec::new();
    file.take(6).read_to_end(&mut mark)?;
    Ok(matches!(&mark[..], b"" | b"rtbord" | [0, 0, 0, 0, 0, 0])
        && file.metadata()?.len() < 1 << 20)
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

fn first_usable(check: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut causes = Vec::new();
    for parent in parents() {
        let folder = parent.join(FOLDER);
        match check(&folder).and_then(|()| prepare(&folder)) {
            Ok(()) => return Ok(folder),
            Err(error) => causes.push(format!("{}: {error}", text::path(&folder))),
        }
    }
    bail!("{}; mend that, or run as root", causes.join("; "))
}

fn prepare(folder: &Path) -> Result<()> {
    ensure!(folder.is_absolute(), "it must be an absolute path");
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
