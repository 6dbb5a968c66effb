//! Gives a copy its source's owner, extended attributes, ACLs, mode and times, or says which it cannot.

use std::ffi::{CStr, CString};
use std::fs::Metadata;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use ringtune_model::text;
use rustix::buffer::{SpareCapacity, spare_capacity};
use rustix::fs::{
    Gid, Mode, Timespec, Timestamps, Uid, XattrFlags, chmod, fchmod, fchown, fgetxattr, flistxattr,
    fsetxattr, fstat, futimens, removexattr,
};
use rustix::io::Errno;
use rustix::process::geteuid;

const ACCESS_ACL: &CStr = c"system.posix_acl_access";
const DEFAULT_ACL: &CStr = c"system.posix_acl_default";
/// The kernel's limit on a value, and on a list of names.
const MOST_BYTES: usize = 64 << 10;

/// Counts the copies that an ordinary user could not give away.
#[derive(Default)]
pub struct Attributes {
    other_owners: AtomicU64,
}

impl Attributes {
    /// `listed` is of `source`, which is called `path`, before anything read it. No step opens
    /// `copy` to anyone whom the source shuts out.
    pub fn copy(
        &self,
        listed: &Metadata,
        source: impl AsFd,
        copy: impl AsFd,
        path: &Path,
    ) -> Result<()> {
        let copy = copy.as_fd();
        let cannot = |what: &str| format!("cannot keep the {what} of {}", text::path(path));
        let extended = extended(source.as_fd()).with_context(|| cannot("extended attributes"))?;
        let has_acl = extended.iter().any(|(name, _)| is_acl(name));
        // A change of owner clears file capabilities and set-id bits, so it comes first.
        let mode = (self.give_owner(listed, has_acl, copy)).with_context(|| {
            cannot(&format!(
                "owner and group, {}:{},",
                listed.uid(),
                listed.gid()
            ))
        })?;
        for (name, value) in &extended {
            // A security label may be right already, where this user cannot set it.
            fsetxattr(copy, name, value, XattrFlags::empty())
                .or_else(|errno| match get(copy, name) {
                    Ok(found) if found == *value => Ok(()),
                    _ => Err(errno),
                })
                .with_context(|| match is_acl(name) {
                    true => cannot("ACL"),
                    false => cannot(&format!("extended attribute {name:?}")),
                })?;
        }
        give_mode(mode, copy).with_context(|| cannot(&format!("mode, {:o},", mode.bits())))?;
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let times = Timestamps {
            last_access: time(listed.atime(), listed.atime_nsec()),
            last_modification: time(listed.mtime(), listed.mtime_nsec()),
        };
        futimens(copy, &times).with_context(|| cannot("times"))
    }

    /// Returns the mode that the copy may have.
    fn give_owner(&self, listed: &Metadata, has_acl: bool, copy: BorrowedFd) -> Result<Mode> {
        let mut mode = Mode::from_raw_mode(listed.mode());
        let owners = || fstat(copy).map(|now| (now.st_uid, now.st_gid));
        let wanted = (listed.uid(), listed.gid());
        if owners()? == wanted {
            return Ok(mode);
        }
        let (user, group) = (Uid::from_raw(wanted.0), Gid::from_raw(wanted.1));
        match fchown(copy, Some(user), Some(group)) {
            Err(Errno::PERM | Errno::INVAL) if !geteuid().is_root() => {
                let _ = fchown(copy, None, Some(group));
            }
            given => given?,
        }
        let got = owners()?;
        if got == wanted {
            return Ok(mode);
        }
        ensure!(!geteuid().is_root(), "the filesystem does not store them");
        let group_is_like_others = (mode.bits() >> 3 ^ mode.bits()) & 0o7 == 0 && !has_acl;
        ensure!(
            got.1 == wanted.1 || group_is_like_others,
            "another group would get its access; copy it as root, or as a member of its group"
        );
        // A program's copy never runs as an owner or a group that it did not.
        if listed.is_file() {
            mode -= Mode::SUID | Mode::SGID;
        }
        self.other_owners.fetch_add(1, Relaxed);
        Ok(mode)
    }

    pub fn note(&self) -> Option<String> {
        let count = self.other_owners.load(Relaxed);
        (count > 0).then(|| {
            format!("files and folders whose owner or group only root could have kept: {count}")
        })
    }
}

/// Some filesystems ignore a mode, or part of one, without an error.
fn give_mode(mode: Mode, copy: BorrowedFd) -> Result<()> {
    let now = || fstat(copy).map(|now| Mode::from_raw_mode(now.st_mode));
    if now()? != mode {
        fchmod(copy, mode)?;
        let got = now()?;
        ensure!(got == mode, "the copy gets {:o}", got.bits());
    }
    Ok(())
}

/// Rids a new, private folder of what its parent has passed on, so that it passes nothing on.
pub fn make_plain(folder: &Path) -> io::Result<()> {
    for name in [DEFAULT_ACL, ACCESS_ACL] {
        match removexattr(folder, name) {
            Ok(()) | Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(chmod(folder, Mode::RWXU)?)
}

fn is_acl(name: &CStr) -> bool {
    [ACCESS_ACL, DEFAULT_ACL, c"system.nfs4_acl"].contains(&name)
}

/// Names and values. ACLs come last, since they may take away the right to set the others.
fn extended(file: BorrowedFd) -> Result<Vec<(CString, Vec<u8>)>, Errno> {
    let names = match filled(|room| flistxattr(file, room)) {
        Err(Errno::OPNOTSUPP) => Vec::new(),
        listed => listed?,
    };
    let names = names.split_inclusive(|&byte| byte == 0);
    let mut names = Vec::from_iter(names.flat_map(CStr::from_bytes_with_nul));
    names.sort_by_key(|name| is_acl(name));
    let read = |name: &CStr| Ok((name.to_owned(), get(file, name)?));
    names.into_iter().map(read).collect()
}

fn get(file: BorrowedFd, name: &CStr) -> Result<Vec<u8>, Errno> {
    filled(|room| fgetxattr(file, name, room))
}

fn filled(read: impl Fn(SpareCapacity<u8>) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let mut bytes = Vec::with_capacity(MOST_BYTES);
    read(spare_capacity(&mut bytes))?;
    bytes.shrink_to_fit();
    Ok(bytes)
}
