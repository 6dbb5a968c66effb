//! Who may read and write an output.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::{env, io};

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

const ACL: &str = "system.posix_acl_access";
/// The kernel's limit on the value of an extended attribute.
const LARGEST_ACL_BYTES: usize = 64 << 10;

/// Gives `new` the owner, group, mode and ACL of `old`.
pub fn copy_access(old: &File, new: &File) -> io::Result<()> {
    let (wanted, found) = (old.metadata()?, new.metadata()?);
    if (wanted.uid(), wanted.gid()) != (found.uid(), found.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    let mut acl = vec![0; LARGEST_ACL_BYTES];
    let copied = match fgetxattr(old, ACL, &mut acl[..]) {
        Ok(length) => fsetxattr(new, ACL, &acl[..length], XattrFlags::empty()),
        // The folder's default ACL may have given the new file one.
        Err(Errno::NODATA) => fremovexattr(new, ACL),
        Err(error) => Err(error),
    };
    match copied {
        Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    new.set_permissions(Permissions::from_mode(wanted.mode() & 0o777))
}

/// Lets the user behind sudo read a private file, where they could have made one themselves.
pub fn give_to_sudo_user(file: &File, folder: &Path) {
    let user = env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
    let is_theirs = |folder: fs::Metadata| Some(folder.uid()) == user || folder.mode() & 0o002 != 0;
    if user.is_some() && fs::metadata(folder).is_ok_and(is_theirs) {
        // If that is refused the file stays ours, and as private.
        let _ = fchown(file, user, None);
    }
}
